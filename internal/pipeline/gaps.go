package pipeline

import (
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/store"
)

const whyUnread = "Consul could not be read"

// noteOutage records that a run found Consul away, once for each outage. A view that has seen Consul records its own gaps.
func (m *memory) noteOutage(snapshot *catalog.Snapshot) {
	if m.snapshot != nil || readable(snapshot) || len(m.Looks) == 0 {
		return
	}
	since := m.Looks[len(m.Looks)-1].To
	if slices.ContainsFunc(m.Changes, func(c catalog.Change) bool { return c.Why == whyUnread && c.Time.After(since) }) {
		return
	}
	sites := snapshot.Coverage.Sites
	if len(sites) == 0 {
		sites = []catalog.Site{{}} // Not even their names could be read.
	}
	for _, z := range sites {
		m.record([]catalog.Change{catalog.NewGap(z.Scope(), since, now(), whyUnread)})
	}
}

// watchClock compares the wall clock with the monotonic one. The store notices a step back between two runs.
func (m *memory) watchClock(at time.Time) {
	last := m.clockReadAt
	m.clockReadAt = at
	if step := at.Round(0).Sub(last.Round(0)) - at.Sub(last); !last.IsZero() && step.Abs() > store.ClockSlack {
		m.clockStepped(at.UTC(), step)
	}
}

// clockStepped keeps a step from passing for time in which the catalog was watched.
func (m *memory) clockStepped(at time.Time, step time.Duration) {
	for key, since := range m.CriticalSince {
		m.CriticalSince[key] = since.Add(step)
	}
	for id, f := range m.Open {
		if f.Severity == finding.Info { // Some become worse by lasting.
			f.FirstSeen = f.FirstSeen.Add(step)
			m.Open[id] = f
		}
	}
	m.forgetFuture(at)
	m.look = finding.Look{}
	m.record([]catalog.Change{catalog.NewGap(catalog.Scope{}, at.Add(-max(step, time.Millisecond)), at, "the clock stepped")})
}

// forgetFuture drops what is dated later than now, as the clock has since stepped back. It would count as
// recent for as long as the step, and as later than what really follows it.
func (m *memory) forgetFuture(now time.Time) {
	limit := now.Add(store.ClockSlack)
	if future := func(c catalog.Change) bool { return c.Time.After(limit) }; slices.ContainsFunc(m.Changes, future) {
		m.Changes = slices.DeleteFunc(slices.Clone(m.Changes), future)
	}
	m.Looks = slices.DeleteFunc(m.Looks, func(l finding.Look) bool { return l.From.After(limit) })
	for at := range m.Looks {
		if m.Looks[at].To.After(limit) {
			m.Looks[at].To = now
		}
	}
	for key, since := range m.CriticalSince {
		if since.After(limit) {
			m.CriticalSince[key] = now
		}
	}
}
