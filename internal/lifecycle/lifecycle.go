// Package lifecycle owns the life of a finding. Step is pure: the previous state, an outcome and the time go in,
// and the next state and events come out. Everything else consumes those, and decides nothing about a finding.
package lifecycle

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"time"

	"consul-auditor/internal/finding"
)

// State is what an audit has open. Step never changes a state, or a finding in one.
type State struct {
	// Open holds findings by ID, whether they are active, waived, explained or unchecked.
	Open map[string]*finding.Finding
	// Sites holds how each site has been seen, by DATACENTER/PARTITION.
	Sites map[string]SiteView
}

// Input is what moves a state on.
type Input struct {
	Outcome *finding.Outcome
	// Waivers include the silences.
	Waivers []finding.Waiver
	// OwnerOf names a finding's team. It may be nil.
	OwnerOf func(*finding.Finding) string
	// Trouble is a fault of the auditor itself, such as a state file that it cannot write.
	Trouble error
	Now     time.Time
	// ClockStep is how far the clock has jumped since the previous state.
	ClockStep time.Duration
	// ExpireBefore is the end of retention. What has been unchecked since before it is dropped.
	ExpireBefore time.Time
}

// EventType says what happened to a finding.
type EventType string

// The events. A finding has at most one in a step.
const (
	Opened   EventType = "opened"
	Worsened EventType = "worsened"
	// Surfaced means that a waiver has ended or a cause has gone, so that the finding is active again.
	Surfaced  EventType = "surfaced"
	Unchecked EventType = "unchecked"
	// Changed is any other change: of its text, or in what waives or explains it.
	Changed  EventType = "changed"
	Resolved EventType = "resolved"
	Dropped  EventType = "dropped"
)

// Event is one thing that happened to a finding, which is given as it was afterwards.
type Event struct {
	Type    EventType
	Finding *finding.Finding
}

// Closes reports whether the finding's life ends with the event.
func (e Event) Closes() bool { return e.Type == Resolved || e.Type == Dropped }

// Update is the result of a step.
type Update struct {
	State
	// Events are sorted as their findings are.
	Events []Event
	// Report is the outcome's, with what the waivers add. Recent fills in its findings.
	Report finding.Result
}

// step is one call of Step under way.
type step struct {
	Input
	Update
	previous State
	// found holds what is true now by ID, alarms included.
	found map[string]*finding.Found
}

// Step moves every finding's life on. It waives first, and then folds, so that a waived cause hides nothing.
func Step(previous State, in Input) Update {
	s := &step{Input: in, previous: previous, found: make(map[string]*finding.Found, len(in.Outcome.Found))}
	s.Open = make(map[string]*finding.Finding, max(len(in.Outcome.Found), len(previous.Open)))
	s.Report = in.Outcome.Report
	s.Report.Unchecked = slices.Clone(s.Report.Unchecked)
	s.Report.Notices = slices.Clone(s.Report.Notices)

	for at := range in.Outcome.Found {
		s.admit(&in.Outcome.Found[at])
	}
	for id, earlier := range previous.Open {
		if s.found[id] == nil && !earlier.IsAlarm() {
			s.carryOver(earlier, in.Outcome.Verdicts[id])
		}
	}
	s.assignOwners()
	s.waive()
	s.fold()
	s.raiseAlarms()
	for id, f := range s.Open {
		s.emit(previous.Open[id], f)
	}
	slices.SortFunc(s.Events, func(a, b Event) int { return finding.Compare(a.Finding, b.Finding) })
	return s.Update
}

// admit opens a finding that is true now, or keeps it open.
func (s *step) admit(found *finding.Found) {
	f := found.Finding
	f.Status = finding.StatusOngoing
	f.FirstSeen = s.Now
	f.LastSeen = s.Now
	if earlier := s.previous.Open[f.ID]; earlier != nil {
		f.FirstSeen = earlier.FirstSeen
		f.ActiveSince = earlier.ActiveSince
		f.Listed = earlier.Listed
		s.followClock(&f, earlier.Severity)
	}
	s.found[f.ID] = found
	s.Open[f.ID] = &f
}

