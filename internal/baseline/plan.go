package baseline

import (
	"cmp"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// MarkPlan says of each finding that the change to the specs has brought up what it means. It follows Mark.
func (b *Baseline) MarkPlan(r *finding.Result, rules []*audit.Rule) {
	actions := map[string]finding.PlanAction{}
	for _, rule := range rules {
		actions[rule.ID] = rule.InPlan
	}
	r.Baseline.IsPlan = true
	for at := range r.Findings {
		switch f := &r.Findings[at]; {
		case f.Baseline == finding.InBaseline:
		case f.Planned:
			f.Plan = finding.PlanBreak
		default:
			f.Plan = cmp.Or(actions[f.Rule], finding.PlanAlter)
		}
	}
	b.noteUnjudgedRemovals(r)
}

// noteUnjudgedRemovals owns up to what the audit could not take out of the planned catalog.
func (b *Baseline) noteUnjudgedRemovals(r *finding.Result) {
	if b.Declared == nil {
		r.Unchecked = append(r.Unchecked, finding.Unchecked{
			What: "what the change would break by removing a spec",
			Why:  "the baseline does not say what its specs declared; make it again with --from",
		})
		return
	}
	var entries []string
	for _, f := range r.Findings {
		isItsEntry := func(d finding.Declared) bool { return d.Scope == f.Scope && d.Kind == f.Kind && d.Name == f.Service }
		if f.Plan != finding.PlanRemove || f.Kind == "" {
			continue
		}
		if isWholeEntry := f.Field == "" && slices.ContainsFunc(b.Declared, isItsEntry); !isWholeEntry {
			entries = append(entries, f.Subject())
		}
	}
	if len(entries) > 0 {
		r.Unchecked = append(r.Unchecked, finding.Unchecked{
			What: "what the removals from " + phrase.Names(entries) + " would break",
			Why:  "only a config entry that a file declared whole is taken out of the plan",
		})
	}
}
