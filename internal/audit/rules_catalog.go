package audit

import (
	"iter"
	"reflect"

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

// sameTagSlice and sameMetaMap report whether two instances share the very same value, as siblings mostly do.
func sameTagSlice(a, b *catalog.Instance) bool {
	return len(a.Tags) == len(b.Tags) && (len(a.Tags) == 0 || &a.Tags[0] == &b.Tags[0])
}

func sameMetaMap(a, b *catalog.Instance) bool {
	return len(a.Meta)+len(b.Meta) == 0 || reflect.ValueOf(a.Meta).Pointer() == reflect.ValueOf(b.Meta).Pointer()
}

// runsOf yields each stretch of instances that are alike, so that it is judged once. Most services are one stretch.
func runsOf(instances []*catalog.Instance, alike func(a, b *catalog.Instance) bool) iter.Seq[[]*catalog.Instance] {
	return func(yield func([]*catalog.Instance) bool) {
		for rest := instances; len(rest) > 0; {
			n := 1
			for n < len(rest) && alike(rest[0], rest[n]) {
				n++
			}
			if !yield(rest[:n]) {
				return
			}
			rest = rest[n:]
		}
	}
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
