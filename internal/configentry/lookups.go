package configentry

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
)

// Lookups lists, each once, what must be asked of Consul to follow the traffic that leaves the catalog:
// that for peers, prepared queries and datacenters that were not read.
func Lookups(snapshot *catalog.Snapshot) []catalog.MeshLookup {
	m := &Mesh{coverage: snapshot.Coverage}
	wanted := map[catalog.MeshLookup]bool{}
	add := func(to Target) {
		if lookup, isNeeded := m.LookupFor(to); isNeeded {
			wanted[lookup] = true
		}
	}
	for _, instances := range snapshot.Services {
		for _, i := range instances {
			if i.Proxy == nil {
				continue
			}
			for _, u := range i.Proxy.Upstreams {
				if u.Type != "" || u.Peer != "" || u.Datacenter != "" {
					add(m.TargetOf(i.ServiceKey(), u))
				}
			}
		}
	}
	for _, entry := range snapshot.Entries {
		mayLeave := bytes.Contains(entry.Body, []byte(`"Peer"`)) || bytes.Contains(entry.Body, []byte(`"Datacenter`))
		if entry.Kind != Resolver || !mayLeave {
			continue
		}
		resolver := ReadRouting(entry)
		for _, to := range resolver.allReferences() {
			add(m.Locate(Target{ServiceKey: resolver.Service()}, to))
		}
	}
	return slices.Collect(maps.Keys(wanted))
}

// TargetOf gives what an upstream of a service dials.
func (m *Mesh) TargetOf(service catalog.ServiceKey, u catalog.Upstream) Target {
	to := m.Locate(Target{ServiceKey: service}, Reference{
		Service: strings.ToLower(u.Name), Peer: u.Peer,
		Scope: catalog.Scope{Datacenter: strings.ToLower(u.Datacenter), Partition: u.Partition, Namespace: u.Namespace},
	})
	to.IsQuery = u.Type == catalog.UpstreamQuery
	return to
}

// LookupFor gives the question that tells whether a target takes traffic, unless the catalog does.
func (m *Mesh) LookupFor(to Target) (lookup catalog.MeshLookup, isNeeded bool) {
	isRead := slices.ContainsFunc(m.coverage.Sites, func(site catalog.Site) bool { return site.Datacenter == to.Datacenter && site.Readable() })
	switch {
	case !isRead:
		return catalog.MeshLookup{Kind: catalog.LookupDatacenter, Scope: catalog.Scope{Datacenter: to.Datacenter}}, true
	case to.IsQuery:
		return catalog.MeshLookup{Kind: catalog.LookupQuery, Scope: to.Scope, Name: to.Name}, true
	case to.Peer != "" && !IsGroup(to.Peer):
		return catalog.MeshLookup{Kind: catalog.LookupImport, Scope: to.Scope, Name: to.Name, Peer: to.Peer}, true
	}
	return lookup, false
}
