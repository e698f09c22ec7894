package notify

import (
	"maps"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/finding"
)

// maxThreads is how many threads one delivery posts to. Updates for more are one message in the channel.
const maxThreads = 3

// isReminderDue is for all alerts at once: one reminder names all that is open, so that there is only one in each period.
func (l *notificationLog) isReminderDue(now time.Time, period time.Duration) bool {
	for _, a := range l.Alerts {
		if period > 0 && a.wantsReminder() && now.Sub(a.NotifiedAt) >= period {
			return true
		}
	}
	return false
}

// owed lists the batches that the receiver is owed. Without threads there is at most one.
func (l *notificationLog) owed(remind, threads bool) []*Batch {
	updated := map[string]bool{}
	for _, a := range l.Alerts {
		if _, owed := a.reason(remind); owed && a.Thread != "" {
			updated[a.Thread] = true
		}
	}
	byThread := map[string]*Batch{}
	add := func(thread string, reason Reason, f finding.Finding) {
		if byThread[thread] == nil {
			byThread[thread] = &Batch{Thread: thread}
		}
		byThread[thread].Findings[reason] = append(byThread[thread].Findings[reason], f)
	}
	for id, a := range l.Alerts {
		reason, owed := a.reason(remind)
		if !owed {
			continue
		}
		thread := ""
		if threads && len(updated) <= maxThreads {
			thread = a.Thread
		}
		add(thread, reason, a.finding(id))
	}
	for _, w := range l.Withdrawn {
		add("", Withdrawn, w.finding())
	}
	for _, batch := range byThread {
		for _, findings := range batch.Findings {
			slices.SortFunc(findings, alarmsFirst)
		}
	}
	return slices.SortedFunc(maps.Values(byThread), func(a, b *Batch) int { return strings.Compare(a.Thread, b.Thread) })
}

func alarmsFirst(a, b finding.Finding) int {
	switch {
	case a.IsAlarm() == b.IsAlarm():
		return finding.Compare(&a, &b)
	case a.IsAlarm():
		return -1
	}
	return 1
}

func (a *alert) reason(remind bool) (reason Reason, owed bool) {
	switch {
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

func (a *alert) finding(id string) finding.Finding {
	f := a.subject.finding(id)
	f.Severity = a.Severity
	if a.open != nil {
		f = *a.open
	}
	if a.Mirrored != nil {
		a.Mirrored.applyTo(&f)
	}
	return f
}
