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
	Announced: "after the hold; after 30 minutes if it may be a rollout",
	Summary:   "Port, address, weights, kind, tag override or a proxy's routing differ",
	Explanation: `Fires when an instance differs from its spec in port, named ports, address, weights, kind, enable_tag_override or connect.native. For a proxy it also compares the destination, local port, mode and upstreams. There is one finding for each service and field.

A field that the spec leaves out, or that is known only at run time, is not compared. What Consul copies into a proxy from config entries is not drift.

Example: the spec says port: 8080, and an instance is registered on 8081. That is an error on the field port.

Have the writer register it again, or correct the spec.`,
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
