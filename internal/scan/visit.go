package scan

import (
	"context"
	"fmt"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
)

// visit says how to look at one node or service.
type visit struct {
	mode transport.Consistency
	// direct reads it without first asking whether its index has moved.
	direct  bool
	prepaid bool
}

// visited is what a visit came to.
type visited struct {
	outcome
	// moved is true if the index had moved. A check's change moves a service's index too.
	moved bool
}

// visitService reads a service, unless its index shows that the view is up to date.
func (f *follower) visitService(ctx context.Context, key catalog.ServiceKey, how visit) (visited, error) {
	z := f.site
	f.mu.Lock()
	known := max(z.floor, z.service(key).index)
	least := f.leastIndex(z, key)
	f.mu.Unlock()
	l := lookup{key: key, mode: how.mode, prepaid: how.prepaid}
	var result visited
	var err error
	if !how.direct {
		probe := z.serviceProbe(key, how.mode)
		probe.Prepaid = how.prepaid
		result.cost = requestCost
		l.atLeast, err = z.readIndex(ctx, probe)
		isUpToDate := least <= l.atLeast && l.atLeast <= known
		if err != nil || isUpToDate {
			return result, visitFailure(err, "service", key.Name)
		}
		l.prepaid = false
	}
	read, err := f.rereadInTurn(ctx, l)
	result.add(read)
	result.moved = read.index > known
	f.noteChanges(read)
	return result, visitFailure(err, "service", key.Name)
}

// visitNode is visitService for the instances on a node.
func (f *follower) visitNode(ctx context.Context, name string, how visit) (visited, error) {
	z := f.site
	f.mu.Lock()
	gone := f.state.Nodes[z.scope.Node(name)] == nil
	state := *z.node(name)
	known := max(z.floor, state.index)
	f.mu.Unlock()
	var result visited
	if gone {
		return result, nil
	}
	namespaces := z.wildcardNamespaces()
	if !how.direct && len(namespaces) == 1 {
		probe := z.nodeProbe(name, namespaces[0], how.mode)
		probe.Prepaid = how.prepaid
		result.cost = requestCost + time.Duration(state.instances)*filterCost
		index, err := z.readIndex(ctx, probe)
		isUpToDate := max(state.newest, state.index) <= index && index <= known
		if err != nil || isUpToDate {
			return result, visitFailure(err, "node", name)
		}
		how.prepaid = false
	}
	read, err := f.rereadNode(ctx, name, how)
	result.add(read)
	result.moved = read.index > known
	f.noteChanges(read)
	return result, visitFailure(err, "node", name)
}

// visitFailure passes over a name that cannot be asked for, which full reads cover.
func visitFailure(err error, kind, name string) error {
	if err == nil || transport.IsUnaddressable(err) {
		return nil
	}
	return fmt.Errorf("read %s %q: %w", kind, name, err)
}
