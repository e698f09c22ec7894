package audit

import (
	"cmp"

	"consul-auditor/internal/secret"
)

// mask hides the credentials in all that leaves the audit.
func (r *run) mask(masker *secret.Masker) {
	for at := range r.Found {
		f := &r.Found[at]
		owner := cmp.Or(f.Service, f.Node)
		maskValue := masker.Value
		if f.Kind != "" {
			maskValue = masker.EntryValue
		}
		f.Expected = maskValue(owner, f.Field, f.Expected)
		f.Actual = maskValue(owner, f.Field, f.Actual)
		f.Message = masker.Text(f.Message)
		f.Advice = masker.Text(f.Advice)
	}
	for id, verdict := range r.Verdicts {
		verdict.Reason = masker.Text(verdict.Reason)
		r.Verdicts[id] = verdict
	}
	for at := range r.Report.Unchecked {
		u := &r.Report.Unchecked[at]
		u.What = masker.Text(u.What)
		u.Why = masker.Text(u.Why)
	}
	// Alarms quote the coverage.
	r.Coverage.Unreachable = masker.Text(r.Coverage.Unreachable)
	r.Coverage.Sites = append(r.Coverage.Sites[:0:0], r.Coverage.Sites...)
	for at := range r.Coverage.Sites {
		r.Coverage.Sites[at].Why = masker.Text(r.Coverage.Sites[at].Why)
	}
}
