package membership

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// GhostNode is the rule ghost-node.
var GhostNode = &audit.Rule{
	ID: "ghost-node", Severity: finding.Warning,
	AlsoTells: "the owners of the services that Consul hands out there",
	Summary:   "A node has checks that only an agent runs, and no agent",
	Explanation: `Fires when a node has had, for 20 seconds, checks that only an agent runs, but no serfHealth check and no live member of its name. Those checks keep their status for ever, so Consul hands out instances that nobody watches.

A check with a definition, and a node with the meta external-node=true, are left to unmonitored-check.

Example: an agent leaves, and a restore script writes its node, services and checks back through the catalog API. That is a warning on the node.

Start the agent again, or deregister the node and stop what writes it.`,
	Check: findGhostNodes,
}

// joinTime is how long an agent that joins may take to show in the member list, or by its serfHealth check.
const joinTime = 20 * time.Second

func findGhostNodes(in *audit.Input) audit.Result {
	var result audit.Result
	agentless := map[catalog.NodeKey]bool{}
	for key, node := range in.Snapshot.Nodes {
		if !node.HasAgent() && !node.IsExternal() && in.Snapshot.Coverage.Read(key.Scope()) {
			agentless[key] = true
		}
	}
	members := cmp.Or(evidence.Members.In(in.Evidence).Value, &catalog.Members{})
	for _, m := range members.List {
		if m.Alive {
			delete(agentless, members.Site.Node(m.Name))
		}
	}
	needsAgent := func(c catalog.Check) bool { return c.OfAgent && !c.Defined }
	haunted := map[catalog.NodeKey][]*catalog.Instance{}
	for key := range agentless {
		if slices.ContainsFunc(in.Snapshot.Nodes[key].Checks, needsAgent) {
			haunted[key] = nil
		}
	}
	for _, s := range in.Services {
		for _, i := range s.Instances {
			if len(agentless) > 0 && slices.ContainsFunc(i.Checks, needsAgent) && agentless[i.NodeKey()] {
				haunted[i.NodeKey()] = append(haunted[i.NodeKey()], i)
			}
		}
	}
	for key, instances := range haunted {
		result.Add(aboutGhost(in, key, instances))
	}
	return result
}

func aboutGhost(in *audit.Input, node catalog.NodeKey, instances []*catalog.Instance) audit.Draft {
	d := audit.Draft{Finding: finding.Finding{Count: 1}}
	d.Message = "nothing runs its checks, so their status never changes: no agent stands behind the node"
	if len(instances) > 0 {
		d = in.About(instances...)
		d.Message = fmt.Sprintf("nothing runs the checks of %s, so their status never changes: no agent stands behind the node",
			phrase.Names(audit.ServiceNames(instances)))
	}
	d.MoveToNode(node)
	d.Writer = catalog.WriterCatalogAPI
	d.Advice = "Start its agent again, or deregister the node and stop what writes it through the catalog API."
	for _, i := range instances {
		if in.InService(i) {
			d.CutsOff(i.ServiceKey())
		}
	}
	d.Wait = finding.Wait{For: joinTime, Meanwhile: finding.Awaited}
	return d
}
