package drift

import (
	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/finding"
)

// TagDrift is the rule tag-drift.
var TagDrift = &audit.Rule{
	ID: "tag-drift", Severity: finding.Error, Requires: "specs", Needs: allSpecs,
	Waits:   "30m in a rollout",
	Summary: "An instance's tags differ from the spec's",
	Explanation: `Compares tags as a multiset: a tag that is lacking, extra or repeated another number of times is drift. Null and empty are the same. Tags are not compared where the spec turns enable_tag_override on, and role tags are left out.

With Nomad job files, this and every other difference is info while at least one allocation of the group matches in full, since a file cannot say what is in mid-deploy. It takes its usual severity after 30 minutes, or when none matches. With --nomad or --kubernetes, the scheduler says whether a deploy is under way, and whether it has reverted one.`,
	Check: func(in *audit.Input) audit.Result { return reportDifferences(in, match.TagsDiffer, describeDifference) },
}
