// Package catalogtest builds snapshots for tests, from values or from recorded answers of Consul.
package catalogtest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
)

// Scope is where things live unless they say otherwise.
var Scope = catalog.Scope{Datacenter: "dc1", Partition: catalog.Default, Namespace: catalog.Default}

// Time is when every snapshot was taken.
var Time = time.Date(2027, time.January, 2, 10, 0, 0, 0, time.UTC)

// New returns a fully visible Community Edition catalog of the instances. It fills in, in place, what Consul
// would: the scope, a node ("n1"), the ID and the weights. Its nodes have no agent. An instance in another
// datacenter or partition adds a site, and one in another namespace or partition makes its site Enterprise.
func New(instances ...*catalog.Instance) *catalog.Snapshot {
	s := catalog.NewSnapshot(Time)
	cover(s, Scope)
	for _, i := range instances {
		i.Scope = fill(i.Scope)
		i.Node, i.ID = cmp.Or(i.Node, "n1"), cmp.Or(i.ID, i.Service)
		i.Weights = cmp.Or(i.Weights, catalog.Weights{Passing: 1, Warning: 1})
		if s.Nodes[i.NodeKey()] == nil {
			s.Nodes[i.NodeKey()] = &catalog.Node{NodeKey: i.NodeKey(), Address: i.Node + ".test"}
		}
		cover(s, i.Scope)
	}
	s.Add(instances...)
	return s
}

func fill(s catalog.Scope) catalog.Scope {
	return catalog.Scope{
		Datacenter: cmp.Or(s.Datacenter, Scope.Datacenter),
		Partition:  cmp.Or(s.Partition, Scope.Partition),
		Namespace:  cmp.Or(s.Namespace, Scope.Namespace),
	}
}

func cover(s *catalog.Snapshot, scope catalog.Scope) {
	if s.Coverage.Site(scope) == nil {
		s.Coverage.Sites = append(s.Coverage.Sites, catalog.Site{
			Datacenter: scope.Datacenter, Partition: scope.Partition, EntryKinds: configentry.KindNames(),
		})
	}
	if scope.Partition != catalog.Default || scope.Namespace != catalog.Default {
		s.Coverage.Site(scope).Enterprise = true
	}
}

// row is an item of /v1/catalog/service/NAME.
type row struct {
	ID, Node, Address, Datacenter, Partition, Namespace string
	NodeMeta                                            map[string]string

	ServiceKind, ServiceID, ServiceName, ServiceAddress string
	ServiceTags                                         []string
	ServiceMeta                                         map[string]string
	ServicePort                                         int
	ServiceWeights                                      catalog.Weights
	ServiceEnableTagOverride                            bool
	ServiceProxy                                        proxy
	CreateIndex, ModifyIndex                            uint64
}

type proxy struct {
	DestinationServiceName, DestinationServiceID string
	LocalServiceAddress, Mode                    string
	LocalServicePort                             int
	Upstreams                                    []struct {
		DestinationName, Datacenter           string
		DestinationNamespace, DestinationPeer string
		LocalBindPort                         int
	}
	Config struct {
		StatsTags []string `json:"envoy_stats_tags"`
	}
}

func (r *row) instance() *catalog.Instance {
	i := &catalog.Instance{
		Scope: catalog.Scope{Datacenter: r.Datacenter, Partition: r.Partition, Namespace: r.Namespace},
		Node:  r.Node, ID: r.ServiceID, Service: r.ServiceName, Kind: r.ServiceKind,
		Address: r.ServiceAddress, Port: r.ServicePort, Tags: r.ServiceTags, Meta: r.ServiceMeta,
		Weights: r.ServiceWeights, TagOverride: r.ServiceEnableTagOverride,
		Indexes: catalog.Indexes{Create: r.CreateIndex, Modify: r.ModifyIndex},
	}
	if r.ServiceKind == "" {
		return i
	}
	p := r.ServiceProxy
	i.Proxy = &catalog.Proxy{
		DestinationService: p.DestinationServiceName, DestinationID: p.DestinationServiceID,
		LocalAddress: p.LocalServiceAddress, LocalPort: p.LocalServicePort, Mode: p.Mode,
	}
	for _, u := range p.Upstreams {
		i.Proxy.Upstreams = append(i.Proxy.Upstreams, catalog.Upstream{
			Name: u.DestinationName, LocalPort: u.LocalBindPort,
			Datacenter: u.Datacenter, Namespace: u.DestinationNamespace, Peer: u.DestinationPeer,
		})
	}
	for _, tag := range p.Config.StatsTags {
		switch key, value, _ := strings.Cut(tag, "="); key {
		case "nomad.job":
			i.Proxy.NomadJob = value
		case "nomad.namespace":
			i.Proxy.NomadNamespace = value
		}
	}
	return i
}

// check is an item of /v1/health/state/any.
type check struct {
	Node, CheckID, Name, ServiceID string
	Status                         catalog.Health
}

// Load reads a recorded catalog: a JSON list in the shape of /v1/catalog/service/NAME and, unless its path is
// empty, one in the shape of /v1/health/state/any. A node that has an ID has an agent, recorded or not.
func Load(t testing.TB, catalogPath, checksPath string) *catalog.Snapshot {
	t.Helper()
	rows := decode[row](t, catalogPath)
	instances := make([]*catalog.Instance, len(rows))
	for n := range rows {
		instances[n] = rows[n].instance()
	}
	s := New(instances...)

	checks := map[[2]string][]catalog.Check{}
	if checksPath != "" {
		for _, c := range decode[check](t, checksPath) {
			owner := [2]string{c.Node, c.ServiceID}
			checks[owner] = append(checks[owner], catalog.Check{ID: c.CheckID, Name: c.Name, Status: c.Status})
		}
	}
	for n, i := range instances {
		i.Checks = checks[[2]string{i.Node, i.ID}]
		node := s.Nodes[i.NodeKey()]
		node.ID, node.Address, node.Meta = rows[n].ID, rows[n].Address, rows[n].NodeMeta
		node.Checks = checks[[2]string{i.Node, ""}]
		if node.ID != "" && !node.HasAgent() {
			node.Checks = append(slices.Clone(node.Checks), catalog.Check{ID: catalog.AgentCheckID, Status: catalog.Passing})
		}
	}
	return s
}

// LoadEntries adds to the snapshot the config entries in a file that holds a JSON list of them.
func LoadEntries(t testing.TB, s *catalog.Snapshot, path string) {
	t.Helper()
	for _, doc := range decode[json.RawMessage](t, path) {
		PutEntry(t, s, string(doc))
	}
}

// PutEntry adds to the snapshot a config entry given as JSON, or replaces it.
func PutEntry(t testing.TB, s *catalog.Snapshot, doc string) *catalog.Entry {
	t.Helper()
	entry, err := configentry.Parse([]byte(doc))
	if err != nil {
		t.Fatal(err)
	}
	entry.Scope = fill(entry.Scope)
	cover(s, entry.Scope)
	s.Entries[entry.EntryKey] = entry
	return entry
}

func decode[T any](t testing.TB, path string) []T {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var items []T
	if err := json.Unmarshal(data, &items); err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	return items
}

// AllocationID makes up the ID of the nth Nomad allocation.
func AllocationID(n int) string { return fmt.Sprintf("%08d-0000-4000-8000-000000000000", n) }

// NomadTaskID is the ID under which the nth allocation registers a service of its task.
func NomadTaskID(service string, allocation int) string {
	return catalog.NomadTaskPrefix + AllocationID(allocation) + "-task-" + service + "-http"
}
