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
	// Pending holds, by ID, the findings that are not open yet.
	Pending map[string]*finding.Finding
	// Sites holds how each site has been seen, by DATACENTER/PARTITION.
	Sites map[string]SiteView
}

// Input is what moves a state on.
type Input struct {
	Outcome *finding.Outcome
	// Waivers include the silences.
	Waivers []finding.Waiver
	// OwnersOf names a finding's team. It may be nil.
	OwnersOf func(*finding.Finding) (owner string, others []string)
	// Trouble is a fault of the auditor itself, such as a state file that it cannot write.
	Trouble error
	// Hold is how long a finding must last before anybody is told, unless it has a hold of its own.
	Hold time.Duration
	// IsConfirmed reports whether all that an event rests on has been read again since it came up.
	// It is asked of findings from the severity ConfirmFrom. If it is nil, one read is believed.
	IsConfirmed func(Event) bool
	ConfirmFrom finding.Severity

	Now time.Time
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
	// Unconfirmed are the events that have been put off until what they rest on has been read again.
	Unconfirmed []Event
	// PendingChanged is true if the pending findings are not as they were.
	PendingChanged bool
	// NextWaitEnd is when the next wait is over, and AwaitUntil the last one for which a scan stays. Either may be zero.
	NextWaitEnd, AwaitUntil time.Time
	// Report is the outcome's, with what the waivers add. Recent fills in its findings.
	Report finding.Result
}

// step is one call of Step under way.
type step struct {
	Input
	Update
	// previous is the stored state, on today's clock.
	stored, previous State
	// earlierOutages are those of the previous state, and outages those that are true now.
	earlierOutages, outages outages
	// found holds what is true now by ID, alarms included.
	found map[string]*finding.Found
}

// Step moves every finding's life on. It waives first, and then folds, so that a waived cause hides nothing.
// Until holdBack has run, Open also holds what is pending.
func Step(previous State, in Input) Update {
	s := &step{Input: in, stored: previous, found: make(map[string]*finding.Found, len(in.Outcome.Found))}
	s.previous = previous.afterClockStep(in.ClockStep, in.Now)
	s.earlierOutages = outagesIn(s.previous.Open, s.previous.Pending)
	s.Open = make(map[string]*finding.Finding, max(len(in.Outcome.Found), len(previous.Open)))
	s.Pending = map[string]*finding.Finding{}
	s.Report = in.Outcome.Report
	s.Report.Unchecked = slices.Clone(s.Report.Unchecked)
	s.Report.Notices = slices.Clone(s.Report.Notices)

	for at := range in.Outcome.Found {
		s.admit(&in.Outcome.Found[at])
	}
	s.outages = outagesIn(s.Open)
	for id, earlier := range s.previous.Open {
		if s.found[id] == nil && !earlier.IsAlarm() {
			s.carryOver(earlier, in.Outcome.Verdicts[id])
		}
	}
	s.keepUncheckedPending()
	s.assignOwners()
	s.waive()
	s.fold()
	s.spreadSilences()
	s.holdBack()
	s.noteSilences()
	s.listOwners()
	s.raiseAlarms()
	s.startHolds()
	s.noteWaits()
	for id, f := range s.Open {
		s.emit(previous.Open[id], f)
	}
	slices.SortFunc(s.Events, func(a, b Event) int { return finding.Compare(a.Finding, b.Finding) })
	return s.Update
}

// admit takes in a finding that is true now.
func (s *step) admit(found *finding.Found) {
	f := found.Finding
	f.Status = finding.StatusOngoing
	f.FirstSeen = s.Now
	f.LastSeen = s.Now
	f.Timing = finding.Timing{Hold: s.Hold}
	if found.OwnHold != nil {
		f.Hold = *found.OwnHold
	}
	if earlier := s.previous.Open[f.ID]; earlier != nil {
		f.FirstSeen = earlier.FirstSeen
		f.ActiveSince = earlier.ActiveSince
		f.Listed = earlier.Listed
		f.Silences = earlier.Silences
	}
	s.timeFault(&f, &found.Wait)
	s.found[f.ID] = found
	s.Open[f.ID] = &f
}

// carryOver applies the verdict on an open finding that was not found again.
func (s *step) carryOver(earlier *finding.Finding, verdict finding.Verdict) {
	// An outage does not end because the rule that now tells of it is still waiting.
	if verdict.Decision == finding.FoundRight && s.outages.any(earlier, isPending) {
		verdict = finding.Verdict{Decision: finding.NotChecked, Reason: "its service is not up yet"}
	}
	if verdict.Decision == finding.FoundRight && s.outages.any(earlier, isOpen) {
		verdict = finding.Verdict{Decision: finding.NotAsked, Reason: "its service is still down, and another finding tells of that"}
	}
	if verdict.Decision == finding.NotChecked && earlier.LastSeen.Before(s.ExpireBefore) {
		verdict = finding.Verdict{Decision: finding.NotAsked, Reason: "it could not be checked for as long as history is kept"}
	}
	f := *earlier
	f.Fix = "" // It is certain only for what has just been found.
	f.PendingUntil = time.Time{}
	switch verdict.Decision {
	case finding.FoundRight:
		f.Status = finding.StatusResolved
		f.Reason = ""
		f.ResolvedAt = s.Now
		s.close(earlier, Event{Resolved, &f})
	case finding.NotAsked:
		f.Status = finding.StatusDropped
		f.Reason = verdict.Reason
		f.DroppedAt = s.Now
		s.close(earlier, Event{Dropped, &f})
	case finding.NotChecked:
		f.Status = finding.StatusUnchecked
		f.Reason = cmp.Or(verdict.Reason, "it was not checked")
		s.Open[f.ID] = &f
	}
}

// close ends a finding's life, or leaves it as it was until that has been confirmed.
func (s *step) close(earlier *finding.Finding, end Event) {
	isKnown := earlier.Listed || earlier.AnnouncedAnyway
	if isKnown && s.putsOff(end) {
		s.Open[earlier.ID] = new(*earlier)
		return
	}
	s.Events = append(s.Events, end)
}

// eventBetween names the way from an earlier form of an open finding, which may be nil, to the present one.
func eventBetween(earlier, f *finding.Finding) EventType {
	switch {
	case earlier == nil:
		return Opened
	case f.IsActive() && !earlier.IsActive():
		return Surfaced
	case f.Severity > earlier.Severity:
		return Worsened
	case f.Status == finding.StatusUnchecked && earlier.Status != finding.StatusUnchecked:
		return Unchecked
	}
	return Changed
}

// rises reports whether the event asks for more attention than the finding had.
func (t EventType) rises() bool { return t == Opened || t == Surfaced || t == Worsened }

// emit adds the event, if any, that leads from an earlier form of an open finding to the present one.
func (s *step) emit(earlier, f *finding.Finding) {
	f.Listed = f.Listed || f.ExplainedBy == ""
	event := eventBetween(earlier, f)
	switch {
	case !f.IsActive():
		f.ActiveSince = time.Time{}
	case event.rises():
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
