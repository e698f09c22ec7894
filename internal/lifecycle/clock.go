package lifecycle

import (
	"cmp"
	"hash/fnv"
	"io"
	"maps"
	"slices"
	"strconv"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// A fault has one clock. It starts when the fault is first visible, and runs on while its finding is pending or explained.

// timeFault sets a finding's clocks, and holds it to its wait.
func (s *step) timeFault(f *finding.Finding, wait *finding.Wait) {
	open := s.previous.Open[f.ID]
	earlier := cmp.Or(open, s.previous.Pending[f.ID], &finding.Finding{})
	f.Clocks = s.clocksOf(wait.Symptoms, earlier)
	f.Since = s.since(f, earlier)
	f.PendingUntil = time.Time{}

	end := endOfWait(f, wait)
	if !end.After(s.Now) {
		return
	}
	f.WaitingSince = s.waitingSince(f, earlier)
	if limit := f.WaitingSince.Add(wait.AtMost); wait.AtMost > 0 && limit.Before(end) {
		end = limit
	}
	if !end.After(s.Now) {
		return
	}
	f.PendingUntil = end
	// What has been believed does not become info because it has shown another symptom.
	staysBelieved := open != nil && open.Severity > finding.Info && len(wait.Symptoms) > 0
	switch {
	case staysBelieved:
	case wait.Meanwhile == finding.ShownAsInfo:
		f.Severity = finding.Info
	case open == nil:
		f.Status = finding.StatusPending
	case open.Severity == finding.Info:
		f.Severity = finding.Info
	}
}

// waitingSince is when the present wait began. An outage that nothing open tells of has been waiting all along.
func (s *step) waitingSince(f, earlier *finding.Finding) time.Time {
	switch {
	case f.Down && !s.earlierOutages.any(f, isOpen):
		return f.Since
	case earlier.WaitingSince.IsZero(), earlier.Status == finding.StatusUnchecked:
		return s.Now
	}
	return earlier.WaitingSince
}

// clocksOf keeps the clock of each symptom that goes on, and starts one for each that is new.
func (s *step) clocksOf(symptoms []finding.Symptom, earlier *finding.Finding) map[string]finding.Clock {
	if len(symptoms) == 0 {
		return nil
	}
	believedWithoutClocks := earlier.Status == finding.StatusOngoing && earlier.Severity > finding.Info && len(earlier.Clocks) == 0
	clocks := make(map[string]finding.Clock, len(symptoms))
	for _, symptom := range symptoms {
		key := digestOf(symptom)
		clock, goesOn := earlier.Clocks[key]
		if !goesOn {
			clock = finding.Clock{Began: s.Now, Ends: s.Now}
		}
		// A wait can grow while it runs, as more is learnt. It does not shrink, and what has lasted stays so.
		hasLasted := goesOn && !clock.Ends.After(s.Now)
		ends := cmp.Or(symptom.Began, clock.Began).Add(symptom.MustLast)
		if !hasLasted && !believedWithoutClocks && ends.After(clock.Ends) {
			clock.Ends = ends.UTC()
		}
		clocks[key] = clock
	}
	return clocks
}

func digestOf(symptom finding.Symptom) string {
	digest := fnv.New64a()
	_, _ = io.WriteString(digest, symptom.Node+"\x00"+symptom.ID+"\x00"+symptom.What) // A hash takes every write.
	return strconv.FormatUint(digest.Sum64(), 36)
}

// endOfWait is when enough symptoms will have lasted or, without any, the fault as a whole.
func endOfWait(f *finding.Finding, wait *finding.Wait) time.Time {
	if len(f.Clocks) == 0 {
		return f.Since.Add(wait.For)
	}
	ends := make([]time.Time, 0, len(f.Clocks))
	for _, clock := range f.Clocks {
		ends = append(ends, clock.Ends)
	}
	slices.SortFunc(ends, time.Time.Compare)
	needed := min(max(wait.Needed, 1), len(ends))
	return ends[needed-1]
}

// longestBreak is how long an outage may go unchecked and still be the same one.
const longestBreak = time.Minute

// since is when the finding's fault was first visible. An outage keeps its clock when another rule comes to tell of it.
func (s *step) since(f, earlier *finding.Finding) time.Time {
	since := s.Now
	if isSameFault(f, earlier) {
		since = earliest(since, earlier.Since)
	}
	for _, clock := range f.Clocks {
		since = earliest(since, clock.Began)
	}
	for other := range s.earlierOutages.sharedWith(f) {
		// Between two rounds of a crash loop, there may be a moment of which no rule can tell.
		if other.Status != finding.StatusUnchecked || s.lastSight(other.Scope).Sub(other.LastSeen) < longestBreak {
			since = earliest(since, other.Since)
		}
	}
	return since
}

// lastSight is now or, if the scope could not be read until now, when that began. An outage outlasts the auditor's blindness.
func (s *step) lastSight(scope catalog.Scope) time.Time {
	if alarm := s.previous.Open[sightID(siteName(scope))]; alarm != nil {
		return alarm.Since
	}
	return s.Now
}

// isSameFault reports whether a finding tells of the fault that an earlier form of it did.
func isSameFault(f, earlier *finding.Finding) bool {
	switch {
	case earlier.Since.IsZero():
		return false
	case f.Down && !earlier.Down && earlier.Severity == finding.Info:
		return false // What was only of note has become an outage.
	case len(f.Clocks) == 0, earlier.Status == finding.StatusOngoing:
		return true
	case earlier.Status == finding.StatusPending:
		return false // It is as old as its oldest symptom.
	}
	for key := range f.Clocks {
		if _, goesOn := earlier.Clocks[key]; goesOn {
			return true
		}
	}
	return false
}

func earliest(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// afterClockStep keeps a jump of the wall clock from passing for time in which a fault lasted.
func (s State) afterClockStep(step time.Duration, now time.Time) State {
	if step == 0 {
		return s
	}
	for _, findings := range []*map[string]*finding.Finding{&s.Open, &s.Pending} {
		shifted := make(map[string]*finding.Finding, len(*findings))
		for id, f := range *findings {
			shifted[id] = shift(*f, step, now)
		}
		*findings = shifted
	}
	return s
}

func shift(f finding.Finding, step time.Duration, now time.Time) *finding.Finding {
	times := []*time.Time{&f.Since, &f.PendingUntil, &f.ActiveSince, &f.WaitingSince, &f.RecoverUntil}
	for level := range f.SevereSince {
		times = append(times, &f.SevereSince[level])
	}
	// When it opened is a matter of record, but it cannot have been in the future.
	if f.FirstSeen.After(now) {
		times = append(times, &f.FirstSeen)
	}
	for _, t := range times {
		if !t.IsZero() {
			*t = t.Add(step)
		}
	}
	f.Clocks = maps.Clone(f.Clocks)
	for key, clock := range f.Clocks {
		f.Clocks[key] = finding.Clock{Began: clock.Began.Add(step), Ends: clock.Ends.Add(step)}
	}
	return &f
}
