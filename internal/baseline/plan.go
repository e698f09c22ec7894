package baseline

import (
	"cmp"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/finding"
)

// MarkPlan says of each finding that the change to the specs has brought up what it means. It follows Mark.
func (b *Baseline) MarkPlan(r *finding.Result, rules []*audit.Rule) {
	actions := map[string]finding.PlanAction{}
	for _, rule := range rules {
		actions[rule.ID] = rule.InPlan
	}
	r.Baseline.IsPlan = true
	if b.Declared == nil {
		r.Unchecked = append(r.Unchecked, finding.Unchecked{
			What: "what the change would break by removing a spec",
			Why:  "the baseline does not say what its specs declared; make it again with --from",
		})
	}
	for at := range r.Findings {
		switch f := &r.Findings[at]; {
		case f.Baseline == finding.InBaseline:
		case f.Planned:
			f.Plan = finding.PlanBreak
		default:
			f.Plan = cmp.Or(actions[f.Rule], finding.PlanAlter)
		}
	}
}
