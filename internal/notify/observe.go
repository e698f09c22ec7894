package notify

import (
	"cmp"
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
			l.raise(f, now)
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
	if back := l.RefusedAt.Sub(now); back > 0 {
		// A clock that stepped back must not lengthen a Retry-After by the step.
		l.RefusedAt, l.NotBefore = now, l.NotBefore.Add(-back)
	}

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

func (l *ledger) raise(f *finding.Finding, now time.Time) {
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
		if left := hold - now.Sub(a.Since); a.waiting() && left > 0 {
			soonest = min(left, cmp.Or(soonest, left))
		}
	}
	return soonest
}

// ripen marks as owed what has lasted the hold. From then on it is announced, even if it ends first.
func (l *ledger) ripen(now time.Time, hold time.Duration) {
	for _, a := range l.Alerts {
		if a.waiting() && now.Sub(a.Since) >= hold {
			a.Due = true
		}
	}
}

func (a *alert) waiting() bool { return a.live != nil && !a.Due && !a.Since.IsZero() }
