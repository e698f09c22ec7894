package drift

import (
	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/finding"
)

// MetaDrift is the rule meta-drift.
var MetaDrift = &audit.Rule{
	ID: "meta-drift", Severity: finding.Warning, Requires: "specs", Needs: allSpecs,
	Announced: "after the hold; after 30 minutes if it may be a rollout",
	Summary:   "A meta key is absent, different or extra",
	Explanation: `Fires when a meta key that a spec declares is absent or has another value. There is one finding for each service and key.

A spec file allows further keys. Sources that declare all meta, such as a Nomad job, do not, except for the keys that a writer adds by itself, such as external-source.

Example: the spec says team: shop, and an instance has team: web. That is a warning on the field meta.team, and both teams hear of it.

Have the writer register it again, or correct the spec.`,
	Check: func(in *audit.Input) audit.Result {
		return reportDifferences(in, match.MetaDiffers, describeDifference)
	},
}
