package report

import (
	"fmt"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// planPart is the findings that mean one thing for a change to the specs.
type planPart struct {
	action       finding.PlanAction
	title, count string
	findings     []finding.Finding
}

func isPlan(r *finding.Result) bool { return r.Baseline != nil && r.Baseline.IsPlan }

// splitPlan parts what a change would break from what it is meant to do.
func splitPlan(findings []finding.Finding) (broken []finding.Finding, parts []planPart) {
	parts = []planPart{
		{action: finding.PlanAdd, title: "Adds", count: "to add"},
		{action: finding.PlanAlter, title: "Alters", count: "to alter"},
		{action: finding.PlanRemove, title: "No longer declares", count: "to remove"},
	}
	for _, f := range findings {
		if at := slices.IndexFunc(parts, func(p planPart) bool { return p.action == f.Plan }); at >= 0 {
			parts[at].findings = append(parts[at].findings, f)
		} else {
			broken = append(broken, f)
		}
	}
	return broken, parts
}

// planVerdict counts services and entries, however many of their fields change.
func planVerdict(r *finding.Result) (string, style) {
	changes, _ := splitKnown(r.Findings)
	broken, parts := splitPlan(changes)
	var counts []string
	for _, part := range parts {
		subjects := map[string]bool{}
		for _, f := range part.findings {
			subjects[f.Subject()] = true
		}
		counts = append(counts, phrase.Number(len(subjects))+" "+part.count)
	}
	faults, _ := splitInfo(broken)
	_, tone := verdict(r.Complete, len(faults), 0, 0)
	text := strings.Join(counts, ", ") + "; it would break nothing that was checked"
	if len(faults) > 0 {
		text = strings.Join(counts, ", ") + "; it would cause " + phrase.Count(len(faults), "fault")
	}
	if !r.Complete {
		text = "incomplete; " + text
	}
	return "Plan: " + text, tone
}

// planLines gives one line for each change, from what runs to what is declared.
func (n namer) planLines(part planPart) []string {
	lines := make([]string, len(part.findings))
	for at := range part.findings {
		f := &part.findings[at]
		lines[at] = n.placed(f.Subject(), f.Scope)
		if part.action == finding.PlanAlter {
			lines[at] = joinSet(" ", lines[at], f.Field) + ": " + planChange(f)
		}
		if f.Source.File != "" {
			lines[at] += " (" + f.Source.String() + ")"
		}
	}
	return lines
}

// maxPlanValue is in characters.
const maxPlanValue = 120

func planChange(f *finding.Finding) string {
	if f.Expected.Kind == catalog.AbsentValue && f.Actual.Kind == catalog.AbsentValue {
		return f.Message
	}
	before, after := f.Actual, f.Expected
	if before.Kind == catalog.ListValue && after.Kind == catalog.ListValue {
		lost, gained := without(before.List, after.List), without(after.List, before.List)
		if len(lost)+len(gained) > 0 {
			before, after = catalog.List(lost), catalog.List(gained)
		}
	}
	return fmt.Sprintf("from %.*s to %.*s", maxPlanValue, before, maxPlanValue, after)
}

func without(items, others []string) []string {
	return slices.DeleteFunc(slices.Clone(items), func(item string) bool { return slices.Contains(others, item) })
}
