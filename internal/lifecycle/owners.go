package lifecycle

import (
	"slices"

	"consul-auditor/internal/finding"
)

// assignOwners comes before the waivers, which may select by owner. An owner is no part of a finding's ID,
// so one that changes hands goes on with its life.
func (s *step) assignOwners() {
	if s.OwnersOf == nil {
		return
	}
	for id, f := range s.Open {
		if s.found[id] == nil {
			f.Owner, _ = s.OwnersOf(f)
			continue
		}
		f.Owner, f.AlsoFor = s.OwnersOf(f)
		f.Affected = slices.Clone(f.Affected)
		for at := range f.Affected {
			s.addOwnerOf(&f.Affected[at], f)
		}
	}
}

// addOwnerOf is for a service that a rule itself says is hurt. Its owner gets the finding, unless another tells of the outage.
func (s *step) addOwnerOf(affected *finding.Affected, f *finding.Finding) {
	service := &finding.Finding{Scope: affected.Scope, Service: affected.Service}
	affected.Owner, _ = s.OwnersOf(service)
	service.Down = affected.Down
	isKnown := affected.Owner == "" || affected.Owner == f.Owner || slices.Contains(f.AlsoFor, affected.Owner)
	isUntoldOutage := affected.Down && !s.outages.any(service, isOpen)
	mustHear := isUntoldOutage || affected.CutOff
	if mustHear && !isKnown {
		f.AlsoFor = append(f.AlsoFor, affected.Owner)
	}
}

// listOwners follows the folding, which adds the affected services.
func (s *step) listOwners() {
	for _, findings := range []map[string]*finding.Finding{s.Open, s.Pending} {
		for _, f := range findings {
			f.Owners = nil
			add := func(owner string) {
				if owner != "" && !slices.Contains(f.Owners, owner) {
					f.Owners = append(f.Owners, owner)
				}
			}
			add(f.Owner)
			for _, owner := range f.AlsoFor {
				add(owner)
			}
			for _, affected := range f.Affected {
				if affected.Down {
					add(affected.Owner)
				}
			}
		}
	}
}
