package health

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
)

// ZombieInstance is the rule zombie-instance.
var ZombieInstance = &audit.Rule{
	ID: "zombie-instance", Severity: finding.Warning, Window: 2 * time.Hour,
	Summary: "An instance is still registered although what it stood for has ended",
	Explanation: `With --nomad, it fires when an instance's allocation is complete, failed or lost, or when Nomad no longer knows it and the token can list every allocation. An allocation that Nomad does not know may be another Nomad cluster's, so it is judged only on the Consul nodes of this cluster's clients, and on nodes without a live agent.

With --kubernetes, it fires when the pod behind an instance from connect-inject or catalog sync is gone, has ended, was replaced by another of its name, or has another address. That must hold on two reads 40 seconds apart, and a scan waits for the second. A terminating pod is no finding, and an instance that may be another cluster's is listed as not checked.

With history, it fires when an instance has been seen critical for the whole window while another instance of its service passes. It stays silent about maintenance, and about a service that is down altogether. Waive it for a standby whose check fails by design.

Deregister the instance through its agent. DeregisterCriticalServiceAfter on a check clears such leftovers by itself.`,
	Needs: []evidence.Kind{evidence.Nomad, evidence.Kubernetes}, Check: findZombies, SidecarFollows: true,
	Explains: audit.Effects{Rules: []*audit.Rule{OrphanSidecar}},
}

// The fields tell the kinds of zombie apart, as each needs other evidence to resolve.
const (
	zombieAllocation = "allocation"
	zombiePod        = "pod"
	zombieHealth     = "health"
)

func findZombies(in *audit.Input) audit.Result {
	var result audit.Result
	ended, foreign := endedInstances(in)
	if len(foreign) > 0 {
		result.Note("the allocations on "+phrase.CountAndName(foreign, "node"),
			"no client of this Nomad is known to use their Consul agents")
	}
	for _, same := range audit.GroupInOrder(ended, (*catalog.Instance).ServiceKey) {
		f := aboutZombies(in, same, zombieAllocation, evidence.Nomad)
		f.Message = fmt.Sprintf("the Nomad allocation behind %s has ended", phrase.Count(len(same), "instance"))
		f.Advice = "Deregister it with consul services deregister -id on its node, " +
			"and check that the Nomad client there is running and can reach Consul."
		result.Add(f)
	}
	isEnded := map[*catalog.Instance]bool{}
	for _, i := range slices.Concat(ended, addPodZombies(in, &result)) {
		isEnded[i] = true
	}
	if len(in.Past.Critical) > 0 {
		for _, s := range in.Services {
			result.Add(criticalTooLong(in, s, isEnded)...)
		}
	}
	for _, open := range in.Open {
		if slices.ContainsFunc(namedBy(in, open), func(i *catalog.Instance) bool { return !seenAlive(in, open, i) }) {
			result.NotChecked(open, "an instance is still registered, and nothing shows it to be alive")
		}
	}
	return result
}

// aboutZombies starts a finding on instances of one service, of which a scheduler says that they have ended.
func aboutZombies(in *audit.Input, zombies []*catalog.Instance, field string, source evidence.Kind) audit.Draft {
	f := in.About(zombies...)
	f.Field = field
	f.Fix = in.Deregistration(zombies)
	f.RestsOn(source)
	for _, i := range zombies {
		f.AccountsFor = append(f.AccountsFor, audit.Target{Node: i.NodeKey(), ID: i.ID})
	}
	return f
}

func criticalTooLong(in *audit.Input, s *audit.Service, isEnded map[*catalog.Instance]bool) []audit.Draft {
	var dead []*catalog.Instance
	for _, i := range s.Instances {
		period, known := in.Past.Critical[i.Key()]
		if known && !period.Since.After(in.WindowStart()) && !isEnded[i] && in.Snapshot.Health(i) == catalog.Critical {
			dead = append(dead, i)
		}
	}
	if len(dead) == 0 || !slices.ContainsFunc(s.Instances, in.InService) {
		return nil
	}
	f := in.About(dead...)
	f.Field = zombieHealth
	f.Expected = catalog.Text(string(catalog.Passing))
	f.Actual = catalog.Text(string(catalog.Critical))
	f.Message = fmt.Sprintf("the checks of %s have been critical for at least %s, while the service is up elsewhere",
		phrase.Count(len(dead), "instance"), phrase.Duration(in.Window))
	f.Advice = "Repair the instance or deregister it. DeregisterCriticalServiceAfter on its check would do that by itself."
	return []audit.Draft{f}
}

// endedInstances lists the instances whose allocation is over, and the nodes that may be another Nomad cluster's.
func endedInstances(in *audit.Input) (ended []*catalog.Instance, foreignNodes []string) {
	live := in.Specs.Allocations
	if live == nil {
		return nil, nil
	}
	ours := map[catalog.NodeKey]bool{}
	maps.Copy(ours, live.Nodes)
	for _, s := range in.Services {
		for _, i := range s.Instances {
			if !audit.IsNomadTask(i.ID) {
				continue
			}
			a, known := live.ByID[catalog.AllocationID(i.ID)]
			if known {
				ours[i.NodeKey()] = true
			}
			if a.Ended || !known && live.All && !seenArriving(in, i) {
				ended = append(ended, i)
			}
		}
	}
	// What was once found to be a zombie stays one after Nomad has forgotten its allocation, and its client too.
	wasZombie := namedByOpen(in, zombieAllocation)
	ended = slices.DeleteFunc(ended, func(i *catalog.Instance) bool {
		// A Nomad client registers through an agent, so nothing runs where there is none.
		node := in.Snapshot.Nodes[i.NodeKey()]
		hasClient := len(audit.RunningClients(audit.NomadClients(in.Facts)[i.NodeKey()])) > 0
		mayBeForeign := (hasClient || node.HasAgent() && !node.AgentFailed()) && !ours[i.NodeKey()] && !wasZombie[i]
		if mayBeForeign {
			foreignNodes = append(foreignNodes, i.Node)
		}
		return mayBeForeign
	})
	return ended, foreignNodes
}

// seenArriving reports whether the instance was registered during a watch, and so may be newer than what Nomad said.
func seenArriving(in *audit.Input, i *catalog.Instance) bool {
	t := in.History().ByKey[history.InstanceKey(i)]
	return t != nil && t.Changes[0].Type == catalog.Registered && history.SeenLive(t.Changes[0])
}

// namedBy lists the instances of a finding that are still registered.
func namedBy(in *audit.Input, f *finding.Finding) []*catalog.Instance {
	var instances []*catalog.Instance
	for _, named := range f.Instances {
		if i := in.Snapshot.Find(f.ServiceKey(), named.Node, named.ID); i != nil {
			instances = append(instances, i)
		}
	}
	return instances
}

// namedByOpen holds the registered instances that the open findings with a field name.
func namedByOpen(in *audit.Input, field string) map[*catalog.Instance]bool {
	named := map[*catalog.Instance]bool{}
	for _, open := range in.Open {
		for _, i := range namedBy(in, open) {
			named[i] = named[i] || open.Field == field
		}
	}
	return named
}

func seenAlive(in *audit.Input, f *finding.Finding, i *catalog.Instance) bool {
	if f.Field == zombieHealth {
		return in.Snapshot.Health(i) != catalog.Critical
	}
	if f.Field == zombiePod {
		p := in.Pods().Of(i)
		return p != nil && p.Fault == ""
	}
	if in.Specs.Allocations == nil {
		return false
	}
	a, known := in.Specs.Allocations.ByID[catalog.AllocationID(i.ID)]
	return known && !a.Ended
}
