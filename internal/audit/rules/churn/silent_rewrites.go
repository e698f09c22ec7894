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
	Summary: "An agent keeps taking registrations that change nothing",
	Explanation: `A writer that registers the same thing again and again moves no index, so the catalog never shows it. It still makes the agent rewrite its state and restart the service's checks. Where the writer is Nomad, reregistration-loop names the service, and this finding is folded into that one.

The agent's metrics count registrations in intervals of 10 seconds. The rule fires when as many intervals as the threshold, no more than five minutes apart, hold registrations while nothing changed on the agent's node. On a busy node, each change accounts for one registration. What is left over confirms a loop that Nomad's jobs predict, and is otherwise listed as not checked. The count is of registrations, and is a lower bound. Metrics name no service. Writers that use the catalog API, such as consul-k8s and Terraform, are not covered, and each report says so.

It needs a watch and agent:read, and sees only the agent in use and those under consul.agents in the config. Otherwise it is listed as unchecked, which does not make the audit incomplete. It stays silent about a one-off re-registration, and about a deploy, whose registrations change the catalog.`,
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
