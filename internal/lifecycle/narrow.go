package lifecycle

import (
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// Narrow gives the part of a report that is about what picks selects. A cause stays in it
// if it explains a finding that is selected: a service on a dead node must not pass for healthy.
func Narrow(whole *finding.Result, picks func(*finding.Finding) bool, ownerOf func(*finding.Finding) string) *finding.Result {
	r := *whole
	for _, list := range []*[]finding.Finding{&r.Findings, &r.Waived, &r.Resolved, &r.Dropped, &r.Pending} {
		*list = slices.DeleteFunc(slices.Clone(*list), func(f finding.Finding) bool { return !f.Concerns(picks) })
	}

	isOther := func(subject finding.Finding) bool {
		subject.Owner = ownerOf(&subject)
		return !picks(&subject)
	}
	r.Noisiest = slices.DeleteFunc(slices.Clone(r.Noisiest), func(n finding.Noise) bool {
		return isOther(finding.Finding{Scope: n.Scope, Service: n.Service})
	})
	for _, list := range []*[]catalog.Change{&r.Changes, &r.HealthChanges} {
		*list = slices.DeleteFunc(slices.Clone(*list), func(c catalog.Change) bool {
			return c.Type != catalog.Gap && isOther(finding.Finding{Scope: c.Scope, Kind: c.Kind, Service: c.Service, Node: c.Node})
		})
	}
	return &r
}
