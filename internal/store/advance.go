package store

import (
	"time"

	"consul-auditor/internal/finding"
)

// Advance moves each finding's life on by one audit. It dates the result's findings, adds those that were
// checked and are gone to r.Resolved, and returns the findings that are now open. It does not change open.
func Advance(r *finding.Result, open map[string]finding.Finding, now time.Time) map[string]finding.Finding {
	next := make(map[string]finding.Finding, len(r.Findings)+len(r.Waived))
	for _, findings := range [][]finding.Finding{r.Findings, r.Waived} {
		for at := range findings {
			f := &findings[at]
			f.Status, f.FirstSeen, f.LastSeen = finding.New, now, now
			if earlier, known := open[f.ID]; known {
				f.Status = finding.Ongoing
				if earlier.FirstSeen.Before(now) { // Not so if the clock stepped back.
					f.FirstSeen = earlier.FirstSeen
				}
			}
			next[f.ID] = *f
		}
	}
	for id, f := range open {
		if _, found := next[id]; found {
			continue
		}
		if !r.Coverage.Checked(&f) {
			next[id] = f
			continue
		}
		f.Status, f.ResolvedAt = finding.Resolved, now
		r.Resolved = append(r.Resolved, f)
	}
	finding.Sort(r.Resolved)
	return next
}
