package engine

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/history"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/workload"
)

// Read reads every source afresh. It waits for a slow scheduler for no longer than a step does.
func (e *Engine) Read(ctx context.Context) {
	e.read(ctx, true)
	refreshAll(ctx, briefly, e.schedulers)
}

// read leaves the schedulers to the caller. They come after Consul: what was registered then belongs to
// an allocation or a pod that they know now.
func (e *Engine) read(ctx context.Context, reloadSpecs bool) {
	patience := hungAfter
	if e.specs == nil {
		patience = untilDone // An audit without its specs would tell little.
	}
	if reloadSpecs {
		e.specs = nil
		delete(e.feeds, evidence.Specs)
	}
	if e.specs == nil && e.config.SpecFiles != nil {
		e.specs = newPoller(e, evidence.Specs, loadWhenChanged(e.config.SpecFiles), specPeriod)
		e.feeds[evidence.Specs] = e.specs
	}
	var work sync.WaitGroup
	if e.specs != nil {
		work.Go(func() { e.specs.refresh(ctx, patience) })
	}
	observe := func(afterCatalog bool) {
		observations := e.observations()
		for _, source := range e.config.Sources {
			if f := observations[source.kind]; f != nil && source.followsCatalog == afterCatalog {
				work.Go(func() { f.refresh(ctx, hungAfter) })
			}
		}
	}
	observe(false)
	work.Go(func() { _ = e.Open(ctx) }) // Each step reports a failure.
	e.readBegan = e.clock.now()
	_ = e.config.Catalog.Refresh(ctx) // The coverage says what failed.
	observe(true)
	work.Wait()
	e.recallSensitiveFields(ctx)
	clear(e.rechecked)
	clear(e.verified)
}

// gather collects what each source has said last. The expectations come first, as they say what else to mask.
func (e *Engine) gather(ctx context.Context) (*evidence.Set, rawIDs, time.Time) {
	var expectations []*spec.Set
	var files answer[spec.Set]
	if e.specs != nil {
		files = e.specs.answer()
		files.value = e.declared.check(files.value)
	}
	if files.value != nil {
		expectations = append(expectations, files.value)
	}
	views := make([]answer[workload.View], len(e.schedulers))
	for at, scheduler := range e.schedulers {
		views[at] = scheduler.answer()
		if views[at].value != nil {
			expectations = append(expectations, views[at].value.Specs)
		}
	}
	e.expected = expectations
	isNewMasker := e.updateMasker(expectations...)
	now := e.drainCatalog(ctx)
	e.learnOwners(expectations, now)
	if isNewMasker {
		e.maskOwners()
	}
	ids := e.findRawIDs(e.snapshot, expectations...)

	set := evidence.NewSet(e.snapshot, ids.inPast(&e.recorder.Past))
	if e.specs != nil {
		e.specs.putAnswer(set, files)
	}
	for at, scheduler := range e.schedulers {
		scheduler.putAnswer(set, views[at])
	}
	for _, f := range e.observations() {
		f.put(set, now)
	}
	return set, ids, now
}

// drainCatalog takes the latest view, adds the changes that led to it to the history, and gives the time.
func (e *Engine) drainCatalog(ctx context.Context) time.Time {
	snapshot, changes := e.config.Catalog.Drain()
	now, step := e.clock.read()
	if step != 0 {
		e.config.Log.Debug("gap", "why", "the clock stepped", "by", step)
		e.recorder.RecordClockStep(step, now)
	}
	e.storage.compareErr = e.joinHistory(ctx, snapshot)
	sitesBefore := len(e.storage.compared)
	if e.storage.compareErr == nil {
		snapshot, changes = e.continueStoredCatalog(ctx, snapshot, changes)
	}
	changes = e.masker.Changes(changes)
	history.MarkMechanisms(changes)
	for at := range changes {
		e.noteChange(&changes[at])
	}
	e.askWhyGone(snapshot, changes)

	now = e.clock.now() // The comparison may have read Consul again.
	snapshot = e.withUnlistedDatacenters(snapshot)
	if e.snapshot == nil {
		e.recorder.RecordOutage(snapshot.Coverage, now)
	}
	if e.snapshot == nil || len(e.storage.compared) > sitesBefore {
		// What was recalled of critical instances is masked. From here on it is kept under their own IDs.
		e.recorder.Critical = e.findRawIDs(snapshot).inCritical(e.recorder.Critical)
	}
	e.recorder.Add(snapshot, changes, now)
	e.snapshot = snapshot
	return now
}

// askWhyGone has the schedulers read at once when a service loses its last instance. Only they can say whether that was meant.
func (e *Engine) askWhyGone(snapshot *catalog.Snapshot, changes []catalog.Change) {
	emptiesAService := func(c catalog.Change) bool {
		return c.Type == catalog.Deregistered && c.Writer == catalog.WriterNomad && snapshot.Services[c.ServiceKey()] == nil
	}
	if !e.recorder.Following || !slices.ContainsFunc(changes, emptiesAService) {
		return
	}
	for _, scheduler := range e.schedulers {
		scheduler.catchesUpTo(time.Now().Add(-briefly))
	}
}

func (e *Engine) noteChange(c *catalog.Change) {
	if c.Type == catalog.Gap {
		e.config.Log.Debug("gap", "datacenter", c.Datacenter, "partition", c.Partition, "why", c.Why)
	} else {
		e.changesSeen.Add(1)
	}
	if e.config.OnChange != nil {
		e.config.OnChange(c)
	}
}

// withUnlistedDatacenters adds, as unread, the sites that were audited and that Consul no longer lists.
// A datacenter drops out of the list in the same way when it is cut off and when it is shut down.
func (e *Engine) withUnlistedDatacenters(snapshot *catalog.Snapshot) *catalog.Snapshot {
	listed := snapshot.Coverage.Sites
	if !e.config.AllDatacenters || len(listed) == 0 {
		return snapshot
	}
	wider := *snapshot
	for _, name := range slices.Sorted(maps.Keys(e.state.Sites)) {
		scope := lifecycle.SiteScope(name)
		readAt := e.state.Sites[name].ReadAt
		isListed := slices.ContainsFunc(listed, func(site catalog.Site) bool { return site.Datacenter == scope.Datacenter })
		if isListed || readAt.IsZero() || readAt.Before(e.expireBefore()) {
			continue
		}
		wider.Coverage.Sites = append(slices.Clip(wider.Coverage.Sites), catalog.Site{
			Datacenter: scope.Datacenter, Partition: scope.Partition, Visibility: catalog.Unread,
			Why: "Consul no longer lists this datacenter; if it is gone for good, run once with the others named in place of *",
		})
	}
	return &wider
}
