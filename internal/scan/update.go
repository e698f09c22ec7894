package scan

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
)

// discontinuity says why an answer does not follow from the view, so that the site must be read afresh.
type discontinuity string

func (d discontinuity) Error() string { return string(d) }

const (
	errACLsChanged = discontinuity("ACLs changed what the token can see")
	errIndexFell   = discontinuity("an index went backwards")
)

func isDiscontinuity(err error) bool {
	_, ok := errors.AsType[discontinuity](err)
	return ok
}

// serviceState is kept per name in lower case, since a lookup returns every spelling.
type serviceState struct {
	// reading keeps answers in the order in which they were given.
	reading sync.Mutex

	// The rest is guarded by View.mu.
	spellings []string
	// index is that of the last read by name.
	index      uint64
	changeRate changeRate
}

// service needs View.mu.
func (z *site) service(key catalog.ServiceKey) *serviceState {
	key = folded(key)
	if z.services[key] == nil {
		z.services[key] = &serviceState{}
	}
	return z.services[key]
}

// reread brings one service up to date. It reports the bytes read, and whether an instance had changed.
func (v *View) reread(ctx context.Context, z *site, key catalog.ServiceKey, mode consistency) (bytes int, changed bool, err error) {
	z.reading.RLock()
	defer z.reading.RUnlock()
	v.mu.Lock()
	state := z.service(key)
	v.mu.Unlock()
	state.reading.Lock()
	defer state.reading.Unlock()

	read, err := z.readService(ctx, &decoder{site: z.scope}, z.serviceRequest(key, mode))
	if err == nil && len(read.instances) == 0 && mode != consistentRead {
		read, err = z.readService(ctx, &decoder{site: z.scope}, z.serviceRequest(key, consistentRead))
	}
	if err != nil {
		return 0, false, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	changed, err = v.applyService(z, key, state, read)
	return read.bytes, changed, err
}

func (v *View) applyService(z *site, asked catalog.ServiceKey, state *serviceState, read serviceRead) (changed bool, err error) {
	coverage := v.coverageOf(z)
	if read.filtered && coverage.Visibility < catalog.Filtered {
		return false, errACLsChanged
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
		fresh.Coverage.Verified[key], fresh.Coverage.RemovalIndex[key] = !read.filtered && z.aclFiltering == filteringReported, read.index
	}
	fresh.Coverage.Sites = []catalog.Site{*coverage}
	checked := catalog.ReplaceBreaksWithGaps(fresh.Coverage.Sites, fresh, changes)
	if len(checked) > 0 && checked[0].Type == catalog.Gap {
		return false, discontinuity(checked[0].Why)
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
func (v *View) applyNode(z *site, node *catalog.Node) {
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
func (v *View) applyNodes(z *site, nodes []*catalog.Node, index uint64) {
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

// rereadEntries brings a site's config entries up to date.
func (v *View) rereadEntries(ctx context.Context, z *site, mode consistency) entriesRead {
	z.reading.RLock()
	defer z.reading.RUnlock()
	z.entriesMu.Lock()
	defer z.entriesMu.Unlock()
	read := z.readEntries(ctx, mode)
	if ctx.Err() != nil {
		return read
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	coverage := v.coverageOf(z)
	if coverage.Visibility == catalog.Filtered && z.aclFiltering != filteringReported {
		return read
	}
	before, after := catalog.NewSnapshot(time.Time{}), catalog.NewSnapshot(time.Now())
	move(v.state.Entries, before.Entries, func(k catalog.EntryKey) bool { return z.holds(k.Scope) })
	maps.Copy(v.state.Entries, read.entries)
	earlier := *coverage
	read.describe(coverage)
	after.Entries, after.Coverage.Sites = read.entries, []catalog.Site{*coverage}
	v.record(catalog.ReplaceBreaksWithGaps([]catalog.Site{earlier}, after, catalog.Diff(before, after, configentry.Compare))...)
	return read
}
