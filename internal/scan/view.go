package scan

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"consul-auditor/internal/catalog"
)

// View is the catalog as far as it is known, and the changes seen since they were last drained.
// Refresh and Follow must not run at the same time; everything else may.
type View struct {
	client  *Client
	scope   Scope
	zones   []*zone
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

// Refresh reads everything. It fails only if the agent cannot be reached, and every zone is then unread.
func (v *View) Refresh(ctx context.Context) error {
	found, err := v.client.discover(ctx, v.scope)
	if err != nil {
		v.mu.Lock()
		v.state.Coverage.Unreachable = err.Error()
		v.mu.Unlock()
		for _, z := range v.zones {
			v.lose(ctx, z, err)
		}
		return err
	}
	for at, fresh := range found {
		same := func(z *zone) bool {
			return z.scope.Datacenter == fresh.scope.Datacenter && z.partition == fresh.partition
		}
		if known := slices.IndexFunc(v.zones, same); known >= 0 && v.zones[known].undiscovered == nil && fresh.undiscovered == nil {
			found[at] = v.zones[known]
		}
	}
	v.mu.Lock()
	for _, z := range v.zones {
		if !slices.Contains(found, z) {
			v.drop(z)
		}
	}
	v.zones, v.state.Coverage.Unreachable = found, ""
	v.mu.Unlock()
	_ = each(ctx, found, func(ctx context.Context, z *zone) error {
		v.resync(ctx, z, false)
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
func (v *View) Changes() ([]catalog.Change, []catalog.Zone) {
	v.mu.Lock()
	defer v.mu.Unlock()
	changes := v.changes
	v.changes = nil
	return changes, slices.Clone(v.state.Coverage.Zones)
}

// Changed fires when the view has moved, its health and coverage included.
func (v *View) Changed() <-chan struct{} { return v.changed }

func (v *View) snapshot() *catalog.Snapshot {
	readable := func(z catalog.Zone) bool { return z.Visibility != catalog.Unread }
	if v.following && slices.ContainsFunc(v.state.Coverage.Zones, readable) {
		v.state.Time = time.Now()
	}
	return v.state.Clone()
}

// record needs v.mu, as do drop and coverageOf.
func (v *View) record(changes ...catalog.Change) {
	v.changes = append(v.changes, changes...)
	signal(v.changed)
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// drop takes a zone out of the view, and returns what it held.
func (v *View) drop(z *zone) *catalog.Snapshot {
	held := catalog.NewSnapshot(v.state.Time)
	move(v.state.Nodes, held.Nodes, func(k catalog.NodeKey) bool {
		return z.holds(k.Scope())
	})
	inZone := func(k catalog.ServiceKey) bool { return z.holds(k.Scope) }
	move(v.state.Services, held.Services, inZone)
	move(v.state.Coverage.Verified, held.Coverage.Verified, inZone)
	move(v.state.Coverage.RemovalIndex, held.Coverage.RemovalIndex, inZone)
	move(v.state.Entries, held.Entries, func(k catalog.EntryKey) bool { return z.holds(k.Scope) })
	v.state.Coverage.Zones = slices.DeleteFunc(v.state.Coverage.Zones, func(c catalog.Zone) bool { return c.Holds(z.scope) })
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

func (v *View) coverageOf(z *zone) *catalog.Zone {
	if c := v.state.Coverage.Zone(z.scope); c != nil {
		return c
	}
	v.state.Coverage.Zones = append(v.state.Coverage.Zones, z.coverage())
	slices.SortFunc(v.state.Coverage.Zones, func(a, b catalog.Zone) int { return a.Scope().Compare(b.Scope()) })
	return v.state.Coverage.Zone(z.scope)
}

func (v *View) visibility(z *zone) catalog.Visibility {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.coverageOf(z).Visibility
}

// lose marks a zone unread. Being told to stop is no loss of what is already known.
func (v *View) lose(ctx context.Context, z *zone, cause error) {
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
func (v *View) sampleRemovals(ctx context.Context, z *zone, fresh *catalog.Snapshot) error {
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
		r.consistent = true
		if a, err := v.client.get(ctx, r, ignoreBody); err == nil {
			fresh.Coverage.RemovalIndex[key] = a.index
		} else if !unaddressable(err) {
			return describe("confirm a removal", err)
		}
	}
	return nil
}

// resync reads a zone in full, and records how it differs from what was known.
func (v *View) resync(ctx context.Context, z *zone, consistent bool) {
	z.whole.Lock()
	defer z.whole.Unlock()
	namespaces := z.namespaces
	fresh, facts, err := z.read(ctx, consistent)
	if err == nil {
		err = v.sampleRemovals(ctx, z, fresh)
	}
	if err != nil {
		v.lose(ctx, z, err)
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	earlier := *v.coverageOf(z)
	held := v.drop(z)
	if z.everRead {
		changes := catalog.Diff(held, fresh)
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
		v.record(catalog.Screen([]catalog.Zone{earlier}, fresh, changes)...)
	}
	maps.Copy(v.state.Nodes, fresh.Nodes)
	maps.Copy(v.state.Services, fresh.Services)
	maps.Copy(v.state.Entries, fresh.Entries)
	*v.coverageOf(z), v.state.Time = fresh.Coverage.Zones[0], fresh.Time
	z.everRead, z.zoneFacts, z.services = true, facts, map[catalog.ServiceKey]*serviceState{}
	for key := range fresh.Services {
		state := z.service(key)
		state.spellings = append(state.spellings, key.Name)
	}
	v.record()
}
