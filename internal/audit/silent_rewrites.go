package audit

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

var silentRewritesRule = Rule{
	ID: silentRewritesID, Severity: finding.Warning, Basis: OnMetrics, Threshold: churnThreshold, Window: churnWindow,
	Summary: "An agent keeps taking registrations while its node's entries never change",
	Explanation: `A writer that registers the same thing again and again moves no index, so the catalog never shows it. It still makes the agent rewrite its state and restart the service's checks. Nomad once did this to every sidecar every 30 seconds, because it took null and empty tags as different.

The agent's metrics count registrations in intervals of 10 seconds. The rule fires when as many intervals as the threshold, no more than five minutes apart, hold registrations while nothing changed on the agent's node. The count is of registrations, and is a lower bound. Metrics name no service.

It needs a watch and agent:read, and sees only the agent in use and those under consul.agents in the config. Otherwise it is listed as unchecked, which does not make the audit incomplete. It stays silent about a one-off re-registration, and about a deploy, whose registrations change the catalog.`,
	whole: findSilentRewrites,
}

const (
	metricsInterval = 10 * time.Second
	// sightingLag allows for a watcher that sees a change late, and for an agent whose clock is a little off.
	sightingLag = 20 * time.Second
	// longestLoop is the longest pause between two rounds of a loop.
	longestLoop = 5 * time.Minute
	// quietIntervals is how many intervals it takes to say that a loop has stopped.
	quietIntervals = 6
)

func findSilentRewrites(p *pass, set RuleSettings) []finding.Finding {
	var found []finding.Finding
	var sampled []string
	quiet := map[catalog.NodeKey]bool{}
	for _, agent := range p.Agents {
		intervals := p.followedIntervals(agent, p.Now.Add(-set.Window))
		if why := p.cannotJudge(agent, len(intervals), set.Threshold); why != "" {
			p.unchecked(silentRewritesID+" on "+cmp.Or(agent.Node.Name, agent.Address), why)
			continue
		}
		if slices.Contains(sampled, agent.Node.Name) {
			continue
		}
		sampled = append(sampled, agent.Node.Name)
		loop := p.silentLoop(agent.Node, intervals)
		quiet[agent.Node] = len(loop) == 0 && len(intervals) >= quietIntervals
		if len(loop) < set.Threshold {
			continue
		}
		f := finding.Finding{Writer: catalog.WriterUnknown, Cause: "identical re-registration"}
		moveToNode(&f, agent.Node)
		for _, interval := range loop {
			f.Count += interval.Registrations
		}
		f.Message = fmt.Sprintf("the agent took at least %d registrations in %s that changed nothing on its node",
			f.Count, roughly(loop[len(loop)-1].Start.Add(metricsInterval).Sub(loop[0].Start)))
		f.Advice = "Run consul monitor -log-level=debug on the agent to see who calls /v1/agent/service/register. If it is Nomad, upgrade it."
		found = append(found, f)
	}
	for id, f := range p.Memory.Open {
		if f.Rule == silentRewritesID && !quiet[nodeIn(f.Scope, f.Node)] {
			p.hold(id)
		}
	}
	p.sayAgentsSampled(sampled)
	return found
}

func (p *pass) sayAgentsSampled(sampled []string) {
	if len(p.Agents) == 0 {
		p.unchecked(silentRewritesID, "agent metrics are sampled only while watching")
	}
	if len(sampled) == 0 {
		p.blind(silentRewritesID)
		return
	}
	p.checked("silent rewrites on " + counted(len(sampled), "agent"))
	others := -len(p.Agents)
	for _, node := range p.Snapshot.Nodes {
		if node.HasAgent() {
			others++
		}
	}
	if others > 0 {
		p.unchecked(silentRewritesID+" on "+counted(others, "other agent"), "they are not under consul.agents in the config")
	}
}

func (p *pass) cannotJudge(agent catalog.AgentActivity, intervals, threshold int) string {
	site := p.Snapshot.Coverage.Site(agent.Node.Scope())
	switch {
	case agent.Unavailable != "":
		return agent.Unavailable
	case agent.Node.Name == "":
		return "the agent has not answered"
	case site == nil || site.Visibility != catalog.Full || site.Enterprise && len(site.Namespaces) > 0:
		return "not all of its node's entries are in view"
	case p.outOfTime(agent):
		return "its clock and the auditor's disagree"
	case intervals < threshold:
		return "it takes a watch of at least " + roughly(time.Duration(threshold+1)*metricsInterval)
	}
	return ""
}

// outOfTime reports whether the agent's latest interval is not about now. Its registrations then cannot be
// matched with the changes that they made.
func (p *pass) outOfTime(agent catalog.AgentActivity) bool {
	if len(agent.Intervals) == 0 {
		return false
	}
	age := p.Now.Sub(agent.Intervals[len(agent.Intervals)-1].Start)
	return age < -sameMoment || age > time.Minute
}

// followedIntervals picks the intervals for which the catalog's changes are known. The first that an agent
// reports can be older than the watch.
func (p *pass) followedIntervals(agent catalog.AgentActivity, start time.Time) []catalog.AgentInterval {
	if len(p.Memory.Looks) > 0 && p.Memory.Looks[0].From.After(start) {
		start = p.Memory.Looks[0].From
	}
	return slices.DeleteFunc(slices.Clone(agent.Intervals), func(i catalog.AgentInterval) bool {
		return i.Start.Before(start) || i.Start.Sub(p.Now) > sameMoment || slices.ContainsFunc(p.history().gaps, func(gap *catalog.Change) bool {
			return gapTouches(gap, agent.Node.Datacenter, agent.Node.Partition) &&
				i.Start.Before(gap.Time) && i.Start.Add(metricsInterval).After(gap.Since)
		})
	})
}

// silentLoop gives the latest run of intervals with registrations that no change on the node accounts for.
func (p *pass) silentLoop(node catalog.NodeKey, intervals []catalog.AgentInterval) []catalog.AgentInterval {
	var loop []catalog.AgentInterval
	for _, i := range intervals {
		if len(loop) > 0 && i.Start.Sub(loop[len(loop)-1].Start) > longestLoop {
			loop = nil
		}
		from, to := i.Start.Add(-sameMoment), i.Start.Add(metricsInterval+sightingLag)
		accountsFor := func(t *trail) bool {
			return slices.ContainsFunc(t.changes, func(c *catalog.Change) bool { return c.Time.After(from) && earliestTime(c).Before(to) })
		}
		if i.Registrations > 0 && !slices.ContainsFunc(p.history().byNode[node], accountsFor) {
			loop = append(loop, i)
		}
	}
	return loop
}
