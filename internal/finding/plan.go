package finding

import (
	"slices"

	"consul-auditor/internal/catalog"
)

// Party is a service that has a part in a fault. Source is set if a spec that is still to be applied gives it that part.
type Party struct {
	Service string `json:"service"`
	Source  Source `json:"source,omitzero"`
}

// mostPartiesCompared is well below the number of services at which a finding stops naming them.
const mostPartiesCompared = MaxInstances / 2

// Newcomers gives the parties that an earlier form of a fault did not have. It gives none if that is not known.
func Newcomers(parties, earlier []Party) []Party {
	if len(earlier) == 0 || len(earlier) > mostPartiesCompared {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(parties), func(party Party) bool {
		return slices.ContainsFunc(earlier, func(known Party) bool { return known.Service == party.Service })
	})
}

// PointAtFirst makes the finding point at the first of some parties that has a source, if there is one.
func (f *Finding) PointAtFirst(parties []Party) {
	if at := slices.IndexFunc(parties, func(party Party) bool { return party.Source.File != "" }); at >= 0 {
		f.Source = parties[at].Source
	}
}

// Declared is a service or a config entry of a snapshot that a spec file writes.
// An audit against the report that lists it can tell what has been taken out of the specs since.
type Declared struct {
	catalog.Scope
	// Kind is set for a config entry.
	Kind string `json:"kind,omitempty"`
	Name string `json:"name"`
	File string `json:"file"`
	// Instances is set if the file writes only some of the service's.
	Instances []Instance `json:"instances,omitempty"`
}
