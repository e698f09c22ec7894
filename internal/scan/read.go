package scan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"consul-auditor/internal/catalog"
)

// each works through the items on all the readers' connections, and stops at the first error.
func each[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range min(maxReaders, len(items)) {
		group.Go(func() error {
			for at := int(next.Add(1)); at <= len(items); at = int(next.Add(1)) {
				if err := do(ctx, items[at-1]); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// fullRead is one read of a whole site.
type fullRead struct {
	*site
	decoder  *decoder
	mode     consistency
	nodes    []*catalog.Node
	nodeList answer
	servers  []*catalog.Instance
	checks   checksByNode
	entries  entriesRead

	mu        sync.Mutex
	instances []*catalog.Instance
	// nodeChecks is filled by reading by service, which gives checks along with instances.
	nodeChecks map[string][]catalog.Check
	filtered   bool
	failures   []error
	done       int
}

// read gives a snapshot of this site alone. The caller holds z.reading.
func (z *site) read(ctx context.Context, mode consistency) (*catalog.Snapshot, siteFacts, error) {
	if err := z.readEdition(ctx); err != nil {
		return nil, siteFacts{}, err
	}
	r := &fullRead{site: z, decoder: &decoder{site: z.scope}, mode: mode}
	started := time.Now()
	index, err := r.readIndexes(ctx)
	if err != nil {
		return nil, siteFacts{}, err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	// The dearest read starts as soon as it is known to be needed.
	startChecks := sync.OnceFunc(func() {
		group.Go(func() (err error) {
			r.checks, _, err = z.readChecks(groupCtx, r.decoder, "health/state/any", "", mode)
			return describe("read checks", err)
		})
	})
	group.Go(func() error {
		r.entries = z.readEntries(groupCtx, mode)
		return nil
	})
	group.Go(func() (err error) {
		if r.nodes, r.nodeList, err = z.readNodes(groupCtx, r.decoder, z.request("catalog/nodes", "", mode)); err != nil {
			return describe("list nodes", err)
		}
		return r.readInstances(groupCtx, startChecks)
	})
	if err := group.Wait(); err != nil {
		return nil, siteFacts{}, err
	}
	if r.lacksConsulItself() && mode != consistentRead {
		return z.read(ctx, consistentRead) // A server that has just started may answer with nothing.
	}
	facts := siteFacts{nodesIndex: r.nodeList.index}
	// Servers before 1.9 name no default policy.
	mayDeny := r.nodeList.defaultPolicy == "deny" || r.nodeList.defaultPolicy == "" && z.client.token.get() != ""
	if mayDeny || r.filtered || r.lacksConsulItself() {
		if facts.aclFiltering, err = z.askACLFiltering(ctx); err != nil {
			return nil, facts, err
		}
	}
	aclsOff := facts.aclFiltering == filteringReported && z.client.token.get() == ""
	if r.lacksConsulItself() && !r.filtered && (aclsOff || r.nodeList.defaultPolicy == "allow" && facts.aclFiltering == filteringReported) {
		return nil, facts, errors.New("the answer lacks Consul's own servers, so it is not the catalog")
	}
	snapshot := r.assemble(started)
	snapshot.Coverage.Sites = []catalog.Site{r.coverage(index, facts.aclFiltering)}
	return snapshot, facts, nil
}

// siteFacts is what a full read learns that later reads build on.
type siteFacts struct {
	aclFiltering aclFiltering
	nodesIndex   uint64
}

func describe(doing string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", doing, err)
}

// readIndexes notes where the catalog stands before it is read, and who its servers are.
func (r *fullRead) readIndexes(ctx context.Context) (index uint64, err error) {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		index, err = r.catalogIndex(ctx, r.namespaces[0], r.mode)
		return err
	})
	group.Go(func() (err error) {
		r.floor, err = r.checksIndex(ctx, r.mode)
		return err
	})
	group.Go(func() error {
		read, err := r.readService(ctx, r.decoder, r.serviceRequest(r.key(catalog.Default, "consul"), r.mode))
		for at, i := range read.instances {
			if i.IsConsulServer() {
				server := *i
				server.ID = read.nodes[at].ID
				r.servers = append(r.servers, &server)
			}
		}
		r.version = oldestVersion(r.servers)
		return err
	})
	err = group.Wait()
	r.floor = max(r.floor, index)
	return index, describe("read the catalog", err)
}

// lacksConsulItself reports a view that lacks what every catalog holds.
func (r *fullRead) lacksConsulItself() bool {
	holdsServers := r.scope.Partition == catalog.Default && (len(r.asked) == 0 || slices.Contains(r.asked, catalog.Default))
	if holdsServers {
		return len(r.servers) == 0 || len(r.nodes) == 0
	}
	return len(r.nodes) == 0 && r.nodeList.defaultPolicy == "deny" && r.client.token.get() == ""
}

func (r *fullRead) assemble(at time.Time) *catalog.Snapshot {
	snapshot := catalog.NewSnapshot(at)
	snapshot.Entries = r.entries.entries
	for _, node := range r.nodes {
		if node.Checks = r.nodeChecks[node.Name]; node.Checks == nil {
			node.Checks = checksOf(r.checks[strings.ToLower(node.Name)], "", "")
		}
		snapshot.Nodes[node.NodeKey] = node
	}
	var node string
	var checks []ownedCheck
	for _, i := range r.instances {
		if i.Node != node {
			node, checks = i.Node, r.checks[strings.ToLower(i.Node)]
		}
		if i.Checks == nil {
			i.Checks = checksOf(checks, i.Namespace, i.ID)
		}
	}
	snapshot.Add(r.instances...)
	return snapshot
}

func (r *fullRead) coverage(index uint64, aclFiltering aclFiltering) catalog.Site {
	z := r.site.coverage()
	z.Index = index
	r.entries.describe(&z)
	for _, server := range r.servers {
		z.Servers = append(z.Servers, server.ID)
	}
	slices.Sort(z.Servers)
	switch {
	case len(r.failures) > 0:
		z.Visibility, z.Why = catalog.Partial, r.failures[0].Error()
	case r.filtered:
		z.Visibility, z.Why = catalog.Filtered, "ACLs hide part of the catalog from this token"
	case r.lacksConsulItself():
		z.Visibility, z.Why = catalog.Filtered, "ACLs hide the catalog: not even Consul's own service shows"
	case aclFiltering == filteringSilent && r.client.token.isLost():
		z.Visibility, z.Why = catalog.Filtered, "ACLs are on, and the token file is empty"
	case aclFiltering == filteringSilent:
		z.Visibility, z.Why = catalog.Unverifiable, r.whyUnverifiable()
	}
	if r.lacksConsulItself() && aclFiltering != filteringReported {
		z.EntryKinds, z.EntriesWhy = nil, z.Why
	}
	return z
}

func (z *site) coverage() catalog.Site {
	return catalog.Site{Datacenter: z.scope.Datacenter, Partition: z.scope.Partition, Enterprise: z.enterprise, Namespaces: z.asked}
}
