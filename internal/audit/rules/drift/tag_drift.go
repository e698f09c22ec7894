package drift

import (
	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/finding"
)

// TagDrift is the rule tag-drift.
var TagDrift = &audit.Rule{
	ID: "tag-drift", Severity: finding.Error, Requires: "specs", Needs: allSpecs,
	Announced: "after the hold; after 30 minutes if it may be a rollout",
	Summary:   "An instance's tags differ from the spec's",
	Explanation: `Fires when an instance lacks a tag that its spec has, has one that the spec lacks, or has one a different number of times. Tags are not compared under enable_tag_override, and role tags are left out.

During a rollout, this and every other difference from a job file is info for up to 30 minutes. With --nomad or --kubernetes, the scheduler says whether a rollout is under way. With job files alone, one is assumed while at least one allocation of the group matches the file in full.

Example: the spec says [grpc, pci], and one instance has [grpc, debug]. That is an error, which names the instance and the line of the spec.

Have the writer register it again, or correct the spec. The finding's advice says how for Nomad, Terraform, consul-k8s and an agent.`,
	Check: func(in *audit.Input) audit.Result { return reportDifferences(in, match.TagsDiffer, describeDifference) },
}
