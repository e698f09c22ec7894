package inventory

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/report"
)

// Route says who hears of some findings.
type Route struct {
	// Findings describes which are meant.
	Findings    string           `json:"findings"`
	MinSeverity finding.Severity `json:"min_severity"`
	To          []string         `json:"to"`
	Source      finding.Source   `json:"source,omitzero"`
}

func writeRouting(w io.Writer, routing []Route) {
	for _, r := range routing {
		text := fmt.Sprintf("route %s, from %s: %s", r.Findings, r.MinSeverity, cmp.Or(strings.Join(r.To, ", "), "no Slack destination"))
		if r.Source.Line > 0 {
			text += " (" + r.Source.String() + ")"
		}
		fmt.Fprintln(w, report.Printable(text))
	}
}
