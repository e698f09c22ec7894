package audit

import (
	"fmt"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

var sharedNomadAgentRule = Rule{
	ID: sharedNomadAgentID, Severity: finding.Error, Basis: OnCatalog,
	Summary: "Several Nomad clients use one Consul agent, and so delete each other's services",
	Explanation: `Every 30 seconds a Nomad client removes from its Consul agent each Nomad service that is not its own. Clients that share an agent keep removing each other's, often too briefly for a person to see.

The rule fires when one node holds the registrations of two or more Nomad clients, at different addresses or ports and not critical. The flapping and the missing instances that follow are folded into this finding. It stays silent about a Nomad server beside a client, and about the leftover registration of a client that has stopped. Where clients do not register themselves, flapping still names this cause.

Run one Consul agent on each Nomad client's host.`,
	whole: findSharedNomadAgents,
}

const nomadClientPrefix = "_nomad-client-"

// nomadClientsByNode finds the registrations that Nomad clients make for themselves.
func (p *pass) nomadClientsByNode() map[catalog.NodeKey][]*catalog.Instance {
	h := p.history()
	if h.nomadClients == nil {
		h.nomadClients = map[catalog.NodeKey][]*catalog.Instance{}
		for _, s := range p.services {
			for _, i := range s.instances {
				if strings.HasPrefix(i.ID, nomadClientPrefix) {
					h.nomadClients[i.NodeKey()] = append(h.nomadClients[i.NodeKey()], i)
				}
			}
		}
	}
	return h.nomadClients
}

// liveNomadClients keeps one registration for each running client. One that was killed and came back with other
// tags leaves its old registration behind.
func liveNomadClients(clients []*catalog.Instance) []*catalog.Instance {
	var live []*catalog.Instance
	for _, i := range clients {
		if i.Health() != catalog.Critical && !slices.ContainsFunc(live, func(o *catalog.Instance) bool {
			return i.Address != "" && i.Port != 0 && o.Port == i.Port && o.Address == i.Address
		}) {
			live = append(live, i)
		}
	}
	return live
}

func findSharedNomadAgents(p *pass, _ RuleSettings) []finding.Finding {
	var found []finding.Finding
	for node, clients := range p.nomadClientsByNode() {
		if clients = liveNomadClients(clients); len(clients) < 2 {
			continue
		}
		f := p.about(clients...)
		moveToNode(&f, node)
		f.Cause, f.Advice = twoNomadClients.name, twoNomadClients.advice
		f.Message = fmt.Sprintf("%d Nomad clients use this node's Consul agent, and each removes the services of the others", len(clients))
		id := idUnder(sharedNomadAgentID, f)
		for _, t := range p.history().byNode[node] {
			if isNomadTask(t.id) {
				p.blame(sharedNomadAgentID, id, node, t.id)
			}
		}
		for _, g := range p.flapGroups() {
			if g.node == node && g.cause == twoNomadClients {
				count, seen := p.sayFlapping(slices.DeleteFunc(slices.Clone(g.flappers), func(o *flapper) bool { return !isNomadTask(o.id) }))
				f.Count, f.Message = count, f.Message+"; "+seen
			}
		}
		found = append(found, f)
	}
	return found
}
