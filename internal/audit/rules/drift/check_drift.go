package drift

import (
	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/finding"
)

// CheckDrift is the rule check-drift.
var CheckDrift = &audit.Rule{
	ID: "check-drift", Severity: finding.Warning, Requires: "specs", Needs: allSpecs,
	Waits:       "30m in a rollout",
	Summary:     "A declared health check is not registered",
	Explanation: `An instance without its check counts as passing, and gets traffic whatever state it is in. Checks are matched by ID or name. Their settings and status are not compared, and further checks are allowed.`,
	Check:       findAbsentChecks,
}

func findAbsentChecks(in *audit.Input) audit.Result {
	return reportDifferences(in, match.CheckAbsent, func(*match.Difference) string { return "a declared check is not registered" })
}
