package scan

import (
	"context"
	"maps"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
)

// rereadNodes brings the list of nodes up to date, with a request that may block.
func (v *View) rereadNodes(ctx context.Context, z *site, r transport.Request) (transport.Answer, error) {
	c := z.newDecoder()
	v.mu.Lock()
	r.AtLeast = z.nodesIndex
	v.mu.Unlock()
	nodes, a, err := z.readNodes(ctx, c, r)
	if err != nil {
		return a, describe("list nodes", err)
	}
	v.mu.Lock()
	visibility := v.coverageOf(z).Visibility
	unknown := slices.DeleteFunc(slices.Clone(nodes), func(n *catalog.Node) bool { return v.state.Nodes[n.NodeKey] != nil })
	shrunk := len(v.unlisted(z, nodes, a.Index)) > 0
	listIndex := z.nodesIndex
	v.mu.Unlock()
	switch {
	case a.Index < r.AtLeast:
		return a, errIndexFell
	case a.Index < listIndex: // A newer list came meanwhile.
		return a, nil
	case a.Filtered && visibility < catalog.Filtered, shrunk && visibility == catalog.Filtered:
		return a, errACLsChanged
	case a.Index == listIndex && len(unknown) > 0: // Without a write, only ACLs can change the list.
		return a, errACLsChanged
	case a.Index == listIndex:
		return a, nil
	case shrunk && a.Mode != transport.ConsistentRead:
		return v.rereadNodes(ctx, z, z.request("catalog/nodes", "", transport.ConsistentRead))
	}
	checks := make(map[*catalog.Node]*checksRead, len(unknown))
	for _, node := range unknown {
		checks[node] = &checksRead{}
	}
	err = each(ctx, z.readers(), unknown, func(ctx context.Context, node *catalog.Node) (err error) {
		*checks[node], err = v.readNodeChecks(ctx, z, node.Name, r.Mode)
		return err
	})
	if err == nil {
		v.applyNodes(z, nodes, a.Index, checks)
	}
	return a, err
}

// unlisted gives the nodes of the view that a list with this index shows to be gone. It needs v.mu.
func (v *View) unlisted(z *site, nodes []*catalog.Node, index uint64) map[catalog.NodeKey]*catalog.Node {
	listed := make(map[string]bool, len(nodes))
	for _, node := range nodes {
		listed[node.Name] = true
	}
	gone := map[catalog.NodeKey]*catalog.Node{}
	for key, old := range v.state.Nodes {
		if z.holds(key.Scope()) && !listed[key.Name] && old.Modify <= index {
			gone[key] = old
		}
	}
	return gone
}

// applyNodes takes the list of all nodes, and the checks of the new ones.
func (v *View) applyNodes(z *site, nodes []*catalog.Node, index uint64, checks map[*catalog.Node]*checksRead) {
	z.reading.RLock()
	defer z.reading.RUnlock()
	v.mu.Lock()
	defer v.mu.Unlock()
	if index <= z.nodesIndex {
		return
	}
	v.state.Time = time.Now()
	var changes []catalog.Change
	for _, node := range nodes {
		old := v.state.Nodes[node.NodeKey]
		switch {
		case old != nil && old.Modify >= node.Modify:
			continue
		case old != nil:
			node.Checks = old.Checks
		case checks[node] != nil:
			node.Checks = checks[node].byNode.of(node.Name, "", "")
			node.Checks = v.newestNodeChecks(z, node, checks[node].index)
		}
		if old == nil || old.Create != node.Create {
			z.checksDue.push(node.Name) // A follower may not have had them yet.
		}
		// The same write may have registered an instance.
		z.nodesDue.push(node.Name)
		changes = append(changes, v.setNodes(node)...)
	}
	changes = append(changes, v.removeNodes(z, v.unlisted(z, nodes, index), index)...)
	z.search.found(changes, indexRange{z.nodesIndex, index})
	z.nodesIndex = index
}

