package scan

import (
	"slices"
	"sync"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
)

// siteState says how new each part of a site is in the view. Each full read starts it afresh. View.mu guards it.
//
// Answers come from several servers and in any order. Of two that cover the same thing, the higher index wins.
type siteState struct {
	aclFiltering aclFiltering
	// readMode is that in which the full read was made.
	readMode transport.Consistency
	// floor is an index up to which every write to a node or instance is in the view.
	floor uint64
	// nodesIndex is that of the last list of nodes.
	nodesIndex uint64
	// Every write to a config entry up to entriesIndex is in the view, and none after newestEntries.
	entriesIndex, newestEntries uint64
	// entriesFailed is true if the last read of config entries is worth another try.
	entriesFailed bool
	// checksIndex is one up to which the status of every check is in the view.
	checksIndex uint64
	// failing is the last list of the checks that are not passing. failingNodes is the last that covered nodes' checks.
	failing, failingNodes checksRead
	// Every change before these moments is in the view.
	instancesAsOf, checksAsOf, entriesAsOf time.Time

	services map[catalog.ServiceKey]*serviceState
	nodes    map[string]*nodeState
	search   *search
}

// serviceState is kept per name in lower case, since a lookup returns every spelling.
type serviceState struct {
	// reading lets one answer at a time be fetched and applied.
	reading sync.Mutex

	// The rest is guarded by View.mu.
	spellings []string
	// index is that of the last read by name.
	index uint64
	// lostToRename is set when an instance has moved to another name. No index shows if an answer is from before that.
	lostToRename bool
	changeRate   changeRate
	// large is nil unless the service has been dear to read.
	large *largeState
}

type nodeState struct {
	// instances counts those in the view, and newest is the highest ModifyIndex that one of them has had.
	instances int
	newest    uint64
	// index is that of the last read of the node's instances.
	index uint64
	// checksIndex is that of the last read of all checks on the node.
	checksIndex uint64
	// ownChecksIndex is that of the last answer of any kind that listed the node's own checks.
	ownChecksIndex uint64
}

func newSiteState(read *catalog.Snapshot, floor uint64) siteState {
	s := siteState{
		floor: floor, instancesAsOf: read.Time, checksAsOf: read.Time, entriesAsOf: read.Time,
		services: make(map[catalog.ServiceKey]*serviceState, len(read.Services)),
		nodes:    make(map[string]*nodeState, len(read.Nodes)),
		search:   newSearch(floor),
	}
	for key, instances := range read.Services {
		state := s.service(key)
		state.spellings = append(state.spellings, key.Name)
		s.count(instances, +1)
	}
	for key := range read.Nodes {
		s.node(key.Name)
	}
	return s
}

func (s *siteState) service(key catalog.ServiceKey) *serviceState {
	key = folded(key)
	state := s.services[key]
	if state == nil {
		state = &serviceState{}
		s.services[key] = state
	}
	return state
}

func (s *siteState) node(name string) *nodeState {
	state := s.nodes[name]
	if state == nil {
		state = &nodeState{}
		s.nodes[name] = state
	}
	return state
}

// count notes that instances enter the view, or leave it.
func (s *siteState) count(instances []*catalog.Instance, sign int) {
	for _, i := range instances {
		node := s.node(i.Node)
		node.instances += sign
		node.newest = max(node.newest, i.Modify)
	}
}

// setService is the one place where a service's instances are replaced between full reads. It needs v.mu.
// It records changes of health. It keeps the old list if nothing in it differs, so that what was worked out from it stays valid.
func (v *View) setService(z *site, key catalog.ServiceKey, instances []*catalog.Instance) {
	old := v.state.Services[key]
	if slices.EqualFunc(old, instances, sameInstance) {
		return
	}
	z.count(old, -1)
	z.count(instances, +1)
	if len(instances) == 0 {
		delete(v.state.Services, key)
	} else {
		v.state.Services[key] = instances
	}
	v.record(catalog.DiffHealth(old, instances, v.state, v.state)...)
}

func sameInstance(a, b *catalog.Instance) bool {
	return a.Indexes == b.Indexes && a.Node == b.Node && a.ID == b.ID && slices.Equal(a.Checks, b.Checks)
}

// setNodes is the one place where nodes, or their checks, are replaced between full reads. It needs v.mu.
// It records and returns the changes to their registrations. A change of health costs a pass over all services,
// so a caller with many nodes gives them together.
func (v *View) setNodes(nodes ...*catalog.Node) (changes []catalog.Change) {
	otherHealth := map[catalog.NodeKey]*catalog.Node{}
	for _, node := range nodes {
		old := v.state.Nodes[node.NodeKey]
		if old != nil && old.Indexes == node.Indexes && slices.Equal(old.Checks, node.Checks) {
			continue
		}
		v.state.Nodes[node.NodeKey] = node
		ofNode := catalog.DiffNode(old, node, v.state)
		v.record(ofNode...)
		changes = append(changes, ofNode...)
		if old != nil && old.Create == node.Create && old.Health() != node.Health() {
			otherHealth[old.NodeKey] = old
		}
	}
	if len(otherHealth) > 0 {
		v.record(catalog.DiffHealthOfNodes(&catalog.Snapshot{Nodes: otherHealth}, v.state, nil)...)
	}
	return changes
}

// instancesOn lists what the view holds on a node. It needs v.mu.
func (v *View) instancesOn(z *site, node string) []*catalog.Instance {
	var found []*catalog.Instance
	for key, instances := range v.state.Services {
		if z.holds(key.Scope) {
			found = append(found, catalog.OnNode(instances, node)...)
		}
	}
	return found
}

// withInstance gives a service's list with one of its instances replaced.
func withInstance(instances []*catalog.Instance, i *catalog.Instance) []*catalog.Instance {
	at, _ := slices.BinarySearchFunc(instances, i, catalog.CompareInstances)
	instances = slices.Clone(instances)
	instances[at] = i
	return instances
}

func withChecks(i *catalog.Instance, checks []catalog.Check) *catalog.Instance {
	updated := *i
	updated.Checks = checks
	return &updated
}
