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

// shortLife is the longest that an instance in a crash loop lasts.
const shortLife = 5 * time.Minute

// lineage is an unbroken line of replacements, oldest first. Each instance that gave way had lasted only a short time.
type lineage []history.Replacement

func (line lineage) newest() history.Presence { return line[len(line)-1].Next }

// instances lists those that gave way, and then the newest.
func (line lineage) instances() []history.Presence {
	var instances []history.Presence
	for _, r := range line {
		instances = append(instances, r.Old)
	}
	return append(instances, line.newest())
}

// replacedGenerations gives a finding for the lineage of a service that has the most repeats, if that is enough.
func replacedGenerations(in *audit.Subject, service catalog.ServiceKey) []audit.Draft {
	var worst []audit.Draft
	for _, line := range lineages(in, service) {
		f, found := line.finding(in)
		if !found {
			continue
		}
		if worst == nil || f.Count > worst[0].Count {
			worst = []audit.Draft{f}
		}
	}
	return worst
}

// lineages strings together the replacements that may be rounds of a loop.
func lineages(in *audit.Subject, service catalog.ServiceKey) []lineage {
	var lines []lineage
	endingIn := map[*history.Timeline]int{}
	for _, r := range in.History().Replacements(service) {
		if !mayBeRoundOfLoop(in, r) {
			continue
		}
		at, continues := endingIn[r.Old.Timeline]
		if !continues {
			at = len(lines)
			lines = append(lines, nil)
		}
		lines[at] = append(lines[at], r)
		endingIn[r.Next.Timeline] = at
	}
	return lines
}

func mayBeRoundOfLoop(in *audit.Subject, r history.Replacement) bool {
	length, known := r.Old.Length()
	job := in.JobKind(r.Old.Name, r.Old.ID)
	switch {
	case r.Label == history.Deploy, r.Label == history.Drain:
		return false
	case !known, length > shortLife, history.Earliest(r.Old.Arrival()).Before(in.WindowStart()):
		return false
	case in.Workload.KnowsFailuresOf(r.Old.Removal()), job == audit.BatchJob:
		return false
	}
	// A crash is followed by its replacement. One that comes well before is a deploy or scaling.
	prompt := min(length/4, history.Prompt)
	pause := r.Next.Arrival().Time.Sub(r.Old.Removal().Time)
	if pause < -prompt {
		return false
	}
	// A scheduler backs off only after a failure. Other work that comes again after a pause is on a schedule.
	mayHaveBackedOff := r.Label == history.Failure || job == audit.LastingJob || wasRestartedInPlace(in.Input, r.Old)
	return mayHaveBackedOff || pause <= max(prompt, 250*time.Millisecond)
}

func (line lineage) finding(in *audit.Subject) (f audit.Draft, found bool) {
	newest := line.newest()
	open := in.Earlier(finding.Finding{Scope: newest.Scope, Service: newest.Name})
	ends, isFault := line.ends(in.Input)
	ends = ends.latestRun(in, open)
	// The wait for a replacement grows with each failure.
	awaitsReplacement := isFault && newest.Removal() != nil && in.Service(newest.ServiceKey) == nil
	switch {
	case len(ends) < in.Threshold:
		return f, false
	case ends.areOver(in) && !awaitsReplacement:
		return f, false
	case !isFault && line.keepsASchedule(in.Input):
		return f, false
	}
	var timelines []*history.Timeline
	var lengths []time.Duration
	for _, r := range line {
		length, _ := r.Old.Length()
		timelines = append(timelines, r.Old.Timeline)
		lengths = append(lengths, length)
	}
	f = audit.AboutTimelines(timelines)
	f.Message = fmt.Sprintf("instances ended, and were restarted or replaced, %s; each ID lasted about %s",
		ends.say(), phrase.Duration(medianDuration(lengths)))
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
	for _, r := range line {
		ends = append(ends, r.Old.Removal())
	}
	failed := func(r history.Replacement) bool { return r.Label == history.Failure }
	wasAwayMoreThanUp := func(r history.Replacement) bool {
		length, _ := r.Old.Length()
		away := history.Earliest(r.Next.Arrival()).Sub(r.Old.Removal().Time)
		return in.JobKind(r.Old.Name, r.Old.ID) == audit.LastingJob && away > length
	}
	isFault = mostOf(line, failed) || mostOf(line, wasAwayMoreThanUp)
	if length, hasEnded := line.newest().Length(); isFault && hasEnded && length <= shortLife {
		ends = append(ends, line.newest().Removal())
	}
	return ends, isFault
}

// keepsASchedule reports whether the instances start as periodic work does.
func (line lineage) keepsASchedule(in *audit.Input) bool {
	newest := line.newest()
	offTheMinute := func(r history.Replacement) bool {
		apart := r.Next.Arrival().Time.Sub(r.Old.Arrival().Time)
		return apart < time.Minute/2 || (apart-apart.Round(time.Minute)).Abs() > audit.SameMoment
	}
	mayBePeriodic := in.JobKind(newest.Name, newest.ID) != audit.LastingJob
	return mayBePeriodic && history.SeenLive(newest.Arrival()) && !slices.ContainsFunc(line, offTheMinute)
}
