package drift

import (
	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// ConfigEntryMissing is the rule config-entry-missing.
var ConfigEntryMissing = &audit.Rule{
	ID: "config-entry-missing", Severity: finding.Error, Requires: "specs", Needs: allSpecs,
	Summary: "An expected config entry is absent",
	Explanation: `Fires when a spec declares a config entry that no audited datacenter has. Names are compared in any case, as Consul does.

If entries of that kind could not be read, the audit is incomplete and the entry is not called missing.

Example: specs/web.hcl declares service-defaults/web, and somebody deletes the entry from Consul. That is an error.

Write the entry again, or take it out of the specs.`,
	Check: findMissingEntries, InPlan: finding.PlanAdd,
}

func findMissingEntries(in *audit.Input) audit.Result {
	result := audit.Result{Unchecked: unseenEntries(in.Facts)}
	for _, b := range in.ExpectedEntries {
		f := aboutEntry(b.Want, b.Scope, catalog.WriterUnknown)
		if b.WrongNamespace {
			result.NotChecked(in.Earlier(f.Finding), "it exists, but in another namespace or partition")
		}
		if len(b.Matches) > 0 || len(b.Sites) == 0 || len(b.Unseen) > 0 {
			continue
		}
		f.Expected = catalog.Text(f.Subject())
		f.Message = "the config entry does not exist"
		f.Advice, f.Fix = entryRepair(in.Facts, b.Want, b.Scope)
		f.Advice += orRetire
		result.Add(f)
	}
	return result
}
