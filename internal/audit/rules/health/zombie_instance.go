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
	Announced: "after the hold; one hold after its window if only its checks show it",
	Summary:   "An instance is still registered although what it stood for has ended",
	Explanation: `With --nomad, it fires when an instance's allocation is complete, failed or lost, or Nomad no longer knows it. With --kubernetes, it fires when an instance has outlived its pod or its synced Service for 40 seconds, or its pod is not ready and passes in Consul. An instance that may be another cluster's is listed as not checked.

With or without a scheduler, it also fires when an instance has been critical for the whole window while its service is served elsewhere. It leaves out maintenance, and nodes that register one port under two names, such as pg-master and pg-replica, and pass only the check of their own role.

Example: one of three instances of web goes critical at 09:00 and stays so. That is a warning at 11:00.

Deregister the instance through its agent. DeregisterCriticalServiceAfter on a check does that by itself. Waive the rule for a standby whose check fails by design.`,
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
