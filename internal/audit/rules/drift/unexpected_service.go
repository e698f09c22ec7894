package drift

import (
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
)

// UnexpectedService is the rule unexpected-service.
var UnexpectedService = &audit.Rule{
	ID: "unexpected-service", Severity: finding.Info, Requires: "specs", Needs: allSpecs,
	Summary: "No spec names a registered service",
	Explanation: `Fires for each service that no spec names. It is a warning where a spec file or the config sets exhaustive.

It never fires for Consul's and Nomad's own services, without specs, or while a spec could not be read.`,
	Check: findUnexpectedServices,
}

func findUnexpectedServices(in *audit.Input) audit.Result {
	var result audit.Result
	// A spec that could not be read may be the one that names it.
	if !in.Specs.Given() || !in.SpecsWhole {
		for _, open := range in.Open {
			result.NotChecked(open, "no whole set of specs was read")
		}
		return result
	}
	// Consul's and Nomad's own instances need no spec, nor do those that live Nomad answers for.
	needsSpec := func(i *catalog.Instance) bool {
		return !i.IsPlatform() && (in.Specs.Allocations == nil || !audit.IsNomadTask(i.ID))
	}
	for _, s := range in.Services {
		if len(s.Expected) > 0 || !slices.ContainsFunc(s.Instances, needsSpec) {
			continue
		}
		f := in.About(s.Instances...)
		f.Actual = catalog.Number(len(s.Instances))
		f.Message = "no spec names this service"
		f.Advice = "Add it to a spec (auditor init prints one), or deregister it."
		if in.Severity == 0 && (in.Specs.Exhaustive || in.Exhaustive) {
			f.Severity = finding.Warning
		}
		if len(in.Specs.Files) > 0 {
			f.RestsOn(evidence.Specs)
		} else {
			f.RestsOn(evidence.Nomad)
		}
		result.Add(f)
	}
	return result
}
