package churn

import (
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
)

// InstanceChurn is the rule instance-churn.
var InstanceChurn = &audit.Rule{
	ID: "instance-churn", Severity: finding.Warning, Threshold: churnThreshold, Window: churnWindow,
	Summary: "One generation of instances after another is replaced within minutes: a crash loop",
	Explanation: `Fires when an instance lasts less than five minutes and is replaced under a new ID, and the same then happens to its replacement, for as many generations as the threshold. The count is of generations, and is a lower bound. Seeing it takes a watch, or scans a couple of minutes apart.

A deploy replaces each instance once, however many there are, so it is one generation. The rule also stays silent about scaling, node drains, maintenance and batch jobs. A replacement that comes after a pause counts only if the instance was critical or its job is known to be a service, so that periodic work does not. To rule out batch work that runs back to back, pass its job file or --nomad.

Look at why the instances exit, or why the scheduler stops them.`,
	Requires: watchOrScans, Needs: []evidence.Kind{evidence.History},
	Check: findInstanceChurn, Topic: topic, CountsEvents: true, SidecarFollows: true,
}

// shortLife is the longest that an instance in a crash loop lasts, and the longest wait for its replacement.
const shortLife = 5 * time.Minute

// life is an instance whose arrival was seen.
type life struct {
	*history.Timeline
	arrival *catalog.Change
	// replaces is the short life whose place it took, and generation counts the unbroken line of those.
	replaces   *life
	generation int
}

func findInstanceChurn(in *audit.Input) audit.Result {
	var result audit.Result
	for _, timelines := range in.History().ByService {
		if len(timelines) <= in.Threshold {
			continue
		}
		successor := longestLine(in, timelines, in.WindowStart())
		if successor == nil || successor.generation < in.Threshold {
			continue
		}
		var line []*history.Timeline
		var lives, apart []time.Duration
		first := successor
		for ; first.replaces != nil; first = first.replaces {
			old := first.replaces
			line = append(line, old.Timeline)
			lives = append(lives, old.length())
			apart = append(apart, first.arrival.Time.Sub(old.arrival.Time))
		}
		if jobKindOf(in.Facts, successor.Timeline) != lastingJob && history.SeenLive(successor.arrival) && !slices.ContainsFunc(apart, offTheMinute) {
			continue
		}
		f := audit.AboutTimelines(line)
		f.Count = len(line)
		f.Cause = "a crash loop"
		f.Message = fmt.Sprintf("at least %d generations of instances were replaced in the last %s, each after about %s; likely cause: %s",
			f.Count, phrase.Duration(in.Now.Sub(history.Earliest(first.arrival))), phrase.Duration(medianDuration(lives)), f.Cause)
		f.Advice = "Look at why the instances exit or fail their checks, and at the scheduler's events."
		result.Add(f)
	}
	// A life is only known to be short if it falls between scans that are close together.
	counting{apart: shortLife / 2, counts: cameOrWent}.describe(in, &result)
	return result
}

// offTheMinute tells the time between two starts that no cron expression would give.
func offTheMinute(d time.Duration) bool {
	return d < time.Minute/2 || (d-d.Round(time.Minute)).Abs() > audit.SameMoment
}

// length is the longest that an ended life can have been.
func (l *life) length() time.Duration { return l.Last().Time.Sub(history.Earliest(l.arrival)) }

// longestLine gives each short life the first free arrival that can have replaced it, and returns the instance
// of the highest generation.
func longestLine(in *audit.Input, timelines []*history.Timeline, start time.Time) *life {
	var arrivals, ended []*life
	for _, t := range timelines {
		l := &life{Timeline: t, arrival: t.Changes[0]}
		if l.arrival.Type != catalog.Registered || history.Earliest(l.arrival).Before(start) {
			continue
		}
		arrivals = append(arrivals, l)
		if t.Last().Type == catalog.Deregistered && l.length() <= shortLife && jobKindOf(in.Facts, t) != batchJob {
			ended = append(ended, l)
		}
	}
	slices.SortStableFunc(ended, func(a, b *life) int { return a.Last().Time.Compare(b.Last().Time) })

	var longest *life
	for _, old := range ended {
		removal := old.Last()
		// A crash is followed by its replacement. One that comes well before is a deploy or scaling.
		prompt := min(removal.Time.Sub(old.arrival.Time)/4, 15*time.Second)
		tooEarly := func(arrival time.Time) bool {
			return removal.Time.Sub(arrival) > prompt || !arrival.After(old.arrival.Time)
		}
		for len(arrivals) > 0 && tooEarly(arrivals[0].arrival.Time) {
			arrivals = arrivals[1:]
		}
		wait := max(prompt, 250*time.Millisecond)
		if removal.Health == catalog.Critical || jobKindOf(in.Facts, old.Timeline) == lastingJob {
			wait = shortLife
		}
		if len(arrivals) == 0 || arrivals[0].arrival.Time.Sub(removal.Time) > wait {
			continue
		}
		successor := arrivals[0]
		arrivals = arrivals[1:]
		if removal.Health == catalog.Maintenance || successor.Node != old.Node && drained(in, removal) {
			continue
		}
		successor.replaces = old
		successor.generation = old.generation + 1
		if longest == nil || successor.generation > longest.generation {
			longest = successor
		}
	}
	return longest
}

// drained reports whether a removal looks like part of emptying its node: the node has gone or is in
// maintenance, or other work left it at about the same time.
func drained(in *audit.Input, removal *catalog.Change) bool {
	node := in.Snapshot.Nodes[removal.NodeKey()]
	if removal.Mechanism == catalog.NodeLeft || node == nil || node.Health() == catalog.Maintenance {
		return true
	}
	if !node.HasAgent() || removal.Health == catalog.Critical {
		return false
	}
	return slices.ContainsFunc(in.History().ByNode[node.NodeKey], func(t *history.Timeline) bool {
		related := audit.WithoutSidecar(t.Name) == audit.WithoutSidecar(removal.Service) || sameAllocation(t.ID, removal.ID)
		return !related && t.Last().Type == catalog.Deregistered && t.Last().Time.Sub(removal.Time).Abs() < time.Minute
	})
}
