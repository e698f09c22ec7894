package audit

import (
	"iter"
	"reflect"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
)

// What several families of rules ask of instances.

const (
	// SameMoment is how far apart a watcher may see two writes that were made together.
	SameMoment = 2 * time.Second
	// RedeployTime is how long a service with one instance is usually away while that is replaced.
	RedeployTime = 30 * time.Second
	// StartUp is how long a new instance may take to pass its checks, which start as critical.
	StartUp = 2 * time.Minute
	// StartUpInAll is how long new instances that follow each other may take together.
	StartUpInAll = 5 * time.Minute
	// RolloutTime is how long a difference may be put down to a deploy.
	RolloutTime = 30 * time.Minute
)

// SameTags reports whether two instances share the very same list, as siblings mostly do.
func SameTags(a, b *catalog.Instance) bool {
	if len(a.Tags) != len(b.Tags) {
		return false
	}
	return len(a.Tags) == 0 || &a.Tags[0] == &b.Tags[0]
}

// SameMeta is SameTags for meta.
func SameMeta(a, b *catalog.Instance) bool {
	return len(a.Meta)+len(b.Meta) == 0 || reflect.ValueOf(a.Meta).Pointer() == reflect.ValueOf(b.Meta).Pointer()
}

// RunsOf yields each stretch of instances that are alike, so that it is judged once. Most services are one stretch.
func RunsOf(instances []*catalog.Instance, alike func(a, b *catalog.Instance) bool) iter.Seq[[]*catalog.Instance] {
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

// ServiceNames gives the name of each instance's service.
func ServiceNames(instances []*catalog.Instance) []string {
	names := make([]string, len(instances))
	for at, i := range instances {
		names[at] = i.Service
	}
	return names
}

// IsSidecar reports whether the instance is a sidecar proxy.
func IsSidecar(i *catalog.Instance) bool { return i.Kind == catalog.KindSidecar && i.Proxy != nil }

// WithoutSidecar gives the name of the service that a sidecar is named after, and any other name as it is.
func WithoutSidecar(name string) string { return strings.TrimSuffix(name, catalog.SidecarSuffix) }

// DestinationKey names the service that a sidecar proxies.
func DestinationKey(sidecar *catalog.Instance) catalog.ServiceKey {
	return catalog.ServiceKey{Scope: sidecar.Scope, Name: sidecar.Proxy.DestinationService}
}

// DestinationOf finds the instance that a sidecar proxies, or nil.
func (facts *Facts) DestinationOf(sidecar *catalog.Instance) *catalog.Instance {
	return facts.Snapshot.Find(DestinationKey(sidecar), sidecar.Node, sidecar.Proxy.DestinationID)
}

// IsNomadTask reports whether Nomad made the instance ID for an allocation.
func IsNomadTask(id string) bool { return catalog.AllocationID(id) != "" }

// NomadClients gives, by node, the registrations that Nomad clients make for themselves.
var NomadClients = Shared(func(facts *Facts) map[catalog.NodeKey][]*catalog.Instance {
	clients := map[catalog.NodeKey][]*catalog.Instance{}
	for _, s := range facts.Services {
		for _, i := range s.Instances {
			if i.IsNomadClient() {
				clients[i.NodeKey()] = append(clients[i.NodeKey()], i)
			}
		}
	}
	return clients
})

// RunningClients keeps one registration for each running Nomad client. One that was killed and came back with other
// tags leaves its old registration behind.
func RunningClients(clients []*catalog.Instance) []*catalog.Instance {
	var running []*catalog.Instance
	for _, i := range clients {
		sameEndpoint := func(other *catalog.Instance) bool {
			return i.Address != "" && i.Port != 0 && other.Port == i.Port && other.Address == i.Address
		}
		if i.Health() != catalog.Critical && !slices.ContainsFunc(running, sameEndpoint) {
			running = append(running, i)
		}
	}
	return running
}
