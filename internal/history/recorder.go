package history

import (
	"slices"
	"time"

	"consul-auditor/internal/catalog"
)

const (
	// maxRemembered bounds the changes that rules are shown. In a storm, counts are then over a shorter time.
	maxRemembered = 20_000
	// MaxHealthChanges is the same for changes of health.
	MaxHealthChanges = 10_000
	// maxKeptOfEach bounds those of one instance, once there are too many in all.
	maxKeptOfEach = 32
	// maxUnsaved bounds the changes that wait for a state file which cannot be written.
	maxUnsaved = 10 * maxRemembered
)

// Recorder adds what a process sees to the past that it recalled.
type Recorder struct {
	Past
	// Span is how long changes matter to the rules.
	Span time.Duration
	// Following is true once the catalog is watched. Until then, an interval has no length.
	Following bool
	// These are the changes since the caller last emptied the lists.
	Unsaved, UnsavedHealth []catalog.Change

	// current holds the start of the present interval of each site that is readable.
	current map[catalog.Scope]time.Time
	// failedAgents are those of the last snapshot.
	failedAgents map[catalog.NodeKey]bool
}

// Add takes the latest snapshot, and the masked changes that led to it.
func (r *Recorder) Add(snapshot *catalog.Snapshot, changes []catalog.Change, now time.Time) {
	r.Record(changes...)
	for _, list := range []*[]catalog.Change{&r.Changes, &r.HealthChanges} {
		for len(*list) > 0 && now.Sub((*list)[0].Time) > r.Span {
			*list = (*list)[1:]
		}
	}
	r.Critical = r.Critical.After(snapshot, now)
	r.noteAgents(snapshot, now)

	earlier := r.current
	r.current = map[catalog.Scope]time.Time{}
	for at := range snapshot.Coverage.Sites {
		if site := &snapshot.Coverage.Sites[at]; site.Readable() {
			r.observe(site, earlier[site.Scope()], snapshot.Time.UTC())
		}
	}
}

// noteAgents finds the agents that have recovered. No change tells of that where their instances stay critical.
func (r *Recorder) noteAgents(snapshot *catalog.Snapshot, now time.Time) {
	failed := map[catalog.NodeKey]bool{}
	back := map[catalog.NodeKey]time.Time{}
	for key, node := range snapshot.Nodes {
		switch {
		case node.AgentFailed():
			failed[key] = true
		case r.failedAgents[key]:
			back[key] = now
		case now.Sub(r.AgentsBack[key]) < r.Span:
			back[key] = r.AgentsBack[key]
		}
	}
	r.failedAgents = failed
	r.AgentsBack = back
}

// Record adds changes to the past.
func (r *Recorder) Record(changes ...catalog.Change) {
	for _, c := range changes {
		c.Time = c.Time.UTC()
		c.Since = c.Since.UTC()
		remembered := c
		remembered.Seen = catalog.Sighting{}
		if c.Type == catalog.HealthChanged {
			r.UnsavedHealth = append(r.UnsavedHealth, c)
			r.HealthChanges = append(r.HealthChanges, remembered)
		} else {
			r.Unsaved = append(r.Unsaved, c)
			r.Changes = append(r.Changes, remembered)
		}
	}
	r.Unsaved = newest(r.Unsaved, maxUnsaved)
	r.Changes = newest(r.Changes, maxRemembered)
	r.UnsavedHealth = r.UnsavedHealth[max(0, len(r.UnsavedHealth)-maxUnsaved):]
	r.thinHealthChanges()
}

// thinHealthChanges makes room when there are too many. It keeps the latest changes of the instances that change most,
// so that neither one event on many instances nor many that flap leave too little of each to count.
func (r *Recorder) thinHealthChanges() {
	if len(r.HealthChanges) <= MaxHealthChanges {
		return
	}
	timelines := indexOf(r.HealthChanges).HealthInOrder
	slices.SortStableFunc(timelines, func(a, b *Timeline) int { return len(b.Changes) - len(a.Changes) })
	isKept := map[*catalog.Change]bool{}
	for _, t := range timelines {
		latest := t.Changes[max(0, len(t.Changes)-maxKeptOfEach):]
		if len(isKept)+len(latest) > MaxHealthChanges*3/4 {
			break
		}
		for _, c := range latest {
			isKept[c] = true
		}
	}
	kept := make([]catalog.Change, 0, MaxHealthChanges)
	for at := range r.HealthChanges {
		if c := &r.HealthChanges[at]; isKept[c] {
			kept = append(kept, *c)
		} else if c.Time.After(r.HealthDroppedUntil) {
			r.HealthDroppedUntil = c.Time
		}
	}
	r.HealthChanges = kept
}

