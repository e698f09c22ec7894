package health

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules/mesh"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/group"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/workload"
)

// OrphanSidecar is the rule orphan-sidecar.
var OrphanSidecar = &audit.Rule{
	ID: "orphan-sidecar", Severity: finding.Warning,
	Summary: "A sidecar proxy's destination instance is gone, or is critical while the proxy is handed out",
	Explanation: `Fires when a sidecar proxy names a destination ID that is not on its node. It also fires when the destination has been critical for 15 seconds and the proxy is still in service. Either way, the mesh sends traffic to a proxy that cannot deliver it.

It leaves out gateways, and a proxy that names no destination ID.

Example: web-1 is deregistered, and web-1-sidecar-proxy stays. That is a warning on the sidecar.

Register the service again under that ID, or deregister the proxy. If the proxy does not follow its service's health, give it a check with alias_service: Consul adds one only to a sidecar that has no checks of its own.`,
	Check: findOrphanSidecars,
}

func findOrphanSidecars(in *audit.Input) audit.Result {
	var result audit.Result
	var orphans, unaliased []*catalog.Instance
	for _, s := range in.Services {
		for _, i := range s.Instances {
			if !audit.IsSidecar(i) || i.Proxy.DestinationID == "" {
				continue
			}
			switch destination := in.DestinationOf(i); {
			case destination != nil:
				if destination.Health() == catalog.Critical && in.InService(i) {
					unaliased = append(unaliased, i)
				}
			case in.Snapshot.Coverage.SeesService(audit.DestinationKey(i)):
				orphans = append(orphans, i)
			default:
				result.NotChecked(in.Earlier(in.About(i).Finding), "its destination may be out of sight")
			}
		}
	}
	for _, same := range group.InOrder(unaliased, (*catalog.Instance).ServiceKey) {
		result.Add(aboutUnaliased(in, same))
	}
	for _, same := range group.InOrder(withoutNamesakes(in, orphans), (*catalog.Instance).ServiceKey) {
		f := in.About(same...)
		f.Absent = audit.Absence{Service: audit.DestinationKey(same[0]), Count: len(same)}
		for _, i := range same {
			f.Absent.Instances = append(f.Absent.Instances, finding.Instance{Node: i.Node, ID: i.Proxy.DestinationID})
			f.AlsoAbout(audit.DestinationKey(i))
		}
		f.Message = fmt.Sprintf("the instance of %q is gone from behind %s", same[0].Proxy.DestinationService, phrase.Count(len(same), "sidecar"))
		switch stillRuns := slices.ContainsFunc(same, func(i *catalog.Instance) bool { return serviceStillRuns(in, i) }); {
		case stillRuns && f.Writer == catalog.WriterK8sInject:
			f.Advice = "The service still runs there. " + audit.InjectorAdvice
		case stillRuns:
			f.Advice = "The service still runs there. Register its instance again, or correct the sidecar's destination_service_id."
		case mesh.HarmOfRemoval(in.Facts, same) != "":
			f.Advice = "Consul still hands the sidecar out. If the service runs behind it, register that again. If not, deregister the sidecar."
		default:
			f.Advice = "Deregister the sidecar, and make whatever removes the service remove its sidecar too."
			f.Fix = in.Deregistration(same)
		}
		result.Add(f)
	}
	return result
}

// aliasTime is far longer than an alias check takes to follow.
const aliasTime = 15 * time.Second

func aboutUnaliased(in *audit.Input, sidecars []*catalog.Instance) audit.Draft {
	f := in.About(sidecars...)
	f.Field = "checks"
	f.AlsoAbout(audit.DestinationKey(sidecars[0]))
	f.Message = fmt.Sprintf("the mesh still sends traffic to %s whose instance of %q is critical",
		phrase.Count(len(sidecars), "sidecar"), sidecars[0].Proxy.DestinationService)
	f.Advice = "Give the sidecar a check with alias_service. Consul adds one only to a sidecar that has no checks of its own."
	for _, i := range sidecars {
		f.MustLast(finding.Symptom{Instance: finding.Instance{Node: i.Node, ID: i.ID}, MustLast: aliasTime}, finding.Awaited)
	}
	return f
}

// serviceStillRuns reports a sidecar beside an instance of its service under another ID, or in a pod or allocation that has not ended.
func serviceStillRuns(in *audit.Input, sidecar *catalog.Instance) bool {
	if tie := in.Workload.Of(sidecar); tie != nil && tie.Replica != nil {
		return tie.Fault == "" || tie.Fault == workload.Unready
	}
	return len(catalog.OnNode(in.Snapshot.Services[audit.DestinationKey(sidecar)], sidecar.Node)) > 0
}

// withoutNamesakes drops the sidecars whose destination ID is on their node after all.
// Consul ignores case in names and IDs, and does not hold the destination's name against its ID.
func withoutNamesakes(in *audit.Input, orphans []*catalog.Instance) []*catalog.Instance {
	if len(orphans) == 0 {
		return nil
	}
	beside := func(i *catalog.Instance, id string) catalog.InstanceKey {
		return catalog.InstanceKey{Scope: i.Scope, Node: i.Node, ID: strings.ToLower(id)}
	}
	absent := map[catalog.InstanceKey]bool{}
	for _, i := range orphans {
		absent[beside(i, i.Proxy.DestinationID)] = true
	}
	for _, s := range in.Services {
		for _, i := range s.Instances {
			delete(absent, beside(i, i.ID))
		}
	}
	return slices.DeleteFunc(orphans, func(i *catalog.Instance) bool { return !absent[beside(i, i.Proxy.DestinationID)] })
}
