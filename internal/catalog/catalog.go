// Package catalog holds Consul's catalog as plain values, and the differences between two of them.
//
// Nodes, instances and entries are never changed once they are in a snapshot: snapshots share them,
// and instances share their tags and meta.
package catalog

import (
	"cmp"
	"strings"
)

// Default names the only partition and namespace of Community Edition.
const Default = "default"

// Scope says where something lives. In the catalog no part is empty, but nodes have no namespace.
type Scope struct {
	Datacenter string `json:"datacenter"`
	Partition  string `json:"partition,omitempty"`
	Namespace  string `json:"namespace"`
}

// Site is the scope without its namespace.
func (s Scope) Site() Scope { return Scope{Datacenter: s.Datacenter, Partition: s.Partition} }

// Overlaps reports whether either scope admits the other.
func (s Scope) Overlaps(other Scope) bool { return s.Admits(other) || other.Admits(s) }

// Admits reports whether the other scope is one that this one may mean. Its empty parts stand for any.
func (s Scope) Admits(other Scope) bool {
	return cmp.Or(s.Datacenter, other.Datacenter) == other.Datacenter &&
		cmp.Or(s.Partition, other.Partition) == other.Partition &&
		cmp.Or(s.Namespace, other.Namespace) == other.Namespace
}

// Node names a node of the scope's site.
func (s Scope) Node(name string) NodeKey {
	return NodeKey{Datacenter: s.Datacenter, Partition: s.Partition, Name: name}
}

// Compare orders scopes.
func (s Scope) Compare(o Scope) int {
	return cmp.Or(
		strings.Compare(s.Datacenter, o.Datacenter),
		strings.Compare(s.Partition, o.Partition),
		strings.Compare(s.Namespace, o.Namespace),
	)
}

// ServiceKey names a service. Names keep their case.
type ServiceKey struct {
	Scope
	Name string
}

// Compare orders services by scope, then name.
func (k ServiceKey) Compare(o ServiceKey) int {
	return cmp.Or(k.Scope.Compare(o.Scope), strings.Compare(k.Name, o.Name))
}

// NodeKey names a node.
type NodeKey struct{ Datacenter, Partition, Name string }

// Scope names the node's site.
func (k NodeKey) Scope() Scope { return Scope{Datacenter: k.Datacenter, Partition: k.Partition} }

// Compare orders nodes.
func (k NodeKey) Compare(o NodeKey) int {
	return cmp.Or(
		strings.Compare(k.Datacenter, o.Datacenter),
		strings.Compare(k.Partition, o.Partition),
		strings.Compare(k.Name, o.Name),
	)
}

// InstanceKey names an instance.
type InstanceKey struct {
	Scope
	Node, ID string
}

// Indexes are Consul's Raft indexes. A new Create under one ID proves a removal and a return;
// a higher Modify proves a write.
type Indexes struct{ Create, Modify uint64 }

// Node is a catalog node, with the checks that belong to no service.
type Node struct {
	NodeKey
	ID, Address string
	// Translated marks an Address that is the WAN address, from an agent with translate_wan_addrs.
	Translated bool
	Meta       map[string]string
	Checks     []Check
	Indexes
}

// Instance is one registration of a service.
type Instance struct {
	Scope
	Node, ID, Service string
	// Kind is empty for a plain service, else "connect-proxy", "mesh-gateway" and so on.
	Kind    string
	Address string
	Port    int
	// MaskedPort stands for a Port that is a secret, which is then 0. It is set only in what was stored or saved.
	MaskedPort string
	Tags       []string
	Meta       map[string]string
	Weights    Weights
	// Ports holds the named ports, of which Port is the default one. The state file does not keep them.
	Ports  map[string]int
	Proxy  *Proxy
	Checks []Check
	Indexes

	// The small fields stand together, which keeps an instance within 256 bytes.

	TagOverride bool
	// Translated marks an Address and Port that are those for the WAN. What was registered is then not known.
	Translated bool
	// Native is true for a service that speaks to the mesh without a proxy.
	Native bool
	// ProxyUnknown marks an instance that an earlier release stored, with no more of its proxy than its upstreams' names and ports.
	ProxyUnknown bool
	// VirtualAddress is true if Consul has added a virtual IP to its tagged addresses. The state file does not keep it.
	VirtualAddress bool
	// Rest digests the fields that are not modelled, so that a write to them is not taken for an empty one.
	Rest uint16
}

// Weights are an instance's DNS weights.
type Weights struct{ Passing, Warning int32 }

// NewWeights takes numbers that Consul holds to 65,535.
func NewWeights(passing, warning int) Weights { return Weights{int32(passing), int32(warning)} }

// KindSidecar is the Kind of a sidecar proxy, and SidecarSuffix ends its default name and ID.
const (
	KindSidecar   = "connect-proxy"
	SidecarSuffix = "-sidecar-proxy"
)

// Proxy is what a sidecar or gateway proxies.
type Proxy struct {
	DestinationService, DestinationID string
	// LocalAddress and LocalPort are where it reaches its own service.
	LocalAddress string
	LocalPort    int
	// Mode is "direct", "transparent" or empty.
	Mode string
	// Protocol is that in its own config, in lower case, or empty.
	Protocol  string
	Upstreams []Upstream
	// NomadJob and NomadNamespace come from the Envoy stats tags that Nomad sets.
	NomadJob, NomadNamespace string

	// The state file keeps none of the rest.
	BindPort int
	// Exposed are the paths that it serves without mutual TLS, as ExposedPath writes them, sorted.
	Exposed []string
	// CentralUpstreams counts those that its agent has added from config entries. They are not among Upstreams.
	CentralUpstreams int
}

// UpstreamService is the type that an upstream has by default.
const UpstreamService = "service"

// Upstream is a service that a proxy dials.
type Upstream struct {
	Name      string
	LocalPort int
	// Type is empty for a service. The others are as they were registered.
	Type, Datacenter, Peer, Namespace, Partition string
	// Protocol is that in its own config, in lower case, or empty.
	Protocol string
	// Settings holds what else is set, under names such as SettingGatewayMode. The state file does not keep them.
	Settings map[string]string
}

// Key names the instance.
func (i *Instance) Key() InstanceKey { return InstanceKey{i.Scope, i.Node, i.ID} }

// ServiceKey names the instance's service.
func (i *Instance) ServiceKey() ServiceKey { return ServiceKey{i.Scope, i.Service} }

// NodeKey names the instance's node.
func (i *Instance) NodeKey() NodeKey { return NodeKey{i.Datacenter, i.Partition, i.Node} }

// PortValue is the port, or its mask.
func (i *Instance) PortValue() Value {
	if i.MaskedPort != "" {
		return Text(i.MaskedPort)
	}
	return Number(i.Port)
}

// CompareInstances orders the instances of one service.
func CompareInstances(a, b *Instance) int {
	if c := strings.Compare(a.Node, b.Node); c != 0 {
		return c
	}
	return strings.Compare(a.ID, b.ID)
}
