package audit

import (
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

var zombieInstanceRule = Rule{
	ID: zombieInstanceID, Severity: finding.Warning, Basis: OnCatalog, Window: 2 * time.Hour,
	Summary: "An instance is still registered although what it stood for has ended",
	Explanation: `With --nomad, it fires when an instance's allocation is complete, failed or lost, or when Nomad no longer knows it and the token can list every allocation. It stays silent about a node that belongs to another Nomad cluster.

With history, it fires when an instance has been seen critical for the whole window while another instance of its service passes. It stays silent about maintenance, and about a service that is down altogether. Waive it for a standby whose check fails by design.

Deregister the instance through its agent. DeregisterCriticalServiceAfter on a check clears such leftovers by itself.`,
	whole: findZombies,
}

// The fields tell the two kinds of zombie apart, as each needs other evidence to resolve.
const (
	zombieAllocation = "allocation"
	zombieHealth     = "health"
)

func findZombies(p *pass, set RuleSettings) []finding.Finding {
	var found []finding.Finding
	ended := p.endedInstances()
	isEnded := map[*catalog.Instance]bool{}
	for _, same := range groupInOrder(ended, (*catalog.Instance).ServiceKey) {
		f := p.about(same...)
		f.Field = zombieAllocation
		f.Message = fmt.Sprintf("the Nomad allocation behind %s has ended", counted(len(same), "instance"))
		f.Advice = "Deregister it with consul services deregister -id on its node, and check that the Nomad client there is running and can reach Consul."
		found = append(found, f)
		id := idUnder(zombieInstanceID, f)
		for _, i := range same {
			isEnded[i] = true
			p.blame(zombieInstanceID, id, i.NodeKey(), i.ID)
		}
	}
	for _, s := range p.services {
		if len(p.Memory.CriticalSince) == 0 {
			break
		}
		var dead []*catalog.Instance
		for _, i := range s.instances {
			if since, ok := p.Memory.CriticalSince[i.Key()]; ok && p.Now.Sub(since) >= set.Window && !isEnded[i] && p.Snapshot.Health(i) == catalog.Critical {
				dead = append(dead, i)
			}
		}
		if len(dead) > 0 && slices.ContainsFunc(s.instances, p.inService) {
			f := p.about(dead...)
			f.Field, f.Expected, f.Actual = zombieHealth, catalog.Text(string(catalog.Passing)), catalog.Text(string(catalog.Critical))
			f.Message = fmt.Sprintf("the checks of %s have been critical for at least %s, while the service is up elsewhere", counted(len(dead), "instance"), roughly(set.Window))
			f.Advice = "Repair the instance or deregister it. DeregisterCriticalServiceAfter on its check would do that by itself."
			found = append(found, f)
		}
	}
	p.holdUnprovenZombies()
	return found
}

// endedInstances lists the instances whose allocation is over.
func (p *pass) endedInstances() []*catalog.Instance {
	live := p.Specs.Allocations
	if live == nil {
		return nil
	}
	var ended []*catalog.Instance
	ours := map[catalog.NodeKey]bool{}
	for _, s := range p.services {
		for _, i := range s.instances {
			if !isNomadTask(i.ID) {
				continue
			}
			a, known := live.ByID[catalog.AllocationID(i.ID)]
			if known {
				ours[i.NodeKey()] = true
			}
			if a.Ended || !known && live.All && !p.seenArriving(i) {
				ended = append(ended, i)
			}
		}
	}
	return slices.DeleteFunc(ended, func(i *catalog.Instance) bool {
		// A running client clears away what is not its own, so these belong to a cluster that was not asked.
		return len(ours) > 0 && !ours[i.NodeKey()] && len(liveNomadClients(p.nomadClientsByNode()[i.NodeKey()])) > 0
	})
}

// seenArriving reports whether the instance was registered during a watch, and so may be newer than what Nomad said.
func (p *pass) seenArriving(i *catalog.Instance) bool {
	t := p.history().byKey[trailKey{ServiceKey: i.ServiceKey(), node: i.Node, id: i.ID}]
	return t != nil && t.changes[0].Type == catalog.Registered && seenLive(t.changes[0])
}

// holdUnprovenZombies keeps a finding open while its instances are there and nothing shows them to be alive.
func (p *pass) holdUnprovenZombies() {
	for id, f := range p.Memory.Open {
		if f.Rule == zombieInstanceID && slices.ContainsFunc(f.Instances, func(named finding.Instance) bool {
			i := p.Snapshot.Find(catalog.ServiceKey{Scope: f.Scope, Name: f.Service}, named.Node, named.ID)
			switch {
			case i == nil:
				return false
			case f.Field == zombieHealth:
				return p.Snapshot.Health(i) == catalog.Critical
			}
			return p.Specs.Allocations == nil || !p.Specs.Allocations.All
		}) {
			p.hold(id)
		}
	}
}
