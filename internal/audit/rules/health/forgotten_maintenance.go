package health

import (
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// ForgottenMaintenance is the rule forgotten-maintenance.
var ForgottenMaintenance = &audit.Rule{
	ID: "forgotten-maintenance", Severity: finding.Warning, Window: 12 * time.Hour,
	Announced: "after its window",
	Summary:   "A whole service has been in maintenance for a long time",
	Explanation: `Fires when every instance of a service has been in maintenance, by itself or with its node, for the whole window. The window counts from when the auditor first saw that, so separate scans need a state file. Until then the finding is pending.

Example: the only node of reports is put in maintenance at 18:00 and left so. A warning is announced at 06:00.

End the maintenance with consul maint -disable, or deregister the service if it is retired.`,
	Check: findForgottenMaintenance, SidecarFollows: true,
}

func findForgottenMaintenance(in *audit.Input) audit.Result {
	var result audit.Result
	for _, s := range in.Services {
		if slices.ContainsFunc(s.Instances, isInUse(in)) || !in.Snapshot.Coverage.SeesService(s.ServiceKey) {
			continue
		}
		f := in.About(s.Instances...)
		f.Wait.For = in.ForService(s.ServiceKey).Window
		f.Message = "the whole service is in maintenance, so Consul would " + sayHandsOutNone(s.Instances)
		f.Advice = "End it with consul maint -disable on the instances' agents, or deregister the service if it is retired."
		result.Add(f)
	}
	return result
}

func isInUse(in *audit.Input) func(*catalog.Instance) bool {
	return func(i *catalog.Instance) bool { return in.Snapshot.Health(i) != catalog.Maintenance }
}
