package baseline_test

import (
	"testing"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/baseline"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/testenv"
)

func TestTheRemovalOfOneSourceIsListedAsNotChecked(t *testing.T) {
	rule := &audit.Rule{ID: "unexpected-config-entry", InPlan: finding.PlanRemove}
	earlier := baseline.Baseline{Declared: []finding.Declared{{Kind: "service-intentions", Name: "db"}}}
	for field, notes := range map[string]int{"": 0, "Sources[web]": 1} {
		result := &finding.Result{Findings: []finding.Finding{{ID: "a", Rule: rule.ID, Kind: "service-intentions", Service: "db", Field: field}}}
		earlier.Mark(result, true)
		earlier.MarkPlan(result, []*audit.Rule{rule})
		testenv.Same(t, len(result.Unchecked), notes)
	}
}
