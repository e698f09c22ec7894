package lifecycle

import (
	"fmt"
	"slices"
	"strings"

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
	}
}

// directCause gives the open finding from which f follows, or nil.
func (s *step) directCause(f *finding.Finding) *finding.Finding {
	// What was not found again stays with the cause that it had, for as long as that is open.
	candidates := []string{f.ExplainedBy}
	if found := s.found[f.ID]; found != nil {
		candidates = found.Causes
	}
	for _, id := range candidates {
		cause := s.Open[id]
		switch {
		case cause == nil, cause == f, cause.WaivedFor != "", f.WaivedFor != "":
		case s.found[f.ID] != nil && s.found[id] == nil:
			// What is true now is not hidden behind what could not be checked.
		case cause.Severity == finding.Info && f.Severity > finding.Info:
			// A cause that has been turned down to info would silence its effects.
		default:
			return cause
		}
	}
	return nil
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
	var rules, subjects []string
	for _, f := range effects {
		found := s.found[f.ID]
		if found == nil {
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
