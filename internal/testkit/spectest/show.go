package spectest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/workload"
)

// Show writes an unknown stretch as <label>, to tell it from a literal ${label}.
func Show(p spec.Pattern) string {
	if p.Known() {
		return p.String()
	}
	return strings.NewReplacer("${", "<", "}", ">").Replace(p.String())
}

// ShowTags writes expected tags on one line.
func ShowTags(tags *spec.Tags) string {
	if tags == nil {
		return "unchecked"
	}
	var items []string
	for _, item := range tags.Items {
		items = append(items, Show(item))
	}
	if tags.Open {
		items = append(items, "...")
	}
	return strings.Join(items, " | ")
}

// Verdicts lists the findings of at least a severity as "rule service field".
func Verdicts(set *spec.Set, snapshot *catalog.Snapshot, least finding.Severity) []string {
	return VerdictsIn(audittest.Run(audittest.Input{Specs: set, Snapshot: snapshot, Now: snapshot.Time}), least)
}

// LiveVerdicts is Verdicts for what a scheduler says.
func LiveVerdicts(view *workload.View, snapshot *catalog.Snapshot, least finding.Severity) []string {
	return VerdictsIn(audittest.Run(audittest.Input{Live: view, Snapshot: snapshot, Now: snapshot.Time}), least)
}

// VerdictsIn is Verdicts for a report.
func VerdictsIn(report *finding.Result, least finding.Severity) []string {
	found := []string{}
	for _, f := range report.Findings {
		// The recordings hold unexpanded variables, failing checks, idle upstreams and unchecked routes, and those rules need no spec.
		isBesideThePoint := slices.Contains([]string{"unexpanded-variable", "unhealthy-service", "dangling-reference", "rejected-route"}, f.Rule)
		if f.Severity >= least && !isBesideThePoint {
			found = append(found, strings.TrimSpace(fmt.Sprint(f.Rule, " ", f.Service, " ", f.Field)))
		}
	}
	slices.Sort(found)
	return found
}

// WantVerdicts compares what Verdicts gave.
func WantVerdicts(t *testing.T, got []string, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("findings (-want +got):\n%s", diff)
	}
}
