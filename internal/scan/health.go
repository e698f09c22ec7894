package scan

import (
	"context"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
)

// readFailing reads the checks that are not passing. Those are few, where the list of all checks is the dearest read there is.
func (z *site) readFailing(ctx context.Context, q checksQuery) (checksRead, error) {
	c := z.newDecoder()
	failing := checksRead{byNode: checksByNode{}}
	read := func(status catalog.Health) (uint64, error) {
		q.path = "health/state/" + string(status)
		part, err := z.readChecks(ctx, c, q)
		if err != nil {
			return 0, describe("read failing checks", err)
		}
		if part.index < q.atLeast {
			return 0, errIndexFell
		}
		q.atLeast = part.index
		failing.bytes += part.bytes
		failing.byNode.add(part.byNode)
		return part.index, nil
	}
	first, err := read(catalog.Warning)
	if err == nil {
		failing.index, err = read(catalog.Critical)
	}
	// A check that went from critical to warning between the two reads is in neither, and would pass for passing.
	if err == nil && failing.index != first {
		_, err = read(catalog.Warning)
	}
	return failing, err
}

// rereadFailing brings health up to date. It also names the services that have a new failing check
// on an instance that the view lacks: a new instance's check starts as critical.
func (v *View) rereadFailing(ctx context.Context, z *site, q checksQuery) (read checksRead, arrivals []catalog.ServiceKey, err error) {
	v.mu.Lock()
	q.atLeast = max(q.atLeast, z.checksIndex, z.failingNodes.index)
	v.mu.Unlock()
	if read, err = z.readFailing(ctx, q); err != nil {
		return read, nil, err
	}
	z.reading.RLock()
	defer z.reading.RUnlock()
	v.mu.Lock()
	defer v.mu.Unlock()
	if read.index < z.checksIndex {
		return read, nil, nil // A newer answer came meanwhile.
	}
	v.state.Time = time.Now()
	if read.index > z.failingNodes.index {
		z.failingNodes = read
		v.applyFailingNodes(z)
	}
	if !q.nodesOnly && read.index > z.failing.index {
		earlier := z.failing.byNode
		z.failing = read
		z.checksIndex = read.index
		arrivals = v.applyFailing(z, earlier)
	}
	return read, arrivals, nil
}

func (v *View) applyFailingNodes(z *site) {
	var updated []*catalog.Node
	for key, node := range v.state.Nodes {
		if !z.holds(key.Scope()) {
			continue
		}
		checks := z.underFailing(z.failingNodes, node.Checks, z.node(node.Name).ownChecksIndex, catalog.InstanceKey{Node: node.Name})
		if !slices.Equal(checks, node.Checks) {
			updated = append(updated, nodeWithChecks(node, checks))
		}
	}
	v.setNodes(updated...)
}

func nodeWithChecks(node *catalog.Node, checks []catalog.Check) *catalog.Node {
	updated := *node
	updated.Checks = checks
	return &updated
}

func (v *View) applyFailing(z *site, earlier checksByNode) (arrivals []catalog.ServiceKey) {
	// Most instances are on nodes where nothing fails, which is quickest to see by the name as it is spelled.
	spelled := map[string]bool{}
	for key := range v.state.Nodes {
		if z.holds(key.Scope()) && z.failing.byNode[strings.ToLower(key.Name)] != nil {
			spelled[key.Name] = true
		}
	}
	present := map[catalog.InstanceKey]bool{}
	for key, instances := range v.state.Services {
		if !z.holds(key.Scope) {
			continue
		}
		var updated []*catalog.Instance
		for at, i := range instances {
			if !spelled[i.Node] && i.Health() == catalog.Passing {
				continue
			}
			present[catalog.InstanceKey{Scope: i.Scope, Node: strings.ToLower(i.Node), ID: i.ID}] = true
			index := max(z.service(key).index, z.node(i.Node).checksIndex)
			checks := z.underFailing(z.failing, i.Checks, index, i.Key())
			if slices.Equal(checks, i.Checks) {
				continue
			}
			if updated == nil {
				updated = slices.Clone(instances)
			}
			updated[at] = withChecks(i, checks)
		}
		if updated != nil {
			v.setService(z, key, updated)
		}
	}
	for node, checks := range z.failing.byNode {
		for _, c := range checks {
			key := z.key(c.namespace, c.service)
			isNew := len(earlier.of(node, c.namespace, c.instance)) == 0
			if c.service != "" && isNew && !present[catalog.InstanceKey{Scope: key.Scope, Node: node, ID: c.instance}] {
				arrivals = append(arrivals, key)
			}
		}
	}
	return arrivals
}