// removeNodes takes their instances along, as Consul does. It returns the changes to the nodes alone.
func (v *View) removeNodes(z *site, gone map[catalog.NodeKey]*catalog.Node, index uint64) (changes []catalog.Change) {
	if len(gone) == 0 {
		return nil
	}
	for _, key := range slices.SortedFunc(maps.Keys(gone), catalog.NodeKey.Compare) {
		delete(v.state.Nodes, key)
		changes = append(changes, catalog.DiffNode(gone[key], nil, v.state)...)
	}
	v.record(changes...)
	before := &catalog.Snapshot{Nodes: gone}
	orphaned := func(i *catalog.Instance) bool { return i.Modify <= index && gone[i.NodeKey()] != nil }
	for key, instances := range v.state.Services {
		if slices.ContainsFunc(instances, orphaned) {
			left := slices.DeleteFunc(slices.Clone(instances), orphaned)
			v.record(catalog.DiffService(instances, left, before, v.state)...)
			v.setService(z, key, left)
		}
	}
	return changes
}

// applyNodesOf takes the nodes, with their checks, from the answer for a service. It needs v.mu.
// It gives those that have been removed since that answer, and their instances with them.
func (v *View) applyNodesOf(z *site, nodes []*catalog.Node, index uint64) (removed map[*catalog.Node]bool) {
	removed = map[*catalog.Node]bool{}
	var current []*catalog.Node
	for _, node := range nodes {
		old := v.state.Nodes[node.NodeKey]
		switch {
		case old == nil && node.Modify <= z.nodesIndex:
			removed[node] = index <= z.nodesIndex
		case old != nil && node.Create < old.Create:
			removed[node] = index <= old.Create
		case old != nil && node.Modify < old.Modify:
		default:
			node.Checks = v.newestNodeChecks(z, node, index)
			current = append(current, node)
		}
	}
	z.search.found(v.setNodes(current...), indexRange{z.floor, index})
	return removed
}

// rereadNode brings the instances on one node up to date.
func (f *follower) rereadNode(ctx context.Context, name string, how visit) (outcome, error) {
	z := f.site
	read, err := z.readNode(ctx, z.newDecoder(), nodeQuery{name: name, mode: how.mode, prepaid: how.prepaid})
	if err != nil {
		return outcome{}, err
	}
	if read.Filtered && f.visibility(z) < catalog.Filtered {
		return outcome{}, errACLsChanged
	}
	result := outcome{cost: costOf(len(z.wildcardNamespaces()), read.Bytes), index: read.Index}
	if !read.exists {
		// The list says so first, as instances that go with their node are recorded as such.
		if _, err := f.rereadNodes(ctx, z, z.request("catalog/nodes", "", how.mode)); err != nil {
			return result, err
		}
	}
	rewritten, lookups := f.compareNode(z, name, read)
	for _, i := range rewritten {
		result.add(f.applyRewrite(z, i))
	}
	for _, l := range lookups {
		l.mode = how.mode
		found, err := f.rereadInTurn(ctx, l)
		if err != nil && !transport.IsUnaddressable(err) {
			return result, err
		}
		result.add(found)
	}
	return result, nil
}

// compareNode sorts what differs on a node into plain rewrites, and services that must be read by name: that alone
// gives a new instance's checks, and the index that proves a removal. An instance's new name comes before its old one.
func (v *View) compareNode(z *site, name string, read nodeRead) (rewritten []*catalog.Instance, lookups []lookup) {
	v.mu.Lock()
	defer v.mu.Unlock()
	complete := v.coverageOf(z).Index
	matched := map[*catalog.Instance]bool{}
	for _, i := range read.instances {
		old := v.state.Find(i.ServiceKey(), name, i.ID)
		if old != nil {
			matched[old] = true
		}
		switch {
		case old != nil && old.Indexes == i.Indexes:
		case old != nil && old.Create == i.Create && i.Modify > max(old.Modify, complete):
			rewritten = append(rewritten, i)
		default:
			lookups = withLookup(lookups, lookup{key: i.ServiceKey(), atLeast: i.Modify})
		}
	}
	state := z.node(name)
	if len(matched) < state.instances {
		for _, old := range v.instancesOn(z, name) {
			if !matched[old] {
				lookups = withLookup(lookups, lookup{key: old.ServiceKey()})
			}
		}
	}
	// A read by name may reach a server that is further behind, so the node is then compared again in the next sweep.
	if len(lookups) == 0 {
		state.index = max(state.index, read.Index)
	}
	return rewritten, lookups
}

func withLookup(lookups []lookup, l lookup) []lookup {
	at := slices.IndexFunc(lookups, func(other lookup) bool { return other.key == l.key })
	if at < 0 {
		return append(lookups, l)
	}
	lookups[at].atLeast = max(lookups[at].atLeast, l.atLeast)
	return lookups
}
