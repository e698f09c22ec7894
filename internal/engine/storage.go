package engine

import (
	"context"
	"maps"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/store"
)

// lockPatience is how long a step waits for another process to release the state file, while alerts may be waiting too.
const lockPatience = 5 * time.Second

// storage is the engine's link to the state file.
type storage struct {
	opened bool
	// store is nil without state, and if the file could not be opened.
	store   *store.Store
	openErr error
	// compared lists the sites that have been compared with the stored catalog, and compareErr says why one has not.
	// Until it is, nothing is committed: that would overwrite what it must be compared with.
	compared   []catalog.Scope
	compareErr error
	// aheadUntil is the end of the stored history while that lies after the clock's time. Nothing is added to it meanwhile.
	aheadUntil time.Time
	// mustRecall is true while the past in memory is not that of the stored history.
	mustRecall bool
	// ofAnotherCluster holds the IDs of the findings that were open when another cluster began to answer.
	ofAnotherCluster map[string]bool
	// unsaved holds the steps since the last commit that succeeded, and err why the latest did not.
	unsaved *store.AuditUpdate
	err     error
}

// Open opens the state file and recalls the past. Only its first call does anything. Read calls it.
func (e *Engine) Open(ctx context.Context) error {
	if !e.storage.opened && e.config.OpenStore != nil {
		e.storage.opened = true
		e.storage.openErr = e.recall(context.WithoutCancel(ctx))
	}
	return e.storage.openErr
}

func (e *Engine) recall(ctx context.Context) error {
	s, err := e.config.OpenStore(ctx)
	if s == nil {
		return err
	}
	now := e.clock.now()
	memory, err := s.Recall(ctx, now.Add(-e.recorder.Span), now)
	if err != nil {
		_ = s.Close() // Nothing must be recorded on top of a past that could not be read.
		return err
	}
	e.storage.store = s
	e.config.Secrets.UseKey(s.Key())
	e.recorder.Past = memory.Past
	e.state = memory.State
	e.owners.Recall(memory.Owners)
	e.declared.paths = memory.SpecFiles
	e.clock.continueFrom(memory.LastRun, memory.ClockBehind)
	e.dispatcher = notify.NewDispatcher(e.config.Notify, s, e.clock.now)
	return nil
}

// Address names the Consul that is audited.
func (e *Engine) Address() string { return e.config.Address }

// StatePath is where the state file is, or "" if none is in use.
func (e *Engine) StatePath() string {
	if e.storage.store == nil {
		return ""
	}
	return e.storage.store.Path()
}

func (e *Engine) expireBefore() time.Time {
	if e.storage.store != nil {
		return e.storage.store.ExpireBefore()
	}
	if e.config.Retention == 0 {
		return time.Time{}
	}
	return e.clock.now().Add(-e.config.Retention)
}

// continueStoredCatalog gives, for each site that this process reads for the first time, the changes since
// the stored catalog in the place of the view's own.
func (e *Engine) continueStoredCatalog(
	ctx context.Context, snapshot *catalog.Snapshot, changes []catalog.Change,
) (*catalog.Snapshot, []catalog.Change) {
	sites := e.uncomparedSites(snapshot)
	if len(sites) == 0 || !e.storage.aheadUntil.IsZero() {
		return snapshot, changes
	}
	delta := e.compare(ctx, snapshot, sites)
	if removed := removedServices(delta.Changes); len(removed) > 0 {
		e.config.Log.Debug("reading again", "why", "instances have gone since the stored catalog", "services", len(removed))
		e.config.Catalog.Confirm(ctx, catalog.Recheck{Services: removed})
		var more []catalog.Change
		snapshot, more = e.config.Catalog.Drain()
		changes = append(changes, more...)
		sites = e.uncomparedSites(snapshot)
		delta = e.compare(ctx, snapshot, sites)
	}
	if e.storage.compareErr != nil {
		return snapshot, changes
	}
	e.storage.compared = append(e.storage.compared, sites...)
	changes = slices.DeleteFunc(changes, func(c catalog.Change) bool { return slices.Contains(sites, c.Site()) })
	return snapshot, append(changes, catalog.ReplaceBreaksWithGaps(delta.Sites, snapshot, delta.Changes)...)
}

func (e *Engine) uncomparedSites(snapshot *catalog.Snapshot) []catalog.Scope {
	var sites []catalog.Scope
	for _, site := range snapshot.Coverage.Sites {
		if e.storage.store != nil && site.Readable() && !slices.Contains(e.storage.compared, site.Scope()) {
			sites = append(sites, site.Scope())
		}
	}
	return sites
}

func (e *Engine) compare(ctx context.Context, snapshot *catalog.Snapshot, sites []catalog.Scope) store.Delta {
	delta, err := e.storage.store.Since(context.WithoutCancel(ctx), snapshot, sites, e.readBegan, e.masker)
	e.storage.compareErr = err
	return delta
}

func removedServices(changes []catalog.Change) []catalog.ServiceKey {
	var keys []catalog.ServiceKey
	for at := range changes {
		if c := &changes[at]; c.Type == catalog.Deregistered && c.Object() == catalog.InstanceObject {
			keys = append(keys, c.ServiceKey())
		}
	}
	return slices.Compact(keys)
}

// noteUnsaved adds a step to what the next commit writes.
func (e *Engine) noteUnsaved(u *lifecycle.Update) {
	events := u.Events
	pendingChanged := u.PendingChanged
	if earlier := e.storage.unsaved; earlier != nil {
		events = lifecycle.Compact(slices.Concat(earlier.Events, events))
		pendingChanged = pendingChanged || earlier.PendingChanged
	}
	e.storage.unsaved = &store.AuditUpdate{
		Time: u.Report.Time, Events: events, Pending: u.Pending, PendingChanged: pendingChanged, Sites: u.Sites,
		Specs: store.SpecMemory{Files: e.declared.paths, Jobs: slices.Sorted(maps.Keys(e.recorder.Jobs))},
	}
}

// commit records all that has not been recorded. What fails is kept for the next call.
func (e *Engine) commit(ctx context.Context) error {
	s := &e.storage
	switch {
	case s.store == nil:
		s.err = s.openErr
	case s.compareErr != nil:
		s.err = s.compareErr
	default:
		s.err = s.store.Commit(ctx, e.unsavedRun())
	}
	if s.err == nil || s.store == nil {
		s.unsaved = nil
		e.owners.Unsaved = nil
		e.recorder.Unsaved = nil
		e.recorder.UnsavedHealth = nil
	}
	return s.err
}

func (e *Engine) unsavedRun() store.Run {
	run := store.Run{
		Time: e.clock.now(), Update: e.storage.unsaved, Owners: e.owners.Unsaved, Masker: e.masker, HidesOwner: e.owners.Hides,
		ClockIsBehind: !e.storage.aheadUntil.IsZero(),
	}
	if !run.ClockIsBehind {
		run.Snapshot = e.snapshot
		run.Changes, run.HealthChanges = e.recorder.Unsaved, e.recorder.UnsavedHealth
		run.Intervals, run.Critical = e.recorder.Current(), e.recorder.Critical
	}
	return run
}

// Flush records the changes that have been seen since the last step. It reads nothing.
func (e *Engine) Flush(ctx context.Context) error {
	if e.snapshot == nil {
		return nil
	}
	ended, cancel := context.WithCancel(ctx)
	cancel()
	e.drainCatalog(ended)
	return e.commit(ctx)
}
