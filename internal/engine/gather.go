package engine

import (
	"cmp"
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
)

// Read reads every source afresh. It waits for a slow scheduler for no longer than a step does.
func (e *Engine) Read(ctx context.Context) {
	e.read(ctx, true)
	refreshAll(ctx, briefly, e.nomad, e.kubernetes)
}

// read leaves Nomad and Kubernetes to the caller. They come after Consul: what was registered then belongs to
// an allocation or a pod that they know now.
func (e *Engine) read(ctx context.Context, reloadSpecs bool) {
	patience := hungAfter
	if e.specs == nil {
		patience = untilDone // An audit without its specs would tell little.
	}
	if reloadSpecs {
		e.specs = nil
	}
	if e.specs == nil && e.config.SpecFiles != nil {
		e.specs = newPoller(e, loadWhenChanged(e.config.SpecFiles), specPeriod)
	}
	var work sync.WaitGroup
	work.Go(func() { e.specs.refresh(ctx, patience) })
	work.Go(func() { e.members.refresh(ctx, hungAfter) })
	work.Go(func() { e.agentStates.refresh(ctx, hungAfter) })
	work.Go(func() { _ = e.Open(ctx) }) // Each step reports a failure.
	e.readBegan = e.clock.now()
	_ = e.config.Catalog.Refresh(ctx) // The coverage says what failed.
	work.Wait()
	e.recallSensitiveFields(ctx)
	clear(e.rechecked)
	clear(e.verified)
}

// gather collects what each source has said last.
func (e *Engine) gather(ctx context.Context) (*evidence.Set, rawIDs, time.Time) {
	var files, live, cluster answer[spec.Set]
	if e.specs != nil {
		files = e.specs.answer()
		files.value = e.declared.check(files.value)
	}
	if e.nomad != nil {
		live = e.nomad.answer()
	}
	if e.kubernetes != nil {
		cluster = e.kubernetes.answer()
	}
	e.updateMasker(files.value, live.value, cluster.value)
	now := e.drainCatalog(ctx)
	e.learnOwners(files.value, live.value, now)
	ids := e.findRawIDs(e.snapshot, files.value, live.value, cluster.value)

	set := &evidence.Set{Catalog: evidence.OfCatalog(e.snapshot), History: evidence.OfHistory(ids.inPast(&e.recorder.Past), e.snapshot)}
	if e.specs != nil {
		set.Specs = evidence.OfSpecs(orEmpty(files.value), files.began, files.err)
	}
	if e.nomad != nil {
		set.Nomad = evidence.OfNomad(live.value, e.snapshot, live.began, live.err)
	}
	if e.kubernetes != nil {
		set.Kubernetes = evidence.OfKubernetes(cluster.value, e.snapshot, cluster.began, cluster.err)
	}
	e.gatherFromAgents(set, now)
	return set, ids, now
}

func (e *Engine) gatherFromAgents(set *evidence.Set, now time.Time) {
	var agents []catalog.AgentActivity
	if e.config.Agents != nil && e.recorder.Following {
		agents = e.config.Agents.Agents()
	}
	set.Agents = evidence.OfAgents(agents, now)
	if e.config.Outputs != nil {
		noisy, sampled := e.config.Outputs.NoisyChecks()
		set.Outputs = evidence.OfOutputs(noisy, sampled, now)
	}
	if e.members != nil {
		a := e.members.answer()
		set.Members = evidence.OfMembers(a.value, a.began, a.err)
	}
	if e.agentStates != nil {
		a := e.agentStates.answer()
		set.AgentStates = evidence.OfAgentStates(*cmp.Or(a.value, new(catalog.AgentStates)), a.began, a.err)
	}
}

func orEmpty(set *spec.Set) *spec.Set {
	if set == nil {
		return &spec.Set{}
	}
	return set
}

// drainCatalog takes the latest view, adds the changes that led to it to the history, and gives the time.
func (e *Engine) drainCatalog(ctx context.Context) time.Time {
	snapshot, changes := e.config.Catalog.Drain()
	sitesBefore := len(e.storage.compared)
	snapshot, changes = e.continueStoredCatalog(ctx, snapshot, changes)
	changes = e.masker.Changes(changes)
	history.MarkMechanisms(changes)
	for at := range changes {
		e.noteChange(&changes[at])
	}

	now, step := e.clock.read()
	if step != 0 {
		e.config.Log.Debug("gap", "why", "the clock stepped", "by", step)
		e.recorder.RecordClockStep(step, now)
	}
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
