package audit

import (
	"cmp"
	"slices"
	"time"

	"consul-auditor/internal/finding"
)

// Settings tune an audit.
type Settings struct {
	Rules     map[string]RuleSettings
	Overrides []Override
	// Exhaustive is as in a spec file.
	Exhaustive bool
	// BeforeMerge is true where the specs are a proposal: a job that does not run is then new, and not retired.
	BeforeMerge bool
	// FromSnapshot is true where the catalog is a saved one, in which nothing can be seen to last or to pass.
	FromSnapshot bool
	// DeclaredBefore is what the specs of a baseline wrote of that snapshot.
	DeclaredBefore []finding.Declared
	// OwnerKeys name a service's team in its meta or tags.
	OwnerKeys []string
}

// RuleSettings tune one rule. Zero values leave the rule's defaults.
type RuleSettings struct {
	Off       bool
	Severity  finding.Severity
	Threshold int
	Window    time.Duration
	// Hold replaces that of the audit, unless it is nil.
	Hold *time.Duration
}

// For gives a rule's settings, with its default threshold and window. Severity stays zero unless it is set.
func (s *Settings) For(rule *Rule) RuleSettings {
	settings := s.Rules[rule.ID]
	settings.Threshold = cmp.Or(settings.Threshold, rule.Threshold)
	settings.Window = cmp.Or(settings.Window, rule.Window)
	return settings
}

// Override changes a rule's settings for the subjects that it selects.
type Override struct {
	finding.Selector
	RuleSettings
}

type matchedOverride struct {
	RuleSettings
	matches func(*finding.Finding) bool
}

func (s *Settings) overridesOf(rule *Rule) []matchedOverride {
	var overrides []matchedOverride
	for _, o := range s.Overrides {
		anySubject := finding.Selector{Rule: o.Rule}
		if anySubject.Matcher()(&finding.Finding{Rule: rule.ID}) {
			overrides = append(overrides, matchedOverride{o.RuleSettings, o.Matcher()})
		}
	}
	return overrides
}

// LongestWindow is the longest that a rule has, for any subject.
func (s *Settings) LongestWindow(rule *Rule) time.Duration {
	window := s.For(rule).Window
	for _, o := range s.overridesOf(rule) {
		window = max(window, o.Window)
	}
	return window
}

// isOffEverywhere is false if an override turns the rule on for some subjects.
func (s *Settings) isOffEverywhere(rule *Rule) bool {
	return s.For(rule).Off && !slices.ContainsFunc(s.overridesOf(rule), func(o matchedOverride) bool { return o.Severity != 0 })
}

// over gives the settings of the subjects that the override selects. A severity turns the rule on for them.
func (o matchedOverride) over(general RuleSettings) RuleSettings {
	staysOff := general.Off && o.Severity == 0
	return RuleSettings{
		Off:       o.Off || staysOff,
		Severity:  cmp.Or(o.Severity, general.Severity),
		Threshold: cmp.Or(o.Threshold, general.Threshold),
		Window:    cmp.Or(o.Window, general.Window),
		Hold:      cmp.Or(o.Hold, general.Hold),
	}
}
