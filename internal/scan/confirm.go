package scan

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"consul-auditor/internal/catalog"
)

// Accused is what findings rest on. An empty part of a scope means every one that is read.
type Accused struct {
	Services []catalog.ServiceKey
	// Nodes and Entries ask for the whole list of each to be read again.
	Nodes, Entries bool
}

// Confirm reads again, consistently, what is accused: a snapshot is not atomic.
// What cannot be confirmed lowers the coverage.
func (v *View) Confirm(ctx context.Context, accused Accused) {
	v.mu.Lock()
	zones := v.zones
	v.mu.Unlock()
	for _, z := range zones {
		if v.visibility(z) == catalog.Unread {
			continue
		}
		err := v.confirm(ctx, z, accused)
		switch {
		case errors.Is(err, errDiscontinuity):
			v.resync(ctx, z, true)
		case err != nil:
			v.mu.Lock()
			if c := v.coverageOf(z); c.Visibility < catalog.Partial {
				c.Visibility, c.Why = catalog.Partial, err.Error()
			}
			v.mu.Unlock()
		}
	}
}

func (v *View) confirm(ctx context.Context, z *zone, accused Accused) error {
	keys, absent, size := v.resolve(z, accused.Services)
	// Past this many, reading everything again is the lighter way.
	if len(keys) > 100 && len(keys) > size/4 && v.visibility(z) <= catalog.Unverifiable {
		v.resync(ctx, z, true)
		keys, accused = keys[:removalSample], Accused{}
	}
	if absent || accused.Nodes || accused.Entries {
		if err := v.learnCandour(ctx, z); err != nil {
			return err
		}
	}
	err := each(ctx, keys, func(ctx context.Context, key catalog.ServiceKey) error {
		_, _, err := v.reread(ctx, z, key, true)
		if unaddressable(err) {
			return nil
		}
		return describe(fmt.Sprintf("read service %q again", key.Name), err)
	})
	if err == nil && accused.Nodes {
		_, err = v.rereadNodes(ctx, z, z.request("catalog/nodes", "", true))
		if err == nil {
			_, err = v.rereadFailing(ctx, z, 0, true)
		}
	}
	if accused.Entries {
		v.rereadEntries(ctx, z, true)
	}
	return err
}

// resolve lists the zone's services that the keys may mean, and says if any of them is absent.
func (v *View) resolve(z *zone, asked []catalog.ServiceKey) (keys []catalog.ServiceKey, absent bool, size int) {
	z.whole.RLock()
	defer z.whole.RUnlock()
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, key := range asked {
		if key.Name == "" || key.Datacenter != "" && key.Datacenter != z.scope.Datacenter ||
			z.enterprise && key.Partition != "" && key.Partition != z.scope.Partition {
			continue
		}
		for _, namespace := range z.namespaces {
			if !z.enterprise || key.Namespace == "" || key.Namespace == namespace {
				keys = append(keys, z.key(namespace, key.Name))
				absent = absent || len(v.state.Services[z.key(namespace, key.Name)]) == 0
			}
		}
	}
	slices.SortFunc(keys, catalog.ServiceKey.Compare)
	return slices.Compact(keys), absent, len(z.services)
}

func (v *View) learnCandour(ctx context.Context, z *zone) error {
	z.whole.RLock()
	defer z.whole.RUnlock()
	v.mu.Lock()
	known := z.candour != unasked
	v.mu.Unlock()
	if known {
		return nil
	}
	candour, err := z.askCandour(ctx)
	v.mu.Lock()
	defer v.mu.Unlock()
	z.candour = candour
	if c := v.coverageOf(z); candour == reticent && c.Visibility == catalog.Full {
		c.Visibility, c.Why = catalog.Unverifiable, z.whyReticent()
	}
	return err
}

// rereadNodes brings the list of nodes up to date, with a request that may block.
func (v *View) rereadNodes(ctx context.Context, z *zone, r request) (answer, error) {
	c := &decoder{zone: z.scope}
	v.mu.Lock()
	indexBefore := z.nodesIndex
	v.mu.Unlock()
	nodes, a, err := z.readNodes(ctx, c, r)
	if err != nil {
		return a, describe("list nodes", err)
	}
	v.mu.Lock()
	visibility, known := v.coverageOf(z).Visibility, 0
	var unknown []*catalog.Node
	for _, node := range nodes {
		if v.state.Nodes[node.NodeKey] == nil {
			unknown = append(unknown, node)
		}
	}
	for key := range v.state.Nodes {
		if z.holds(key.Scope()) {
			known++
		}
	}
	listIndex := z.nodesIndex
	v.mu.Unlock()
	shrunk := len(nodes)-len(unknown) < known
	switch {
	case a.index < r.after, r.after == 0 && a.index < indexBefore, a.filtered && visibility < catalog.Filtered,
		// Without a write, only ACLs can change the list.
		a.index == listIndex && len(unknown) > 0, shrunk && visibility == catalog.Filtered:
		return a, errDiscontinuity
	case a.index <= listIndex:
		return a, nil
	case shrunk && !r.consistent:
		return v.rereadNodes(ctx, z, z.request("catalog/nodes", "", true))
	}
	err = each(ctx, unknown, func(ctx context.Context, node *catalog.Node) error {
		checks, _, err := z.readChecks(ctx, c, "health/node/"+escape(node.Name), "", false)
		for _, list := range checks {
			node.Checks = checksOf(list, "", "")
		}
		if unaddressable(err) {
			return nil
		}
		return err
	})
	if err == nil {
		v.applyNodes(z, nodes, a.index)
	}
	return a, describe("read a new node's checks", err)
}
