// Package rulebook shows the table of rules: in a terminal, as JSON, and as the manual's page.
package rulebook

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/mitchellh/go-wordwrap"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/report"
)

const (
	width = 80
	// summaryColumn is where a summary starts in the list.
	summaryColumn = 33

	pageIntroduction = `# Rules

<!-- Generated from the rule table by "make generate". -->

` + "`auditor rules ID`" + ` prints a rule's section. The table and the examples assume the default settings, which the
[config file](configuration.md#rules-and-waivers) can change. [Alerts](alerts.md) explains the hold, owners, and how one finding explains another.

- A rule that needs *specs* takes them from files, from live Nomad or from live Kubernetes.
- A *threshold* is a number of events within the rule's *window*. Such [counts are lower bounds](how-it-works.md#what-it-cannot-see).
- "Worse" says how a finding is measured, for [a further alert](alerts.md#after-the-first-alert) and for [a baseline](pull-requests.md#baselines).

| Rule | Default | Fires when | Announced | To |
| --- | --- | --- | --- | --- |
`
)

var errFormat = errors.New("--format must be table, json or markdown")

type entry struct {
	ID          string           `json:"id"`
	Severity    finding.Severity `json:"severity"`
	Summary     string           `json:"summary"`
	Explanation string           `json:"explanation"`
	Announced   string           `json:"announced"`
	To          string           `json:"to"`
	Threshold   int              `json:"threshold,omitempty"`
	Window      string           `json:"window,omitempty"`
}

func entryOf(rule *audit.Rule) entry {
	e := entry{ID: rule.ID, Severity: rule.Severity, Summary: summary(rule), Explanation: rule.Explanation, Threshold: rule.Threshold}
	e.Announced, e.To = announced(rule), audience(rule)
	if rule.Window > 0 {
		e.Window = phrase.Duration(rule.Window)
	}
	return e
}

func summary(rule *audit.Rule) string { return strings.TrimSuffix(rule.Summary, ".") }

// announced says how soon a rule's findings are, with the default settings.
func announced(rule *audit.Rule) string {
	switch {
	case rule.Announced != "":
		return rule.Announced
	case rule.Severity == finding.Info:
		return "only where it is more than info"
	}
	return "after the hold"
}

func audience(rule *audit.Rule) string {
	text := "its owner"
	if rule.Outage {
		text += " (even if another finding explains it)"
	}
	switch {
	case rule.AlsoTells != "":
		text += ", and " + rule.AlsoTells
	case rule.Explains.Failures, rule.Explains.Removals:
		text += ", and the owners of the outages that it explains"
	}
	return text
}

func sayAnnouncement(rule *audit.Rule) string {
	return "Announced: " + announced(rule) + ". To: " + audience(rule) + "."
}

var worsenings = map[finding.Worsening]string{
	finding.ByCount:    "Worse with a higher count.",
	finding.ByDistance: "Worse when further from the expected number.",
	finding.ByRepeats:  "Worse with more repeats.",
}

func facts(rule *audit.Rule) string {
	text := "Severity: " + rule.Severity.String() + "."
	text += " " + worsenings[rule.Worsens]
	if rule.Threshold > 0 {
		text += fmt.Sprintf(" Threshold: %d.", rule.Threshold)
	}
	if rule.Window > 0 {
		text += " Window: " + phrase.Duration(rule.Window) + "."
	}
	return text + " Needs " + cmp.Or(rule.Requires, "no spec") + "."
}

// List writes all the rules. As Markdown it is the manual's page.
func List(w io.Writer, format report.Format, rules []*audit.Rule) error {
	var text strings.Builder
	switch format {
	case report.JSON:
		var entries []entry
		for _, rule := range rules {
			entries = append(entries, entryOf(rule))
		}
		return json.NewEncoder(w).Encode(entries)
	case report.Table:
		for _, rule := range rules {
			wrapped := wordwrap.WrapString(summary(rule)+". "+sayAnnouncement(rule), width-summaryColumn)
			fmt.Fprintf(&text, "%-23s %-8s %s\n", rule.ID, rule.Severity, strings.ReplaceAll(wrapped, "\n", "\n"+strings.Repeat(" ", summaryColumn)))
		}
		text.WriteString("\nauditor rules ID explains one.\n")
	case report.Markdown:
		text.WriteString(pageIntroduction)
		for _, rule := range rules {
			fmt.Fprintf(&text, "| [`%s`](#%[1]s) | %s | %s | %s | %s |\n",
				rule.ID, rule.Severity, markdown(summary(rule)), announced(rule), audience(rule))
		}
		for _, rule := range rules {
			text.WriteString("\n" + section(rule))
		}
	default:
		return errFormat
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// Explain writes one rule in full.
func Explain(w io.Writer, format report.Format, rule *audit.Rule) (err error) {
	switch format {
	case report.JSON:
		err = json.NewEncoder(w).Encode(entryOf(rule))
	case report.Table:
		_, err = fmt.Fprintln(w, wordwrap.WrapString(rule.ID+": "+summary(rule)+"\n"+facts(rule)+"\n"+sayAnnouncement(rule)+"\n\n"+rule.Explanation, width))
	case report.Markdown:
		_, err = io.WriteString(w, section(rule))
	default:
		err = errFormat
	}
	return err
}

func section(rule *audit.Rule) string {
	return "## " + rule.ID + "\n\n" + markdown(summary(rule)+". "+facts(rule)+"\n\n"+rule.Explanation) + "\n"
}

var markdown = strings.NewReplacer("$", `\$`, "<", `\<`, "*", `\*`).Replace
