package health

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

const repairAdvice = "Repair what the failing checks report. Consul's UI has their whole output."

// sayFailingChecks ends a message with the checks that keep some instances from passing, each with Consul's reason.
func sayFailingChecks(in *audit.Input, f *audit.Draft, instances []*catalog.Instance) {
	const named = 3
	var texts []string
	for _, i := range instances[:min(len(instances), finding.MaxInstances)] {
		for _, c := range in.Snapshot.FailingChecks(i) {
			text := strconv.Quote(strings.ReplaceAll(in.Masker.Text(cmp.Or(c.Name, c.ID)), `"`, "'"))
			if c.Reason != "" {
				text += " (" + c.Reason + ")"
			}
			texts = append(texts, text)
			f.CheckOutput = cmp.Or(f.CheckOutput, c.Output)
		}
	}
	// A check that gives a reason on one instance is not named again without one.
	slices.Sort(texts)
	texts = slices.Compact(texts)
	for at := len(texts) - 1; at > 0; at-- {
		if strings.HasPrefix(texts[at], texts[at-1]+" (") {
			texts = slices.Delete(texts, at-1, at)
		}
	}
	if len(texts) > named {
		texts = append(texts[:named], "and others")
	}
	if len(texts) > 0 {
		f.Message += "; failing: " + strings.Join(texts, ", ")
	}
}

func sayHandsOutNone(instances []*catalog.Instance) string {
	if len(instances) == 1 {
		return "not hand out its only instance"
	}
	return "hand out none of its " + phrase.Count(len(instances), "instance")
}
