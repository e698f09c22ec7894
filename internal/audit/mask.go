package audit

import (
	"slices"

	"consul-auditor/internal/secret"
)

// mask hides the credentials in all that leaves the audit.
func (r *run) mask(masker *secret.Masker) {
	for at := range r.Found {
		r.Found[at].Finding = masker.Finding(r.Found[at].Finding)
		r.Found[at].Matter = ""
		// Symptoms are stored as digests that have no key.
		symptoms := slices.Clone(r.Found[at].Wait.Symptoms)
		for n := range symptoms {
			symptoms[n].ID = masker.ID(symptoms[n].ID)
		}
		r.Found[at].Wait.Symptoms = symptoms
	}
	for id, verdict := range r.Verdicts {
		verdict.Reason = masker.Text(verdict.Reason)
		r.Verdicts[id] = verdict
	}
	r.Report.Checked = masker.Texts(r.Report.Checked)
	r.Report.Unchecked = masker.Unchecked(r.Report.Unchecked)
	// Alarms quote the coverage.
	r.Coverage.Unreachable = masker.Text(r.Coverage.Unreachable)
	r.Coverage.Sites = slices.Clone(r.Coverage.Sites)
	for at := range r.Coverage.Sites {
		r.Coverage.Sites[at].Why = masker.Text(r.Coverage.Sites[at].Why)
	}
}
