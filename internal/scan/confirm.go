package scan

import (
	"context"
	"fmt"
	"slices"

	"consul-auditor/internal/catalog"
)

// Confirm reads again, consistently, what a verdict rests on: a snapshot is not atomic.
// What cannot be confirmed lowers the coverage.
func (v *View) Confirm(ctx context.Context, recheck catalog.Recheck) {
	v.mu.Lock()
	sites := v.sites
	v.mu.Unlock()
	for _, z := range sites {
		if v.visibility(z) == catalog.Unread {
			continue
		}
		err := v.confirm(ctx, z, recheck)
		switch {
		case isDiscontinuity(err):
			v.resync(ctx, z, consistentRead, err.Error())
		case err != nil:
			v.mu.Lock()
			if c := v.coverageOf(z); c.Visibility < catalog.Partial {
				c.Visibility, c.Why = catalog.Partial, err.Error()
			}
			v.mu.Unlock()
		}
	}
}

func (v *View) confirm(ctx context.Context, z *site, recheck catalog.Recheck) error {
	keys, absent, size := v.resolve(z, recheck.Services)
	// Past this many, reading everything again is the lighter way.
	if len(keys) > 100 && len(keys) > size/4 && v.visibility(z) <= catalog.Unverifiable {
		v.resync(ctx, z, consistentRead, "too many services are to be read again one by one")
		keys, recheck = keys[:removalSample], catalog.Recheck{}
	}
	if absent || recheck.Nodes || recheck.Entries {
		if err := v.learnACLFiltering(ctx, z); err != nil {
			return err
		}
	}
	err := each(ctx, keys, func(ctx context.Context, key catalog.ServiceKey) error {
		_, _, err := v.reread(ctx, z, key, consistentRead)
		if unaddressable(err) {
			return nil
		}
		return describe(fmt.Sprintf("read service %q again", key.Name), err)
	})
	if err == nil && recheck.Nodes {
		_, err = v.rereadNodes(ctx, z, z.request("catalog/nodes", "", consistentRead))
		if err == nil {
			_, err = v.rereadFailing(ctx, z, 0, consistentRead)
		}
	}
	if recheck.Entries {
		v.rereadEntries(ctx, z, consistentRead)
	}
	return err
}

// resolve lists the site's services that the keys may mean, and says if any of them is absent.
func (v *View) resolve(z *site, asked []catalog.ServiceKey) (keys []catalog.ServiceKey, absent bool, size int) {
	z.reading.RLock()
	defer z.reading.RUnlock()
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

func (v *View) learnACLFiltering(ctx context.Context, z *site) error {
	z.reading.RLock()
	defer z.reading.RUnlock()
	v.mu.Lock()
	known := z.aclFiltering != filteringUnknown
	v.mu.Unlock()
	if known {
		return nil
	}
	aclFiltering, err := z.askACLFiltering(ctx)
	v.mu.Lock()
	defer v.mu.Unlock()
	z.aclFiltering = aclFiltering
	if c := v.coverageOf(z); aclFiltering == filteringSilent && c.Visibility == catalog.Full {
		c.Visibility, c.Why = catalog.Unverifiable, z.whyUnverifiable()
	}
	return err
}

// rereadNodes brings the list of nodes up to date, with a request that may block.
func (v *View) rereadNodes(ctx context.Context, z *site, r request) (answer, error) {
	c := &decoder{site: z.scope}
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
	case a.index < r.after, r.after == 0 && a.index < indexBefore:
		return a, errIndexFell
	case a.filtered && visibility < catalog.Filtered,
		// Without a write, only ACLs can change the list.
		a.index == listIndex && len(unknown) > 0, shrunk && visibility == catalog.Filtered:
		return a, errACLsChanged
	case a.index <= listIndex:
		return a, nil
	case shrunk && r.mode != consistentRead:
		return v.rereadNodes(ctx, z, z.request("catalog/nodes", "", consistentRead))
	}
	err = each(ctx, unknown, func(ctx context.Context, node *catalog.Node) error {
		checks, _, err := z.readChecks(ctx, c, "health/node/"+escape(node.Name), "", defaultRead)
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