// underFailing gives checks that were read at an index as a list of failing checks has them, if that is newer.
// The owner is a node if it has no ID. It needs View.mu.
func (z *site) underFailing(failing checksRead, checks []catalog.Check, index uint64, owner catalog.InstanceKey) []catalog.Check {
	if index >= failing.index {
		return checks
	}
	checks, assumed := withFailing(checks, failing.byNode.of(owner.Node, owner.Namespace, owner.ID))
	if assumed {
		z.checksDue.push(owner.Node)
	}
	return checks
}

// newestChecks weighs the checks of an instance that was read at an index against what else is known. It needs v.mu.
func (v *View) newestChecks(z *site, i *catalog.Instance, index uint64) []catalog.Check {
	held := v.state.Find(i.ServiceKey(), i.Node, i.ID)
	if held != nil && held.Create == i.Create && index < z.node(i.Node).checksIndex {
		return held.Checks
	}
	return z.underFailing(z.failing, i.Checks, index, i.Key())
}

// newestNodeChecks is newestChecks for a node's own.
func (v *View) newestNodeChecks(z *site, node *catalog.Node, index uint64) []catalog.Check {
	state := z.node(node.Name)
	if held := v.state.Nodes[node.NodeKey]; held != nil && index < state.ownChecksIndex {
		return held.Checks
	}
	state.ownChecksIndex = index
	return z.underFailing(z.failingNodes, node.Checks, index, catalog.InstanceKey{Node: node.Name})
}

// readNodeChecks reads all checks on a node, passing or not.
func (v *View) readNodeChecks(ctx context.Context, z *site, name string, mode transport.Consistency) (checksRead, error) {
	q := checksQuery{path: "health/node/" + transport.Escape(name), mode: mode}
	v.mu.Lock()
	q.atLeast = max(z.checksIndex, z.node(name).checksIndex)
	v.mu.Unlock()
	read, err := z.readChecks(ctx, z.newDecoder(), q)
	if transport.IsUnaddressable(err) {
		return checksRead{}, nil
	}
	return read, describe("read a node's checks", err)
}

// applyNodeChecks takes all checks on a node, and so learns of those that were added or removed.
func (v *View) applyNodeChecks(z *site, name string, read checksRead) {
	z.reading.RLock()
	defer z.reading.RUnlock()
	v.mu.Lock()
	defer v.mu.Unlock()
	node := v.state.Nodes[z.scope.Node(name)]
	state := z.node(name)
	if node == nil || read.index == 0 || read.index < state.checksIndex {
		return
	}
	v.state.Time = time.Now()
	state.checksIndex = read.index
	listed := nodeWithChecks(node, read.byNode.of(name, "", ""))
	v.setNodes(nodeWithChecks(node, v.newestNodeChecks(z, listed, read.index)))
	for _, i := range v.instancesOn(z, name) {
		key := i.ServiceKey()
		if read.index < z.service(key).index {
			continue
		}
		checks := z.underFailing(z.failing, read.byNode.of(name, i.Namespace, i.ID), read.index, i.Key())
		if !slices.Equal(checks, i.Checks) {
			v.setService(z, key, withInstance(v.state.Services[key], withChecks(i, checks)))
		}
	}
}
