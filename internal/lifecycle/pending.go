package lifecycle

import (
	"cmp"
	"maps"

	"consul-auditor/internal/finding"
)

// Why a finding is pending.
const (
	whyNotLasted      = "it has not lasted long enough yet"
	whyNotConfirmed   = "it is not yet confirmed by a second read"
	whyCauseIsPending = "its likely cause is pending"
)

// keepUncheckedPending keeps the clocks of the pending findings that could not be checked. The others are forgotten.
func (s *step) keepUncheckedPending() {
	for id, earlier := range s.previous.Pending {
		verdict := s.Outcome.Verdicts[id]
		if s.found[id] != nil || verdict.Decision != finding.NotChecked || earlier.Since.Before(s.ExpireBefore) {
			continue
		}
		f := *earlier
		f.Reason = cmp.Or(verdict.Reason, "it was not checked")
		s.Pending[id] = &f
	}
}

// holdBack takes out of the open findings what has not lasted, and undoes what has not been confirmed.
func (s *step) holdBack() {
	heldBack := map[string]string{}
	for id := range s.found {
		f := s.Open[id]
		event := Event{eventBetween(s.previous.Open[id], f), f}
		switch {
		case f.Status == finding.StatusPending:
			heldBack[id] = whyNotLasted
		case event.Type.rises() && f.IsAnnounced() && s.putsOff(event):
			heldBack[id] = whyNotConfirmed
		}
	}
	// The effects of such a cause would otherwise open in its place.
	for id, f := range s.Open {
		earlier := s.previous.Open[id]
		switch {
		case heldBack[f.ExplainedBy] == "", heldBack[id] != "":
		case earlier == nil:
			s.makePending(f, whyCauseIsPending)
		default:
			f.ExplainedBy = earlier.ExplainedBy
		}
	}
	for id, why := range heldBack {
		if earlier := s.previous.Open[id]; earlier != nil {
			s.Open[id] = new(*earlier)
		} else {
			s.makePending(s.Open[id], why)
		}
	}
}

// putsOff reports whether an event must wait for a second read, and asks for that. A snapshot is not atomic, so one read
// is not believed. Info is spared: it fails nothing and pages nobody, and there may be one for every service.
func (s *step) putsOff(e Event) bool {
	if s.IsConfirmed == nil || e.Finding.IsAlarm() || e.Finding.Severity < s.ConfirmFrom || s.IsConfirmed(e) {
		return false
	}
	s.Unconfirmed = append(s.Unconfirmed, e)
	return true
}

func (s *step) makePending(open *finding.Finding, why string) {
	f := *open
	f.Status = finding.StatusPending
	f.Reason = why
	f.FirstSeen = f.Since
	f.Fix = ""
	s.Pending[f.ID] = &f
	delete(s.Open, f.ID)
}

// noteWaits says when it is worth looking again.
func (s *step) noteWaits() {
	s.PendingChanged = !maps.EqualFunc(s.stored.Pending, s.Pending, func(a, b *finding.Finding) bool { return !differ(a, b) })
	for id, found := range s.found {
		f := cmp.Or(s.Open[id], s.Pending[id])
		if !f.PendingUntil.After(s.Now) {
			continue
		}
		s.NextWaitEnd = earliest(cmp.Or(s.NextWaitEnd, f.PendingUntil), f.PendingUntil)
		couldMatter := f.Status == finding.StatusPending && f.IsActive() && f.Severity >= s.ConfirmFrom
		if couldMatter && found.Wait.Meanwhile == finding.Awaited && f.PendingUntil.After(s.AwaitUntil) {
			s.AwaitUntil = f.PendingUntil
		}
	}
}
