package drift

import (
	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

type allocationGroup struct {
	job  *spec.Job
	name string
}

// matchingGroups holds the groups of job files of which at least one allocation matches in full.
var matchingGroups = audit.Shared(func(facts *audit.Facts) map[allocationGroup]bool {
	members := map[allocationGroup][]*audit.ServiceBinding{}
	for _, b := range facts.ExpectedServices {
		if job := b.Want.Job; job != nil && job.MayRollOut {
			group := allocationGroup{job, b.Want.Group}
			members[group] = append(members[group], b)
		}
	}
	matching := map[allocationGroup]bool{}
	for group, bindings := range members {
		matching[group] = hasFullMatch(bindings)
	}
	return matching
})

func mayBeRollingOut(facts *audit.Facts, e *spec.Service) bool {
	return e.Job != nil && matchingGroups(facts)[allocationGroup{e.Job, e.Group}]
}

func hasFullMatch(bindings []*audit.ServiceBinding) bool {
	required := 0
	carried := map[string]int{}
	drifted := map[string]bool{}
	for _, b := range bindings {
		weight := min(b.Want.Count.Min, 1)
		required += weight
		for _, slot := range b.Slots {
			for _, i := range slot.Instances {
				carried[catalog.AllocationID(i.ID)] += weight
			}
			for _, comparison := range slot.Drifted {
				drifted[catalog.AllocationID(comparison.Instance.ID)] = true
			}
		}
	}
	for allocation, services := range carried {
		if services >= required && !drifted[allocation] {
			return true
		}
	}
	return false
}

// allowRollout makes a finding info until it has lasted longer than a deploy does.
func allowRollout(in *audit.Input, f *audit.Draft) {
	earlier := in.Earlier(f.Finding)
	if earlier == nil || in.Now.Sub(earlier.FirstSeen) < audit.RolloutTime {
		f.Severity = finding.Info
		f.Message += "; another allocation matches, so this may be a rollout"
	}
}
