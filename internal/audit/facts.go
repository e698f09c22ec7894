package audit

import (
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
)

// Facts are what rules read. No rule may change them.
type Facts struct {
	Now      time.Time
	Snapshot *catalog.Snapshot
	// Specs are those of the files, live Nomad and live Kubernetes together. SpecsWhole is false if there may be more.
	Specs      *spec.Set
	SpecsWhole bool
	Past       *history.Past
	// Agents is empty unless agents' metrics were sampled.
	Agents      []catalog.AgentActivity
	AgentStates evidence.Evidence[[]catalog.AgentState]
	Members     evidence.Evidence[*catalog.Members]
	// NoisyChecks is empty unless writes to checks were sampled.
	NoisyChecks []catalog.NoisyCheck
	// Exhaustive is the config's setting.
	Exhaustive bool
	// Masker is for a rule that must leave out what cannot be masked afterwards.
	Masker *secret.Masker

	// Services holds the services of every site that was read, sorted.
	Services []*Service
	// These hold what became of each expectation, in the order of the specs.
	ExpectedServices []*ServiceBinding
	ExpectedEntries  []*EntryBinding
	ExpectedNodes    []*NodeBinding

	byKey  map[catalog.ServiceKey]*Service
	open   map[string]*finding.Finding
	inputs map[string]*Input
	// shared holds the values of Shared functions.
	shared map[*int]any
}

// Service is a live service and what the specs say of it.
type Service struct {
	catalog.ServiceKey
	Instances []*catalog.Instance
	// Expected holds the expectations that name this service.
	Expected []*spec.Service
	// Slots and drafts are worked out once, and kept while the instances and expectations stay the same.
	Slots  []*Slot
	drafts map[*Rule][]Draft
	judged bool
}

func newFacts(set *evidence.Set, now time.Time) *Facts {
	facts := &Facts{
		Now: now, Snapshot: set.Catalog.Value, Specs: &spec.Set{}, Past: set.History.Value, Agents: set.Agents.Value,
		AgentStates: set.AgentStates, Members: set.Members, NoisyChecks: set.Outputs.Value,
		inputs: map[string]*Input{}, shared: map[*int]any{},
	}
	for _, specs := range []*spec.Set{set.Specs.Value, set.Nomad.Value, set.Kubernetes.Value} {
		if specs != nil {
			facts.Specs.Merge(specs)
		}
	}
	facts.SpecsWhole = set.Specs.Err == nil && set.Nomad.Err == nil && set.Kubernetes.Err == nil && evidence.WhyNotWhole(facts.Specs) == ""
	return facts
}

// Shared makes a function that is worked out once for each set of facts, however many rules call it.
func Shared[T any](compute func(*Facts) T) func(*Facts) T {
	key := new(int)
	return func(facts *Facts) T {
		value, known := facts.shared[key].(T)
		if !known {
			value = compute(facts)
			facts.shared[key] = value
		}
		return value
	}
}

// InputOf gives a rule's input, for an analysis that the rule shares with others.
func (facts *Facts) InputOf(ruleID string) *Input { return facts.inputs[ruleID] }

// Service gives a live service of a site that was read, or nil.
func (facts *Facts) Service(key catalog.ServiceKey) *Service { return facts.byKey[key] }

var indexHistory = Shared(func(facts *Facts) *history.Index { return history.NewIndex(facts.Past, facts.Snapshot) })

// History indexes the recent changes.
func (facts *Facts) History() *history.Index { return indexHistory(facts) }

// Observed lists the intervals in which the site of a scope was observed.
func (facts *Facts) Observed(scope catalog.Scope) history.Intervals {
	return facts.Past.Observed(facts.Snapshot.Coverage.Site(scope))
}

// SeenChanging reports whether the service was watched changing in the last while.
func (facts *Facts) SeenChanging(key catalog.ServiceKey, while time.Duration) bool {
	return slices.ContainsFunc(facts.History().ByService[key], func(t *history.Timeline) bool {
		return history.SeenLive(t.Last()) && facts.Now.Sub(t.Last().Time) < while
	})
}

// InService reports whether Consul's DNS, and so most clients, would hand the instance out.
func (facts *Facts) InService(i *catalog.Instance) bool {
	health := facts.Snapshot.Health(i)
	return health != catalog.Critical && health != catalog.Maintenance
}

// IsServed reports whether Consul would hand out an instance of the service.
func (facts *Facts) IsServed(s *Service) bool {
	return slices.ContainsFunc(s.Instances, facts.InService)
}
