package drift

import (
	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/finding"
)

// FieldDrift is the rule field-drift.
var FieldDrift = &audit.Rule{
	ID: "field-drift", Severity: finding.Error, Requires: "specs", Needs: allSpecs,
	Waits:   "30m in a rollout",
	Summary: "Port, address, weights, kind, tag override or a proxy's routing differ",
	Explanation: `One finding for each service and field. A field that the spec leaves out, or that is chosen at run time like a dynamic port, is not checked.

A proxy's destination, local port and mode are compared, and connect.native. Upstreams are compared in any order, by name, local port, type, datacenter, peer, partition and namespace.`,
	Check: func(in *audit.Input) audit.Result {
		result := reportDifferences(in, match.FieldDiffers, describeDifference)
		result.SpareTranslated(in, "address", "port")
		result.NoteTranslated(in)
		return result
	},
}
