package report

import (
	"consul-auditor/internal/finding"
)

const (
	knownTitle  = "Already in the baseline"
	absentTitle = "Only in the baseline"
)

// splitKnown parts the findings that an earlier report had just so from the others.
func splitKnown(findings []finding.Finding) (others, known []finding.Finding) {
	if len(findings) == 0 || findings[0].Baseline == "" {
		return findings, nil
	}
	for _, f := range findings {
		if f.Baseline == finding.InBaseline {
			known = append(known, f)
		} else {
			others = append(others, f)
		}
	}
	return others, known
}

// sinceBaseline says how a finding compares with an earlier report, or is "".
func sinceBaseline(f *finding.Finding) string {
	if f.Baseline == finding.ChangedSinceBaseline {
		return "no worse, with another expected value"
	}
	return string(f.Baseline)
}

func countExcused(r *finding.Result) (n int) {
	for i := range r.Findings {
		if r.Findings[i].Baseline.Excuses() {
			n++
		}
	}
	return n
}

func absentSinceBaseline(r *finding.Result) []string {
	if r.Baseline == nil {
		return nil
	}
	var texts []string
	for _, f := range r.Baseline.Absent {
		texts = append(texts, joinSet(" ", f.Rule, "on", f.Subject, f.Field))
	}
	return texts
}
