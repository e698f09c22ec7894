package catalog

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

// Snapshot is the catalog as one reader saw it. It is not atomic.
type Snapshot struct {
	Time time.Time
	// AsOf is a moment before which every change is in the snapshot. Some later ones may be too.
	// It is zero in a snapshot that was not read from Consul.
	AsOf  time.Time
	Nodes map[NodeKey]*Node
	// Services holds no empty list, and each list is in CompareInstances order. A list is replaced, never edited.
	Services map[ServiceKey][]*Instance
	Entries  map[EntryKey]*Entry
	Coverage Coverage
}

// NewSnapshot returns an empty snapshot.
func NewSnapshot(at time.Time) *Snapshot {
	return &Snapshot{
		Time:     at,
		Nodes:    map[NodeKey]*Node{},
		Services: map[ServiceKey][]*Instance{},
		Entries:  map[EntryKey]*Entry{},
		Coverage: Coverage{Verified: map[ServiceKey]bool{}, RemovalIndex: map[ServiceKey]uint64{}},
	}
}

// Clone returns a snapshot whose maps and coverage can be changed without touching s.
func (s *Snapshot) Clone() *Snapshot {
	c := *s
	c.Nodes = maps.Clone(s.Nodes)
	c.Services = maps.Clone(s.Services)
	c.Entries = maps.Clone(s.Entries)
	c.Coverage.Sites = slices.Clone(s.Coverage.Sites)
	c.Coverage.Verified = maps.Clone(s.Coverage.Verified)
	c.Coverage.RemovalIndex = maps.Clone(s.Coverage.RemovalIndex)
	return &c
}

// Add files instances under their services. It is for building a snapshot that nothing shares yet.
func (s *Snapshot) Add(instances ...*Instance) {
	// A key is dear to hash, so this looks each instance's up only once.
	lists := map[ServiceKey]*[]*Instance{}
	for _, i := range instances {
		key := i.ServiceKey()
		list := lists[key]
		if list == nil {
			list = new(s.Services[key])
			lists[key] = list
		}
		*list = append(*list, i)
	}
	for key, list := range lists {
		slices.SortFunc(*list, CompareInstances)
		s.Services[key] = *list
	}
}

// Find returns one instance of a service, or nil.
func (s *Snapshot) Find(service ServiceKey, node, id string) *Instance {
	list := s.Services[service]
	at, found := slices.BinarySearchFunc(list, node, func(i *Instance, node string) int {
		return cmp.Or(strings.Compare(i.Node, node), strings.Compare(i.ID, id))
	})
	if !found {
		return nil
	}
	return list[at]
}

// Health is the worst of the checks of an instance and of its node.
func (s *Snapshot) Health(i *Instance) Health {
	return worse(i.Health(), s.Nodes[i.NodeKey()].Health())
}

// Writer tells who registered the instance.
func (s *Snapshot) Writer(i *Instance) Writer { return WriterOf(i, s.Nodes[i.NodeKey()]) }

// SameList reports whether two snapshots share a service's list, which proves that it did not change.
func SameList(a, b []*Instance) bool {
	if len(a) != len(b) {
		return false
	}
	return len(a) == 0 || &a[0] == &b[0]
}

// AgentActivity is what an agent's own metrics say of the registrations that it took.
type AgentActivity struct {
	// Address is where the agent was asked. Node is empty if it never answered.
	Address string
	Node    NodeKey
	// Intervals holds each sampled 10 s interval once, oldest first.
	Intervals []AgentInterval
	// Unavailable says why the metrics could not be read, such as a token without agent:read.
	Unavailable string
}

// AgentInterval counts the service registrations that an agent took in 10 s.
type AgentInterval struct {
	Start         time.Time
	Registrations int
}

// OnNode gives the part of a service's list that is on a node.
func OnNode(instances []*Instance, node string) []*Instance {
	from, _ := slices.BinarySearchFunc(instances, node, func(i *Instance, node string) int { return strings.Compare(i.Node, node) })
	to := from
	for to < len(instances) && instances[to].Node == node {
		to++
	}
	return instances[from:to]
}
