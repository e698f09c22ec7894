package churn

import (
	"fmt"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules/drift"
	"consul-auditor/internal/finding"
)

// SharedNomadAgent is the rule shared-nomad-agent.
var SharedNomadAgent = &audit.Rule{
	ID: "shared-nomad-agent", Severity: finding.Error,
	Summary: "Several Nomad clients use one Consul agent, and so delete each other's services",
	Explanation: `Fires when one node holds the registrations of two or more running Nomad clients. Every 30 seconds, each client removes from the agent every Nomad service that is not its own. The finding explains the flapping and the missing instances that follow.

It leaves out a Nomad server beside a client, and the leftover registration of a client that has stopped. Where clients do not register themselves, flapping names this cause instead.

Example: two Nomad clients have the same consul.address. That is one error on that agent's node, from the first scan.

Run one Consul agent on each Nomad client's host.`,
	Check: findSharedNomadAgents, Worsens: finding.ByRepeats,
	Explains: audit.Effects{Rules: []*audit.Rule{Flapping, InstanceChurn, drift.CheckDrift}, Removals: true, Failures: true},
}

func findSharedNomadAgents(in *audit.Input) audit.Result {
	var result audit.Result
	for node, registered := range audit.NomadClients(in.Facts) {
		clients := audit.RunningClients(registered)
		if len(clients) < 2 {
			continue
		}
		f := in.About(clients...)
		f.MoveToNode(node)
		f.Cause = twoNomadClients.name
		f.Advice = twoNomadClients.advice
		f.Message = fmt.Sprintf("%d Nomad clients use this node's Consul agent, and each removes the services of the others", len(clients))
		for _, t := range in.History().ByNode[node] {
			if audit.IsNomadTask(t.ID) {
				f.AccountsFor = append(f.AccountsFor, audit.Target{Node: node, ID: t.ID})
			}
		}
		for _, g := range flapGroups(in.Facts) {
			if g.node != node || g.cause != twoNomadClients {
				continue
			}
			tasks := slices.DeleteFunc(slices.Clone(g.flappers), func(o *flapper) bool { return !audit.IsNomadTask(o.ID) })
			if len(tasks) > 0 {
				f.Count = len(mostFlapped(tasks).returns)
				f.Message += "; " + sayFlapping(tasks)
			}
		}
		result.Add(f)
	}
	return result
}
