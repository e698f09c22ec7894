package finding

import (
	"time"

	"consul-auditor/internal/catalog"
)

// Outcome is what the rules made of the evidence at one moment, before any finding's life has moved on.
type Outcome struct {
	Found []Found
	// Verdicts are on the open and pending findings that were not found again, by ID. One without a verdict is unchecked.
	Verdicts map[string]Verdict
	// IdleRules could not look, and so say nothing about their waivers.
	IdleRules map[string]bool
	Coverage  catalog.Coverage
	// Report lacks its lists of findings.
	Report Result
}

// Found is a finding that is true now.
type Found struct {
	Finding
	Wait Wait
	// OwnHold replaces the audit's hold, unless it is nil.
	OwnHold *time.Duration
	// Causes are the IDs of the findings that could account for this one, the best first.
	Causes []string
	// Outage marks a finding that lends its severity to its cause, so that it is not hidden in a warning.
	Outage bool
	// Sudden marks a finding whose start is seen at once, so that it is not the cause of what began well before it.
	Sudden bool
	// ToldByCause marks a finding that its cause's message already describes.
	ToldByCause bool
	// SeverityFixed is true where the config sets the rule's severity.
	SeverityFixed bool
	// NarrowView marks a finding that stands for what ACLs hide in its site.
	NarrowView bool
}

// Decision is what becomes of an open finding that was not found again.
type Decision int

// The decisions. The zero value is the safe one.
const (
	// NotChecked means that evidence is lacking.
	NotChecked Decision = iota
	// FoundRight means that everything that its rule needs was read, for its subject, and is right.
	FoundRight
	// NotAsked means that nobody asks any more.
	NotAsked
)

// Verdict is a decision with its reason.
type Verdict struct {
	Decision Decision
	Reason   string
}
