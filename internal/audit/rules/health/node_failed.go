// Package health holds the rules on what is registered and cannot serve.
package health

import (
	"fmt"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules/drift"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// NodeFailed is the rule node-failed.
var NodeFailed = &audit.Rule{
	ID: "node-failed", Severity: finding.Warning,
	Summary: "The cluster has lost touch with a node's agent",
	Explanation: `Fires when a node's serfHealth check is critical. Its instances stay in the catalog, out of service and out of date, until Consul reaps the node, by default after 72 hours.

What follows from that is folded into this finding: drift and zombies on the node, and instance counts that it alone puts wrong. If it leaves a service without a healthy instance, a role without a holder or a service missing, the finding takes that severity. What was wrong well before the node failed stays a finding of its own. The rule stays silent about nodes without an agent, other failing checks and nodes in maintenance.

Bring the agent back, or run consul force-leave -prune if the host is gone for good.`,
	Check: findFailedNodes,
	// Nothing is removed from a failed node, so only an instance that is expected there can be missing because of it.
	Explains: audit.Effects{Leftovers: true, Failures: true, OnlyLater: true, Rules: []*audit.Rule{
		ZombieInstance, OrphanSidecar, RoleCount,
		drift.MissingService, drift.TagDrift, drift.TagOrder, drift.MetaDrift, drift.FieldDrift, drift.CheckDrift, drift.NodeDrift,
	}},
}

func findFailedNodes(in *audit.Input) audit.Result {
	var result audit.Result
	failed := map[catalog.NodeKey][]*catalog.Instance{}
	for key, node := range in.Snapshot.Nodes {
		switch {
		case !node.AgentFailed() || !in.Snapshot.Coverage.Read(key.Scope()):
		case node.Health() == catalog.Maintenance:
			result.Drop(in.Earlier(finding.Finding{Scope: key.Scope(), Node: key.Name}), "the node was put in maintenance")
		default:
			failed[key] = nil
		}
	}
	if len(failed) == 0 {
		return result
	}
	for _, s := range in.Services {
		for _, i := range s.Instances {
			if stranded, ok := failed[i.NodeKey()]; ok {
				failed[i.NodeKey()] = append(stranded, i)
			}
		}
	}
	for node, stranded := range failed {
		var f audit.Draft
		impact := ""
		if len(stranded) > 0 {
			f = in.About(stranded...)
			impact = fmt.Sprintf("; that takes %s of %s out of service",
				phrase.Count(len(stranded), "instance"), phrase.Names(audit.ServiceNames(stranded)))
		}
		f.MoveToNode(node)
		f.Services = nil // The node's own check decides.
		f.Writer = catalog.WriterAgent
		f.Message = "the node's agent is down or cannot be reached" + impact
		f.Advice = "Bring the agent back. If the host is gone for good, remove it with consul force-leave -prune."
		f.AccountsFor = []audit.Target{{Node: node}}
		result.Add(f)
	}
	return result
}
