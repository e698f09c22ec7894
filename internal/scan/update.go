package scan

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"consul-auditor/internal/catalog"
)

// errDiscontinuity means that an answer does not follow from the view, so the zone must be read afresh.
var errDiscontinuity = errors.New("the catalog is not as it was left")

// serviceState is kept per name in lower case, since a lookup returns every spelling.
type serviceState struct {
	// reading keeps answers in the order in which they were given.
	reading sync.Mutex

	// The rest is guarded by View.mu.
	spellings []string
	// index is that of the last read by name.
	index uint64
	heat  heat
}

// service needs View.mu.
func (z *zone) service(key catalog.ServiceKey) *serviceState {
	key = folded(key)
	if z.services[key] == nil {
		z.services[key] = &serviceState{}
	}
	return z.services[key]
}

// reread brings one service up to date. It reports the bytes read, and whether an instance had changed.
func (v *View) reread(ctx context.Context, z *zone, key catalog.ServiceKey, consistent bool) (bytes int, changed bool, err error) {
	z.whole.RLock()
	defer z.whole.RUnlock()
	v.mu.Lock()
	state := z.service(key)
	v.mu.Unlock()
	state.reading.Lock()
	defer state.reading.Unlock()

	read, err := z.readService(ctx, &decoder{zone: z.scope}, z.serviceRequest(key, consistent))
	if err == nil && len(read.instances) == 0 && !consistent {
		read, err = z.readService(ctx, &decoder{zone: z.scope}, z.serviceRequest(key, true))
	}
	if err != nil {
		return 0, false, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	changed, err = v.applyService(z, key, state, read)
	return read.bytes, changed, err
}

func (v *View) applyService(z *zone, asked catalog.ServiceKey, state *serviceState, read serviceRead) (changed bool, err error) {
	coverage := v.coverageOf(z)
	if read.filtered && coverage.Visibility < catalog.Filtered {
		return false, errDiscontinuity
	}
	fresh := catalog.NewSnapshot(time.Now())
	fresh.Add(read.instances...)
	spellings := append(slices.Clone(state.spellings), asked.Name)
	for key := range fresh.Services {
		spellings = append(spellings, key.Name)
	}
	spellings = distinct(spellings, "")

	v.state.Time = fresh.Time
	for _, node := range read.nodes {
		v.applyNode(z, node)
	}
	var changes []catalog.Change
	for _, name := range spellings {
		key := z.key(asked.Namespace, name)
		changes = append(changes, catalog.DiffService(v.state.Services[key], fresh.Services[key], v.state, v.state)...)
		fresh.Coverage.Verified[key], fresh.Coverage.RemovalIndex[key] = !read.filtered && z.candour == candid, read.index
	}
	fresh.Coverage.Zones = []catalog.Zone{*coverage}
	if screened := catalog.Screen(fresh.Coverage.Zones, fresh, changes); len(screened) > 0 && screened[0].Type == catalog.Gap {
		return false, errDiscontinuity
	}

	state.index, state.spellings = read.index, nil
	for _, name := range spellings {
		key := z.key(asked.Namespace, name)
		v.setService(key, fresh.Services[key])
		if len(fresh.Services[key]) > 0 {
			state.spellings = append(state.spellings, name)
		}
		if !v.following || coverage.Visibility != catalog.Full {
			v.state.Coverage.Verified[key], v.state.Coverage.RemovalIndex[key] = fresh.Coverage.Verified[key], read.index
		}
	}
	for _, c := range changes {
		if c.Type == catalog.Registered {
			v.forgetOldName(fresh.Find(c.ServiceKey(), c.Node, c.ID))
		}
	}
	if len(changes) > 0 {
		v.record(changes...)
	}
	return len(changes) > 0, nil
}

// setService keeps the old list if nothing in it differs, so that what was worked out from it stays valid.
func (v *View) setService(key catalog.ServiceKey, instances []*catalog.Instance) {
	same := slices.EqualFunc(v.state.Services[key], instances, func(a, b *catalog.Instance) bool {
		return a.Indexes == b.Indexes && a.Node == b.Node && a.ID == b.ID && slices.Equal(a.Checks, b.Checks)
	})
	switch {
	case same:
		return
	case len(instances) == 0:
		delete(v.state.Services, key)
	default:
		v.state.Services[key] = instances
	}
	v.record()
}

// forgetOldName handles an instance that was rewritten under another service name,
// which does not raise the index of the service that it left.
func (v *View) forgetOldName(i *catalog.Instance) {
	if i.Create == i.Modify {
		return
	}
	for key, instances := range v.state.Services {
		if key.Scope != i.Scope || key.Name == i.Service {
			continue
		}
		if old := v.state.Find(key, i.Node, i.ID); old != nil && old.Modify < i.Modify {
			left := slices.DeleteFunc(slices.Clone(instances), func(other *catalog.Instance) bool { return other == old })
			v.record(catalog.DiffService(instances, left, v.state, v.state)...)
			v.setService(key, left)
		}
	}
}

// applyNode takes a node, with its checks, from the answer for a service.
func (v *View) applyNode(z *zone, node *catalog.Node) {
	old := v.state.Nodes[node.NodeKey]
	switch {
	case old == nil && node.Modify <= z.nodesIndex, old != nil && node.Modify < old.Modify:
		// A newer list of nodes knows better.
	case old == nil || old.Indexes != node.Indexes || !slices.Equal(old.Checks, node.Checks):
		v.state.Nodes[node.NodeKey] = node
		v.record(catalog.DiffNode(old, node, v.state)...)
	}
}

// applyNodes takes the list of all nodes, of which new ones have their checks.
func (v *View) applyNodes(z *zone, nodes []*catalog.Node, index uint64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.state.Time, z.nodesIndex = time.Now(), index
	listed := make(map[catalog.NodeKey]bool, len(nodes))
	for _, node := range nodes {
		listed[node.NodeKey] = true
		old := v.state.Nodes[node.NodeKey]
		if old != nil && old.Modify >= node.Modify {
			continue
		}
		if old != nil {
			node.Checks = old.Checks
		}
		v.state.Nodes[node.NodeKey] = node
		v.record(catalog.DiffNode(old, node, v.state)...)
	}
	gone := map[catalog.NodeKey]*catalog.Node{}
	for key, old := range v.state.Nodes {
		if z.holds(key.Scope()) && !listed[key] && old.Modify <= index {
			gone[key] = old
		}
	}
	if len(gone) > 0 {
		v.removeNodes(gone, index)
	}
}

// removeNodes takes their instances along, as Consul does.
func (v *View) removeNodes(gone map[catalog.NodeKey]*catalog.Node, index uint64) {
	before := &catalog.Snapshot{Nodes: gone}
	for _, key := range slices.SortedFunc(maps.Keys(gone), catalog.NodeKey.Compare) {
		delete(v.state.Nodes, key)
		v.record(catalog.DiffNode(gone[key], nil, v.state)...)
	}
	orphaned := func(i *catalog.Instance) bool { return i.Modify <= index && gone[i.NodeKey()] != nil }
	for key, instances := range v.state.Services {
		if slices.ContainsFunc(instances, orphaned) {
			left := slices.DeleteFunc(slices.Clone(instances), orphaned)
			v.record(catalog.DiffService(instances, left, before, v.state)...)
			v.setService(key, left)
		}
	}
}

// rereadEntries brings a zone's config entries up to date.
func (v *View) rereadEntries(ctx context.Context, z *zone, consistent bool) entriesRead {
	z.whole.RLock()
	defer z.whole.RUnlock()
	z.entriesMu.Lock()
	defer z.entriesMu.Unlock()
	read := z.readEntries(ctx, consistent)
	if ctx.Err() != nil {
		return read
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	coverage := v.coverageOf(z)
	if coverage.Visibility == catalog.Filtered && z.candour != candid {
		return read
	}
	before, after := catalog.NewSnapshot(time.Time{}), catalog.NewSnapshot(time.Now())
	move(v.state.Entries, before.Entries, func(k catalog.EntryKey) bool { return z.holds(k.Scope) })
	maps.Copy(v.state.Entries, read.entries)
	earlier := *coverage
	coverage.EntryKinds, coverage.EntriesWhy = read.kinds, read.why
	after.Entries, after.Coverage.Zones = read.entries, []catalog.Zone{*coverage}
	v.record(catalog.Screen([]catalog.Zone{earlier}, after, catalog.Diff(before, after))...)
	return read
}
