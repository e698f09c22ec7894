package engine

import (
	"context"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/owner"
	"consul-auditor/internal/store"
)

// Sight gives the catalog of the last step, which is not masked, and which part of the recorded past is this audit's.
func (e *Engine) Sight() history.Sight {
	sight := history.Sight{Snapshot: e.snapshot, Intervals: slices.Clone(e.recorder.Intervals), Critical: e.recorder.Critical}
	for name := range e.state.Sites {
		sight.Sites = append(sight.Sites, lifecycle.SiteScope(name))
	}
	return sight
}

// OpenFindings gives all that is open after the last step, by ID. Neither the map nor a finding changes afterwards.
func (e *Engine) OpenFindings() map[string]*finding.Finding { return e.state.Open }

// Owners tells whose each service is, as of the last step. It does not change afterwards.
func (e *Engine) Owners() *owner.Directory { return e.owners.Frozen() }

// describeRecord makes a report say what stretch its changes cover, and what part of that was watched.
// Rules are shown nothing of a site that cannot be read, but people want to know what happened there last.
func (e *Engine) describeRecord(r *finding.Result) {
	sight := e.Sight()
	if !sight.ReadsAll() {
		hidden := func(c catalog.Change) bool { return !sight.ShowsChange(&c) }
		r.Changes = slices.DeleteFunc(slices.Clone(e.recorder.Changes), hidden)
		r.HealthChanges = slices.DeleteFunc(slices.Clone(e.recorder.HealthChanges), hidden)
	}
	own := slices.DeleteFunc(slices.Clone(sight.Intervals), func(i history.Interval) bool { return !sight.ShowsSite(i.Site) })
	for _, i := range own {
		if r.ChangesSince.IsZero() || i.From.Before(r.ChangesSince) {
			r.ChangesSince = i.From
		}
	}
	if forgotten := r.Time.Add(-e.recorder.Span); !r.ChangesSince.IsZero() && r.ChangesSince.Before(forgotten) {
		r.ChangesSince = forgotten
	}
	r.Unwatched = history.Unwatched(own, r.ChangesSince, r.Time)

	if e.snapshot.AsOf.IsZero() && !e.snapshot.Coverage.ReadAny() {
		r.ViewTime = e.lastRead()
	}
}

// lastRead is when any run of the audit last read a site, or zero.
func (e *Engine) lastRead() (last time.Time) {
	for _, site := range e.state.Sites {
		if site.ReadAt.After(last) {
			last = site.ReadAt
		}
	}
	return last
}

// StateReader opens the state file for reading beside the audit, or gives nil if none is in use.
func (e *Engine) StateReader(ctx context.Context) (*store.Store, error) {
	if e.storage.store == nil {
		return nil, nil
	}
	return e.storage.store.Reader(ctx)
}
