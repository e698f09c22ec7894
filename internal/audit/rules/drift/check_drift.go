package drift

import (
	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/finding"
)

// CheckDrift is the rule check-drift.
var CheckDrift = &audit.Rule{
	ID: "check-drift", Severity: finding.Warning, Requires: "specs", Needs: allSpecs,
	Announced: "after the hold; after 30 minutes if it may be a rollout",
	Summary:   "A declared health check is not registered",
	Explanation: `Fires when an instance lacks a health check that its spec declares. Consul hands out such an instance whatever state it is in.

Checks are matched by ID or name. Their settings and status are not compared, and further checks are allowed.

Example: the spec says checks: [ready], and an instance has no check of that name. That is a warning.

Register the instance again, with its check.`,
	Check: findAbsentChecks,
}

func findAbsentChecks(in *audit.Input) audit.Result {
	return reportDifferences(in, match.CheckAbsent, func(*match.Difference) string { return "a declared check is not registered" })
}
