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

const (
	// Repeats are over when this many of their periods have passed, and at least leastQuiet.
	quietPeriods = 4
	leastQuiet   = time.Minute
	// Without a sign of a fault, it takes this many times the threshold for repeats to be more than info.
	goesOnFactor = 2
	// A pause this many times the usual one ends a steady run.
	unsteadyFactor = 3
	// scansInARow that each find one more are a sign of a fault.
	scansInARow = 4
)

// repeats are the times that one thing happened to one subject, oldest first.
type repeats []*catalog.Change

func (r repeats) last() *catalog.Change { return r[len(r)-1] }

func (r repeats) span() time.Duration { return r.last().Time.Sub(r[0].Time) }

// period is the mean, so that it agrees with the count. It needs two repeats.
func (r repeats) period() time.Duration { return r.span() / time.Duration(len(r)-1) }

// watchedPauses gives the times between repeats that were seen as they happened.
func (r repeats) watchedPauses() []time.Duration {
	var pauses []time.Duration
	for n := 1; n < len(r); n++ {
		if history.SeenLive(r[n-1]) && history.SeenLive(r[n]) {
			pauses = append(pauses, r[n].Time.Sub(r[n-1].Time))
		}
	}
	return pauses
}

// quietTime is how long after the last repeat they count as over.
func (r repeats) quietTime(window time.Duration) time.Duration {
	var longest time.Duration
	for n := 1; n < len(r); n++ {
		longest = max(longest, r[n].Time.Sub(r[n-1].Time))
	}
	return r.quietAfter(longest, window)
}

func (r repeats) quietAfter(longestPause, window time.Duration) time.Duration {
	if len(r) < 2 {
		return window
	}
	return min(max(quietPeriods*r.period(), 2*longestPause, leastQuiet), window)
}

func (r repeats) areOver(in *audit.Subject) bool {
	return in.Now.Sub(r.last().Time) >= r.quietTime(in.Window)
}

// latestRun leaves out the repeats that made a finding of their own, and were over before the next came.
// No pause during the life of an open finding, which may be nil, ends a run.
func (r repeats) latestRun(in *audit.Subject, open *finding.Finding) repeats {
	start := 0
	var longest time.Duration
	for n := 1; n < len(r); n++ {
		if open != nil && r[n].Time.After(open.Since) {
			break
		}
		pause := r[n].Time.Sub(r[n-1].Time)
		if run := r[start:n]; len(run) >= in.Threshold && pause >= run.quietAfter(longest, in.Window) {
			start = n
			longest = 0
			continue
		}
		longest = max(longest, pause)
	}
	return r[start:]
}

// steadyCount counts the repeats of the longest run without an unusual pause, and at least half of all.
// A loop keeps its pace. A few deploys and a drain some time later do not, and so do not add up.
func (r repeats) steadyCount() int {
	most := len(r) / 2
	var pauses []time.Duration // Those of the present run, sorted.
	for n := 1; n < len(r); n++ {
		pause := r[n].Time.Sub(r[n-1].Time)
		if len(pauses) > 1 && pause > unsteadyFactor*pauses[len(pauses)/2] {
			pauses = nil
			continue
		}
		at, _ := slices.BinarySearch(pauses, pause)
		pauses = slices.Insert(pauses, at, pause)
		most = max(most, len(pauses)+1)
	}
	return most
}

// foundByEachScan reports whether the last few scans came on a schedule, and each found one more repeat.
func (r repeats) foundByEachScan() bool {
	if len(r) < scansInARow {
		return false
	}
	last := r[len(r)-scansInARow:]
	for n, c := range last {
		apart := c.Time.Sub(c.Since)
		follows := n == 0 || c.Since.Sub(last[n-1].Time) < apart/2
		if history.SeenLive(c) || !follows || (apart-last.period()).Abs() > last.period()/4+audit.SameMoment {
			return false
		}
	}
	return true
}

// say gives count, period and time: "at least 4 times in 90s, about every 30s, last at 14:05:00 UTC".
func (r repeats) say() string {
	text := "at least " + phrase.Count(len(r), "time")
	if len(r) > 1 {
		text += " in " + phrase.Duration(r.span())
	}
	return text + r.sayWhen()
}

func (r repeats) sayWhen() string {
	last := r.last().Time.UTC().Format("15:04:05 UTC")
	switch {
	case len(r) < 2:
		return ", at " + last
	case slices.ContainsFunc(r, history.SeenLive):
		return fmt.Sprintf(", about every %s, last at %s", phrase.Duration(r.period()), last)
	}
	return fmt.Sprintf(", every %s or more often, last seen at %s", phrase.Duration(r.period()), last)
}

// rate gives a finding the count of its repeats. It makes it info, and names no cause, unless they are a fault:
// operators deploy and restart a few times in a row too. Its subject must be set.
func rate(in *audit.Subject, f *audit.Draft, r repeats, isFault bool) {
	f.Count = len(r)
	f.QuietTime = r.quietTime(in.Window)
	if isFault || wasAFault(in.Input, f) {
		return
	}
	f.Severity = finding.Info
	f.Cause = ""
	f.Advice = "If these were deploys or restarts by hand, nothing needs doing. " + f.Advice
}

// wasAFault reports whether the finding is open already, and as more than info.
func wasAFault(in *audit.Input, f *audit.Draft) bool {
	earlier := in.Earlier(f.Finding)
	return earlier != nil && earlier.Severity > finding.Info
}

func goesOn(in *audit.Subject, count int) bool { return count >= goesOnFactor*in.Threshold }

// sayCause ends a message with the finding's cause, if it has one.
func sayCause(f *audit.Draft) {
	if f.Cause != "" {
		f.Message += "; likely cause: " + f.Cause
	}
}

func medianDuration(durations []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(durations))[len(durations)/2]
}
