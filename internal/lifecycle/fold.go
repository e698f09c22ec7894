package lifecycle

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// fold marks each effect with its root cause, so that one cause is one finding. Nothing is removed.
func (s *step) fold() {
	causes := map[string]*finding.Finding{}
	for id, f := range s.Open {
		if cause := s.directCause(f); cause != nil {
			causes[id] = cause
		}
		f.ExplainedBy = ""
		f.AnnouncedAnyway = f.AnnouncedAnyway && s.found[id] == nil
	}
	effects := map[*finding.Finding][]*finding.Finding{}
	for id := range causes {
		if root := rootCause(causes, id); root != nil {
			s.Open[id].ExplainedBy = root.ID
			effects[root] = append(effects[root], s.Open[id])
		}
	}
	for cause, explained := range effects {
		s.tellOfEffects(cause, explained)
		for _, effect := range explained {
			s.announceIfOutage(effect, causes)
		}
	}
}

// announceIfOutage lets an outage reach its owner with its cause named, unless a cause on the same service does that.
func (s *step) announceIfOutage(effect *finding.Finding, causes map[string]*finding.Finding) {
	if found := s.found[effect.ID]; found == nil || !found.Outage || effect.Service == "" {
		return
	}
	root := s.Open[effect.ExplainedBy]
	for cause := causes[effect.ID]; cause != nil; cause = causes[cause.ID] {
		isHeardOf := cause == root || s.found[cause.ID].Outage
		isOfItsService := cause.Service == effect.Service || cause.Service+catalog.SidecarSuffix == effect.Service
		if isHeardOf && isOfItsService && cause.Severity >= effect.Severity {
			return
		}
	}
	effect.AnnouncedAnyway = true
	effect.Message += "; the cause is " + root.Rule + " on " + root.Subject()
}

// directCause gives the open finding from which f follows, or nil.
func (s *step) directCause(f *finding.Finding) *finding.Finding {
	// What was not found again stays with the cause that it had, for as long as that is open.
	candidates := []string{f.ExplainedBy}
	if found := s.found[f.ID]; found != nil {
		candidates = found.Causes
	}
	for _, id := range candidates {
		if cause := s.Open[id]; cause != nil && s.canExplain(cause, f) {
			return cause
		}
	}
	return nil
}

// noticeTime is how long the checks on a host that goes down may fail before gossip has noticed.
const noticeTime = 25 * time.Second

func (s *step) canExplain(cause, effect *finding.Finding) bool {
	foundCause, foundEffect := s.found[cause.ID], s.found[effect.ID]
	switch {
	case cause == effect, isWaived(cause), isWaived(effect):
		return false
	case cause.Severity == finding.Info && effect.Severity > finding.Info:
		return false // A cause that has been turned down to info would silence its effects.
	case foundEffect == nil:
		return true
	case foundCause == nil:
		return false // What is true now is not hidden behind what could not be checked.
	case cause.Status == finding.StatusPending:
		mayWait := foundCause.Outage || !foundEffect.Outage // An outage waits only for another account of itself.
		return mayWait && s.previous.Open[effect.ID] == nil
	}
	return !foundCause.Sudden || cause.Since.Sub(effect.Since) <= noticeTime
}

// rootCause follows causes to their end. It gives nil if they go round in a circle, so that all stay in sight.
func rootCause(causes map[string]*finding.Finding, id string) *finding.Finding {
	root := causes[id]
	for range len(causes) {
		deeper := causes[root.ID]
		if deeper == nil {
			return root
		}
		root = deeper
	}
	return nil
}

// tellOfEffects makes a cause that is true now name its effects, and be as severe as an outage among them.
func (s *step) tellOfEffects(cause *finding.Finding, effects []*finding.Finding) {
	if s.found[cause.ID] == nil {
		return
	}
	cause.Affected = affectedBy(cause, effects)
	var rules, subjects []string
	for _, f := range effects {
		found := s.found[f.ID]
		if found == nil || f.Status == finding.StatusPending {
			continue
		}
		if found.Outage && !s.found[cause.ID].SeverityFixed {
			cause.Severity = max(cause.Severity, f.Severity)
		}
		if !found.ToldByCause {
			rules = append(rules, f.Rule)
			subjects = append(subjects, f.Subject())
		}
	}
	if len(rules) > 0 {
		slices.Sort(rules)
		cause.Message += fmt.Sprintf("; this also explains %s on %s", strings.Join(slices.Compact(rules), ", "), phrase.Names(subjects))
	}
}

// affectedBy adds the services of a cause's effects to those that its rule has named.
func affectedBy(cause *finding.Finding, effects []*finding.Finding) []finding.Affected {
	byService := map[catalog.ServiceKey]finding.Affected{}
	for _, affected := range cause.Affected {
		byService[catalog.ServiceKey{Scope: affected.Scope, Name: affected.Service}] = affected
	}
	for _, f := range effects {
		if f.Service == "" || f.Kind != "" {
			continue
		}
		isDown := f.Down && !isPending(f)
		wasDown := byService[f.ServiceKey()].Down
		byService[f.ServiceKey()] = finding.Affected{Scope: f.Scope, Service: f.Service, Owner: f.Owner, Down: isDown || wasDown}
	}
	var down, others []finding.Affected
	for _, key := range slices.SortedFunc(maps.Keys(byService), catalog.ServiceKey.Compare) {
		if affected := byService[key]; affected.Down {
			down = append(down, affected)
		} else {
			others = append(others, affected)
		}
	}
	return append(down, others...)
}
