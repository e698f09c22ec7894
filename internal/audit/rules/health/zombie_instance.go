package health

import (
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/workload"
)

// ZombieInstance is the rule zombie-instance.
var ZombieInstance = &audit.Rule{
	ID: "zombie-instance", Severity: finding.Warning, Window: 2 * time.Hour,
	Waits:   "its window, if only its checks show it",
	Summary: "An instance is still registered although what it stood for has ended",
	Explanation: `With --nomad, it fires when an instance's allocation is complete, failed or lost, or when Nomad no longer knows it and the token can list every allocation. An allocation that Nomad does not know may be another Nomad cluster's, so it is judged only on the Consul nodes of this cluster's clients, and on nodes without a live agent.

With --kubernetes, it fires when the pod behind an instance of consul-k8s is gone, has ended, was replaced by another of its name, has another address, or is not ready and passes in Consul. It also fires when the Service behind an instance of catalog sync is gone. One instance must stay so for 40 seconds, and a scan waits for that. Catalog sync gets 15 seconds more for each 1,000 instances that it writes. A terminating pod is no finding, and an instance that may be another cluster's is listed as not checked.

With history, it fires when an instance has been seen critical for the whole window while another instance of its service passes. It stays silent about maintenance, and about a service that is down altogether. It also stays silent where nodes register one port under two names, such as pg-master and pg-replica, and each passes the check of its own role. Waive it for any other standby whose check fails by design.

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
	isEnded := reportOutlived(in, &result)
	if len(in.Past.Critical) > 0 {
		for _, s := range in.Services {
			result.Add(criticalTooLong(in.ForService(s.ServiceKey), s, isEnded)...)
		}
	}
	for _, open := range in.Open {
		if slices.ContainsFunc(namedBy(in, open), func(i *catalog.Instance) bool { return !seenAlive(in, open, i) }) {
			result.NotChecked(open, "an instance is still registered, and nothing shows it to be alive")
		}
	}
	return result
}

func criticalTooLong(in *audit.Subject, s *match.Service, isEnded map[*catalog.Instance]bool) []audit.Draft {
	var dead []*catalog.Instance
	for _, i := range s.Instances {
		period, known := in.Past.Critical[i.Key()]
		if known && !period.Since.After(in.WindowStart()) && !isEnded[i] && in.Snapshot.Health(i) == catalog.Critical {
			dead = append(dead, i)
		}
	}
	if len(dead) == 0 || !in.IsServed(s) {
		return nil
	}
	if dead = slices.DeleteFunc(dead, func(i *catalog.Instance) bool { return isStandby(in.Input, i) }); len(dead) == 0 {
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

func seenAlive(in *audit.Input, f *finding.Finding, i *catalog.Instance) bool {
	if f.Field == zombieHealth {
		return in.Snapshot.Health(i) != catalog.Critical || isStandby(in, i)
	}
	tie := in.Workload.Of(i)
	if tie == nil || tie.Fault != "" {
		return false
	}
	// Catalog sync also registers addresses that are no pod's.
	needsNoReplica := tie.Scheduler == workload.Kubernetes && tie.Ours
	return tie.Replica != nil || needsNoReplica
}
