package audit

import (
	"maps"
	"slices"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// Why the plan leaves something out.
const (
	whyFileUnread = "the file that declared it cannot be read in full, so it is not known to be removed"
	whyMayNotRun  = "its spec does not say that it must run"
	whyNoPlace    = "its spec does not say where it would run"
	whyOtherFile  = "an earlier file has a job of the same name, and only that was applied"
	whyUnnamed    = "its name is known only in part, so only its tags and the ends of its upstreams were judged"
)

func (p *Plan) leaveOut(name, why string) { p.unjudged[why] = append(p.unjudged[why], name) }

// describePlan says what a proposed change may break unseen, and records what the audit of a later one needs.
func (r *run) describePlan() {
	if r.FromSnapshot {
		r.Report.Declared = declared(r.Facts)
	}
	if !r.BeforeMerge {
		return
	}
	if removals := r.Plan().removals; len(removals) > 0 {
		r.addUnchecked(finding.Unchecked{
			What: "whether Consul will lose " + namesOf(removals),
			Why:  "the plan assumes that what the specs no longer declare is also stopped or deleted",
		})
	}
	unjudged := r.Plan().unjudged
	for _, why := range slices.Sorted(maps.Keys(unjudged)) {
		r.addUnchecked(finding.Unchecked{What: "what a change to " + phrase.Names(unjudged[why]) + " would break", Why: why})
	}
}
