package notify

import (
	"cmp"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// notificationLog is what one receiver knows, and what it is owed. The state file keeps it as JSON.
type notificationLog struct {
	// Alerts are by the key of their assignment.
	Alerts map[string]*alert `json:"alerts"`
	// Withdrawn holds the alerts that a receiver which mirrors must still be told to end, by withdrawalKey.
	Withdrawn map[string]*withdrawal `json:"withdrawn,omitempty"`
	// RenewedUpTo is the key of the last alert that was renewed, if time ran out before the rest.
	RenewedUpTo string `json:"renewed_up_to,omitempty"`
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
	// ID is that of the finding, where the alert's key is another.
	ID       string           `json:"id,omitempty"`
	Severity finding.Severity `json:"severity"`
	Owner    string           `json:"owner,omitempty"`
	Since    time.Time        `json:"since,omitzero"`
	// Down is true if it tells that its service is down. Cause is the ID of the finding that last explained it.
	Down  bool   `json:"down,omitempty"`
	Cause string `json:"cause,omitempty"`

	// Notified is the highest severity that was sent, NotifiedAt when it was last mentioned, and Thread where.
	Notified   finding.Severity `json:"told,omitempty"`
	NotifiedAt time.Time        `json:"told_at,omitzero"`
	Thread     string           `json:"thread,omitempty"`
	// Due says that the finding has been worse than Notified for the hold. From then on it is sent, even if it resolves first.
	Due bool `json:"due,omitempty"`
	// Extent is that of the finding when it was last announced, and GrownAt when it was first seen to be much greater.
	Extent  int       `json:"extent,omitempty"`
	GrownAt time.Time `json:"grown_at,omitzero"`
	// Early marks one that went out with its cause before it had lasted the hold. If it ends so, it was no more than a detail.
	Early bool `json:"early,omitempty"`
	// Resolved, or Dropped with its reason, is set from when the finding closed until that has been sent.
	Resolved bool      `json:"gone,omitempty"`
	Dropped  string    `json:"dropped,omitempty"`
	EndedAt  time.Time `json:"ended_at,omitzero"`
	// Mirrored is set from when the alert is due at a receiver that mirrors.
	Mirrored *mirrored `json:"mirrored,omitempty"`

	// open is the finding while that is open. Assigned says that it is this receiver's to hear of,
	// by its route and severity, and firing that it is also worth a message now.
	open             *finding.Finding
	assigned, firing bool
	// holdEnd is when it will be due, while it is firing and worse than Notified.
	holdEnd time.Time
}

func (a *alert) findingID(key string) string { return cmp.Or(a.ID, key) }

func (a *alert) hasEnded() bool { return a.Resolved || a.Dropped != "" }

func (a *alert) reopen() { a.Resolved, a.Dropped, a.EndedAt = false, "", time.Time{} }

// ending is what became of a finding that is no longer open.
type ending struct {
	status finding.Status
	why    string
}

// noteClosed takes in which findings are still open after a step, and what became of the others.
func (l *notificationLog) noteClosed(open map[string]*finding.Finding, endOf func(id string) ending, now time.Time) {
	for key, a := range l.Alerts {
		a.open = open[a.findingID(key)]
		a.assigned = false
		a.firing = false
		a.holdEnd = time.Time{}
		if a.open != nil {
			a.Down = a.open.ServiceIsDown()
		}
		if a.open != nil || a.hasEnded() {
			continue
		}
		end := endOf(a.findingID(key))
		isOwedAnEnd := a.Notified != 0 || a.Due
		a.EndedAt = now
		switch {
		case a.Early:
			delete(l.Alerts, key)
		case end.status == finding.StatusResolved && isOwedAnEnd:
			a.Resolved = true
		case a.Notified != 0 && a.Mirrored == nil:
			a.Dropped = cmp.Or(end.why, "nobody asks about it any more")
		default:
			l.forget(key, strings.TrimSuffix("it was dropped without a check: "+end.why, ": "))
		}
	}
}

// noteOpen follows noteClosed, with the open findings that are assigned to the receiver. It marks nothing as sent.
func (l *notificationLog) noteOpen(assigned []assignment) {
	outages := l.toldOutages()
	for _, f := range assigned {
		if f.IsFiring() && !l.isToldAlready(f, outages) {
			l.raise(f)
		}
		if a := l.Alerts[f.key]; a != nil {
			a.assigned = true
			a.open = f.Finding
		}
	}
	for key, a := range l.Alerts {
		if a.open != nil && !a.firing {
			l.quieten(key)
		}
	}
}

// toldOutages gives, by the name of a service, the keys of the alerts that have told the receiver that it is down, or are about to.
func (l *notificationLog) toldOutages() map[string][]string {
	keys := map[string][]string{}
	for key, a := range l.Alerts {
		isTold := a.Notified == finding.Error || a.Due
		if a.Down && isTold {
			keys[a.Service] = append(keys[a.Service], key)
		}
	}
	return keys
}

// isToldAlready keeps an outage that passes from one rule to another to one alert. If the finding that was announced
// has just closed, this one takes over its place in the log, and so has its end told.
func (l *notificationLog) isToldAlready(f assignment, outages map[string][]string) bool {
	own := l.Alerts[f.key]
	hasOwnAlert := own != nil && (own.Notified != 0 || own.Due)
	if hasOwnAlert || !f.ServiceIsDown() {
		return false
	}
	for _, key := range outages[f.Service] {
		switch told := l.Alerts[key]; {
		case told == nil, !told.Overlaps(f.Scope), told.Owner != f.Owner:
		case told.open != nil:
			return true
		case told.Mirrored == nil && told.Notified != 0:
			delete(l.Alerts, key)
			l.Alerts[f.key] = told
			return false
		}
	}
	return false
}

func (l *notificationLog) raise(f assignment) {
	a := l.Alerts[f.key]
	if a == nil {
		a = &alert{}
		l.Alerts[f.key] = a
	}
	if f.key != f.ID {
		a.ID = f.ID
	}
	a.subject = subject{Rule: f.Rule, Scope: f.Scope, Kind: f.Kind, Service: f.Service, Node: f.Node, Field: f.Field}
	a.Severity, a.Owner, a.Since, a.Down = f.Severity, f.Owner, f.Since, f.ServiceIsDown()
	a.Cause = cmp.Or(f.ExplainedBy, a.Cause)
	a.open = f.Finding
	a.firing = true
	a.reopen()
	a.Early = a.Early && !f.HasLastedItsHold()
	if f.Severity <= a.Notified {
		a.noteGrowth(f.Finding)
		return
	}
	a.holdEnd = f.HoldEnd(max(f.from, a.Notified+1, finding.Info))
	a.Due = a.Due || !a.holdEnd.After(f.LastSeen)
}

// noteGrowth makes a finding that is no more severe than was told due again, once its extent has doubled for the hold.
// An outage cannot get worse, and the count of repeats grows by itself.
func (a *alert) noteGrowth(f *finding.Finding) {
	a.Extent = cmp.Or(a.Extent, f.Extent())
	canGrow := a.Mirrored == nil && f.Severity == a.Notified && f.Worsens != finding.ByRepeats
	isMoreOfAnOutage := f.Down && f.Worsens == finding.ByCount
	hasDoubled := f.Extent() >= max(2*a.Extent, a.Extent+2)
	if !canGrow || isMoreOfAnOutage || !hasDoubled {
		a.Due, a.GrownAt = false, time.Time{}
		return
	}
	a.GrownAt = notAfter(cmp.Or(a.GrownAt, f.LastSeen), f.LastSeen)
	a.holdEnd = a.GrownAt.Add(f.Hold)
	a.Due = !a.holdEnd.After(f.LastSeen)
}

// quieten handles a finding that is not fixed and is no news: waived, explained, unchecked, below the minimum
// or now on another route. A receiver that has heard of it keeps its record, and so hears when it does resolve.
func (l *notificationLog) quieten(key string) {
	a := l.Alerts[key]
	a.reopen()
	if a.Due && a.open.IsAnnounced() && a.open.Status == finding.StatusUnchecked {
		return
	}
	a.Due = false
	if a.Notified == 0 {
		l.forget(key, "it no longer calls for an alert")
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

// recordSent notes that an entry has arrived, and reports whether that was news. Its finding may have moved on meanwhile.
func (l *notificationLog) recordSent(e *entry, thread string, now time.Time) (isNews bool) {
	if e.reason == Withdrawn {
		return l.recordWithdrawn(e.key, now)
	}
	a := l.Alerts[e.key]
	switch {
	case a == nil:
		return false
	case e.reason == Reminded && a.Mirrored != nil:
		// A renewal leaves no trace, or the whole log would be written each time.
		isNews, a.Mirrored.IsUnsent = a.Mirrored.IsUnsent, false
		return isNews
	case e.reason.ends():
		// If it has opened again, the next step starts its hold.
		l.endAgainAndAgain(e.key, now)
		delete(l.Alerts, e.key)
		return true
	}
	a.NotifiedAt = now
	a.Thread = cmp.Or(a.Thread, thread)
	if a.Mirrored != nil {
		a.Mirrored.IsUnsent = false
	}
	if e.reason != Reminded {
		a.Early = e.isUnlisted && !a.Due
		a.Notified = e.finding.Severity
		a.Extent, a.GrownAt = e.finding.Extent(), time.Time{}
		a.holdEnd = time.Time{}
		a.Due = false
	}
	return true
}
