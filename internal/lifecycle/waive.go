package lifecycle

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/finding"
)

// waive gives each open finding the reason of the first waiver that covers it now.
func (s *step) waive() {
	for _, f := range s.Open {
		f.WaivedFor = ""
		f.SilenceID = ""
		f.SilencedUntil = time.Time{}
	}
	open := finding.NewIndex(slices.Collect(maps.Values(s.Open)))
	for _, waiver := range s.Waivers {
		if !waiver.Until.IsZero() && !s.Now.Before(waiver.Until) {
			lastDay := waiver.Until.Add(-time.Nanosecond)
			s.noticeOf(waiver, "expired on "+lastDay.Format(time.DateOnly))
			continue
		}
		used := s.applyWaiver(waiver, open.Picked(&waiver.Selector))
		if !used && s.Report.Complete && !s.Outcome.IdleRules[waiver.Rule] {
			s.noticeOf(waiver, "matches nothing")
		}
	}
	for id, found := range s.found {
		if found.NarrowView && isWaived(s.Open[id]) {
			s.acceptNarrowView(s.Open[id])
		}
	}
}

func (s *step) applyWaiver(waiver finding.Waiver, picked []*finding.Finding) (used bool) {
	// A silence for a datacenter or a team is not meant for the news that the auditor is blind there.
	isBroadSilence := waiver.SilenceID != "" && waiver.ID == "" && waiver.Rule == ""
	for _, f := range picked {
		isSpared := isBroadSilence && s.found[f.ID] != nil && s.found[f.ID].NarrowView
		if isSpared {
			continue
		}
		used = true
		if f.WaivedFor != "" {
			continue
		}
		f.WaivedFor = waiver.Reason
		if waiver.SilenceID != "" {
			f.SilenceID = waiver.SilenceID
			f.SilencedUntil = waiver.Until
		}
	}
	return used
}

// acceptNarrowView keeps what ACLs hide in a site from failing the audit.
func (s *step) acceptNarrowView(waived *finding.Finding) {
	for at := range s.Report.Unchecked {
		if u := &s.Report.Unchecked[at]; u.Hidden && u.Site == waived.Scope {
			u.Accepted = true
		}
	}
}

// noticeOf points out a waiver to take out of the config. A silence goes by itself.
func (s *step) noticeOf(w finding.Waiver, what string) {
	if w.SilenceID != "" {
		return
	}
	subject := cmp.Or(strings.TrimSpace(w.Rule+" "+w.Service+w.Node), w.Describe())
	s.Report.Notices = append(s.Report.Notices, fmt.Sprintf("the waiver for %s at %s %s (%s)", subject, w.Source, what, w.Reason))
}

// isWaived is false of a silence. That changes nothing in what explains what, and so can bring nothing into sight.
func isWaived(f *finding.Finding) bool { return f.WaivedFor != "" && f.SilenceID == "" }

// spreadSilences makes a silence cover what its finding explains, and the other findings on the same outage.
// It runs before holdBack, which would otherwise see those surface, and ask for a second read, in every step.
func (s *step) spreadSilences() {
	var silenced []*finding.Finding
	for id, f := range s.Open {
		if earlier := s.previous.Open[id]; earlier != nil && f.Down && s.stillHolds(earlier.SilenceID) {
			cover(f, earlier) // Its cause may have gone, as when a failed node is pruned.
		}
		if f.SilenceID != "" && !isPending(f) {
			silenced = append(silenced, f)
		}
	}
	if len(silenced) == 0 {
		return
	}
	slices.SortFunc(silenced, finding.Compare)
	down := map[string][]*finding.Finding{}
	for _, f := range s.Open {
		cover(f, s.Open[f.ExplainedBy])
		if f.ServiceIsDown() {
			down[f.Service] = append(down[f.Service], f)
		}
	}
	for _, by := range silenced {
		for _, f := range down[by.Service] {
			if by.ServiceIsDown() && by.Overlaps(f.Scope) {
				cover(f, by)
			}
		}
	}
}

// cover puts a finding under the silence of another, which may be nil.
func cover(f, by *finding.Finding) {
	if f.WaivedFor == "" && by != nil && by.SilenceID != "" && !isPending(by) {
		f.WaivedFor, f.SilenceID, f.SilencedUntil = by.WaivedFor, by.SilenceID, by.SilencedUntil
	}
}

func (s *step) stillHolds(silenceID string) bool {
	return silenceID != "" && slices.ContainsFunc(s.Waivers, func(w finding.Waiver) bool { return w.SilenceID == silenceID && s.Now.Before(w.Until) })
}

// rememberedSilences bounds those that a finding keeps the IDs of.
const rememberedSilences = 20

// noteSilences records which silences have covered each finding, and that one has ended while nothing could be checked.
func (s *step) noteSilences() {
	for id, f := range s.Open {
		if f.SilenceID != "" && !slices.Contains(f.Silences, f.SilenceID) {
			latest := f.Silences[max(0, len(f.Silences)+1-rememberedSilences):]
			f.Silences = append(slices.Clip(latest), f.SilenceID)
		}
		earlier := s.previous.Open[id]
		hasEnded := earlier != nil && earlier.SilenceID != "" && f.SilenceID == ""
		if hasEnded && f.Status == finding.StatusUnchecked {
			f.Unsilenced = f.HasLastedItsHold()
		}
	}
}
