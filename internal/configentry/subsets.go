package configentry

import (
	"cmp"
	"maps"
	"slices"

	"consul-auditor/internal/catalog"
)

// SubsetTargets lists where a router, splitter or resolver names a subset of a service in its own partition.
// Each has its Service set.
func SubsetTargets(e *catalog.Entry) []Reference { return ReadRouting(e).subsetTargets() }

func (r *Routing) subsetTargets() []Reference {
	var targets []Reference
	for _, to := range r.allReferences() {
		if to.Subset != "" && to.Peer == "" && to.Partition == "" {
			to.Service = cmp.Or(to.Service, r.Name)
			targets = append(targets, to)
		}
	}
	return targets
}

// allReferences includes the failover targets.
func (r *Routing) allReferences() []Reference {
	all := slices.Clip(r.References)
	for _, subset := range slices.Sorted(maps.Keys(r.Failover)) {
		all = append(all, r.Failover[subset]...)
	}
	return all
}

// Subsets are those that a resolver accepts.
type Subsets struct{ resolver *Routing }

// SubsetsOf reads a resolver.
func SubsetsOf(resolver *catalog.Entry) Subsets { return Subsets{ReadRouting(resolver)} }

// Has is also true of any name where the resolver redirects, since another then answers.
func (s Subsets) Has(name string) bool {
	return len(s.resolver.References) > 0 || s.resolver.defines(name)
}

// defines takes nil for a service that has no resolver.
func (r *Routing) defines(subset string) bool {
	if r == nil {
		return false
	}
	_, defined := r.Filters[subset]
	return defined
}
