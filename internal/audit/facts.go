package audit

import (
	"slices"
	"time"

	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/workload"
)

// Facts are what rules read. No rule may change them.
type Facts struct {
	Now      time.Time
	Snapshot *catalog.Snapshot
	// Specs are those of the files, live Nomad and live Kubernetes together. SpecsWhole is false if there may be more.
	Specs      *spec.Set
	SpecsWhole bool
	Past       *history.Past
	// Workload is what the live schedulers want and run.
	Workload *workload.Index
	// Evidence holds every source, for a rule that reads one of its own.
	Evidence *evidence.Set
	// These are as in Settings.
	Exhaustive, BeforeMerge, FromSnapshot bool
	DeclaredBefore                        []finding.Declared
	OwnerKeys                             []string
	// Masker is for a rule that must leave out what cannot be masked afterwards.
	Masker *secret.Masker

	// Catalog ties the specs to the catalog.
	*match.Catalog

	// present is set in the facts of a plan.
	present *Facts
	open    map[string]*finding.Finding
	inputs  map[string]*Input
	// shared holds the values of Shared functions.
	shared map[*int]any
}

// newFacts reuses what an earlier audit, which may be nil, worked out for the services that are as they were.
func newFacts(set *evidence.Set, earlier *match.Catalog, now time.Time) *Facts {
	facts := &Facts{
		Now: now, Snapshot: evidence.Catalog.In(set).Value, Specs: &spec.Set{}, Past: evidence.History.In(set).Value, Evidence: set,
		inputs: map[string]*Input{}, shared: map[*int]any{},
	}
	facts.Catalog = match.ListServices(facts.Snapshot)
	files := evidence.Specs.In(set)
	if files.Value != nil {
		facts.Specs.Merge(files.Value)
	}
	allAnswered := files.Err == nil
	var views []*workload.View
	for _, source := range evidence.Schedulers {
		scheduler := source.In(set)
		allAnswered = allAnswered && scheduler.Err == nil
		if scheduler.Value != nil {
			views = append(views, scheduler.Value)
			facts.Specs.Merge(scheduler.Value.Specs)
		}
	}
	keys := make([]catalog.ServiceKey, len(facts.Services))
	for at, s := range facts.Services {
		keys[at] = s.ServiceKey
	}
	facts.Workload = workload.NewIndex(views, facts.Snapshot, keys)
	facts.Specs.Services = append(facts.Specs.Services, facts.Workload.Wanted()...)
	facts.Bind(facts.Specs, earlier)
	facts.SpecsWhole = allAnswered && evidence.WhyNotWhole(facts.Specs) == ""
	return facts
}

// HasSpecs reports whether any spec or scheduler was read, even an empty one.
func (facts *Facts) HasSpecs() bool { return len(facts.Specs.Files) > 0 || !facts.Workload.IsEmpty() }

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

// SharedByKey is Shared for a function with an argument, which is worked out once for each value of that.
func SharedByKey[K comparable, T any](compute func(*Facts, K) T) func(*Facts, K) T {
	valuesOf := Shared(func(*Facts) map[K]T { return map[K]T{} })
	return func(facts *Facts, key K) T {
		values := valuesOf(facts)
		value, known := values[key]
		if !known {
			value = compute(facts, key)
			values[key] = value
		}
		return value
	}
}

// InputOf gives a rule's input, for an analysis that the rule shares with others.
func (facts *Facts) InputOf(ruleID string) *Input { return facts.inputs[ruleID] }

var indexHistory = Shared(func(facts *Facts) *history.Index { return history.NewIndex(facts.Past, facts.Snapshot) })

// History indexes the recent changes.
func (facts *Facts) History() *history.Index { return indexHistory(facts.Present()) }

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
func (facts *Facts) IsServed(s *match.Service) bool { return isServed(facts, s) }

// isServed is shared, since each failed node asks about each of its services, and one service may be on every node.
var isServed = SharedByKey(func(facts *Facts, s *match.Service) bool {
	return slices.ContainsFunc(s.Instances, facts.InService)
})
