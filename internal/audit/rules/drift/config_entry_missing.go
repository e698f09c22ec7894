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
	Explanation: `Fires when a Consul file, a Terraform resource, a consul-k8s resource or the job of a running Nomad gateway declares a config entry and no datacenter that was scanned has it. Names are compared without regard to case, as in Consul.

If that kind of entry could not be read, or ACLs may hide it, the audit is incomplete and the entry is not called missing. An entry that is in another namespace or partition is namespace-drift instead.`,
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
