package audit

import (
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// Result is what one rule returns.
type Result struct {
	Findings []Draft
	// Checked says in a few words each what the rule covered, and Unchecked what it did not.
	Checked   []string
	Unchecked []finding.Unchecked
	// Skipped says why the rule could not look at all.
	Skipped string
	// Verify lists services of which a read by name would tell whether ACLs hide them.
	Verify []catalog.ServiceKey

	verdicts map[string]finding.Verdict
	lookedAt []*finding.Finding
}

// Add reports findings.
func (r *Result) Add(drafts ...Draft) { r.Findings = append(r.Findings, drafts...) }

// Note lists something that the rule says nothing about. It does not make the audit incomplete.
func (r *Result) Note(what, why string) {
	r.Unchecked = append(r.Unchecked, finding.Unchecked{What: what, Why: why})
}

// LookedAt says that the rule could judge an open finding, even if it is skipped as a whole.
func (r *Result) LookedAt(open *finding.Finding) { r.lookedAt = append(r.lookedAt, open) }

// NotChecked says that the subject of an open finding could not be judged. It has no effect if that is found again.
func (r *Result) NotChecked(open *finding.Finding, why string) {
	r.decide(open, finding.Verdict{Decision: finding.NotChecked, Reason: why})
}

// Drop says that an open finding is no longer asked about, although it was not found right.
func (r *Result) Drop(open *finding.Finding, why string) {
	r.decide(open, finding.Verdict{Decision: finding.NotAsked, Reason: why})
}

func (r *Result) decide(open *finding.Finding, verdict finding.Verdict) {
	if open == nil {
		return
	}
	if r.verdicts == nil {
		r.verdicts = map[string]finding.Verdict{}
	}
	r.verdicts[open.ID] = verdict
}
