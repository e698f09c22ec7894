package notify

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"consul-auditor/internal/finding"
)

const (
	// renewalPeriod is how often a receiver that mirrors is sent its alerts again. It may have restarted, and lost them.
	renewalPeriod = time.Minute
	// endsRepeatFor is how long the end of an alert is sent again, for the same reason.
	endsRepeatFor = 5 * time.Minute
	// alertsPerBatch keeps a request under the 1 MB that a proxy in front commonly takes.
	alertsPerBatch = 200
)

// mirrored is the form in which a receiver that mirrors may hold an alert. It is saved before the alert is sent,
// as a delivery can fail after it has arrived. With another severity or owner, the receiver takes it for another alert.
type mirrored struct {
	Severity finding.Severity `json:"severity"`
	Owner    string           `json:"owner,omitempty"`
	// StartsAt is when it was first sent. An earlier time would make the receiver skip its own wait for further alerts.
	StartsAt time.Time `json:"first_seen"`
	IsUnsent bool      `json:"unsent,omitempty"`
	// Audit is its label. It is nil for an alert of a release that did not record that.
	Audit *string `json:"audit,omitempty"`
}

func (m *mirrored) applyTo(f *finding.Finding) {
	f.Severity = m.Severity
	f.Owner = m.Owner
	f.FirstSeen = m.StartsAt
}

// withdrawal is an alert that must end although its finding has not resolved.
type withdrawal struct {
	ID string `json:"id"`
	subject
	mirrored
	Why string `json:"why"`
	// SentAt is when the end was first sent, or zero.
	SentAt time.Time `json:"sent_at,omitzero"`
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
func (l *notificationLog) mirror(audit string) {
	for key, a := range l.Alerts {
		switch {
		case a.open == nil:
		case a.open.WaivedFor != "":
			l.forget(key, "it is waived: "+a.open.WhyWaived())
		case a.open.NoReminder:
			l.forget(key, "a waiver accepts the narrow view")
		case !a.assigned && a.ID != "":
			l.forget(key, "it no longer concerns this owner")
		case !a.assigned:
			l.forget(key, "its severity is now "+a.open.Severity.String())
		case a.Due:
			l.mirrorAs(key, a.open.Severity, audit)
		case a.Notified != 0:
			// A finding that is milder now must last the hold again before it counts as worse.
			a.Notified = min(a.Notified, a.open.Severity)
			l.mirrorAs(key, a.Notified, audit)
		}
	}
}

func (l *notificationLog) mirrorAs(key string, severity finding.Severity, audit string) {
	a := l.Alerts[key]
	f := a.open
	switch {
	case a.Mirrored == nil:
	case a.Mirrored.Owner != f.Owner:
		l.withdraw(key, "it goes on under another owner")
	case a.Mirrored.Severity != severity:
		l.withdraw(key, "it goes on with the severity "+severity.String())
	default:
		return
	}
	a.Mirrored = &mirrored{Severity: severity, Owner: f.Owner, IsUnsent: true, Audit: &audit}
	delete(l.Withdrawn, withdrawalKey(f.ID, severity, f.Owner))
}

// forget takes an alert out of the log without a word that it has resolved.
func (l *notificationLog) forget(key, why string) {
	l.withdraw(key, why)
	delete(l.Alerts, key)
}

func (l *notificationLog) withdraw(key, why string) {
	a := l.Alerts[key]
	if a.Mirrored == nil {
		return
	}
	if l.Withdrawn == nil {
		l.Withdrawn = map[string]*withdrawal{}
	}
	id := a.findingID(key)
	l.Withdrawn[withdrawalKey(id, a.Mirrored.Severity, a.Mirrored.Owner)] = &withdrawal{ID: id, subject: a.subject, mirrored: *a.Mirrored, Why: why}
}

// endAgainAndAgain keeps an alert whose end has just been sent, so that a receiver which restarts still hears of it.
func (l *notificationLog) endAgainAndAgain(key string, now time.Time) {
	if a := l.Alerts[key]; a.Mirrored != nil {
		l.withdraw(key, "it resolved")
		l.recordWithdrawn(withdrawalKey(a.findingID(key), a.Mirrored.Severity, a.Mirrored.Owner), now)
	}
}

func (l *notificationLog) recordWithdrawn(key string, now time.Time) (isNews bool) {
	switch w := l.Withdrawn[key]; {
	case w == nil:
	case w.SentAt.IsZero():
		w.SentAt = now
		return true
	case now.Sub(w.SentAt).Abs() >= endsRepeatFor:
		delete(l.Withdrawn, key)
	}
	return false
}

// owedAlerts lists the batches that a receiver which mirrors is owed: the news, and then the renewals if those are due.
// What fires comes before what ends, so that an alert which replaces another is there first.
func (l *notificationLog) owedAlerts(renew bool, now time.Time) (news, renewals []*Batch) {
	var firing, ended, repeatedEnds, unrenewed, renewed []entry
	for _, key := range slices.Sorted(maps.Keys(l.Alerts)) {
		a := l.Alerts[key]
		reason, owed := a.reason(true)
		if !owed || a.Mirrored == nil {
			continue
		}
		if a.Mirrored.IsUnsent {
			a.Mirrored.StartsAt = now
		}
		isRenewal := reason == Reminded && !a.Mirrored.IsUnsent
		if isRenewal && !renew {
			continue
		}
		e := entry{key: key, reason: reason, finding: a.finding(key), audit: a.Mirrored.Audit}
		switch {
		case reason.ends():
			ended = append(ended, e)
		case !isRenewal:
			firing = append(firing, e)
		case key > l.RenewedUpTo:
			unrenewed = append(unrenewed, e)
		default:
			renewed = append(renewed, e)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(l.Withdrawn)) {
		w := l.Withdrawn[key]
		e := entry{key: key, reason: Withdrawn, finding: w.finding(), audit: w.Audit}
		if w.SentAt.IsZero() {
			ended = append(ended, e)
		} else if renew {
			repeatedEnds = append(repeatedEnds, e)
		}
	}
	all := slices.Concat(firing, ended, repeatedEnds, unrenewed, renewed)
	newsLeft := len(firing) + len(ended)
	for entries := range slices.Chunk(all, alertsPerBatch) {
		if newsLeft > 0 {
			news = append(news, batchOf(entries))
		} else {
			renewals = append(renewals, batchOf(entries))
		}
		newsLeft -= len(entries)
	}
	return news, renewals
}
