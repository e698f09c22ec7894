package evidence

import (
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// Agents are the agents' own metrics. They cover the nodes that have been sampled.
var Agents = NewSource("agents", func(agents []catalog.AgentActivity, _ *catalog.Snapshot) func(*finding.Finding) string {
	return func(f *finding.Finding) string {
		for _, agent := range agents {
			if agent.Node == f.Scope.Node(f.Node) {
				return agent.Unavailable
			}
		}
		return "its agent's metrics were not sampled"
	}
})

// AgentStates are the agents' own services and checks. They cover the nodes that have answered.
var AgentStates = NewSource("agent states", func(states *catalog.AgentStates, _ *catalog.Snapshot) func(*finding.Finding) string {
	return func(f *finding.Finding) string {
		for _, state := range *states {
			if state.Node.Scope() == f.Scope && strings.EqualFold(state.Node.Name, f.Node) {
				return state.Unavailable
			}
		}
		return "its agent could not be asked"
	}
})

// Members is the member list of the agent in use, and covers its site.
var Members = NewSource("members", func(members *catalog.Members, _ *catalog.Snapshot) func(*finding.Finding) string {
	return func(f *finding.Finding) string {
		if members.Site != f.Site() {
			return "the member list is that of another datacenter or partition"
		}
		return ""
	}
})

// Outputs are the checks that keep being written with no change of status.
// They cover what was found in them only once the checks have been sampled.
var Outputs = NewSource(outputsName, func(writes catalog.CheckWrites, _ *catalog.Snapshot) func(*finding.Finding) string {
	return func(f *finding.Finding) string {
		if !writes.Sampled && slices.Contains(f.Evidence, outputsName) {
			return "writes to checks are sampled only while watching"
		}
		return ""
	}
})

const outputsName = "check writes"
