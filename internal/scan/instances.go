package scan

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
)

const (
	// sampleNodes are read first, to learn whether nodes are so thinly used that reading by service may be cheaper.
	sampleNodes = 2 * minReaders
	// A request costs Consul as much as about this many instances do when they are read by service.
	instancesPerRequest = 6
	// maxFailedNodes may fail before the whole site counts as unread.
	maxFailedNodes = 3
	// firstWrite is above the index that a server gives while it holds nothing.
	firstWrite = 2
)

// readInstances reads by node or by service, whichever costs Consul less.
func (r *fullRead) readInstances(ctx context.Context, startChecks func()) error {
	r.filtered = r.nodeList.Filtered
	var sample, rest []*catalog.Node
	stride := len(r.nodes)/sampleNodes + 1
	for at, node := range r.nodes {
		if at%stride == 0 {
			sample = append(sample, node)
		} else {
			rest = append(rest, node)
		}
	}
	if len(rest) == 0 {
		startChecks()
	}
	if err := r.byNode(ctx, sample); err != nil || len(rest) == 0 {
		return err
	}
	if len(r.instances) < instancesPerRequest*len(sample) {
		if done, err := r.byServiceIfCheaper(ctx, len(r.instances)*stride); done || err != nil {
			return err
		}
	}
	startChecks()
	return r.byNode(ctx, rest)
}

func (r *fullRead) byNode(ctx context.Context, nodes []*catalog.Node) error {
	return each(ctx, r.readers(), nodes, func(ctx context.Context, node *catalog.Node) error {
		read, err := r.readNode(ctx, r.decoder, nodeQuery{name: node.Name, mode: r.mode, atLeast: node.Modify})
		if err != nil {
			err = fmt.Errorf("read node %q: %w", node.Name, err)
		}
		return r.collect(read.instances, read.Answer, err)
	})
}

// collect keeps an answer. It gives an error only when it is not worth going on.
func (r *fullRead) collect(instances []*catalog.Instance, a transport.Answer, err error) error {
	if len(r.held.Services) > 0 {
		for at, i := range instances {
			instances[at] = r.unlessHeld(i)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.failures = append(r.failures, err)
		if len(r.failures) > maxFailedNodes {
			return r.failures[0]
		}
		return nil
	}
	r.instances = append(r.instances, instances...)
	r.filtered = r.filtered || a.Filtered
	r.done++
	if r.client.config.OnProgress != nil {
		r.client.config.OnProgress(min(r.done, len(r.nodes)), len(r.nodes))
	}
	return nil
}

// unlessHeld gives the view's own instance if that is the same, so that the catalog is not held twice.
// An instance that was read without its checks is compared without them.
func (r *fullRead) unlessHeld(i *catalog.Instance) *catalog.Instance {
	held := r.held.Find(i.ServiceKey(), i.Node, i.ID)
	if held == nil || held.Indexes != i.Indexes {
		return i
	}
	read := i
	if r.nodeChecks == nil {
		read = withChecks(i, held.Checks)
	}
	if reflect.DeepEqual(held, read) {
		return held
	}
	return i
}

var errUnaddressable = errors.New("a service cannot be asked for by name")

func (r *fullRead) byServiceIfCheaper(ctx context.Context, instances int) (done bool, err error) {
	// The list of namespaces may be filtered, and would not say so.
	mayLackNamespaces := r.enterprise && len(r.asked) == 0 && r.nodeList.DefaultPolicy != "allow"
	if mayLackNamespaces || len(r.nodes) < 8*len(r.namespaces) {
		return false, nil
	}
	var keys []catalog.ServiceKey
	for _, namespace := range r.namespaces {
		names, a, err := r.readServiceNames(ctx, r.request("catalog/services", namespace, r.mode))
		if err != nil {
			return false, describe("list services", err)
		}
		r.filtered = r.filtered || a.Filtered
		for name := range names {
			keys = append(keys, folded(r.key(namespace, name)))
		}
	}
	if len(keys)+instances/instancesPerRequest >= len(r.nodes)*len(r.wildcardNamespaces()) {
		return false, nil
	}
	slices.SortFunc(keys, catalog.ServiceKey.Compare)
	sampled := r.instances
	r.instances = nil
	r.nodeChecks = make(map[string][]catalog.Check, len(r.nodes))
	err = each(ctx, r.readers(), slices.Compact(keys), func(ctx context.Context, key catalog.ServiceKey) error {
		request := r.serviceRequest(key, r.mode)
		request.AtLeast = firstWrite
		read, err := r.readService(ctx, r.decoder, request)
		if transport.IsUnaddressable(err) {
			return errUnaddressable
		}
		r.mu.Lock()
		for _, node := range read.nodes {
			r.nodeChecks[node.Name] = node.Checks
		}
		r.mu.Unlock()
		return r.collect(read.instances, read.Answer, describe(fmt.Sprintf("read service %q", key.Name), err))
	})
	if errors.Is(err, errUnaddressable) {
		r.instances = sampled
		r.nodeChecks = nil
		return false, nil
	}
	unread := func(n *catalog.Node) bool {
		_, known := r.nodeChecks[n.Name]
		return !known
	}
	if err == nil && slices.ContainsFunc(r.nodes, unread) {
		err = r.readAllChecks(ctx, true)
	}
	return true, err
}

func (r *fullRead) readAllChecks(ctx context.Context, nodesOnly bool) error {
	query := checksQuery{path: "health/state/any", nodesOnly: nodesOnly, mode: r.mode, atLeast: r.leader.checks}
	read, err := r.readChecks(ctx, r.decoder, query)
	r.checks = read.byNode
	if !nodesOnly {
		r.checksIndex = read.index
	}
	return describe("read checks", err)
}
