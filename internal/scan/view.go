package scan

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/wait"
)

// View is the catalog as far as it is known, and the changes seen since they were last drained.
// Refresh and Follow must not run at the same time; everything else may.
//
// Locks are taken in this order: site.reading; then serviceState.reading or site.entriesMu; then View.mu.
// hotSet.mu is never held together with another.
type View struct {
	client  *Client
	scope   Scope
	sites   []*site
	changed chan struct{}

	mu      sync.Mutex
	state   *catalog.Snapshot
	changes []catalog.Change
	// following is true while Follow keeps the view current.
	following bool
}

// NewView returns a view that is empty until it is refreshed.
func (c *Client) NewView(scope Scope) *View {
	return &View{client: c, scope: scope, changed: make(chan struct{}, 1), state: catalog.NewSnapshot(time.Time{})}
}

// Snapshot reads the catalog once. What could not be read is in the snapshot's coverage.
func (c *Client) Snapshot(ctx context.Context, scope Scope) (*catalog.Snapshot, error) {
	v := c.NewView(scope)
	err := v.Refresh(ctx)
	return v.Snapshot(), err
}

// Refresh reads everything. It fails only if the agent cannot be reached, and every site is then unread.
func (v *View) Refresh(ctx context.Context) error {
	found, err := v.client.discover(ctx, v.scope)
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
	v.sites, v.state.Coverage.Unreachable = found, ""
	v.mu.Unlock()
	_ = each(ctx, found, func(ctx context.Context, z *site) error {
		v.resync(ctx, z, defaultRead, "an audit begins or ends")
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
	if v.following && v.state.Coverage.ReadAny() {
		v.state.Time = time.Now()
	}
	return v.state.Clone()
}

// record needs v.mu, as do drop and coverageOf.
func (v *View) record(changes ...catalog.Change) {
	v.changes = append(v.changes, changes...)
	wait.Signal(v.changed)
}

// drop takes a site out of the view, and returns what it held.
func (v *View) drop(z *site) *catalog.Snapshot {
	held := catalog.NewSnapshot(v.state.Time)
	move(v.state.Nodes, held.Nodes, func(k catalog.NodeKey) bool {
		return z.holds(k.Scope())
	})
	inSite := func(k catalog.ServiceKey) bool { return z.holds(k.Scope) }
	move(v.state.Services, held.Services, inSite)
	move(v.state.Coverage.Verified, held.Coverage.Verified, inSite)
	move(v.state.Coverage.RemovalIndex, held.Coverage.RemovalIndex, inSite)
	move(v.state.Entries, held.Entries, func(k catalog.EntryKey) bool { return z.holds(k.Scope) })
	v.state.Coverage.Sites = slices.DeleteFunc(v.state.Coverage.Sites, func(c catalog.Site) bool { return c.Holds(z.scope) })
	return held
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
		z.lastGood, z.lostAt = *c, time.Now()
	}
	c.Visibility, c.Why = catalog.Unread, cause.Error()
	v.record()
}

// removalSample services are enough to tell removals from a restore.
const removalSample = 20

// sampleRemovals asks for the indexes of some services of which a fresh read lacks an instance.
func (v *View) sampleRemovals(ctx context.Context, z *site, fresh *catalog.Snapshot) error {
	var keys []catalog.ServiceKey
	v.mu.Lock()
	for key, held := range v.state.Services {
		gone := func(i *catalog.Instance) bool { return fresh.Find(key, i.Node, i.ID) == nil }
		if z.holds(key.Scope) && slices.Contains(z.namespaces, key.Namespace) && len(keys) < removalSample && slices.ContainsFunc(held, gone) {
			keys = append(keys, key)
		}
	}
	v.mu.Unlock()
	for _, key := range keys {
		r := z.probe(key)
		r.mode = consistentRead
		if a, err := v.client.get(ctx, r, ignoreBody); err == nil {
			fresh.Coverage.RemovalIndex[key] = a.index
		} else if !unaddressable(err) {
			return describe("confirm a removal", err)
		}
	}
	return nil
}

// resync reads a site in full, and records how it differs from what was known.
func (v *View) resync(ctx context.Context, z *site, mode consistency, why string) {
	v.client.log.Debug("reading a site in full", "datacenter", z.scope.Datacenter, "partition", z.scope.Partition, "why", why)
	z.reading.Lock()
	defer z.reading.Unlock()
	namespaces := z.namespaces
	fresh, facts, err := z.read(ctx, mode)
	if err == nil {
		err = v.sampleRemovals(ctx, z, fresh)
	}
	if err != nil {
		v.markUnread(ctx, z, err)
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	earlier := *v.coverageOf(z)
	held := v.drop(z)
	if z.everRead {
		changes := catalog.Diff(held, fresh, configentry.Compare)
		if earlier.Visibility == catalog.Unread {
			v.record(catalog.NewGap(z.scope, z.lostAt, fresh.Time, "Consul could not be read: "+earlier.Why))
			earlier = z.lastGood
			for i := range changes {
				changes[i].Since = z.lostAt
			}
		}
		if !slices.Equal(namespaces, z.namespaces) {
			earlier.Index = 0 // It said nothing of the writes in a new namespace.
		}
		v.record(catalog.ReplaceBreaksWithGaps([]catalog.Site{earlier}, fresh, changes)...)
	}
	maps.Copy(v.state.Nodes, fresh.Nodes)
	maps.Copy(v.state.Services, fresh.Services)
	maps.Copy(v.state.Entries, fresh.Entries)
	*v.coverageOf(z), v.state.Time = fresh.Coverage.Sites[0], fresh.Time
	z.everRead, z.siteFacts, z.services = true, facts, map[catalog.ServiceKey]*serviceState{}
	for key := range fresh.Services {
		state := z.service(key)
		state.spellings = append(state.spellings, key.Name)
	}
	v.record()
}
