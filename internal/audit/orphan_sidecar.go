package audit

import (
	"fmt"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

var orphanSidecarRule = Rule{
	ID: orphanSidecarID, Severity: finding.Warning, Basis: OnCatalog,
	Summary: "A sidecar proxy's destination instance is gone",
	Explanation: `The mesh sends a service's traffic to its proxies. A proxy that outlives its instance goes on being offered, and fails what it gets.

The rule fires when a proxy names a destination ID that is not on its node. It stays silent about gateways, about a proxy that names no ID, and where ACLs may hide the destination.

Deregister the proxy, and make whatever removes the service remove its sidecar too.`,
	whole: findOrphanSidecars,
}

func findOrphanSidecars(p *pass, _ RuleSettings) []finding.Finding {
	suspects := map[catalog.InstanceKey]bool{}
	destination := func(i *catalog.Instance) catalog.InstanceKey {
		return catalog.InstanceKey{Scope: i.Scope, Node: i.Node, ID: strings.ToLower(i.Proxy.DestinationID)}
	}
	var orphans []*catalog.Instance
	for _, s := range p.services {
		for _, i := range s.instances {
			if !isSidecarProxy(i) || i.Proxy.DestinationID == "" || p.destinationOf(i) != nil {
				continue
			}
			if p.Snapshot.Coverage.SeesService(destinationKey(i)) {
				orphans, suspects[destination(i)] = append(orphans, i), true
			} else {
				p.hold(idUnder(orphanSidecarID, finding.Finding{Scope: i.Scope, Service: i.Service}))
			}
		}
	}
	if len(orphans) == 0 {
		return nil
	}
	// Consul ignores case in names and IDs, and does not hold the destination's name against its ID.
	for _, s := range p.services {
		for _, i := range s.instances {
			delete(suspects, catalog.InstanceKey{Scope: i.Scope, Node: i.Node, ID: strings.ToLower(i.ID)})
		}
	}
	orphans = slices.DeleteFunc(orphans, func(i *catalog.Instance) bool { return !suspects[destination(i)] })

	var found []finding.Finding
	for _, same := range groupInOrder(orphans, (*catalog.Instance).ServiceKey) {
		f := p.about(same...)
		f.Message = fmt.Sprintf("the instance of %q is gone from behind %s", same[0].Proxy.DestinationService, counted(len(same), "sidecar"))
		f.Advice = "Deregister the sidecar, and make whatever removes the service remove its sidecar too."
		found = append(found, f)
	}
	return found
}
