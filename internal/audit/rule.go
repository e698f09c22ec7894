package audit

import (
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// Basis is what a rule needs besides the catalog. Without it, the rule's findings do not resolve.
type Basis string

// The bases.
const (
	OnSpecs   Basis = "specs"
	OnChanges Basis = "changes"
	OnMetrics Basis = "metrics"
	OnCatalog Basis = "catalog"
)

// Rule is one check. Its functions are pure. They leave ID, Rule and times unset, and Severity too unless
// it is not the rule's usual one; findings that come out with the same ID are merged.
type Rule struct {
	ID       string
	Severity finding.Severity
	Basis    Basis
	// Summary is one line. Explanation is plain paragraphs: when it fires, when it does not, and what to do.
	Summary, Explanation string
	// Threshold and Window are defaults, and zero for a rule that takes none.
	Threshold int
	Window    time.Duration

	// eachService judges one service. It may use only the service and the writers of its instances,
	// since its answer is kept until the service or the specs change.
	eachService func(*pass, *service) []finding.Finding
	// whole judges what spans services or depends on time.
	whole func(*pass, RuleSettings) []finding.Finding
}

// Rules returns the table of rules.
func Rules() []Rule { return slices.Concat(specRules, entryRules, churnRules, catalogRules, viewRules) }

// Settings tune an audit.
type Settings struct {
	Rules   map[string]RuleSettings
	Waivers []Waiver
	// Exhaustive is as in a spec file.
	Exhaustive bool
}

// RuleSettings tune one rule. Zero values leave the rule's defaults.
type RuleSettings struct {
	Off       bool
	Severity  finding.Severity
	Threshold int
	Window    time.Duration
}

// Waiver sets findings aside. Its selectors are patterns in which * stands for any text; an empty one matches all.
type Waiver struct {
	Rule, Service, Node, Field, Kind string
	catalog.Scope
	Reason string
	// Until is the first instant at which the waiver no longer holds, or zero.
	Until  time.Time
	Source finding.Source
}
