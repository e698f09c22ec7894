// Package audittest runs the rules and one step of the lifecycle over evidence that a test lays out.
// What involves reading again, the state file or receivers is tested through the engine.
package audittest

import (
	"cmp"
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
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/traefik"
	"consul-auditor/internal/workload"
)

// Input is what one audit is given. Only Snapshot is needed.
type Input struct {
	Snapshot *catalog.Snapshot
	// Specs are those of the files, and Live is what a scheduler says.
	Specs  *spec.Set
	Live   *workload.View
	Past   history.Past
	Agents []catalog.AgentActivity
	// These are evidence only if they are set.
	Members     *catalog.Members
	AgentStates catalog.AgentStates
	NoisyChecks []catalog.NoisyCheck
	Links       *catalog.Links
	Traefik     *traefik.Served

	State    lifecycle.State
	Settings audit.Settings
	Waivers  []finding.Waiver
	Now      time.Time
	// Watching makes an audit leave pending what a scan would stay for.
	Watching bool
}

var maskerKey = secret.NewKey()

// Evidence gives what the engine would make of the input.
func (in *Input) Evidence() *evidence.Set {
	set := evidence.NewSet(in.Snapshot, &in.Past)
	evidence.Agents.Put(set, in.Agents, in.Now, nil)
	evidence.Outputs.Put(set, catalog.CheckWrites{Noisy: in.NoisyChecks, Sampled: in.NoisyChecks != nil}, in.Now, nil)
	if in.Members != nil {
		evidence.Members.Put(set, in.Members, in.Now, nil)
	}
	if in.AgentStates != nil {
		evidence.AgentStates.Put(set, &in.AgentStates, in.Now, nil)
	}
	if in.Links != nil {
		evidence.Links.Put(set, in.Links, in.Now, nil)
	}
	if in.Traefik != nil {
		evidence.Traefik.Put(set, in.Traefik, in.Now, nil)
	}
	if in.Specs != nil {
		evidence.Specs.Put(set, in.Specs, in.Now, nil)
	}
	if in.Live != nil {
		evidence.OfScheduler(in.Live.Scheduler).Put(set, in.Live, in.Now, nil)
	}
	return set
}

// Allocations gives a view of Nomad with the allocations that catalogtest.AllocationID numbers.
func Allocations(seesAll bool, byNumber map[int]workload.Replica) *workload.View {
	view := &workload.View{Scheduler: workload.Nomad, Specs: &spec.Set{}, SeesAllReplicas: seesAll, Replicas: map[string]*workload.Replica{}}
	for n, replica := range byNumber {
		replica.ID = catalogtest.AllocationID(n)
		view.Replicas[replica.ID] = &replica
	}
	return view
}

// Step audits some evidence with an auditor, and gives the report and the state that follows.
// If a scan would stay to see whether something lasts, the same evidence is audited again at that time.
func (in *Input) Step(auditor *audit.Auditor, set *evidence.Set) (*finding.Result, lifecycle.State) {
	marks := cmp.Or(in.Specs, &spec.Set{})
	masker := secret.New(maskerKey, marks.Secrets, marks.SecretFields)
	var recent lifecycle.Recent
	stepAt := func(now time.Time, state lifecycle.State) lifecycle.Update {
		outcome := auditor.Run(set, state.Open, state.Pending, masker, now)
		update := lifecycle.Step(state, lifecycle.Input{Outcome: &outcome.Outcome, Waivers: in.Waivers, Now: now})
		recent.Add(&update)
		return update
	}
	update := stepAt(in.Now, in.State)
	if !update.AwaitUntil.IsZero() && !in.Watching {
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
