package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// UnmonitoredCheck is the rule unmonitored-check.
var UnmonitoredCheck = &audit.Rule{
	ID: "unmonitored-check", Severity: finding.Info,
	Announced: "never, unless its severity is raised",
	Summary:   "A check on a node without an agent has a definition, and nothing runs it",
	Explanation: `Fires for a check with an HTTP, TCP, UDP or gRPC definition on a node without an agent, if no External Service Monitor (consul-esm) runs it. Such a check keeps its first status for ever. The monitor must be in service in that datacenter, and the node must have the meta external-node=true.

It leaves out a check without a definition, whose writer sets its status.

Example: Terraform registers a database with a TCP check, and no consul-esm runs. That is info.

Run consul-esm, or register the service through an agent.`,
	Check: findUnmonitoredChecks,
}

// monitorCheck is the name of the check that each consul-esm registers for itself, whatever it calls its service.
const monitorCheck = "Consul External Service Monitor Alive"

var monitoredDatacenters = audit.Shared(func(facts *audit.Facts) map[string]bool {
	monitored := map[string]bool{}
	for _, s := range facts.Services {
		for _, i := range s.Instances {
			isMonitor := strings.HasPrefix(s.Name, "consul-esm") ||
				slices.ContainsFunc(i.Checks, func(c catalog.Check) bool { return c.Name == monitorCheck })
			if isMonitor && facts.InService(i) {
				monitored[i.Datacenter] = true
			}
		}
	}
	return monitored
})

func findUnmonitoredChecks(in *audit.Input) audit.Result {
	var result audit.Result
	for _, s := range in.Services {
		var unmonitored []*catalog.Instance
		var checks []string
		for _, i := range s.Instances {
			if names := unmonitoredChecks(in, i.NodeKey(), i.Checks); len(names) > 0 {
				unmonitored = append(unmonitored, i)
				checks = append(checks, names...)
			}
		}
		if len(unmonitored) > 0 {
			result.Add(unmonitoredFinding(in.About(unmonitored...), checks))
		}
	}
	for key, node := range in.Snapshot.Nodes {
		if checks := unmonitoredChecks(in, key, node.Checks); len(checks) > 0 {
			f := audit.Draft{Finding: finding.Finding{Writer: catalog.WriterCatalogAPI, Count: 1}}
			f.MoveToNode(key)
			result.Add(unmonitoredFinding(f, checks))
		}
	}
	for _, open := range in.Open {
		if !in.Snapshot.Coverage.SeesAll(open.Scope) {
			result.NotChecked(open, "ACLs may hide a monitor")
		}
	}
	return result
}

func unmonitoredChecks(in *audit.Input, key catalog.NodeKey, checks []catalog.Check) []string {
	var names []string
	for _, c := range checks {
		if c.Defined {
			names = append(names, cmp.Or(c.Name, c.ID))
		}
	}
	if len(names) == 0 {
		return nil
	}
	node := in.Snapshot.Nodes[key]
	if node == nil || node.HasAgent() || !in.Snapshot.Coverage.SeesAll(key.Scope()) ||
		monitoredDatacenters(in.Facts)[key.Datacenter] && node.IsExternal() {
		return nil
	}
	return names
}

func unmonitoredFinding(f audit.Draft, checks []string) audit.Draft {
	f.Message = fmt.Sprintf("nothing runs %s, so the status never changes: the node has no agent, and no monitor looks after it",
		phrase.Names(checks))
	f.Advice = "Run consul-esm and give the node the meta external-node=true, or register the service through an agent."
	return f
}
