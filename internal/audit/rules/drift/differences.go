package drift

import (
	"fmt"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/audit/rules/mesh"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
)

// fieldDrift gathers the instances of a service that differ in one field.
type fieldDrift struct {
	match.Difference
	expectation *spec.Service
	instances   []*catalog.Instance
	// settled is true if any of them cannot be put down to a rollout.
	settled bool
	// fromWhatRuns is true if any of them differs from what live Nomad runs, and not only from a file.
	fromWhatRuns bool
}

// reportDifferences reports one kind of difference: one finding for each service and field.
// describe gives the start of the message.
func reportDifferences(in *audit.Input, kind match.DifferenceKind, describe func(*match.Difference) string) audit.Result {
	var result audit.Result
	for _, s := range in.Services {
		for _, drift := range fieldDrifts(in.Facts, s, kind) {
			slices.SortFunc(drift.instances, catalog.CompareInstances)
			f := in.About(slices.Compact(drift.instances)...)
			f.Field = drift.Field
			f.Expected = drift.Expected
			f.Actual = drift.Actual
			f.Fitted = drift.Fitted()
			f.Source = drift.expectation.SourceOf(drift.Field)
			f.Message = fmt.Sprintf("%s on %d of %s", describe(&drift.Difference), f.Count, phrase.Count(len(s.Instances), "instance"))
			f.Advice = repairAdvice(f.Writer)
			switch {
			case f.Writer == catalog.WriterNomad && in.Workload.IntentFor(drift.expectation).IsRollingOut():
				f.Advice = "Nomad is still deploying the job. See whether its canaries wait to be promoted (nomad job status)."
			case f.Writer == catalog.WriterNomad:
				f.Advice = nomadAdvice(drift)
			case drift.expectation.Origin == spec.Kubernetes:
				f.Advice = rewriteAdvice(spec.Kubernetes) + orUpdate
			}
			allowForRevert(in, drift.expectation, &f)
			if !drift.settled {
				allowRollout(&f)
			}
			result.Add(f)
		}
	}
	return result
}

func fieldDrifts(facts *audit.Facts, s *match.Service, kind match.DifferenceKind) []*fieldDrift {
	var drifts []*fieldDrift
	var byField map[string]*fieldDrift
	for _, slot := range s.Slots {
		comparisons := slot.Drifted
		if kind == match.FieldDiffers {
			comparisons = append(undeclaredSettings(facts, slot), comparisons...)
		}
		for _, comparison := range comparisons {
			for _, d := range comparison.Differences {
				if d.Kind != kind {
					continue
				}
				if byField == nil {
					byField = map[string]*fieldDrift{}
				}
				drift := byField[d.Field]
				if drift == nil {
					drift = &fieldDrift{Difference: d, expectation: comparison.Expectation}
					byField[d.Field] = drift
					drifts = append(drifts, drift)
				}
				drift.instances = append(drift.instances, comparison.Instance)
				drift.fromWhatRuns = drift.fromWhatRuns || comparison.Expectation.Origin == spec.NomadLive
				drift.settled = drift.settled || !mayBeRollingOut(facts, comparison.Expectation)
			}
		}
	}
	return drifts
}

// undeclaredSettings finds what a sidecar has that neither its job nor a config entry gives it.
func undeclaredSettings(facts *audit.Facts, slot *match.Slot) (found []match.Comparison) {
	// Of several alternatives, another may declare it.
	if len(slot.Alternatives) > 1 || slot.Alternatives[0].Proxy == nil {
		return nil
	}
	want := slot.Alternatives[0]
	for _, i := range slot.Instances {
		// An agent that has failed leaves copies of entries that may be gone.
		if facts.Snapshot.Nodes[i.NodeKey()].AgentFailed() {
			continue
		}
		for _, u := range mesh.UndeclaredIn(facts, want, i) {
			if u.IsDrift() {
				difference := match.Difference{Kind: match.FieldDiffers, Field: u.Field(), Actual: u.Value(i)}
				found = append(found, match.Comparison{Instance: i, Expectation: want, Differences: []match.Difference{difference}})
			}
		}
	}
	return found
}

func describeDifference(d *match.Difference) string {
	switch {
	case d.Actual.Kind == catalog.AbsentValue:
		return d.Field + " is absent"
	case d.Expected.Kind == catalog.AbsentValue:
		return d.Field + " is not declared, but is set"
	case d.Actual.Kind == catalog.ListValue:
		return "the " + d.Field + " differ"
	}
	return d.Field + " differs"
}
