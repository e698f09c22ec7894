// Package health holds the rules on what is registered and cannot serve.
package health

import (
	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules/drift"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/group"
	"consul-auditor/internal/phrase"
)

// NodeFailed is the rule node-failed.
var NodeFailed = &audit.Rule{
	ID: "node-failed", Severity: finding.Warning,
	Summary: "The cluster has lost touch with a node's agent",
	Explanation: `Fires when a node's serfHealth check is critical. Its instances stay in the catalog, out of service, until Consul reaps the node. The finding explains what follows from the failure, but not what was wrong well before it. It is an error if it leaves a service down or a role without a holder.

It leaves out nodes without an agent and nodes in maintenance. If the node is reaped or pruned, the finding is dropped, and is not called repaired.

Example: worker-3 dies with the only instance of cart and one of three of web. That is one error on worker-3. The team of cart also hears that cart is down, and the team of web hears nothing.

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
	for _, open := range in.Open {
		if in.Snapshot.Nodes[open.Scope.Node(open.Node)] == nil && in.Snapshot.Coverage.SeesAll(open.Scope) {
			result.Drop(open, "the node was removed from the catalog, and did not come back")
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
			impact = sayImpact(in, stranded)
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

// sayImpact names the services that are down before those that are only thinner.
func sayImpact(in *audit.Input, stranded []*catalog.Instance) string {
	var down, thinner []string
	for _, same := range group.InOrder(stranded, (*catalog.Instance).ServiceKey) {
		if in.IsServed(in.Service(same[0].ServiceKey())) {
			thinner = append(thinner, same[0].Service)
		} else {
			down = append(down, same[0].Service)
		}
	}
	text := "; that takes " + phrase.Count(len(stranded), "instance") + " out of service"
	if len(down) > 0 {
		text += "; down: " + phrase.Names(down)
	}
	if len(thinner) > 0 {
		text += "; still served elsewhere: " + phrase.Names(thinner)
	}
	return text
}
