package report

import (
	"consul-auditor/internal/finding"
)

// fixes lists the commands below the table, each once and on one line, so that it can be copied whatever its length.
func (t terminal) fixes(findings []finding.Finding) {
	listed := map[string]bool{"": true}
	for i := range findings {
		f := &findings[i]
		if listed[f.Fix] {
			continue
		}
		listed[f.Fix] = true
		t.blank()
		t.add(prose(faint, "Fix for "+f.Rule+" on "+t.placed(f.Subject(), f.Scope)+":"))
		t.lines = append(t.lines, "  "+Printable(f.Fix))
	}
}
