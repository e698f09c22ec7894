package audit

import (
	"cmp"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
)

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

// For gives the input with the settings that hold for one subject. The first override that selects it counts.
func (in *Input) For(subject finding.Finding) *Input {
	subject.Rule = in.rule.ID
	for _, o := range in.overrides {
		if !o.matches(&subject) {
			continue
		}
		own := *in
		own.RuleSettings = RuleSettings{
			Off:      o.Off || in.general.Off && o.Severity == 0,
			Severity: cmp.Or(o.Severity, in.general.Severity), Threshold: cmp.Or(o.Threshold, in.general.Threshold),
			Window: cmp.Or(o.Window, in.general.Window), Hold: cmp.Or(o.Hold, in.general.Hold),
		}
		return &own
	}
	if in.RuleSettings == in.general {
		return in
	}
	own := *in
	own.RuleSettings = in.general
	return &own
}

// ForService is For where a service is the subject.
func (in *Input) ForService(key catalog.ServiceKey) *Input {
	if len(in.overrides) == 0 {
		return in
	}
	return in.For(finding.Finding{Scope: key.Scope, Service: key.Name})
}

// ForTimeline is For where the subject is what some changes happened to. A sidecar goes with its service.
func (in *Input) ForTimeline(t *history.Timeline) *Input {
	if len(in.overrides) == 0 {
		return in
	}
	return in.For(finding.Finding{Scope: t.Scope, Kind: t.Kind, Service: WithoutSidecar(t.Name), Node: t.Node})
}

// isOffEverywhere is false if an override turns the rule on for some subjects.
func (s *Settings) isOffEverywhere(rule *Rule) bool {
	return s.For(rule).Off && !slices.ContainsFunc(s.overridesOf(rule), func(o matchedOverride) bool { return o.Severity != 0 })
}
