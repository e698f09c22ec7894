package scan

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
)

const (
	// fixedRequests is at least what a full read takes besides its requests for each node or service.
	fixedRequests = 100
	// Since this release, a write to an instance raises the index of its node and that of all nodes.
	nodeIndexesSince = version(113)
	// Every release since this one keeps the indexes of what it loads from a snapshot.
	indexesKeptSince = version(109)
)

// fullRead is one read of a whole site. It holds every write that the leader had applied when it began.
type fullRead struct {
	*site
	decoder *decoder
	mode    transport.Consistency
	// held is the view before this read. What has not changed is shared with it.
	held *catalog.Snapshot
	// leader is where the leader's tables stood at the start.
	leader   struct{ catalog, checks, entries uint64 }
	nodes    []*catalog.Node
	nodeList transport.Answer
	servers  []*catalog.Instance
	checks   checksByNode
	// newestChecksIn is the namespace in which the leader last wrote a check.
	newestChecksIn string
	// checksIndex is that of the list of all checks, if that was read.
	checksIndex uint64
	entries     entriesRead

	mu        sync.Mutex
	instances []*catalog.Instance
	// nodeChecks is filled by reading by service, which gives checks along with instances.
	nodeChecks map[string][]catalog.Check
	filtered   bool
	failures   []error
	done       int
}

// read gives a snapshot of this site alone, and what later reads build on. The caller holds z.reading.
func (z *site) read(ctx context.Context, mode transport.Consistency, held *catalog.Snapshot) (*catalog.Snapshot, siteState, error) {
	started := time.Now()
	z.client.Budget.Fit(z.scope, fixedRequests)
	if err := z.readEdition(ctx); err != nil {
		return nil, siteState{}, err
	}
	r := &fullRead{site: z, mode: mode, held: held}
	err := r.readAll(ctx)
	if errors.Is(err, errLagging) {
		r = &fullRead{site: z, mode: transport.ConsistentRead, held: held}
		err = r.readAll(ctx)
	}
	if err != nil {
		return nil, siteState{}, err
	}
	aclFiltering, err := r.judgeACLs(ctx)
	if err != nil {
		return nil, siteState{}, err
	}
	snapshot := r.assemble(started)
	snapshot.Coverage.Sites = []catalog.Site{r.coverage(aclFiltering)}
	state := newSiteState(snapshot, max(r.leader.catalog, r.leader.checks))
	state.aclFiltering = aclFiltering
	state.readMode = r.mode
	state.nodesIndex = r.nodeList.Index
	state.entriesIndex = r.leader.entries
	state.newestEntries = r.entries.newest
	state.entriesFailed = r.entries.kinds == nil
	state.checksIndex = max(r.leader.checks, r.checksIndex)
	return snapshot, state, nil
}

// readAll gives errLagging if a stale read turns out not to be trustworthy.
func (r *fullRead) readAll(ctx context.Context) (err error) {
	if err := r.askLeader(ctx); err != nil {
		return err
	}
	r.decoder = r.newDecoder()
	r.renumbers.Store(r.version.before(indexesKeptSince))
	lacksOneIndex := len(r.namespaces) > 1 && r.version.before(nodeIndexesSince)
	if lacksOneIndex || r.renumbers.Load() {
		r.mode = transport.ConsistentRead
	}
	if r.mode == transport.StaleRead {
		if r.mode, err = r.awaitServers(ctx, r.lastWriteProbe(), len(r.servers)); err != nil {
			return err
		}
	}
	if err := r.readTables(ctx); err != nil || r.mode == transport.ConsistentRead {
		return err
	}
	if len(r.servers) == 1 {
		return nil
	}
	// A server may have restarted meanwhile, or the agent may have turned to another.
	return describe("read the catalog", r.checkServers(ctx, r.lastWriteProbe(), len(r.servers)))
}

// lastWriteProbe is for the table that was written last. A server that has that write has all before it.
func (r *fullRead) lastWriteProbe() transport.Request {
	probe := r.catalogProbe(r.namespaces[0], transport.StaleRead)
	if r.leader.checks > r.leader.catalog {
		probe = r.checksProbe(r.newestChecksIn, transport.StaleRead)
	}
	probe.AtLeast = max(r.leader.catalog, r.leader.checks)
	return probe
}

