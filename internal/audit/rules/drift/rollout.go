package drift

import (
	"fmt"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/workload"
)

type allocationGroup struct {
	job  *spec.Job
	name string
}

// rollouts works out, for the groups that it is asked about, whether at least one allocation matches in full.
type rollouts struct {
	members  map[allocationGroup][]*match.ServiceBinding
	matching map[allocationGroup]bool
	// allocations tells of each allocation in a slot whether it is free of drift there. Many jobs may share a slot.
	allocations map[*match.Slot]map[string]bool
}

var rolloutsOf = audit.Shared(func(facts *audit.Facts) *rollouts {
	r := &rollouts{
		members: map[allocationGroup][]*match.ServiceBinding{}, matching: map[allocationGroup]bool{},
		allocations: map[*match.Slot]map[string]bool{},
	}
	for _, b := range facts.ExpectedServices {
		if job := b.Want.Job; job != nil && job.MayRollOut {
			group := allocationGroup{job, b.Want.Group}
			r.members[group] = append(r.members[group], b)
		}
	}
	return r
})

// mayBeRollingOut asks the scheduler. Without one, a job file's group may be if one of its allocations matches in full.
func mayBeRollingOut(facts *audit.Facts, e *spec.Service) bool {
	if intent := facts.Workload.IntentFor(e); intent.IsKnown() {
		return intent.IsRollingOut()
	}
	if e.Job == nil {
		return false
	}
	r, group := rolloutsOf(facts), allocationGroup{e.Job, e.Group}
	matches, known := r.matching[group]
	if !known {
		matches = r.hasFullMatch(r.members[group])
		r.matching[group] = matches
	}
	return matches
}

func (r *rollouts) hasFullMatch(bindings []*match.ServiceBinding) bool {
	for _, b := range bindings {
		for _, slot := range b.Slots {
			for allocation, isClean := range r.allocationsIn(slot) {
				if isClean && !slices.ContainsFunc(bindings, func(b *match.ServiceBinding) bool { return !r.satisfies(allocation, b) }) {
					return true
				}
			}
		}
		// An allocation that matches in full has each required service, so one of those is enough to look through.
		if b.Want.Count.Min > 0 {
			break
		}
	}
	return false
}

func (r *rollouts) satisfies(allocation string, b *match.ServiceBinding) bool {
	for _, slot := range b.Slots {
		if isClean, present := r.allocationsIn(slot)[allocation]; present {
			return isClean
		}
	}
	return b.Want.Count.Min == 0
}

func (r *rollouts) allocationsIn(slot *match.Slot) map[string]bool {
	if r.allocations[slot] == nil {
		isClean := make(map[string]bool, len(slot.Instances))
		for _, i := range slot.Instances {
			isClean[catalog.AllocationID(i.ID)] = true
		}
		for _, comparison := range slot.Drifted {
			isClean[catalog.AllocationID(comparison.Instance.ID)] = false
		}
		r.allocations[slot] = isClean
	}
	return r.allocations[slot]
}

// allowRollout makes a finding info until it has lasted longer than a deploy does.
func allowRollout(f *audit.Draft) {
	f.Wait = finding.Wait{For: audit.RolloutTime, Meanwhile: finding.ShownAsInfo}
	f.Message += "; this may be a rollout"
}

// askSchedulerAboutCount lets a live scheduler overrule a file on how many should run now.
func askSchedulerAboutCount(intent workload.Intent, registered int, f *audit.Draft) {
	wanted := intent.Wanted()
	switch {
	case registered == wanted, wanted == 0:
		f.Severity = finding.Info
		f.Message += fmt.Sprintf("; %s was scaled to %d", intent[0].Title, wanted)
		f.Advice = "If that is meant to last, update the count in the spec."
	case registered < wanted && intent.Unplaced() != "":
		f.Cause = intent[0].Title + " cannot be placed: " + intent.Unplaced()
		f.Message += "; " + f.Cause
	case registered < wanted, intent.IsRollingOut(), intent.IsShrinking():
		allowRollout(f)
	}
}
