package notify

import (
	"cmp"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/lifecycle"
)

// notificationLog is what one receiver knows, and what it is owed. The state file keeps it as JSON.
type notificationLog struct {
	// Alerts are by the ID of their finding.
	Alerts map[string]*alert `json:"alerts"`
	// NotBefore is the end of a Retry-After that could not be waited for.
	NotBefore time.Time `json:"not_before,omitzero"`
}

// alert is a finding that a receiver has been notified of, or will be if it lasts.
type alert struct {
	Rule     string           `json:"rule"`
	Severity finding.Severity `json:"severity"`
	catalog.Scope
	Kind    string `json:"kind,omitempty"`
	Service string `json:"service,omitempty"`
	Node    string `json:"node,omitempty"`
	Field   string `json:"field,omitempty"`

	// Notified is the highest severity that was sent, NotifiedAt when it was last mentioned, and Thread where.
	Notified   finding.Severity `json:"told,omitempty"`
	NotifiedAt time.Time        `json:"told_at,omitzero"`
	Thread     string           `json:"thread,omitempty"`
	// Since is set while the finding is worse than Notified. Due says that this has lasted the hold:
	// from then on it is sent, even if it resolves first.
	Since    time.Time `json:"since,omitzero"`
	Due      bool      `json:"due,omitempty"`
	Resolved bool      `json:"gone,omitempty"`

	// open is the finding while that is open, and firing whether it is worth a message now.
	open   *finding.Finding
	firing bool
}

// observe brings the log up to date with a step. It marks nothing as sent.
// For a finding that closed in a run without this receiver, there is no event, and lastStatus is asked.
func (l *notificationLog) observe(u *lifecycle.Update, policy Policy, lastStatus func(id string) finding.Status) {
	closed := map[string]finding.Status{}
	for _, e := range u.Events {
		if e.Closes() {
			closed[e.Finding.ID] = e.Finding.Status
		}
	}
	for id, a := range l.Alerts {
		a.open = u.Open[id]
		a.firing = false
		if a.open != nil || a.Resolved {
			continue
		}
		status := closed[id]
		if status == "" {
			status = lastStatus(id)
		}
		a.Resolved = status == finding.StatusResolved && (a.Notified != 0 || a.Due)
		if !a.Resolved {
			delete(l.Alerts, id)
		}
	}
	for id, f := range u.Open {
		switch {
		case f.IsFiring() && f.Severity >= cmp.Or(policy.MinSeverity, finding.Warning):
			l.raise(f, policy.Hold)
		case l.Alerts[id] != nil:
			l.quieten(f)
		}
	}
}

func (l *notificationLog) raise(f *finding.Finding, hold time.Duration) {
	a := l.Alerts[f.ID]
	if a == nil {
		a = &alert{Rule: f.Rule, Scope: f.Scope, Kind: f.Kind, Service: f.Service, Node: f.Node, Field: f.Field}
		l.Alerts[f.ID] = a
	}
	a.open = f
	a.firing = true
	a.Severity = f.Severity
	a.Resolved = false
	if f.Severity <= a.Notified {
		a.Since = time.Time{}
		a.Due = false
		return
	}
	a.Since = notAfter(cmp.Or(a.Since, f.ActiveSince, f.LastSeen), f.LastSeen)
	a.Due = a.Due || f.LastSeen.Sub(a.Since) >= hold
}

// quieten handles a finding that is not fixed and is no news: waived, explained, unchecked or below the minimum.
func (l *notificationLog) quieten(f *finding.Finding) {
	a := l.Alerts[f.ID]
	a.Resolved = false
	if a.Due && f.IsActive() && f.Status == finding.StatusUnchecked {
		return
	}
	a.Since = time.Time{}
	a.Due = false
	if a.Notified == 0 {
		delete(l.Alerts, f.ID)
	}
}

// followClock keeps a jump of the clock from putting off, or bringing on, a message.
func (l *notificationLog) followClock(step time.Duration, now time.Time) {
	shift := func(t time.Time) time.Time {
		if t.IsZero() {
			return t
		}
		return t.Add(step)
	}
	l.NotBefore = shift(l.NotBefore)
	for _, a := range l.Alerts {
		a.Since = shift(a.Since)
		a.NotifiedAt = notAfter(shift(a.NotifiedAt), now)
	}
}

func notAfter(t, limit time.Time) time.Time {
	if t.After(limit) {
		return limit
	}
	return t
}

// holdEnds lists when each alert that is waiting will have lasted the hold.
func (l *notificationLog) holdEnds(hold time.Duration) []time.Time {
	var ends []time.Time
	for _, a := range l.Alerts {
		if a.firing && !a.Due && !a.Since.IsZero() {
			ends = append(ends, a.Since.Add(hold))
		}
	}
	return ends
}

// recordSent notes that a batch has arrived. Its findings may have moved on while it was under way.
func (l *notificationLog) recordSent(batch *Batch, thread string, now time.Time) {
	for reason, findings := range batch.Findings {
		for at := range findings {
			l.recordSentFinding(Reason(reason), &findings[at], thread, now)
		}
	}
}

func (l *notificationLog) recordSentFinding(reason Reason, f *finding.Finding, thread string, now time.Time) {
	a := l.Alerts[f.ID]
	if a == nil {
		return
	}
	if reason == Missed || reason == Resolved {
		// If it has opened again, the next step starts its hold.
		delete(l.Alerts, f.ID)
		return
	}
	a.NotifiedAt = now
	a.Thread = cmp.Or(a.Thread, thread)
	if reason != Reminded {
		a.Notified = f.Severity
		a.Since = time.Time{}
		a.Due = false
	}
}
