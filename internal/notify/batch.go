package notify

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/finding"
)

// maxThreads is how many threads one delivery posts to. Updates for more are one message in the channel.
const maxThreads = 3

// entry is one alert of a batch, as it was when the batch was made.
type entry struct {
	key     string
	reason  Reason
	finding finding.Finding
	// isUnlisted is true if another finding of the batch tells of it.
	isUnlisted bool
	// audit is the alert's label at a receiver that mirrors, where that is recorded.
	audit *string
}

func batchOf(entries []entry) *Batch {
	batch := &Batch{entries: entries, audits: map[string]string{}}
	for _, e := range entries {
		if !e.isUnlisted {
			batch.Findings[e.reason] = append(batch.Findings[e.reason], e.finding)
		}
		if e.audit != nil {
			batch.audits[withdrawalKey(e.finding.ID, e.finding.Severity, e.finding.Owner)] = *e.audit
		}
	}
	for _, findings := range batch.Findings {
		slices.SortFunc(findings, mostUrgentFirst)
	}
	return batch
}

// isReminderDue is for all alerts at once: one reminder names all that is open, so that there is only one in each period.
func (l *notificationLog) isReminderDue(now time.Time, period time.Duration) bool {
	for _, a := range l.Alerts {
		if period > 0 && a.wantsReminder() && now.Sub(a.NotifiedAt) >= period {
			return true
		}
	}
	return false
}

// owedMessages lists the batches that a receiver of messages is owed. Without threads there is at most one.
func (l *notificationLog) owedMessages(remind, threads bool) []*Batch {
	entries := map[string]entry{}
	for key, a := range l.Alerts {
		if reason, owed := a.reason(remind); owed {
			entries[key] = entry{key: key, reason: reason, finding: a.finding(key)}
		}
	}
	l.foldIntoCauses(entries)
	threadOf := func(e entry) string {
		if e.isUnlisted {
			return l.Alerts[l.Alerts[e.key].Cause].Thread
		}
		return l.Alerts[e.key].Thread
	}
	updated := map[string]bool{}
	for _, e := range entries {
		updated[threadOf(e)] = true
	}
	delete(updated, "")
	byThread := map[string][]entry{}
	for _, e := range entries {
		thread := ""
		if threads && len(updated) <= maxThreads {
			thread = threadOf(e)
		}
		byThread[thread] = append(byThread[thread], e)
	}
	var batches []*Batch
	for _, thread := range slices.Sorted(maps.Keys(byThread)) {
		batch := batchOf(byThread[thread])
		batch.Thread = thread
		batches = append(batches, batch)
	}
	return batches
}

// foldIntoCauses lets a cause tell of the outages that it explains, where one receiver hears of both at once.
// A cause that has ended names those of them that go on.
func (l *notificationLog) foldIntoCauses(entries map[string]entry) {
	for _, key := range slices.Sorted(maps.Keys(l.Alerts)) {
		a := l.Alerts[key]
		cause, isInBatch := entries[a.Cause]
		if !isInBatch {
			continue
		}
		own, isOwed := entries[key]
		switch {
		case cause.reason.raises() && a.firing && a.Notified == 0:
			entries[key] = entry{key: key, reason: Opened, finding: a.finding(key), isUnlisted: true}
		case isOwed && own.reason == cause.reason:
			own.isUnlisted = true
			entries[key] = own
		case cause.reason.ends() && a.open != nil && a.Notified != 0 && a.Down:
			cause.finding.Affected = append(cause.finding.Affected, finding.Affected{Scope: a.Scope, Service: a.Service, Down: true})
			entries[a.Cause] = cause
		}
	}
}

func (r Reason) raises() bool { return r == Opened || r == Worsened }

func (r Reason) ends() bool { return r == Missed || r == Resolved || r == Dropped }

// mostUrgentFirst puts the alarms first, and among findings of one severity those that leave a service down.
func mostUrgentFirst(a, b finding.Finding) int {
	rank := func(f *finding.Finding) int {
		isDown := f.Down || slices.ContainsFunc(f.Affected, func(a finding.Affected) bool { return a.Down })
		switch {
		case f.IsAlarm():
			return 0
		case isDown && f.Severity == finding.Error:
			return 1
		}
		return 2
	}
	return cmp.Or(rank(&a)-rank(&b), finding.Compare(&a, &b), strings.Compare(a.Owner, b.Owner))
}

func (a *alert) reason(remind bool) (reason Reason, owed bool) {
	switch {
	case a.Dropped != "":
		return Dropped, true
	case a.Resolved && a.Notified == 0:
		return Missed, true
	case a.Resolved:
		return Resolved, true
	case a.Due && a.Notified == 0:
		return Opened, true
	case a.Due:
		return Worsened, true
	}
	return Reminded, remind && a.wantsReminder()
}

func (a *alert) wantsReminder() bool {
	if a.Mirrored != nil {
		return true
	}
	return a.Notified != 0 && a.firing && !a.open.NoReminder
}

// finding gives the open finding, or what is kept of one that has closed.
func (a *alert) finding(key string) finding.Finding {
	f := a.subject.finding(a.findingID(key))
	f.Severity = a.Severity
	f.Owner = a.Owner
	f.Since = a.Since
	switch {
	case a.open != nil:
		f = *a.open
	case a.Dropped != "":
		f.DroppedAt, f.Reason = a.EndedAt, a.Dropped
	default:
		f.ResolvedAt = a.EndedAt
	}
	if a.Mirrored != nil {
		a.Mirrored.applyTo(&f)
	}
	return f
}
