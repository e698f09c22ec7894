package notify

import (
	"cmp"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// notificationLog is what one receiver knows, and what it is owed. The state file keeps it as JSON.
type notificationLog struct {
	// Alerts are by the ID of their finding.
	Alerts map[string]*alert `json:"alerts"`
	// Withdrawn holds the alerts that a receiver which mirrors must still be told to end, by withdrawalKey.
	Withdrawn map[string]*withdrawal `json:"withdrawn,omitempty"`
	// NotBefore is the end of a Retry-After that could not be waited for.
	NotBefore time.Time `json:"not_before,omitzero"`
}

// subject is what is kept of a finding, to name it after it has closed.
type subject struct {
	Rule string `json:"rule"`
	catalog.Scope
	Kind    string `json:"kind,omitempty"`
	Service string `json:"service,omitempty"`
	Node    string `json:"node,omitempty"`
	Field   string `json:"field,omitempty"`
}

func (s subject) finding(id string) finding.Finding {
	return finding.Finding{ID: id, Rule: s.Rule, Scope: s.Scope, Kind: s.Kind, Service: s.Service, Node: s.Node, Field: s.Field}
}

// alert is a finding that a receiver has been notified of, or will be if it lasts.
type alert struct {
	subject
	Severity finding.Severity `json:"severity"`

	// Notified is the highest severity that was sent, NotifiedAt when it was last mentioned, and Thread where.
	Notified   finding.Severity `json:"told,omitempty"`
	NotifiedAt time.Time        `json:"told_at,omitzero"`
	Thread     string           `json:"thread,omitempty"`
	// Due says that the finding has been worse than Notified for the hold. From then on it is sent, even if it resolves first.
	Due      bool `json:"due,omitempty"`
	Resolved bool `json:"gone,omitempty"`
	// Mirrored is set from when the alert is due at a receiver that mirrors.
	Mirrored *mirrored `json:"mirrored,omitempty"`

	// open is the finding while that is open. Assigned says that it is this receiver's to hear of,
	// by its route and severity, and firing that it is also worth a message now.
	open             *finding.Finding
	assigned, firing bool
	// holdEnd is when it will be due, while it is firing and worse than Notified.
	holdEnd time.Time
}

// noteClosed takes in which findings are still open after a step, and what became of the others.
func (l *notificationLog) noteClosed(open map[string]*finding.Finding, statusOf func(id string) finding.Status) {
	for id, a := range l.Alerts {
		a.open = open[id]
		a.assigned = false
		a.firing = false
		a.holdEnd = time.Time{}
		if a.open != nil || a.Resolved {
			continue
		}
		isOwedAnEnd := a.Notified != 0 || a.Due
		a.Resolved = statusOf(id) == finding.StatusResolved && isOwedAnEnd
		if !a.Resolved {
			l.forget(id, "it was dropped without a check")
		}
	}
}

// noteOpen follows noteClosed, with the open findings that are assigned to the receiver. It marks nothing as sent.
func (l *notificationLog) noteOpen(assigned []assignment) {
	for _, f := range assigned {
		if f.IsFiring() {
			l.raise(f.Finding, f.from)
		}
		if a := l.Alerts[f.ID]; a != nil {
			a.assigned = true
		}
	}
	for _, a := range l.Alerts {
		if a.open != nil && !a.firing {
			l.quieten(a.open)
		}
	}
}

func (l *notificationLog) raise(f *finding.Finding, from finding.Severity) {
	a := l.Alerts[f.ID]
	if a == nil {
		a = &alert{subject: subject{Rule: f.Rule, Scope: f.Scope, Kind: f.Kind, Service: f.Service, Node: f.Node, Field: f.Field}}
		l.Alerts[f.ID] = a
	}
	a.open = f
	a.firing = true
	a.Severity = f.Severity
	a.Resolved = false
	if f.Severity <= a.Notified {
		a.Due = false
		return
	}
	a.holdEnd = f.HoldEnd(max(from, a.Notified+1, finding.Info))
	a.Due = a.Due || !a.holdEnd.After(f.LastSeen)
}

// quieten handles a finding that is not fixed and is no news: waived, explained, unchecked, below the minimum
// or now on another route. A receiver that has heard of it keeps its record, and so hears when it does resolve.
func (l *notificationLog) quieten(f *finding.Finding) {
	a := l.Alerts[f.ID]
	a.Resolved = false
	if a.Due && f.IsActive() && f.Status == finding.StatusUnchecked {
		return
	}
	a.Due = false
	if a.Notified == 0 {
		l.forget(f.ID, "it no longer calls for an alert")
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
func (l *notificationLog) holdEnds() []time.Time {
	var ends []time.Time
	for _, a := range l.Alerts {
		if !a.Due && !a.holdEnd.IsZero() {
			ends = append(ends, a.holdEnd)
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
	if reason == Withdrawn {
		delete(l.Withdrawn, withdrawalKey(f.ID, f.Severity, f.Owner))
		return
	}
	a := l.Alerts[f.ID]
	// A renewal leaves no trace, or the whole log would be written each time.
	if a == nil {
		return
	}
	if reason == Reminded && a.Mirrored != nil {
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
		a.holdEnd = time.Time{}
		a.Due = false
	}
}
