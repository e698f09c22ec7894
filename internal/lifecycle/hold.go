package lifecycle

import (
	"time"

	"consul-auditor/internal/finding"
)

// recoveryTime is how long what followed from a cause may take to end after it. A Nomad client syncs that often.
const recoveryTime = 30 * time.Second

// startHolds says from when each finding's hold counts. That is the start of its fault, so the hold adds to no other wait.
// Only a finding that gets worse is held again, at its new severity.
func (s *step) startHolds() {
	for id, f := range s.Open {
		earlier := s.previous.Open[id]
		for severity := finding.Info; severity <= finding.Error; severity++ {
			f.SevereSince[severity-finding.Info] = s.severeSince(f, earlier, severity)
		}
		if earlier != nil {
			f.RecoverUntil = s.recoverUntil(f, earlier)
		}
	}
	for id, found := range s.found {
		if effect := s.Open[id]; effect != nil && found.Outage && s.Open[effect.ExplainedBy] != nil {
			lendClock(effect, s.Open[effect.ExplainedBy])
		}
	}
}

func (s *step) severeSince(f, earlier *finding.Finding, severity finding.Severity) time.Time {
	switch {
	case f.Severity < severity:
		return time.Time{}
	case earlier == nil, f.Since.After(earlier.Since):
		return f.Since
	case earlier.Severity >= severity:
		return earlier.SevereSince[severity-finding.Info]
	case earlier.Severity == finding.Info && !earlier.PendingUntil.IsZero() && !earlier.PendingUntil.After(s.Now):
		return f.Since // It was info only for as long as it had to wait.
	}
	return s.Now
}

// recoverUntil keeps the end of a cause that people know of from being announced as the start of its effects.
func (s *step) recoverUntil(f, earlier *finding.Finding) time.Time {
	cause := s.previous.Open[earlier.ExplainedBy]
	causeHasGone := cause != nil && f.ExplainedBy == "" && s.found[cause.ID] == nil
	causeWasKnown := causeHasGone && !cause.HoldEnd(cause.Severity).After(cause.LastSeen)
	// The instances of a service that was down do not all come back in the same moment.
	itsOutage := &finding.Finding{Scope: f.Scope, Service: f.Service, Tracking: finding.Tracking{Down: true}}
	outageHasEnded := s.earlierOutages.any(itsOutage, isOpen) && !s.outages.any(itsOutage, isOpen)
	// A service that keeps going down for a moment must not put its findings off for ever.
	hasJustHadItsTime := s.Now.Sub(earlier.RecoverUntil) < 2*recoveryTime
	isTheUncheckedOutage := f.Down && f.Status == finding.StatusUnchecked
	isRecovering := outageHasEnded && !hasJustHadItsTime && !isTheUncheckedOutage
	if causeWasKnown || isRecovering {
		return s.Now.Add(min(f.Hold, recoveryTime))
	}
	return earlier.RecoverUntil
}

// lendClock keeps a cause that is found late from putting off the news of an outage.
func lendClock(outage, cause *finding.Finding) {
	wasAnnounced := outage.HoldEnd(outage.Severity).Before(cause.FirstSeen)
	if wasAnnounced {
		return
	}
	cause.Since = earliest(cause.Since, outage.Since)
	for level := range min(outage.Severity, cause.Severity) {
		cause.SevereSince[level] = earliest(cause.SevereSince[level], outage.SevereSince[level])
	}
}