// newest drops the oldest tenth of a list that is too long, and leaves a gap in their place.
func newest(changes []catalog.Change, most int) []catalog.Change {
	if len(changes) <= most {
		return changes
	}
	cut := len(changes) - most*9/10
	gap := catalog.NewGap(catalog.Scope{}, changes[0].Time, changes[cut-1].Time, "there were too many changes to keep")
	return append([]catalog.Change{gap}, changes[cut:]...)
}

// observe extends the site's interval that began at start or, if there is none, begins one.
func (r *Recorder) observe(site *catalog.Site, start, at time.Time) {
	scope := site.Scope()
	present := slices.IndexFunc(r.Intervals, func(i Interval) bool { return i.Site == scope && i.From.Equal(start) })
	if present >= 0 {
		r.current[scope] = start
		if r.Following && at.After(r.Intervals[present].To) {
			r.Intervals[present].To = at
		}
		return
	}
	// The last interval before the span stays, to tell "too far apart" from "first".
	var lastOld time.Time
	for _, i := range r.Intervals {
		if i.covers(site) && at.Sub(i.To) > r.Span && i.To.After(lastOld) {
			lastOld = i.To
		}
	}
	r.Intervals = slices.DeleteFunc(r.Intervals, func(i Interval) bool { return i.Site == scope && i.To.Before(lastOld) })
	r.Intervals = append(r.Intervals, Interval{Site: scope, Namespaces: site.Namespaces, From: at, To: at})
	r.current[scope] = at
}

// Current lists the intervals that are still going on.
func (r *Recorder) Current() []Interval {
	return slices.DeleteFunc(slices.Clone(r.Intervals), func(i Interval) bool { return !i.From.Equal(r.current[i.Site]) })
}

// RecordOutage notes that a run has found sites unreadable, once for each outage.
// A view that has seen a site records its own gaps.
func (r *Recorder) RecordOutage(coverage catalog.Coverage, now time.Time) {
	var scopes []catalog.Scope
	for _, site := range coverage.Sites {
		if !site.Readable() {
			scopes = append(scopes, site.Scope())
		}
	}
	if len(coverage.Sites) == 0 {
		scopes = []catalog.Scope{{}} // Not even their names could be read.
	}
	for _, scope := range scopes {
		var lastSeen time.Time
		for _, i := range r.Intervals {
			if scope.Admits(i.Site) && i.To.After(lastSeen) {
				lastSeen = i.To
			}
		}
		recorded := slices.ContainsFunc(r.Changes, func(c catalog.Change) bool {
			return c.Type == catalog.Gap && c.Time.After(lastSeen) && scope.Overlaps(c.Scope)
		})
		if !lastSeen.IsZero() && !recorded {
			r.Record(catalog.NewGap(scope, lastSeen, now, "Consul could not be read"))
		}
	}
}

// RecordClockStep keeps a jump of the clock from passing for time in which the catalog was watched.
// What is now dated in the future is forgotten: it would count as recent for as long as the jump.
func (r *Recorder) RecordClockStep(step time.Duration, now time.Time) {
	shifted := make(CriticalSince, len(r.Critical))
	for key, period := range r.Critical {
		period.Since = period.Since.Add(step)
		shifted[key] = period
	}
	r.Critical = shifted
	inFuture := func(c catalog.Change) bool { return c.Time.After(now) }
	r.Changes = slices.DeleteFunc(slices.Clone(r.Changes), inFuture)
	r.HealthChanges = slices.DeleteFunc(slices.Clone(r.HealthChanges), inFuture)
	r.Intervals = slices.DeleteFunc(r.Intervals, func(i Interval) bool { return i.To.After(now) })
	r.HealthDroppedUntil = slices.MinFunc([]time.Time{r.HealthDroppedUntil, now}, time.Time.Compare)
	r.current = nil
	r.Record(catalog.NewGap(catalog.Scope{}, now.Add(-max(step, time.Millisecond)), now, "the clock stepped"))
}