// askLeader notes where the catalog stands before it is read, and who its servers are.
func (r *fullRead) askLeader(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		a, err := r.client.Get(ctx, r.catalogProbe(r.namespaces[0], transport.ConsistentRead), transport.IgnoreBody)
		r.leader.catalog = a.Index
		r.translated.Store(a.Translates && r.remote)
		r.roundTrip.Store(int64(a.Took))
		return err
	})
	group.Go(func() (err error) {
		r.leader.checks, r.newestChecksIn, err = r.newestChecks(ctx, transport.ConsistentRead)
		return err
	})
	group.Go(func() error {
		// If config entries cannot be read, readEntries says why.
		r.leader.entries, _ = r.readIndex(ctx, r.entriesProbe(r.namespaces[0], transport.ConsistentRead))
		return nil
	})
	group.Go(func() error {
		read, err := r.readService(ctx, r.newDecoder(), r.serviceRequest(r.key(catalog.Default, "consul"), transport.ConsistentRead))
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
	return describe("read the catalog", group.Wait())
}

func (r *fullRead) readTables(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	// The dearest read starts as soon as it is known to be needed.
	startChecks := sync.OnceFunc(func() {
		group.Go(func() error { return r.readAllChecks(ctx, false) })
	})
	group.Go(func() error {
		r.oldAgent = r.olderAgent(ctx)
		r.entries = r.readEntries(ctx, r.mode, r.leader.entries)
		return nil
	})
	group.Go(func() (err error) {
		request := r.request("catalog/nodes", "", r.mode)
		request.AtLeast = firstWrite
		if r.nodes, r.nodeList, err = r.readNodes(ctx, r.decoder, request); err != nil {
			return describe("list nodes", err)
		}
		r.client.Budget.Fit(r.scope, fixedRequests+len(r.nodes)*len(r.wildcardNamespaces()))
		return r.readInstances(ctx, startChecks)
	})
	return group.Wait()
}

// judgeACLs finds out, where it matters, whether Consul would own up to hiding something.
func (r *fullRead) judgeACLs(ctx context.Context) (aclFiltering, error) {
	hasToken := r.client.HasToken()
	policy := r.nodeList.DefaultPolicy
	// Servers before 1.9 name no default policy.
	mayDeny := policy == "deny"
	if policy == "" {
		mayDeny = hasToken
	}
	if !mayDeny && !r.filtered && !r.lacksConsulItself() {
		return filteringUnknown, nil
	}
	filtering, err := r.askACLFiltering(ctx)
	if err != nil {
		return filtering, err
	}
	tokenLimitsNothing := !hasToken || policy == "allow"
	nothingHidden := filtering == filteringReported && !r.filtered && tokenLimitsNothing
	if nothingHidden && r.lacksConsulItself() {
		return filtering, errors.New("the answer lacks Consul's own servers, so it is not the catalog")
	}
	return filtering, nil
}

// lacksConsulItself reports a view that lacks what every catalog holds.
func (r *fullRead) lacksConsulItself() bool {
	holdsServers := r.scope.Partition == catalog.Default && r.readsDefaultNamespace()
	if holdsServers {
		return len(r.servers) == 0 || len(r.nodes) == 0
	}
	return len(r.nodes) == 0 && r.nodeList.DefaultPolicy == "deny" && !r.client.HasToken()
}

func (r *fullRead) assemble(at time.Time) *catalog.Snapshot {
	snapshot := catalog.NewSnapshot(at)
	snapshot.Entries = r.entries.entries
	for _, node := range r.nodes {
		node.Checks = r.nodeChecks[node.Name]
		if node.Checks == nil {
			node.Checks = r.checks.of(node.Name, "", "")
		}
		snapshot.Nodes[node.NodeKey] = node
	}
	if r.nodeChecks == nil {
		r.addChecks()
	}
	snapshot.Add(r.instances...)
	for key, instances := range snapshot.Services {
		if slices.Equal(instances, r.held.Services[key]) {
			snapshot.Services[key] = r.held.Services[key] // What was worked out from that list stays valid.
		}
	}
	return snapshot
}

// addChecks gives their checks to instances that were read by node, where those of a node follow each other.
func (r *fullRead) addChecks() {
	var node string
	var onNode []ownedCheck
	for at, i := range r.instances {
		if i.Node != node {
			node = i.Node
			onNode = r.checks[strings.ToLower(node)]
			delete(r.checks, strings.ToLower(node)) // The checks are then not held twice.
		}
		checks := checksOf(onNode, i.Namespace, i.ID)
		switch {
		case slices.Equal(checks, i.Checks):
		case len(r.held.Services) > 0 && r.held.Find(i.ServiceKey(), i.Node, i.ID) == i:
			r.instances[at] = withChecks(i, checks)
		default:
			i.Checks = checks
		}
	}
}

func (r *fullRead) coverage(aclFiltering aclFiltering) catalog.Site {
	z := r.site.coverage()
	z.Index = r.leader.catalog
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
	case aclFiltering == filteringSilent && r.client.TokenIsLost():
		z.Visibility, z.Why = catalog.Filtered, "ACLs are on, and the token file is empty"
	case aclFiltering == filteringSilent:
		z.Visibility, z.Why = catalog.Unverifiable, r.whyUnverifiable()
	}
	if r.lacksConsulItself() && aclFiltering != filteringReported {
		z.EntryKinds = nil
		z.EntriesWhy = z.Why
	}
	return z
}

func (z *site) coverage() catalog.Site {
	return catalog.Site{Datacenter: z.scope.Datacenter, Partition: z.scope.Partition, Enterprise: z.enterprise, Namespaces: z.asked}
}
