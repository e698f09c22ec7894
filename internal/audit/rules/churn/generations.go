package churn

import (
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
)

// shortLife is the longest that an instance in a crash loop lasts, and the longest wait for its replacement.
const shortLife = 5 * time.Minute

// life is an instance whose arrival was seen.
type life struct {
	*history.Timeline
	arrival *catalog.Change
	// health holds its changes of health, and may be nil.
	health *history.Timeline
	// predecessor is the short life whose place it took, and successor the one that took its own.
	predecessor, successor *life
}

func (l *life) hasEnded() bool { return l.Last().Type == catalog.Deregistered }

// length is the longest that an ended life can have been.
func (l *life) length() time.Duration { return l.Last().Time.Sub(history.Earliest(l.arrival)) }

// runs gives the change at the end of each stretch for which the instance was watched being up, and its length.
// As a task restarts, Nomad removes the task's own services, and only fails the checks of its group's.
func (l *life) runs(in *audit.Input) (ends repeats, lengths []time.Duration) {
	changes := l.Changes
	if l.health != nil {
		changes = slices.Concat(changes, l.health.Changes)
		slices.SortStableFunc(changes, func(a, b *catalog.Change) int { return a.Time.Compare(b.Time) })
	}
	var start *catalog.Change
	for _, c := range changes {
		isUp := c.Type != catalog.Deregistered && (c.Type != catalog.HealthChanged || c.Health != catalog.Critical)
		switch {
		case !history.SeenLive(c):
			return nil, nil
		case c.Type == catalog.Changed:
		case isUp:
			start = c
		case in.NearAgentRestart(c):
			start = nil // The task ran on.
		// A check that is registered after its instance starts as critical.
		case start != nil && (c.Type == catalog.Deregistered || start.Type == catalog.HealthChanged || c.Time.Sub(start.Time) > audit.SameMoment):
			ends = append(ends, c)
			lengths = append(lengths, c.Time.Sub(start.Time))
			start = nil
		}
	}
	return ends, lengths
}

func (l *life) wasRestartedInPlace(in *audit.Input) bool {
	ends, _ := l.runs(in)
	return audit.IsNomadTask(l.ID) && len(ends) > 1
}

// lineage is an unbroken line of lives, oldest first. Each but the last was short, and was replaced by the next.
type lineage []*life

// replacedGenerations gives a finding for the lineage of a service that has the most repeats, if that is enough.
func replacedGenerations(in *audit.Input, timelines []*history.Timeline) []audit.Draft {
	var worst []audit.Draft
	for _, line := range lineages(in, timelines) {
		if f, found := line.finding(in); found && (worst == nil || f.Count > worst[0].Count) {
			worst = []audit.Draft{f}
		}
	}
	return worst
}

func (line lineage) finding(in *audit.Input) (f audit.Draft, found bool) {
	newest := line[len(line)-1]
	open := in.Earlier(finding.Finding{Scope: newest.Scope, Service: newest.Name})
	ends, isFault := line.ends(in)
	ends = ends.latestRun(in, open)
	// The wait for a replacement grows with each failure.
	awaited := isFault && newest.hasEnded() && in.Service(newest.ServiceKey) == nil
	if len(ends) < in.Threshold || ends.areOver(in) && !awaited || !isFault && line.keepsASchedule(in) {
		return f, false
	}
	var timelines []*history.Timeline
	var lengths []time.Duration
	for _, l := range line[:len(line)-1] {
		timelines = append(timelines, l.Timeline)
		lengths = append(lengths, l.length())
	}
	f = audit.AboutTimelines(timelines)
	f.Message = fmt.Sprintf("instances ended, and were restarted or replaced, %s; each ID lasted about %s", ends.say(), phrase.Duration(medianDuration(lengths)))
	f.Advice = "Look at why the instances exit or fail their checks, and at the scheduler's events."
	if isFault {
		f.Cause = crashLoop
	}
	rate(in, &f, ends, isFault || goesOn(in, ends.steadyCount()))
	sayCause(&f)
	return f, true
}

// ends lists the removals that count, and reports whether there is a sign that they were failures.
func (line lineage) ends(in *audit.Input) (ends repeats, isFault bool) {
	if runs := line.failedRuns(in); runs != nil {
		return runs, true
	}
	replaced := line[:len(line)-1]
	for _, l := range replaced {
		ends = append(ends, l.Last())
	}
	failed := func(l *life) bool { return wasFailing(in, l.Timeline, l.Last()) }
	missed := func(l *life) bool {
		return in.JobKind(l.Name, l.ID) == audit.LastingJob && history.Earliest(l.successor.arrival).Sub(l.Last().Time) > l.length()
	}
	isFault = mostOf(replaced, failed) || mostOf(replaced, missed)
	if newest := line[len(line)-1]; isFault && newest.hasEnded() && newest.length() <= shortLife {
		ends = append(ends, newest.Last())
	}
	return ends, isFault
}

