package notify

import (
	"fmt"
	"time"

	"consul-auditor/internal/finding"
)

// renewalPeriod is how often a receiver that mirrors is sent its alerts again. It may have restarted, and lost them.
const renewalPeriod = time.Minute

// mirrored is the form in which a receiver that mirrors may hold an alert. It is saved before the alert is sent,
// as a delivery can fail after it has arrived. With another severity or owner, the receiver takes it for another alert.
type mirrored struct {
	Severity  finding.Severity `json:"severity"`
	Owner     string           `json:"owner,omitempty"`
	FirstSeen time.Time        `json:"first_seen"`
}

func (m *mirrored) applyTo(f *finding.Finding) {
	f.Severity = m.Severity
	f.Owner = m.Owner
	f.FirstSeen = m.FirstSeen
}

// withdrawal is an alert that must end although its finding has not resolved.
type withdrawal struct {
	ID string `json:"id"`
	subject
	mirrored
	Why string `json:"why"`
}

func withdrawalKey(id string, severity finding.Severity, owner string) string {
	return fmt.Sprint(id, " ", severity, " ", owner)
}

func (w *withdrawal) finding() finding.Finding {
	f := w.subject.finding(w.ID)
	w.applyTo(&f)
	f.Reason = w.Why
	return f
}

// mirror follows noteOpen, and settles which alerts the receiver is to hold. One whose finding is unchecked or explained stays:
// its end would pass for a repair.
func (l *notificationLog) mirror() {
	for id, a := range l.Alerts {
		switch {
		case a.open == nil:
		case a.open.WaivedFor != "":
			l.forget(id, "it is waived: "+a.open.WhyWaived())
		case a.open.NoReminder:
			l.forget(id, "a waiver accepts the narrow view")
		case !a.assigned:
			l.forget(id, "its severity is now "+a.open.Severity.String())
		case a.Due:
			l.mirrorAs(a, a.open.Severity)
		case a.Notified != 0:
			// A finding that is milder now must last the hold again before it counts as worse.
			a.Notified = min(a.Notified, a.open.Severity)
			l.mirrorAs(a, a.Notified)
		}
	}
}

func (l *notificationLog) mirrorAs(a *alert, severity finding.Severity) {
	f := a.open
	switch {
	case a.Mirrored == nil:
	case a.Mirrored.Owner != f.Owner:
		l.withdraw(f.ID, "it goes on under another owner")
	case a.Mirrored.Severity != severity:
		l.withdraw(f.ID, "it goes on with the severity "+severity.String())
	default:
		return
	}
	a.Mirrored = &mirrored{Severity: severity, Owner: f.Owner, FirstSeen: f.FirstSeen}
	delete(l.Withdrawn, withdrawalKey(f.ID, severity, f.Owner))
}

// forget takes an alert out of the log without a word that it has resolved.
func (l *notificationLog) forget(id, why string) {
	l.withdraw(id, why)
	delete(l.Alerts, id)
}

func (l *notificationLog) withdraw(id, why string) {
	a := l.Alerts[id]
	if a.Mirrored == nil {
		return
	}
	if l.Withdrawn == nil {
		l.Withdrawn = map[string]*withdrawal{}
	}
	l.Withdrawn[withdrawalKey(id, a.Mirrored.Severity, a.Mirrored.Owner)] = &withdrawal{id, a.subject, *a.Mirrored, why}
}
