package audit

import (
	"time"

	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
)

// Rule is one check. It declares what it needs and returns what it finds. Its functions are pure.
type Rule struct {
	ID       string
	Severity finding.Severity
	// Summary is one line. Explanation is plain paragraphs: when it fires, when it does not,
	// one that starts with "Example:", and what to do.
	Summary, Explanation string
	// Requires says in a user's words what the rule cannot work without. It is empty if the catalog is enough.
	Requires string
	// Announced says in a few words when its findings are, unless that is simply after the hold.
	Announced string
	// AlsoTells names the teams that hear of its findings because they lose traffic or a service.
	AlsoTells string
	// Threshold and Window are defaults, and zero for a rule that takes none.
	Threshold int
	Window    time.Duration

	// Needs lists the evidence beside the catalog. A finding resolves only if all that the settings
	// ask for of it covers the finding's subject.
	Needs []evidence.Kind

	// Check judges the catalog. Findings that come out with the same subject and field are merged.
	Check func(*Input) Result
	// CheckService judges one service. It may use only the service and the writers of its instances,
	// since its answer is kept until the service or its specs change.
	CheckService func(*Facts, *match.Service) []Draft
	// Foresees is true if the rule also judges the catalog as it would be once the specs are applied.
	Foresees bool
	// InPlan says what a finding means for the change to the specs that brings it up. By default that alters its subject.
	InPlan finding.PlanAction
	// Recheck says what to read again before a finding opens or resolves. By default that is RecheckSubject.
	Recheck func(*finding.Finding) catalog.Recheck

	// Explains says what the rule's findings can be the cause of.
	Explains Effects
	// SidecarFollows is true where a finding on a service says all that there is to say of its sidecar.
	SidecarFollows bool
	// Outage marks findings that lend their severity to their cause.
	Outage bool
	// Worsens says which way its findings get worse.
	Worsens finding.Worsening
	// Source says what the spec that a finding points at says of its subject.
	Source SourceRole
	// ValueLabels replace "expected" and "actual" where neither value is the right one.
	ValueLabels [2]string
	// Topic groups rules in the report, where none of them could look.
	Topic string
}

// SourceRole is what a finding's spec has to do with its subject.
type SourceRole int

// The roles of a finding's spec.
const (
	// DeclaresIt is the usual one: the spec asks for the subject, where it is.
	DeclaresIt SourceRole = iota
	// DeclaresItElsewhere is for a spec that asks for it in another namespace or partition.
	DeclaresItElsewhere
	// RefersToIt is for a spec that names the subject, and need not declare it.
	RefersToIt
)

// Effects are what can follow from a finding, on the instances and nodes that it accounts for.
type Effects struct {
	// Rules are those whose findings follow from it.
	Rules []*Rule
	// Removals is true if it explains why they are absent. RemovalsFor bounds for how long, unless it is zero.
	Removals    bool
	RemovalsFor time.Duration
	// Failures is true if it explains why they are critical.
	Failures bool
	// Leftovers is true if it explains why they are still registered after being replaced.
	Leftovers bool
	// OnlyLater is true if its own start is seen at once, so that what began well before has another cause.
	OnlyLater bool
}

// RecheckSubject reads again what a finding is about, and the other services that it rests on.
func RecheckSubject(f *finding.Finding) catalog.Recheck {
	if f.Kind != "" {
		return catalog.Recheck{Entries: true}
	}
	return catalog.Recheck{Services: evidence.ServicesOf(f), Nodes: f.Node != "" || f.Service == ""}
}
