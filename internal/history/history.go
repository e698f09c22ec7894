// Package history holds what is known of the time before an audit, from earlier runs and from watching.
package history

import (
	"slices"
	"time"

	"consul-auditor/internal/catalog"
)

// ClockSlack is how far two readings of the clock may disagree before it counts as having stepped.
const ClockSlack = time.Minute

// PodTermination is twice the time that a pod is usually given to end. consul-k8s marks it critical meanwhile.
const PodTermination = time.Minute

// Past is the recent past of a catalog. The zero value knows nothing.
type Past struct {
	// Changes are masked, oldest first, gaps included. Reports share the list, so what is in it is never edited.
	Changes []catalog.Change
	// HealthChanges are kept apart, so that their number pushes out nothing else.
	HealthChanges []catalog.Change
	// HealthDroppedUntil is the time of the latest change of health that there was no room for, or zero.
	HealthDroppedUntil time.Time
	// Intervals are the stretches in which each site was observed, the present ones included.
	Intervals []Interval
	Critical  CriticalSince
	// AgentsBack holds when the agents that have lately recovered from a failure were first seen alive again.
	AgentsBack map[catalog.NodeKey]time.Time
	// Jobs holds the Nomad jobs of the specs, as NAMESPACE/NAME, that this audit has seen running.
	Jobs map[string]bool
}

// Interval is a stretch of time in which a site was followed. That of a plain scan has no length.
type Interval struct {
	Site catalog.Scope
	// Namespaces were asked for; empty means all.
	Namespaces []string
	From, To   time.Time
}

func (i *Interval) covers(site *catalog.Site) bool {
	if i.Site != site.Scope() {
		return false
	}
	if len(i.Namespaces) == 0 || !site.Enterprise {
		return true
	}
	unwatched := func(namespace string) bool { return !slices.Contains(i.Namespaces, namespace) }
	return len(site.Namespaces) > 0 && !slices.ContainsFunc(site.Namespaces, unwatched)
}

// Intervals are those of one site, oldest first. None overlaps another.
type Intervals []Interval

// Observed lists the intervals in which all that is asked of the site was observed, by whichever audit.
func (p *Past) Observed(site *catalog.Site) Intervals {
	var own Intervals
	for _, interval := range p.Intervals {
		if site != nil && interval.covers(site) {
			own = append(own, interval)
		}
	}
	slices.SortStableFunc(own, func(a, b Interval) int { return a.From.Compare(b.From) })
	var merged Intervals
	for _, interval := range own {
		last := len(merged) - 1
		switch {
		case last < 0 || !interval.From.Before(merged[last].To):
			merged = append(merged, interval)
		case interval.To.After(merged[last].To):
			merged[last].To = interval.To
		}
	}
	return merged
}

// WatchedSince adds up the time for which the site has been followed since start.
func (intervals Intervals) WatchedSince(start time.Time) time.Duration {
	var watched time.Duration
	for _, interval := range intervals {
		watched += max(0, min(interval.To.Sub(interval.From), interval.To.Sub(start)))
	}
	return watched
}

// ShowChange reports whether any change can have been seen: that takes a watch, or a second scan.
func (intervals Intervals) ShowChange() bool {
	return len(intervals) > 1 || intervals.WatchedSince(time.Time{}) > 0
}
