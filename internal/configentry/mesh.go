package configentry

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
)

// ChainKinds are those that Consul compiles a discovery chain from.
var ChainKinds = []string{Router, Splitter, Resolver, ServiceDefaults, ProxyDefaults}

// TCP is the protocol of a service that declares none.
const TCP = "tcp"

// IsHTTP reports whether a protocol can be routed and split.
func IsHTTP(protocol string) bool {
	return protocol == "http" || protocol == "http2" || protocol == "grpc"
}

// Mesh is the config entries of a snapshot, for following traffic through them. It is not safe for concurrent use.
type Mesh struct {
	coverage catalog.Coverage
	// changed takes precedence over live.
	live, changed map[catalog.EntryKey]*Routing
	// failsOver holds the sites with a sameness group that is the default for failover.
	failsOver map[catalog.Scope]bool
	// naming holds the live entries that are for a service or name it, by its name. It is filled when it is first needed.
	naming map[string][]*Routing
}

// NewMesh reads the entries of the sites that were read.
func NewMesh(snapshot *catalog.Snapshot) *Mesh {
	m := &Mesh{coverage: snapshot.Coverage, live: map[catalog.EntryKey]*Routing{}, failsOver: map[catalog.Scope]bool{}}
	for key, entry := range snapshot.Entries {
		bearsOnTraffic := KindNamed(key.Kind).Routes || slices.Contains(ChainKinds, key.Kind) ||
			slices.Contains([]string{Intentions, SamenessGroup, ExportedServices}, key.Kind)
		if bearsOnTraffic && m.coverage.Read(key.Scope) {
			m.live[key] = ReadRouting(entry)
			m.failsOver[key.Site()] = m.failsOver[key.Site()] || m.live[key].DefaultForFailover
		}
	}
	return m
}

// With gives the live mesh as it would be after some entries were written.
func (m *Mesh) With(entries ...*catalog.Entry) *Mesh {
	after := &Mesh{coverage: m.coverage, live: m.live, failsOver: m.failsOver, changed: map[catalog.EntryKey]*Routing{}}
	for _, entry := range entries {
		after.changed[entry.EntryKey] = ReadRouting(entry)
	}
	return after
}

// Without gives the live mesh as it would be after some entries were deleted.
func (m *Mesh) Without(keys ...catalog.EntryKey) *Mesh {
	if len(keys) == 0 {
		return m
	}
	after := &Mesh{coverage: m.coverage, live: maps.Clone(m.live), failsOver: m.failsOver}
	for _, key := range keys {
		delete(after.live, key)
	}
	return after
}

// Entries lists all entries, sorted.
func (m *Mesh) Entries() []*Routing {
	all := m.live
	if len(m.changed) > 0 {
		all = maps.Clone(m.live)
		maps.Copy(all, m.changed)
	}
	return slices.SortedFunc(maps.Values(all), func(a, b *Routing) int { return a.Compare(b.EntryKey) })
}

// Entry gives a service's entry of one kind, or nil.
func (m *Mesh) Entry(kind string, service catalog.ServiceKey) *Routing {
	key := catalog.EntryKey{Scope: service.Scope, Kind: kind, Name: service.Name}
	if kind == ProxyDefaults {
		key.Namespace = catalog.Default
		key.Name = KindNamed(kind).FixedName
	}
	if changed := m.changed[key]; changed != nil {
		return changed
	}
	return m.live[key]
}

// Sees reports whether every entry of some kinds in a scope was read.
func (m *Mesh) Sees(scope catalog.Scope, kinds ...string) bool {
	site := m.coverage.Site(scope)
	return site != nil && site.Visibility == catalog.Full &&
		!slices.ContainsFunc(kinds, func(kind string) bool { return !slices.Contains(site.EntryKinds, kind) })
}

// MayFailOver reports whether a sameness group may send on the traffic for any service of a site.
func (m *Mesh) MayFailOver(scope catalog.Scope) bool {
	site := m.coverage.Site(scope.Site())
	mayBeHidden := site != nil && site.Enterprise && !slices.Contains(site.EntryKinds, SamenessGroup)
	return m.failsOver[scope.Site()] || mayBeHidden
}

// SeesDefaults reports whether the service-defaults of a scope were read, and the proxy-defaults that apply there.
func (m *Mesh) SeesDefaults(scope catalog.Scope) bool {
	global := scope
	global.Namespace = catalog.Default
	return m.Sees(scope, ServiceDefaults) && m.Sees(global, ProxyDefaults)
}

// Target is a service, or a subset of one. Its name is in lower case.
type Target struct {
	catalog.ServiceKey
	Subset, Peer string
	// IsQuery is true if the name is that of a prepared query.
	IsQuery bool
}

// Locate gives the target that a reference means, where it stands in for another.
func (m *Mesh) Locate(from Target, to Reference) Target {
	if to.Service != "" && to.Service != from.Name {
		from.Name = to.Service
		from.Subset = ""
	}
	if site := m.coverage.Site(from.Site()); site == nil || site.Enterprise {
		from.Partition = cmp.Or(to.Partition, from.Partition)
		from.Namespace = cmp.Or(to.Namespace, from.Namespace)
	}
	from.Datacenter = cmp.Or(to.Datacenter, from.Datacenter)
	from.Subset = cmp.Or(to.Subset, from.Subset)
	from.Peer = to.Peer
	return from
}

// DeclaredProtocol gives the protocol that entries declare for a service, which is empty if none does.
func (m *Mesh) DeclaredProtocol(service catalog.ServiceKey) (protocol string, known bool) {
	own := m.Entry(ServiceDefaults, service)
	if own != nil && own.Protocol != "" {
		return own.Protocol, true
	}
	known = m.SeesDefaults(service.Scope)
	defaults := m.Entry(ProxyDefaults, service)
	if defaults == nil {
		return "", known
	}
	// Releases differ on whether service-defaults with no protocol hide that of proxy-defaults.
	releasesAgree := own == nil || cmp.Or(defaults.Protocol, TCP) == TCP
	return defaults.Protocol, known && releasesAgree
}

// UpstreamProtocol gives the protocol that a service's own defaults set for one of its upstreams, or "".
func (m *Mesh) UpstreamProtocol(service catalog.ServiceKey, upstream string) string {
	service.Name = strings.ToLower(service.Name)
	if defaults := m.Entry(ServiceDefaults, service); defaults != nil {
		for _, set := range defaults.Upstreams {
			namesIt := set.Service == upstream || set.Service == Wildcard
			if namesIt && set.Protocol != "" && set.Peer == "" {
				return set.Protocol
			}
		}
	}
	return ""
}
