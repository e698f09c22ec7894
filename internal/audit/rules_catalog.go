package audit

import (
	"slices"

	"consul-auditor/internal/catalog"
)

// The IDs of the rules that judge one look at the catalog.
const (
	nodeFailedID         = "node-failed"
	unexpandedVariableID = "unexpanded-variable"
	mixedNamespacesID    = "mixed-namespaces"
	orphanSidecarID      = "orphan-sidecar"
	zombieInstanceID     = "zombie-instance"
	endpointConflictID   = "endpoint-conflict"
	caseCollisionID      = "case-collision"
	sharedNomadAgentID   = "shared-nomad-agent"
	doomedRegistrationID = "doomed-registration"
	routingConflictID    = "routing-conflict"
	roleCountID          = "role-count"
)

var catalogRules = []Rule{
	nodeFailedRule, unexpandedVariableRule, mixedNamespacesRule, orphanSidecarRule, zombieInstanceRule, endpointConflictRule,
	caseCollisionRule, sharedNomadAgentRule, doomedRegistrationRule, routingConflictRule, roleCountRule,
}

// sameTagList is slices.Equal, but quick for the many instances that share one slice.
func sameTagList(a, b []string) bool {
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0] || slices.Equal(a, b))
}

// inService reports whether Consul's DNS, and so most clients, would hand the instance out.
func (p *pass) inService(i *catalog.Instance) bool {
	health := p.Snapshot.Health(i)
	return health != catalog.Critical && health != catalog.Maintenance
}

func isSidecarProxy(i *catalog.Instance) bool { return i.Kind == catalog.KindSidecar && i.Proxy != nil }

// destinationOf finds the instance that a sidecar proxies, or nil.
func (p *pass) destinationOf(sidecar *catalog.Instance) *catalog.Instance {
	return p.Snapshot.Find(destinationKey(sidecar), sidecar.Node, sidecar.Proxy.DestinationID)
}

func destinationKey(sidecar *catalog.Instance) catalog.ServiceKey {
	return catalog.ServiceKey{Scope: sidecar.Scope, Name: sidecar.Proxy.DestinationService}
}

func servicesOfInstances(instances []*catalog.Instance) []string {
	names := make([]string, len(instances))
	for n, i := range instances {
		names[n] = i.Service
	}
	return names
}
