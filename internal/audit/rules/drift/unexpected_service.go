package drift

import (
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// UnexpectedService is the rule unexpected-service.
var UnexpectedService = &audit.Rule{
	ID: "unexpected-service", Severity: finding.Info, Requires: "specs", Needs: allSpecs,
	Announced: "only under exhaustive, after the hold",
	Summary:   "No spec names a registered service",
	Explanation: `Fires for each registered service that no spec names. It is a warning if a spec file or the config sets exhaustive.

It leaves out Consul's and Nomad's own services, and those that --nomad or --kubernetes accounts for. It does not run without specs, or while one cannot be read.

Example: somebody registers coupons by hand. The report lists it as info, and nobody is told.

Add the service to a spec, or deregister it.`,
	Check: findUnexpectedServices, InPlan: finding.PlanRemove,
}

func findUnexpectedServices(in *audit.Input) audit.Result {
	var result audit.Result
	// A spec that could not be read may be the one that names it.
	cluster := in.Workload.Cluster()
	hidesRegistrations := cluster != nil && !cluster.Sees(spec.KindRegistration, "")
	if !in.HasSpecs() || !in.SpecsWhole || hidesRegistrations {
		for _, open := range in.Open {
			result.NotChecked(open, "no whole set of specs was read")
		}
		return result
	}
	// Consul's and Nomad's own instances need no spec, nor do those that a live scheduler answers for.
	needsSpec := func(i *catalog.Instance) bool {
		return !i.IsPlatform() && !in.Workload.AnswersFor(i)
	}
	isExhaustive := in.Specs.Exhaustive || in.Exhaustive
	for _, s := range in.Services {
		if len(s.Expected) > 0 || !slices.ContainsFunc(s.Instances, needsSpec) {
			continue
		}
		f := in.About(s.Instances...)
		f.Actual = catalog.Number(len(s.Instances))
		f.Message = "no spec names this service"
		f.Advice = "Add it to a spec (auditor init prints one), or deregister it."
		if isExhaustive && in.ForService(s.ServiceKey).Severity == 0 {
			f.Severity = finding.Warning
		}
		f.RestsOn(in.SpecSource())
		result.Add(f)
	}
	return result
}
