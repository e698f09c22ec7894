package notify

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"consul-auditor/internal/finding"
)

// Policy says what is worth a message.
type Policy struct {
	// Hold is how long a finding must last.
	Hold time.Duration
	// Reminder is how often open findings are mentioned again. Zero is never.
	Reminder time.Duration
	// MinSeverity is warning if unset.
	MinSeverity finding.Severity
}

// observe brings the ledger up to date with a result. It marks nothing as told.
func (l *ledger) observe(r *finding.Result, now time.Time, policy Policy) {
	sight := l.assess(r)
	present := map[string]bool{}
	quiet := l.Quiet
	see := func(f *finding.Finding, worthy bool) {
		present[f.ID] = true
		if worthy {
			l.raise(f, now, policy.Hold)
			return
		}
		l.mute(f.ID)
		if f.FirstSeen.After(quiet) {
			quiet = f.FirstSeen
		}
	}
	for at := range sight.alerts {
		see(&sight.alerts[at], true)
	}
	for at := range r.Findings {
		f := &r.Findings[at]
		see(f, f.Severity >= cmp.Or(policy.MinSeverity, finding.Warning) && !sight.covers(f))
	}
	for at := range r.Waived {
		see(&r.Waived[at], false)
	}
	l.Quiet = earlier(quiet, now)

	for id, a := range l.Alerts {
		// A clock that stepped back must not put off a reminder or a hold.
		a.ToldAt, a.Since = earlier(a.ToldAt, now), earlier(a.Since, now)
		if present[id] {
			continue
		}
		if !a.Due {
			a.Since = time.Time{}
		}
		f := a.finding()
		if a.Told == 0 && !a.Due || sight.outOfScope[id] {
			// It did not last, or is no longer audited: there is nothing to say.
			delete(l.Alerts, id)
		} else if sight.checked(&f, r) {
			a.Gone = true
		}
	}
}

func (l *ledger) raise(f *finding.Finding, now time.Time, hold time.Duration) {
	a := l.Alerts[f.ID]
	if a == nil {
		a = &alert{id: f.ID, Rule: f.Rule, Scope: f.Scope, Kind: f.Kind, Service: f.Service, Node: f.Node, Field: f.Field}
		if f.FirstSeen.After(l.Quiet) {
			a.Since = f.FirstSeen
		}
		l.Alerts[f.ID] = a
	}
	a.live, a.Severity, a.Gone = f, f.Severity, false
	if f.Severity <= a.Told {
		a.Since, a.Due = time.Time{}, false
		return
	}
	a.Since = earlier(cmp.Or(a.Since, now), now)
	a.Due = a.Due || now.Sub(a.Since) >= hold
}

// mute handles a finding that is waived or below the minimum: it is not fixed, and is no news.
func (l *ledger) mute(id string) {
	if a := l.Alerts[id]; a != nil && a.Told != 0 {
		a.Since, a.Due, a.Gone = time.Time{}, false, false
		return
	}
	delete(l.Alerts, id)
}

func earlier(a, b time.Time) time.Time {
	if a.After(b) {
		return b
	}
	return a
}

// wait gives the time until the next alert will have lasted the hold, or 0 if none is waiting.
func (l *ledger) wait(now time.Time, hold time.Duration) time.Duration {
	var soonest time.Duration
	for _, a := range l.Alerts {
		if a.live != nil && !a.Due && !a.Since.IsZero() {
			left := hold - now.Sub(a.Since)
			soonest = min(left, cmp.Or(soonest, left))
		}
	}
	return soonest
}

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