// failedRuns spots Nomad's way with a task that fails: a few restarts in place, then a new allocation, and again.
// It gives the end of each run, if they all took about as long.
func (line lineage) failedRuns(in *audit.Input) repeats {
	var ends repeats
	var lengths []time.Duration
	restarted := 0
	for _, l := range line {
		ended, lasted := l.runs(in)
		ends = append(ends, ended...)
		lengths = append(lengths, lasted...)
		if l.wasRestartedInPlace(in) {
			restarted++
		}
	}
	if restarted < max(2, len(line)-1) {
		return nil
	}
	usual := medianDuration(lengths)
	if !mostOf(lengths, func(d time.Duration) bool { return (d - usual).Abs() < usual/4+audit.SameMoment }) {
		return nil
	}
	return ends
}

// keepsASchedule reports whether the instances start as periodic work does.
func (line lineage) keepsASchedule(in *audit.Input) bool {
	newest := line[len(line)-1]
	offTheMinute := func(l *life) bool {
		apart := l.arrival.Time.Sub(l.predecessor.arrival.Time)
		return apart < time.Minute/2 || (apart-apart.Round(time.Minute)).Abs() > audit.SameMoment
	}
	return in.JobKind(newest.Name, newest.ID) != audit.LastingJob && history.SeenLive(newest.arrival) &&
		!slices.ContainsFunc(line[1:], offTheMinute)
}

// lineages gives each short life the first free arrival that can have replaced it.
func lineages(in *audit.Input, timelines []*history.Timeline) []lineage {
	var arrivals, ended []*life
	for _, t := range timelines {
		l := &life{Timeline: t, arrival: t.Changes[0], health: in.History().Health[t.Key]}
		if l.arrival.Type != catalog.Registered || history.Earliest(l.arrival).Before(in.WindowStart()) {
			continue
		}
		arrivals = append(arrivals, l)
		_, nomadKnows := in.Allocation(t.ID)
		if l.hasEnded() && l.length() <= shortLife && !nomadKnows && in.JobKind(t.Name, t.ID) != audit.BatchJob {
			ended = append(ended, l)
		}
	}
	slices.SortStableFunc(ended, func(a, b *life) int { return a.Last().Time.Compare(b.Last().Time) })
	for _, old := range ended {
		arrivals = findSuccessor(in, old, arrivals)
	}
	var lines []lineage
	for _, first := range ended {
		if first.predecessor != nil || first.successor == nil {
			continue
		}
		var line lineage
		for l := first; l != nil; l = l.successor {
			line = append(line, l)
		}
		lines = append(lines, line)
	}
	return lines
}

// findSuccessor links an ended life to the arrival that replaced it, if one did. It gives the arrivals that are left.
func findSuccessor(in *audit.Input, old *life, arrivals []*life) []*life {
	removal := old.Last()
	// A crash is followed by its replacement. One that comes well before is a deploy or scaling.
	prompt := min(removal.Time.Sub(old.arrival.Time)/4, 15*time.Second)
	tooEarly := func(arrival time.Time) bool {
		return removal.Time.Sub(arrival) > prompt || !arrival.After(old.arrival.Time)
	}
	for len(arrivals) > 0 && tooEarly(arrivals[0].arrival.Time) {
		arrivals = arrivals[1:]
	}
	failed := wasFailing(in, old.Timeline, removal) || old.wasRestartedInPlace(in)
	wait := max(prompt, 250*time.Millisecond)
	if failed || in.JobKind(old.Name, old.ID) == audit.LastingJob {
		wait = shortLife
	}
	if len(arrivals) == 0 || arrivals[0].arrival.Time.Sub(removal.Time) > wait {
		return arrivals
	}
	next := arrivals[0]
	meant := next.arrival.Release != removal.Release || removal.Health == catalog.Maintenance || in.NearAgentRestart(removal) ||
		next.Node != old.Node && drained(in, removal, failed)
	if !meant {
		old.successor = next
		next.predecessor = old
	}
	return arrivals[1:]
}

// drained reports whether a removal looks like part of emptying its node: the node has gone or is in
// maintenance, or other work left it at about the same time and nothing says that the instance failed.
func drained(in *audit.Input, removal *catalog.Change, failed bool) bool {
	node := in.Snapshot.Nodes[removal.NodeKey()]
	if removal.Mechanism == catalog.NodeLeft || node == nil || node.Health() == catalog.Maintenance {
		return true
	}
	if !node.HasAgent() || failed {
		return false
	}
	return slices.ContainsFunc(in.History().ByNode[node.NodeKey], func(t *history.Timeline) bool {
		related := audit.WithoutSidecar(t.Name) == audit.WithoutSidecar(removal.Service) || sameAllocation(t.ID, removal.ID)
		return !related && t.Last().Type == catalog.Deregistered && t.Last().Time.Sub(removal.Time).Abs() < time.Minute
	})
}
