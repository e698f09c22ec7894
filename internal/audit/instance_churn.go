package audit

import (
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

var instanceChurnRule = Rule{
	ID: instanceChurnID, Severity: finding.Warning, Basis: OnChanges, Threshold: churnThreshold, Window: churnWindow,
	Summary: "One generation of instances after another is replaced within minutes: a crash loop",
	Explanation: `Fires when an instance lasts less than five minutes and is replaced under a new ID, and the same then happens to its replacement, for as many generations as the threshold. The count is of generations, and is a lower bound. Seeing it takes a watch, or scans a couple of minutes apart.

A deploy replaces each instance once, however many there are, so it is one generation. The rule also stays silent about scaling, node drains, maintenance and batch jobs. A replacement that comes after a pause counts only if the instance was critical or its job is known to be a service, so that periodic work does not. To rule out batch work that runs back to back, pass its job file or --nomad.

Look at why the instances exit, or why the scheduler stops them.`,
	whole: findInstanceChurn,
}

// shortLife is the longest that an instance in a crash loop lasts, and the longest wait for its replacement.
const shortLife = 5 * time.Minute

// life is an instance whose arrival was seen.
type life struct {
	*trail
	arrival *catalog.Change
	// replaces is the short life whose place it took, and forebears counts the unbroken line of those.
	replaces  *life
	forebears int
}

func findInstanceChurn(p *pass, set RuleSettings) []finding.Finding {
	var found []finding.Finding
	kindOf := p.jobKinds()
	for _, trails := range p.history().byService {
		if len(trails) <= set.Threshold {
			continue
		}
		heir := p.longestLine(trails, p.Now.Add(-set.Window), kindOf)
		if heir == nil || heir.forebears < set.Threshold {
			continue
		}
		var line []*trail
		var lives, apart []time.Duration
		first := heir
		for ; first.replaces != nil; first = first.replaces {
			old := first.replaces
			line, lives = append(line, old.trail), append(lives, old.length())
			apart = append(apart, first.arrival.Time.Sub(old.arrival.Time))
		}
		if kindOf(heir.trail) != lastingJob && seenLive(heir.arrival) && !slices.ContainsFunc(apart, offTheMinute) {
			continue
		}
		f := aboutTrails(line)
		f.Count, f.Cause = len(line), "a crash loop"
		f.Message = fmt.Sprintf("at least %d generations of instances were replaced in the last %s, each after about %s; likely cause: %s",
			f.Count, roughly(p.Now.Sub(earliestTime(first.arrival))), roughly(medianDuration(lives)), f.Cause)
		f.Advice = "Look at why the instances exit or fail their checks, and at the scheduler's events."
		found = append(found, f)
	}
	return found
}

// offTheMinute tells the time between two starts that no cron expression would give.
func offTheMinute(d time.Duration) bool {
	return d < time.Minute/2 || (d-d.Round(time.Minute)).Abs() > sameMoment
}

// length is the longest that an ended life can have been.
func (l *life) length() time.Duration { return l.last().Time.Sub(earliestTime(l.arrival)) }

// longestLine gives each short life the first free arrival that can have replaced it, and returns the instance
// with the most forebears.
func (p *pass) longestLine(trails []*trail, start time.Time, kindOf func(*trail) jobKind) *life {
	var arrivals, ended []*life
	for _, t := range trails {
		l := &life{trail: t, arrival: t.changes[0]}
		if l.arrival.Type != catalog.Registered || earliestTime(l.arrival).Before(start) {
			continue
		}
		arrivals = append(arrivals, l)
		if t.last().Type == catalog.Deregistered && l.length() <= shortLife && kindOf(t) != batchJob {
			ended = append(ended, l)
		}
	}
	slices.SortStableFunc(ended, func(a, b *life) int { return a.last().Time.Compare(b.last().Time) })

	var longest *life
	for _, old := range ended {
		removal := old.last()
		// A crash is followed by its replacement. One that comes well before is a deploy or scaling.
		prompt := min(removal.Time.Sub(old.arrival.Time)/4, 15*time.Second)
		for len(arrivals) > 0 && (removal.Time.Sub(arrivals[0].arrival.Time) > prompt || !arrivals[0].arrival.Time.After(old.arrival.Time)) {
			arrivals = arrivals[1:]
		}
		wait := max(prompt, 250*time.Millisecond)
		if removal.Health == catalog.Critical || kindOf(old.trail) == lastingJob {
			wait = shortLife
		}
		if len(arrivals) == 0 || arrivals[0].arrival.Time.Sub(removal.Time) > wait {
			continue
		}
		heir := arrivals[0]
		arrivals = arrivals[1:]
		if removal.Health == catalog.Maintenance || heir.node != old.node && p.drained(removal) {
			continue
		}
		heir.replaces, heir.forebears = old, old.forebears+1
		if longest == nil || heir.forebears > longest.forebears {
			longest = heir
		}
	}
	return longest
}

// drained reports whether a removal looks like part of emptying its node: the node has gone or is in
// maintenance, or other work left it at about the same time.
func (p *pass) drained(removal *catalog.Change) bool {
	node := p.Snapshot.Nodes[removal.NodeKey()]
	if removal.Mechanism == catalog.NodeLeft || node == nil || node.Health() == catalog.Maintenance {
		return true
	}
	return node.HasAgent() && removal.Health != catalog.Critical && slices.ContainsFunc(p.history().byNode[node.NodeKey], func(t *trail) bool {
		related := withoutSidecar(t.Name) == withoutSidecar(removal.Service) || sameAllocation(t.id, removal.ID)
		return !related && t.last().Type == catalog.Deregistered && t.last().Time.Sub(removal.Time).Abs() < time.Minute
	})
}
