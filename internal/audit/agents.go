package audit

import (
	"cmp"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
)

// SyncAdvice is for whatever an agent holds and cannot write to the catalog.
const SyncAdvice = `Look in the agent's log for "blocked by ACLs" or "ACL not found". Register the service again with a token ` +
	`that may write it, and give the agent a valid token of its own with consul acl set-agent-token agent. ` +
	`The agent's next full sync, within a few minutes, puts the catalog right.`

// AgentStates gives what the agents that are asked hold themselves.
func (facts *Facts) AgentStates() catalog.AgentStates {
	return *cmp.Or(evidence.AgentStates.In(facts.Evidence).Value, new(catalog.AgentStates))
}

// AgentHolding gives the node of an agent that has a service which the catalog lacks, or "".
func (facts *Facts) AgentHolding(key catalog.ServiceKey) (node string) {
	if facts.Snapshot.Services[key] != nil {
		return ""
	}
	for _, state := range facts.AgentStates() {
		for _, own := range state.Services {
			if strings.EqualFold(own.Name, key.Name) && cmp.Or(key.Datacenter, state.Node.Datacenter) == state.Node.Datacenter {
				return state.Node.Name
			}
		}
	}
	return ""
}

// CountAgents counts the nodes that run one.
func (facts *Facts) CountAgents() (agents int) {
	for _, node := range facts.Snapshot.Nodes {
		if node.HasAgent() {
			agents++
		}
	}
	return agents
}

// InstancesOn lists what is registered on a node.
func (facts *Facts) InstancesOn(node catalog.NodeKey) []*catalog.Instance {
	var found []*catalog.Instance
	for _, s := range facts.Services {
		if s.Site() == node.Scope() {
			found = append(found, catalog.OnNode(s.Instances, node.Name)...)
		}
	}
	return found
}
