// Package audittest runs the rules and one step of the lifecycle over evidence that a test lays out.
// What involves reading again, the state file or receivers is tested through the engine.
package audittest

import (
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
)

// Input is what one audit is given. Only Snapshot is needed.
type Input struct {
	Snapshot *catalog.Snapshot
	// Specs count as those of live Nomad if they have allocations, and of live Kubernetes if they have a cluster.
	Specs  *spec.Set
	Past   history.Past
	Agents []catalog.AgentActivity
	// These are evidence only if they are set.
	Members     *catalog.Members
	AgentStates catalog.AgentStates
	NoisyChecks []catalog.NoisyCheck

	State    lifecycle.State
	Settings audit.Settings
	Waivers  []finding.Waiver
	Now      time.Time
}

// Evidence gives what the engine would make of the input.
func (in *Input) Evidence() *evidence.Set {
	set := &evidence.Set{
		Catalog: evidence.OfCatalog(in.Snapshot),
		History: evidence.OfHistory(&in.Past, in.Snapshot),
		Agents:  evidence.OfAgents(in.Agents, in.Now),
		Outputs: evidence.OfOutputs(in.NoisyChecks, in.NoisyChecks != nil, in.Now),
	}
	if in.Members != nil {
		set.Members = evidence.OfMembers(in.Members, in.Now, nil)
	}
	if in.AgentStates != nil {
		set.AgentStates = evidence.OfAgentStates(in.AgentStates, in.Now, nil)
	}
	switch {
	case in.Specs == nil:
	case in.Specs.Allocations != nil:
		set.Nomad = evidence.OfNomad(in.Specs, in.Snapshot, in.Now, nil)
	case in.Specs.Cluster != nil:
		set.Kubernetes = evidence.OfKubernetes(in.Specs, in.Snapshot, in.Now, nil)
	default:
		set.Specs = evidence.OfSpecs(in.Specs, in.Now, nil)
	}
	return set
}

// Step audits some evidence with an auditor, and gives the report and the state that follows.
// If a scan would stay to see whether something lasts, the same evidence is audited again at that time.
func (in *Input) Step(auditor *audit.Auditor, set *evidence.Set) (*finding.Result, lifecycle.State) {
	masker := secret.New(secret.NewKey(), nil, nil)
	if in.Specs != nil {
		masker = secret.New(secret.NewKey(), in.Specs.Secrets, in.Specs.SecretFields)
	}
	var recent lifecycle.Recent
	stepAt := func(now time.Time, state lifecycle.State) lifecycle.Update {
		outcome := auditor.Run(set, state.Open, state.Pending, masker, now)
		update := lifecycle.Step(state, lifecycle.Input{Outcome: &outcome.Outcome, Waivers: in.Waivers, Now: now})
		recent.Add(&update)
		return update
	}
	update := stepAt(in.Now, in.State)
	if !update.AwaitUntil.IsZero() {
		update = stepAt(update.AwaitUntil, update.State)
	}
	return recent.Report(&update), update.State
}

// Auditor has every rule, and the input's settings.
func (in *Input) Auditor() *audit.Auditor {
	return &audit.Auditor{Rules: rules.All, Settings: in.Settings}
}

// Advance audits, and keeps the state for the next audit.
func (in *Input) Advance() *finding.Result {
	report, state := in.Step(in.Auditor(), in.Evidence())
	in.State = state
	return report
}

// Run audits, and leaves the caller's input as it is.
func Run(in Input) *finding.Result { return in.Advance() }

// IsAboutSpecs reports whether a rule cannot work without specs.
func IsAboutSpecs(rule *audit.Rule) bool { return rule.Requires == "specs" }
