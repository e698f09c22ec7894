package evidence

import (
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// OfAgents covers the nodes whose agents' metrics have been sampled.
func OfAgents(agents []catalog.AgentActivity, readAt time.Time) Evidence[[]catalog.AgentActivity] {
	omits := func(f *finding.Finding) string {
		for _, agent := range agents {
			if agent.Node == f.Scope.Node(f.Node) {
				return agent.Unavailable
			}
		}
		return "its agent's metrics were not sampled"
	}
	return Evidence[[]catalog.AgentActivity]{agents, Reading{ReadAt: readAt, Omits: omits}}
}

// OfAgentStates covers the nodes whose agents have answered.
func OfAgentStates(states []catalog.AgentState, readAt time.Time, err error) Evidence[[]catalog.AgentState] {
	omits := func(f *finding.Finding) string {
		for _, state := range states {
			if state.Node.Scope() == f.Scope && strings.EqualFold(state.Node.Name, f.Node) {
				return state.Unavailable
			}
		}
		return "its agent could not be asked"
	}
	return Evidence[[]catalog.AgentState]{states, Reading{ReadAt: readAt, Err: err, Omits: omits}}
}

// OfMembers covers the site of the agent in use. The list is nil with an error.
func OfMembers(members *catalog.Members, readAt time.Time, err error) Evidence[*catalog.Members] {
	omits := func(f *finding.Finding) string {
		if members.Site != f.Site() {
			return "the member list is that of another datacenter or partition"
		}
		return ""
	}
	return Evidence[*catalog.Members]{members, Reading{ReadAt: readAt, Err: err, Omits: omits}}
}

// OfOutputs covers what was found in it only once the checks have been sampled.
func OfOutputs(noisy []catalog.NoisyCheck, sampled bool, readAt time.Time) Evidence[[]catalog.NoisyCheck] {
	omits := func(f *finding.Finding) string {
		if RestsOn(f, Outputs) && !sampled {
			return "writes to checks are sampled only while watching"
		}
		return ""
	}
	return Evidence[[]catalog.NoisyCheck]{noisy, Reading{ReadAt: readAt, Omits: omits}}
}
