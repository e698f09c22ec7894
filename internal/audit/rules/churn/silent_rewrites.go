package churn

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
)

// SilentRewrites is the rule silent-rewrites.
var SilentRewrites = &audit.Rule{
	ID: silentRewritesID, Severity: finding.Warning, Threshold: churnThreshold, Window: churnWindow,
	Summary: "An agent keeps taking registrations while its node's entries never change",
	Explanation: `A writer that registers the same thing again and again moves no index, so the catalog never shows it. It still makes the agent rewrite its state and restart the service's checks. Nomad once did this to every sidecar every 30 seconds, because it took null and empty tags as different.

The agent's metrics count registrations in intervals of 10 seconds. The rule fires when as many intervals as the threshold, no more than five minutes apart, hold registrations while nothing changed on the agent's node. The count is of registrations, and is a lower bound. Metrics name no service. Writers that use the catalog API, such as consul-k8s and Terraform, are not covered, and each report says so.

It needs a watch and agent:read, and sees only the agent in use and those under consul.agents in the config. Otherwise it is listed as unchecked, which does not make the audit incomplete. It stays silent about a one-off re-registration, and about a deploy, whose registrations change the catalog.`,
	Requires: "--watch or serve, and agent:read", Needs: []evidence.Kind{evidence.History, evidence.Agents},
	Check: findSilentRewrites, Worsens: finding.ByRepeats,
}

const silentRewritesID = "silent-rewrites"

const (
	metricsInterval = 10 * time.Second
	// sightingLag allows for a watcher that sees a change late, and for an agent whose clock is a little off.
	sightingLag = 20 * time.Second
	// longestLoop is the longest pause between two rounds of a loop.
	longestLoop = 5 * time.Minute
	// quietIntervals is how many intervals it takes to say that a loop has stopped.
	quietIntervals = 6
)

func findSilentRewrites(in *audit.Input) audit.Result {
	var result audit.Result
	// quiet holds each agent that was judged, and whether it has been seen to have no loop.
	quiet := map[catalog.NodeKey]bool{}
	for _, agent := range evidence.Agents.In(in.Evidence).Value {
		own := in.ForNode(agent.Node)
		intervals := followedIntervals(in, agent, own.WindowStart())
		if why := cannotJudge(in, agent, len(intervals), own.Threshold); why != "" {
			result.Note(silentRewritesID+" on "+cmp.Or(agent.Node.Name, agent.Address), why)
			continue
		}
		if _, judged := quiet[agent.Node]; judged {
			continue
		}
		loop := silentLoop(in, agent.Node, intervals)
		quiet[agent.Node] = len(loop) == 0 && len(intervals) >= quietIntervals
		if len(loop) >= own.Threshold {
			result.Add(loopFinding(agent.Node, loop))
		}
	}
	for _, open := range in.Open {
		if !quiet[open.Scope.Node(open.Node)] {
			result.NotChecked(open, "its agent has not been seen to be quiet for long enough")
		}
	}
	sayAgentsSampled(in, len(quiet), &result)
	return result
}

func loopFinding(node catalog.NodeKey, loop []catalog.AgentInterval) audit.Draft {
	f := audit.Draft{Finding: finding.Finding{Writer: catalog.WriterUnknown, Cause: "identical re-registration"}}
	f.MoveToNode(node)
	for _, interval := range loop {
		f.Count += interval.Registrations
	}
	f.Message = fmt.Sprintf("the agent took at least %d registrations in %s that changed nothing on its node",
		f.Count, phrase.Duration(loop[len(loop)-1].Start.Add(metricsInterval).Sub(loop[0].Start)))
	f.Advice = "Run consul monitor -log-level=debug on the agent to see who calls /v1/agent/service/register. If it is Nomad, upgrade it."
	return f
}

func sayAgentsSampled(in *audit.Input, sampled int, result *audit.Result) {
	asked := len(evidence.Agents.In(in.Evidence).Value)
	if asked == 0 {
		result.Note(silentRewritesID, "agent metrics are sampled only while watching")
	}
	if sampled == 0 {
		result.Skipped = "no agent's metrics could be judged"
		return
	}
	result.Checked = append(result.Checked, "silent rewrites on "+phrase.Count(sampled, "agent"))
	result.Note(silentRewritesID+" by catalog writers", "only registrations through an agent's own API are counted")
	if others := in.CountAgents() - asked; others > 0 {
		result.Note(silentRewritesID+" on "+phrase.Count(others, "other agent"), "they are not under consul.agents in the config")
	}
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

// silentLoop gives the latest run of intervals with registrations that no change on the node accounts for.
func silentLoop(in *audit.Input, node catalog.NodeKey, intervals []catalog.AgentInterval) []catalog.AgentInterval {
	var loop []catalog.AgentInterval
	for _, i := range intervals {
		if len(loop) > 0 && i.Start.Sub(loop[len(loop)-1].Start) > longestLoop {
			loop = nil
		}
		from := i.Start.Add(-audit.SameMoment)
		to := i.Start.Add(metricsInterval + sightingLag)
		accountsFor := func(t *history.Timeline) bool {
			return slices.ContainsFunc(t.Changes, func(c *catalog.Change) bool { return c.Time.After(from) && history.Earliest(c).Before(to) })
		}
		if i.Registrations > 0 && !slices.ContainsFunc(in.History().ByNode[node], accountsFor) {
			loop = append(loop, i)
		}
	}
	return loop
}
