package scan

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
	"consul-auditor/internal/wait"
)

// View is the catalog as far as it is known, and the changes seen since they were last drained.
// Refresh and Follow must not run at the same time; everything else may.
//
// Locks are taken in this order: site.reading; then serviceState.reading or site.entriesMu; then View.mu.
// The locks of the budget and of a queue come last, and hotSet.mu is never held together with another.
type View struct {
	client  *Client
	scope   Scope
	sites   []*site
	changed chan struct{}

	mu      sync.Mutex
	state   *catalog.Snapshot
	changes []catalog.Change
	// recorded counts all changes so far.
	recorded int
	critical catalog.CriticalTimes
	// following is true while Follow keeps the view current.
	following bool
}

// NewView returns a view that is empty until it is refreshed.
func (c *Client) NewView(scope Scope) *View {
	return &View{
		client: c, scope: scope, changed: make(chan struct{}, 1),
		state: catalog.NewSnapshot(time.Time{}), critical: catalog.CriticalTimes{},
	}
}

// Snapshot reads the catalog once. What could not be read is in the snapshot's coverage.
func (c *Client) Snapshot(ctx context.Context, scope Scope) (*catalog.Snapshot, error) {
	v := c.NewView(scope)
	err := v.Refresh(ctx)
	return v.Snapshot(), err
}

// Refresh reads everything. It fails only if the agent cannot be reached, and every site is then unread.
func (v *View) Refresh(ctx context.Context) error {
	found, unasked, err := v.client.discover(ctx, v.scope)
	if err != nil {
		v.mu.Lock()
		v.state.Coverage.Unreachable = err.Error()
		v.mu.Unlock()
		for _, z := range v.sites {
			v.markUnread(ctx, z, err)
		}
		return err
	}
	for at, fresh := range found {
		same := func(z *site) bool {
			return z.scope.Datacenter == fresh.scope.Datacenter && z.partition == fresh.partition
		}
		if known := slices.IndexFunc(v.sites, same); known >= 0 && v.sites[known].undiscovered == nil && fresh.undiscovered == nil {
			found[at] = v.sites[known]
		}
	}
	v.mu.Lock()
	for _, z := range v.sites {
		if !slices.Contains(found, z) {
			v.drop(z)
		}
	}
	v.sites = found
	v.state.Coverage.Unasked = unasked
	v.state.Coverage.Unreachable = ""
	v.mu.Unlock()
	// Each site is tried even if ctx has ended, so that the coverage says that it was not read.
	_ = each(context.WithoutCancel(ctx), minReaders, found, func(_ context.Context, z *site) error {
		v.resync(ctx, z, transport.StaleRead, fullReadCause{ForAudit, "an audit begins or ends"})
		return nil
	})
	return nil
}

// Snapshot returns the view as it stands.
func (v *View) Snapshot() *catalog.Snapshot {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.snapshot()
}

// Drain returns the view and the changes that led to it since the last drain, oldest first.
func (v *View) Drain() (*catalog.Snapshot, []catalog.Change) {
	v.mu.Lock()
	defer v.mu.Unlock()
	changes := v.changes
	v.changes = nil
	return v.snapshot(), changes
}

// Changes is Drain for a caller that has no use for the catalog itself.
func (v *View) Changes() ([]catalog.Change, []catalog.Site) {
	v.mu.Lock()
	defer v.mu.Unlock()
	changes := v.changes
	v.changes = nil
	return changes, slices.Clone(v.state.Coverage.Sites)
}

// Changed fires when the view has moved, its health and coverage included.
func (v *View) Changed() <-chan struct{} { return v.changed }

func (v *View) snapshot() *catalog.Snapshot {
	v.stamp()
	return v.state.Clone()
}

// stamp brings the view's times up to date.
func (v *View) stamp() {
	if v.following && v.state.Coverage.ReadAny() {
		v.state.Time = time.Now()
	}
	v.state.AsOf = v.asOf()
}

// asOf is the age of the oldest part of what can be read. The coverage speaks for sites that cannot, unless that is all.
func (v *View) asOf() time.Time {
	var times []time.Time
	readAny := v.state.Coverage.ReadAny()
	for _, z := range v.sites {
		if z.everRead && v.state.Coverage.Read(z.scope) == readAny {
			times = append(times, z.instancesAsOf, z.checksAsOf, z.entriesAsOf)
		}
	}
	if len(times) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(times, time.Time.Compare)
}

// record needs v.mu, as do snapshot, stamp, drop and coverageOf.
func (v *View) record(changes ...catalog.Change) {
	v.critical.Note(changes)
	v.recorded += len(changes)
	v.changes = append(v.changes, changes...)
	wait.Signal(v.changed)
}

// drop takes a site out of the view.
func (v *View) drop(z *site) {
	maps.DeleteFunc(v.state.Nodes, func(k catalog.NodeKey, _ *catalog.Node) bool { return z.holds(k.Scope()) })
	maps.DeleteFunc(v.state.Services, func(k catalog.ServiceKey, _ []*catalog.Instance) bool { return z.holds(k.Scope) })
	maps.DeleteFunc(v.state.Entries, func(k catalog.EntryKey, _ *catalog.Entry) bool { return z.holds(k.Scope) })
	coverage := &v.state.Coverage
	maps.DeleteFunc(coverage.Verified, func(k catalog.ServiceKey, _ bool) bool { return z.holds(k.Scope) })
	maps.DeleteFunc(coverage.RemovalIndex, func(k catalog.ServiceKey, _ uint64) bool { return z.holds(k.Scope) })
	coverage.Sites = slices.DeleteFunc(coverage.Sites, func(c catalog.Site) bool { return c.Holds(z.scope) })
}

func move[K comparable, V any](from, to map[K]V, moves func(K) bool) {
	for key, value := range from {
		if moves(key) {
			to[key] = value
			delete(from, key)
		}
	}
}

func (v *View) coverageOf(z *site) *catalog.Site {
	if c := v.state.Coverage.Site(z.scope); c != nil {
		return c
	}
	v.state.Coverage.Sites = append(v.state.Coverage.Sites, z.coverage())
	slices.SortFunc(v.state.Coverage.Sites, func(a, b catalog.Site) int { return a.Scope().Compare(b.Scope()) })
	return v.state.Coverage.Site(z.scope)
}

func (v *View) visibility(z *site) catalog.Visibility {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.coverageOf(z).Visibility
}

// markUnread marks a site unread. Being told to stop is no loss of what is already known.
func (v *View) markUnread(ctx context.Context, z *site, cause error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if ctx.Err() != nil && z.everRead {
		return
	}
	c := v.coverageOf(z)
	if c.Visibility != catalog.Unread && z.everRead {
		z.lastGood = *c
		z.lostAt = time.Now()
	}
	c.Visibility, c.Why = catalog.Unread, cause.Error()
	v.record()
}
