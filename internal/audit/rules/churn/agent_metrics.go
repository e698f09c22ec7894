package churn

import (
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
)

const (
	metricsInterval = 10 * time.Second
	// sightingLag allows for a watcher that sees a change late, and for an agent whose clock is a little off.
	sightingLag = 20 * time.Second
	// longestLoop is the longest pause between two rounds of a loop.
	longestLoop = 5 * time.Minute
)

// measurement is what one agent's metrics show, beside the changes on its node.
type measurement struct {
	// intervals counts those that were followed.
	intervals int
	// silent is the latest run of intervals with registrations and no change near them.
	// Surplus is the latest with more registrations than changes, and counts only the excess.
	silent, surplus []catalog.AgentInterval
	// confirms is true if they bear out a loop that Nomad's jobs predict, and isAllPredicted if that accounts for all of them.
	confirms, isAllPredicted bool
}

// measureAgents leaves out the agents that cannot be judged.
var measureAgents = audit.Shared(func(facts *audit.Facts) map[catalog.NodeKey]*measurement {
	all := map[catalog.NodeKey]*measurement{}
	in := facts.InputOf(silentRewritesID)
	if in == nil {
		return all
	}
	for _, agent := range evidence.Agents.In(in.Evidence).Value {
		own := in.ForNode(agent.Node)
		intervals := followedIntervals(in, agent, own.WindowStart())
		if all[agent.Node] != nil || cannotJudge(in, agent, len(intervals), own.Threshold) != "" {
			continue
		}
		m := measure(intervals, changesOn(in, agent.Node))
		if predicted := predictLoops(facts).countOn(agent.Node); predicted > 0 && len(m.surplus) >= own.Threshold {
			count, span := totalOf(m.surplus)
			// Nomad also syncs whenever one of its tasks starts or stops.
			mostPredicted := 2 * predicted * int(span/nomadSyncPeriod+1)
			m.confirms, m.isAllPredicted = true, count <= mostPredicted
		}
		all[agent.Node] = m
	}
	return all
})

func totalOf(run []catalog.AgentInterval) (registrations int, span time.Duration) {
	for _, interval := range run {
		registrations += interval.Registrations
	}
	return registrations, run[len(run)-1].Start.Add(metricsInterval).Sub(run[0].Start)
}

// changesOn lists those of a node, in order.
func changesOn(in *audit.Input, node catalog.NodeKey) []*catalog.Change {
	var seen []*catalog.Change
	for _, t := range in.History().ByNode[node] {
		seen = append(seen, t.Changes...)
	}
	slices.SortStableFunc(seen, func(a, b *catalog.Change) int { return a.Time.Compare(b.Time) })
	return seen
}

// measure lets each change account for one registration, the earliest that it can.
func measure(intervals []catalog.AgentInterval, changes []*catalog.Change) *measurement {
	m := &measurement{intervals: len(intervals)}
	isTaken := make([]bool, len(changes))
	for _, interval := range intervals {
		from := interval.Start.Add(-audit.SameMoment)
		to := interval.Start.Add(metricsInterval + sightingLag)
		isQuiet := true
		excess := interval
		for at, c := range changes {
			if !c.Time.After(from) || !history.Earliest(c).Before(to) {
				continue
			}
			isQuiet = false
			if excess.Registrations > 0 && !isTaken[at] && takesARegistration(c) {
				isTaken[at] = true
				excess.Registrations--
			}
		}
		m.surplus = extendRun(m.surplus, excess, true)
		m.silent = extendRun(m.silent, interval, isQuiet)
	}
	return m
}

// takesARegistration is false for a sidecar, which comes with its service.
func takesARegistration(c *catalog.Change) bool {
	return c.Type != catalog.Deregistered && c.ID != "" && audit.WithoutSidecar(c.ID) == c.ID
}

func extendRun(run []catalog.AgentInterval, next catalog.AgentInterval, counts bool) []catalog.AgentInterval {
	if len(run) > 0 && next.Start.Sub(run[len(run)-1].Start) > longestLoop {
		run = nil
	}
	if counts && next.Registrations > 0 {
		run = append(run, next)
	}
	return run
}

func cannotJudge(in *audit.Input, agent catalog.AgentActivity, intervals, threshold int) string {
	site := in.Snapshot.Coverage.Site(agent.Node.Scope())
	switch {
	case agent.Unavailable != "":
		return agent.Unavailable
	case agent.Node.Name == "":
		return "the agent has not answered"
	case site == nil, site.Visibility != catalog.Full, site.Enterprise && len(site.Namespaces) > 0:
		return "not all of its node's entries are in view"
	case outOfTime(in, agent):
		return "its clock and the auditor's disagree"
	case intervals < threshold:
		return "it takes a watch of at least " + phrase.Duration(time.Duration(threshold+1)*metricsInterval)
	}
	return ""
}

// outOfTime reports whether the agent's latest interval is not about now. Its registrations then cannot be
// matched with the changes that they made.
func outOfTime(in *audit.Input, agent catalog.AgentActivity) bool {
	if len(agent.Intervals) == 0 {
		return false
	}
	age := in.Now.Sub(agent.Intervals[len(agent.Intervals)-1].Start)
	return age < -audit.SameMoment || age > time.Minute
}

// followedIntervals picks the intervals for which the catalog's changes are known. The first that an agent
// reports can be older than the watch.
func followedIntervals(in *audit.Input, agent catalog.AgentActivity, start time.Time) []catalog.AgentInterval {
	if observed := in.Observed(agent.Node.Scope()); len(observed) > 0 && observed[0].From.After(start) {
		start = observed[0].From
	}
	return slices.DeleteFunc(slices.Clone(agent.Intervals), func(i catalog.AgentInterval) bool {
		inGap := slices.ContainsFunc(in.History().Gaps, func(gap *catalog.Change) bool {
			return history.Touches(gap, agent.Node.Scope()) && i.Start.Before(gap.Time) && i.Start.Add(metricsInterval).After(gap.Since)
		})
		return inGap || i.Start.Before(start) || i.Start.Sub(in.Now) > audit.SameMoment
	})
}
