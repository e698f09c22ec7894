package audit

import (
	"fmt"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

var nodeFailedRule = Rule{
	ID: nodeFailedID, Severity: finding.Warning, Basis: OnCatalog,
	Summary: "The cluster has lost touch with a node's agent",
	Explanation: `Fires when a node's serfHealth check is critical. Its instances stay in the catalog, out of service and out of date, until Consul reaps the node, by default after 72 hours.

What follows from that is folded into this finding: drift and zombies on the node, and instance counts that it alone puts wrong. If it leaves a role without a holder or a service missing, the finding takes that severity. The rule stays silent about nodes without an agent, other failing checks and nodes in maintenance.

Bring the agent back, or run consul force-leave -prune if the host is gone for good.`,
	whole: findFailedNodes,
}

func findFailedNodes(p *pass, _ RuleSettings) []finding.Finding {
	failed := map[catalog.NodeKey][]*catalog.Instance{}
	for key, node := range p.Snapshot.Nodes {
		if node.AgentFailed() && node.Health() != catalog.Maintenance && p.Snapshot.Coverage.Read(key.Scope()) {
			failed[key] = nil
		}
	}
	if len(failed) == 0 {
		return nil
	}
	for _, s := range p.services {
		for _, i := range s.instances {
			if stranded, ok := failed[i.NodeKey()]; ok {
				failed[i.NodeKey()] = append(stranded, i)
			}
		}
	}
	var found []finding.Finding
	for node, stranded := range failed {
		var f finding.Finding
		impact := ""
		if len(stranded) > 0 {
			f = p.about(stranded...)
			impact = fmt.Sprintf("; that takes %s of %s out of service", counted(len(stranded), "instance"), firstNames(servicesOfInstances(stranded)))
		}
		moveToNode(&f, node)
		f.Writer, f.Message = catalog.WriterAgent, "the node's agent is down or cannot be reached"+impact
		f.Advice = "Bring the agent back. If the host is gone for good, remove it with consul force-leave -prune."
		p.blame(nodeFailedID, idUnder(nodeFailedID, f), node, "")
		found = append(found, f)
	}
	return found
}
