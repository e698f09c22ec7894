package mesh

import (
	"maps"
	"slices"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
)

// registry finds what is registered as Consul does, by names in lower case.
type registry struct {
	services map[catalog.ServiceKey][]*catalog.Instance
	// proxies holds what takes a service's traffic in the mesh: its sidecars, and its instances that need none.
	proxies map[catalog.ServiceKey][]*catalog.Instance
	// hasMesh is true if any proxy, gateway or native instance is registered.
	hasMesh bool
	// names is filled when a name is first suggested.
	names map[kindIn][]string
}

type kindIn struct {
	kind  string
	scope catalog.Scope
}

var registryOf = audit.Shared(func(facts *audit.Facts) *registry {
	r := &registry{
		services: make(map[catalog.ServiceKey][]*catalog.Instance, len(facts.Services)),
		proxies:  map[catalog.ServiceKey][]*catalog.Instance{},
	}
	sameService := func(a, b *catalog.Instance) bool { return proxied(a) == proxied(b) }
	for _, s := range facts.Services {
		add(r.services, s.ServiceKey, s.Instances)
		for run := range audit.RunsOf(s.Instances, sameService) {
			r.hasMesh = r.hasMesh || run[0].Kind != "" || run[0].Native
			if name := proxied(run[0]); name != "" {
				add(r.proxies, catalog.ServiceKey{Scope: s.Scope, Name: name}, run)
			}
		}
	}
	return r
})

// add shares the snapshot's list, unless a name has several.
func add(lists map[catalog.ServiceKey][]*catalog.Instance, key catalog.ServiceKey, instances []*catalog.Instance) {
	key = folded(key)
	if lists[key] == nil {
		lists[key] = slices.Clip(instances)
	} else {
		lists[key] = append(lists[key], instances...)
	}
}

func folded(key catalog.ServiceKey) catalog.ServiceKey {
	key.Name = strings.ToLower(key.Name)
	return key
}

// proxied names the service whose traffic an instance takes, if there is one.
func proxied(i *catalog.Instance) string {
	switch {
	case audit.IsSidecar(i):
		return i.Proxy.DestinationService
	case i.Native:
		return i.Service
	}
	return ""
}

func (r *registry) hasGateway(kind string, gateway catalog.ServiceKey) bool {
	return slices.ContainsFunc(r.services[gateway], func(i *catalog.Instance) bool { return i.Kind == kind })
}

// suggest names the service of one kind, in the same scope, that is most like one which is absent.
func (r *registry) suggest(kind string, absent catalog.ServiceKey) string {
	if r.names == nil {
		r.names = map[kindIn][]string{}
		for _, key := range slices.SortedFunc(maps.Keys(r.services), catalog.ServiceKey.Compare) {
			group := kindIn{r.services[key][0].Kind, key.Scope}
			r.names[group] = append(r.names[group], key.Name)
		}
	}
	return configentry.Suggest("name", absent.Name, r.names[kindIn{kind, absent.Scope}])
}