// assignOwners comes before the waivers, which may select by owner. An owner is no part of a finding's ID,
// so one that changes hands goes on with its life.
func (s *step) assignOwners() {
	if s.OwnerOf == nil {
		return
	}
	for _, f := range s.Open {
		f.Owner = s.OwnerOf(f)
	}
}

// followClock keeps a jump of the clock from passing for time in which a finding lasted.
func (s *step) followClock(f *finding.Finding, severity finding.Severity) {
	if s.ClockStep == 0 {
		return
	}
	// Some findings are info until they have lasted, and none can have begun in the future.
	if severity == finding.Info || f.FirstSeen.After(s.Now) {
		f.FirstSeen = f.FirstSeen.Add(s.ClockStep)
	}
	if !f.ActiveSince.IsZero() {
		f.ActiveSince = f.ActiveSince.Add(s.ClockStep)
	}
}

// carryOver applies the verdict on an open finding that was not found again.
func (s *step) carryOver(earlier *finding.Finding, verdict finding.Verdict) {
	f := *earlier
	s.followClock(&f, f.Severity)
	if verdict.Decision == finding.NotChecked && f.LastSeen.Before(s.ExpireBefore) {
		verdict = finding.Verdict{Decision: finding.NotAsked, Reason: "it could not be checked for as long as history is kept"}
	}
	if verdict.Decision != finding.Unconfirmed {
		f.Fix = "" // It is certain only for what has just been found.
	}
	switch verdict.Decision {
	case finding.FoundRight:
		f.Status = finding.StatusResolved
		f.Reason = ""
		f.ResolvedAt = s.Now
		s.Events = append(s.Events, Event{Resolved, &f})
	case finding.NotAsked:
		f.Status = finding.StatusDropped
		f.Reason = verdict.Reason
		f.DroppedAt = s.Now
		s.Events = append(s.Events, Event{Dropped, &f})
	case finding.NotChecked:
		f.Status = finding.StatusUnchecked
		f.Reason = cmp.Or(verdict.Reason, "it was not checked")
		s.Open[f.ID] = &f
	case finding.Unconfirmed:
		s.Open[f.ID] = &f
	}
}

// emit adds the event, if any, that leads from an earlier form of an open finding to the present one.
func (s *step) emit(earlier, f *finding.Finding) {
	f.Listed = f.Listed || f.ExplainedBy == ""
	event := Changed
	switch {
	case earlier == nil:
		event = Opened
	case f.IsActive() && !earlier.IsActive():
		event = Surfaced
	case f.Severity > earlier.Severity:
		event = Worsened
	case f.Status == finding.StatusUnchecked && earlier.Status != finding.StatusUnchecked:
		event = Unchecked
	}
	switch {
	case !f.IsActive():
		f.ActiveSince = time.Time{}
	case event == Opened, event == Surfaced, event == Worsened:
		f.ActiveSince = s.Now
	}
	if event != Changed || differ(earlier, f) {
		s.Events = append(s.Events, Event{event, f})
	}
}

// differ ignores that a finding has been seen once more.
func differ(a, b *finding.Finding) bool {
	seenAgain := *a
	seenAgain.LastSeen = b.LastSeen
	return !reflect.DeepEqual(&seenAgain, b)
}

// Compact leaves out the events that tell of nothing which a later one of the list does not.
func Compact(events []Event) []Event {
	last := map[string]int{}
	for at, e := range events {
		last[e.Finding.ID] = at
	}
	var kept []Event
	for at, e := range events {
		if e.Type == Opened || e.Closes() || last[e.Finding.ID] == at {
			kept = append(kept, e)
		}
	}
	return kept
}

// Sorted lists the open findings, the worst first.
func (s State) Sorted() []*finding.Finding {
	return slices.SortedFunc(maps.Values(s.Open), finding.Compare)
}
