package drift

import (
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// FieldDrift is the rule field-drift.
var FieldDrift = &audit.Rule{
	ID: "field-drift", Severity: finding.Error, Requires: "specs", Needs: allSpecs,
	Waits:   "30m in a rollout",
	Summary: "Port, address, weights, kind, tag override or a proxy's routing differ",
	Explanation: `One finding for each service and field. A field that the spec leaves out, or that is chosen at run time like a dynamic port, is not checked.

Named ports and connect.native are compared, and a proxy's destination, local port and mode. Upstreams are compared in any order, with where they lead, where they listen, their mesh gateway mode and their config. For a sidecar of Nomad's, so are bind_port and the exposed paths. What Consul copies into a proxy from config entries is not drift.`,
	Recheck: recheckWithDefaults,
	Check: func(in *audit.Input) audit.Result {
		result := reportDifferences(in, match.FieldDiffers, describeDifference)
		result.SpareTranslated(in, "address", "port")
		result.NoteTranslated(in)
		return result
	},
}

// recheckWithDefaults also reads the config entries, which may have supplied a setting of a proxy.
func recheckWithDefaults(f *finding.Finding) catalog.Recheck {
	recheck := audit.RecheckSubject(f)
	recheck.Entries = f.Field == catalog.FieldExposed || strings.HasPrefix(f.Field, catalog.FieldUpstreams+".")
	return recheck
}
