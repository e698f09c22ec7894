package drift

import (
	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/finding"
)

// MetaDrift is the rule meta-drift.
var MetaDrift = &audit.Rule{
	ID: "meta-drift", Severity: finding.Warning, Requires: "specs", Needs: allSpecs,
	Waits:       "30m in a rollout",
	Summary:     "A meta key is absent, different or extra",
	Explanation: `One finding for each service and key. A spec file checks only the keys that it lists. Sources that declare all meta also report extra keys, except those that a writer adds by itself, such as external-source.`,
	Check: func(in *audit.Input) audit.Result {
		return reportDifferences(in, match.MetaDiffers, describeDifference)
	},
}
