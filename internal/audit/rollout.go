package audit

import (
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// rolloutTime is how long a difference from a job file may be put down to a deploy.
const rolloutTime = 30 * time.Minute

type allocationGroup struct {
	job  *spec.Job
	name string
}

// mayBeRollingOut reports whether at least one allocation of the expectation's group matches its job file in full.
func (p *pass) mayBeRollingOut(e *spec.Service) bool {
	if e.Job == nil || !e.Job.MayRollOut {
		return false
	}
	if len(p.groups) == 0 {
		members := map[allocationGroup][]*claim{}
		for _, c := range p.claims {
			if c.Job != nil && c.Job.MayRollOut {
				group := allocationGroup{c.Job, c.Group}
				members[group] = append(members[group], c)
			}
		}
		for group, claims := range members {
			p.groups[group] = hasFullMatch(claims)
		}
	}
	return p.groups[allocationGroup{e.Job, e.Group}]
}

func hasFullMatch(claims []*claim) bool {
	required, carried, off := 0, map[string]int{}, map[string]bool{}
	for _, c := range claims {
		weight := min(c.Count.Min, 1)
		required += weight
		for _, slot := range c.slots {
			for _, i := range slot.instances {
				carried[catalog.AllocationID(i.ID)] += weight
			}
			for _, d := range slot.drifted {
				off[catalog.AllocationID(d.instance.ID)] = true
			}
		}
	}
	for allocation, services := range carried {
		if services >= required && !off[allocation] {
			return true
		}
	}
	return false
}

// allowRollout makes a finding info until it has lasted longer than a deploy does.
func (p *pass) allowRollout(rule string, f *finding.Finding) {
	f.Rule = rule
	if earlier, open := p.Memory.Open[f.Identify()]; !open || p.Now.Sub(earlier.FirstSeen) < rolloutTime {
		f.Severity = finding.Info
		f.Message += "; another allocation matches, so this may be a rollout"
	}
}
