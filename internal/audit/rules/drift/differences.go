package drift

import (
	"fmt"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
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
			f.Source = sourceOf(drift.expectation, drift.Field)
			f.Message = fmt.Sprintf("%s on %d of %s", describe(&drift.Difference), f.Count, phrase.Count(len(s.Instances), "instance"))
			f.Advice = repairAdvice(f.Writer)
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
		for _, comparison := range slot.Drifted {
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
				drift.settled = drift.settled || !mayBeRollingOut(facts, comparison.Expectation)
			}
		}
	}
	return drifts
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
