package scan

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"consul-auditor/internal/catalog"
)

const (
	// sampleNodes are read first, to learn whether nodes are so thinly used that reading by service may be cheaper.
	sampleNodes = 2 * maxReaders
	// A request costs Consul as much as about this many instances do when they are read by service.
	instancesPerRequest = 6
	// maxFailedNodes may fail before the whole site counts as unread.
	maxFailedNodes = 3
)

// readInstances reads by node or by service, whichever costs Consul less.
func (r *fullRead) readInstances(ctx context.Context, startChecks func()) error {
	r.filtered = r.nodeList.filtered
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
	return each(ctx, nodes, func(ctx context.Context, node *catalog.Node) error {
		for _, namespace := range r.wildcardNamespaces() {
			instances, a, err := r.readNode(ctx, r.decoder, node.Name, namespace, r.mode)
			if err := r.collect(instances, a, describe(fmt.Sprintf("read node %q", node.Name), err)); err != nil {
				return err
			}
		}
		return nil
	})
}

// collect keeps an answer. It gives an error only when it is not worth going on.
func (r *fullRead) collect(instances []*catalog.Instance, a answer, err error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		if r.failures = append(r.failures, err); len(r.failures) > maxFailedNodes {
			return r.failures[0]
		}
		return nil
	}
	r.instances, r.filtered = append(r.instances, instances...), r.filtered || a.filtered
	if r.done++; r.client.config.OnProgress != nil {
		r.client.config.OnProgress(min(r.done, len(r.nodes)), len(r.nodes))
	}
	return nil
}

var errUnaddressable = errors.New("a service cannot be asked for by name")

func (r *fullRead) byServiceIfCheaper(ctx context.Context, instances int) (done bool, err error) {
	// The list of namespaces may be filtered, and would not say so.
	if r.enterprise && len(r.asked) == 0 && r.nodeList.defaultPolicy != "allow" || len(r.nodes) < 8*len(r.namespaces) {
		return false, nil
	}
	var keys []catalog.ServiceKey
	for _, namespace := range r.namespaces {
		names, a, err := r.readServiceNames(ctx, r.request("catalog/services", namespace, r.mode))
		if err != nil {
			return false, describe("list services", err)
		}
		r.filtered = r.filtered || a.filtered
		for _, name := range names {
			keys = append(keys, folded(r.key(namespace, name)))
		}
	}
	if len(keys)+instances/instancesPerRequest >= len(r.nodes) {
		return false, nil
	}
	slices.SortFunc(keys, catalog.ServiceKey.Compare)
	sampled := r.instances
	r.instances, r.nodeChecks = nil, make(map[string][]catalog.Check, len(r.nodes))
	err = each(ctx, slices.Compact(keys), func(ctx context.Context, key catalog.ServiceKey) error {
		read, err := r.readService(ctx, r.decoder, r.serviceRequest(key, r.mode))
		if unaddressable(err) {
			return errUnaddressable
		}
		r.mu.Lock()
		for _, node := range read.nodes {
			r.nodeChecks[node.Name] = node.Checks
		}
		r.mu.Unlock()
		return r.collect(read.instances, read.answer, describe(fmt.Sprintf("read service %q", key.Name), err))
	})
	if errors.Is(err, errUnaddressable) {
		r.instances, r.nodeChecks = sampled, nil
		return false, nil
	}
	if err == nil && slices.ContainsFunc(r.nodes, func(n *catalog.Node) bool { _, known := r.nodeChecks[n.Name]; return !known }) {
		r.checks, _, err = r.readChecks(ctx, r.decoder, "health/state/any", `ServiceID == ""`, r.mode)
		err = describe("read the nodes' checks", err)
	}
	return true, err
}
