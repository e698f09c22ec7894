package notify

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// event is a reason to mention an alert, in the order in which a message tells them.
type event int

const (
	opened event = iota
	worsened
	// missed opened and resolved while the destination could not be reached.
	missed
	resolved
	reminded
	events
)

// news is one message.
type news struct {
	// thread is empty for a message in the channel.
	thread string
	alerts [events][]*alert
}

// maxThreads is how many threads one run posts to. Updates for more are one message in the channel.
const maxThreads = 3

// decide lists the messages that are owed. Without threads there is at most one.
func (l *ledger) decide(now time.Time, policy Policy, threads bool) []*news {
	alerts := slices.Collect(maps.Values(l.Alerts))
	// One reminder names all that is open, so that there is only one in each period.
	remind := policy.Reminder > 0 && slices.ContainsFunc(alerts, func(a *alert) bool {
		return a.remindable() && now.Sub(a.ToldAt) >= policy.Reminder
	})
	var all news
	updated := map[string]bool{}
	for _, a := range alerts {
		e, owed := a.event(remind)
		if !owed {
			continue
		}
		all.alerts[e] = append(all.alerts[e], a)
		if a.Thread != "" {
			updated[a.Thread] = true
		}
	}
	byThread := map[string]*news{}
	for e, alerts := range all.alerts {
		for _, a := range alerts {
			thread := ""
			if threads && len(updated) <= maxThreads {
				thread = a.Thread
			}
			if byThread[thread] == nil {
				byThread[thread] = &news{thread: thread}
			}
			byThread[thread].alerts[e] = append(byThread[thread].alerts[e], a)
		}
	}
	return slices.SortedFunc(maps.Values(byThread), func(a, b *news) int { return cmp.Compare(a.thread, b.thread) })
}

func (a *alert) event(remind bool) (e event, owed bool) {
	switch {
	case a.Gone && a.Told == 0:
		return missed, true
	case a.Gone:
		return resolved, true
	case a.Due && a.Told == 0:
		return opened, true
	case a.Due:
		return worsened, true
	}
	return reminded, remind && a.remindable()
}

func (a *alert) remindable() bool { return a.Told != 0 && a.live != nil && a.live.WaivedFor == "" }

// record notes that the message was delivered. Its thread is empty where there are none.
func (l *ledger) record(n *news, thread string, now time.Time) {
	for e, alerts := range n.alerts {
		for _, a := range alerts {
			if a.Gone {
				delete(l.Alerts, a.id)
				continue
			}
			a.ToldAt, a.Thread = now, cmp.Or(a.Thread, thread)
			if event(e) != reminded {
				a.Told, a.Since, a.Due = a.Severity, time.Time{}, false
			}
		}
	}
}
