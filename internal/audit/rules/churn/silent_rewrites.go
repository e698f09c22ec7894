package churn

import (
	"cmp"
	"fmt"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// SilentRewrites is the rule silent-rewrites.
var SilentRewrites = &audit.Rule{
	ID: silentRewritesID, Severity: finding.Warning, Threshold: churnThreshold, Window: churnWindow,
	Announced: "one hold after the 3rd interval with such a registration",
	Summary:   "An agent keeps taking registrations that change nothing",
	Explanation: `Fires when an agent's metrics show registrations while nothing changed on its node, in 3 intervals of 10 seconds (the threshold) that are at most five minutes apart. Such writes move no index, so the catalog never shows them. They still make the agent rewrite its state and restart the service's checks.

It sees only the agent in use and those under consul.agents, and not writers that use the catalog API. Metrics name no service. On a busy node, each change accounts for one registration. What is left over confirms a reregistration-loop, and is otherwise listed as not checked.

Example: a script sends the same registration to its agent every 20 seconds. After about a minute of watching, that is a warning on the node.

Run consul monitor -log-level=debug on the agent to see who calls it. If that is Nomad, a scan with --nomad names the service.`,
	Requires: "--watch or serve, and agent:read", Needs: []evidence.Kind{evidence.History, evidence.Agents},
	Check: findSilentRewrites, Worsens: finding.ByRepeats,
}

const silentRewritesID = "silent-rewrites"

// quietIntervals is how many intervals it takes to say that a loop has stopped.
const quietIntervals = 6

func findSilentRewrites(in *audit.Input) audit.Result {
	var result audit.Result
	measured := measureAgents(in.Facts)
	judged := map[catalog.NodeKey]bool{}
	for _, agent := range evidence.Agents.In(in.Evidence).Value {
		own := in.ForNode(agent.Node)
		what := silentRewritesID + " on " + cmp.Or(agent.Node.Name, agent.Address)
		switch m := measured[agent.Node]; {
		case m == nil:
			result.Note(what, cannotJudge(in, agent, len(followedIntervals(in, agent, own.WindowStart())), own.Threshold))
		case judged[agent.Node]:
		case m.confirms:
			judged[agent.Node] = true
			result.Add(loopFinding(agent.Node, m.surplus))
		case len(m.silent) >= own.Threshold:
			judged[agent.Node] = true
			result.Add(loopFinding(agent.Node, m.silent))
		case len(m.surplus) >= own.Threshold:
			result.Note(what, "it took more registrations than changes were seen, but its node changes too often to tell why")
		case len(m.surplus) > 0:
			result.Note(what, "it took a registration that changed nothing, and only a longer watch can tell whether that repeats")
		default:
			judged[agent.Node] = true
		}
	}
	for _, open := range in.Open {
		m := measured[open.Scope.Node(open.Node)]
		if m == nil || len(m.surplus) > 0 || m.intervals < quietIntervals {
			result.NotChecked(open, "its agent has not been seen to be quiet for long enough")
		}
	}
	sayAgentsSampled(in, len(judged), &result)
	return result
}

func loopFinding(node catalog.NodeKey, loop []catalog.AgentInterval) audit.Draft {
	f := audit.Draft{Finding: finding.Finding{Writer: catalog.WriterUnknown, Cause: "identical re-registration"}}
	f.MoveToNode(node)
	count, span := totalOf(loop)
	f.Count = count
	f.Message = fmt.Sprintf("the agent took at least %d registrations in %s that changed nothing on its node",
		count, phrase.Duration(span))
	f.Advice = "Run consul monitor -log-level=debug on the agent to see who calls /v1/agent/service/register. " +
		"If it is Nomad, a scan with --nomad names the service and the field."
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
