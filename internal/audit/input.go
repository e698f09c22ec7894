package audit

import (
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
)

// Input is what one rule is given. It has no threshold and no window: only a Subject has, so that no rule can miss an override.
type Input struct {
	*Facts
	// Open holds the rule's own open findings.
	Open []*finding.Finding
	// Unchecked is what the rules before it in the table could not check.
	Unchecked []finding.Unchecked

	rule *Rule
	// general is for the subjects that none of the overrides selects.
	general       *Subject
	overrides     []matchedOverride
	offEverywhere bool
}

// Subject is a rule's input with the settings that hold for one service, config entry, node or site.
type Subject struct {
	*Input
	RuleSettings
}

func newInput(facts *Facts, rule *Rule, settings *Settings) *Input {
	in := &Input{Facts: facts, rule: rule, overrides: settings.overridesOf(rule), offEverywhere: settings.isOffEverywhere(rule)}
	in.general = &Subject{Input: in, RuleSettings: settings.For(rule)}
	return in
}

// For gives the subject of a finding. The first override that selects it counts.
func (in *Input) For(subject finding.Finding) *Subject {
	subject.Rule = in.rule.ID
	for _, o := range in.overrides {
		if o.matches(&subject) {
			return &Subject{Input: in, RuleSettings: o.over(in.general.RuleSettings)}
		}
	}
	return in.general
}

// ForService is For where a service is the subject.
func (in *Input) ForService(key catalog.ServiceKey) *Subject {
	if len(in.overrides) == 0 {
		return in.general
	}
	return in.For(finding.Finding{Scope: key.Scope, Service: key.Name})
}

// ForNode is For where a node is the subject. A node with no name stands for its whole site.
func (in *Input) ForNode(node catalog.NodeKey) *Subject {
	return in.For(finding.Finding{Scope: node.Scope(), Node: node.Name})
}

// ForSite is For where all of the site of a scope is the subject.
func (in *Input) ForSite(scope catalog.Scope) *Subject {
	if len(in.overrides) == 0 {
		return in.general
	}
	return in.ForNode(scope.Node(""))
}

// ForTimeline is For where the subject is what some changes happened to. A sidecar goes with its service.
func (in *Input) ForTimeline(t *history.Timeline) *Subject {
	if len(in.overrides) == 0 {
		return in.general
	}
	return in.For(finding.Finding{Scope: t.Scope, Kind: t.Kind, Service: WithoutSidecar(t.Name), Node: t.Node})
}

// Earlier gives the rule's open finding with the same subject and field, or nil.
func (in *Input) Earlier(f finding.Finding) *finding.Finding {
	f.Rule = in.rule.ID
	f.Planned = in.IsPlan()
	return in.open[f.Identify()]
}

// WindowStart is the earliest time that counts for the subject.
func (s *Subject) WindowStart() time.Time { return s.Now.Add(-s.Window) }
