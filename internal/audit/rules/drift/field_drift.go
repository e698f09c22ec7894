package drift

import (
	"consul-auditor/internal/audit"
	"consul-auditor/internal/finding"
)

// FieldDrift is the rule field-drift.
var FieldDrift = &audit.Rule{
	ID: "field-drift", Severity: finding.Error, Requires: "specs", Needs: allSpecs,
	Summary:     "Port, address, weights, kind, tag override or upstreams differ",
	Explanation: `One finding for each service and field. A field that the spec leaves out, or that is chosen at run time like a dynamic port, is not checked. Upstreams are compared by name and local port, in any order.`,
	Check: func(in *audit.Input) audit.Result {
		return reportDifferences(in, audit.FieldDiffers, describeDifference)
	},
}
