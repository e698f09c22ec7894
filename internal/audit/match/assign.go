package match

import (
	"runtime"
	"slices"
	"sync"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// Slot is what one expectation, or several alternatives for the same instances, got of a service.
type Slot struct {
	Alternatives []*spec.Service
	Count        spec.Range
	Instances    []*catalog.Instance
	Drifted      []Comparison
	// ByAlternative shares the instances out, if there are several alternatives.
	ByAlternative map[*spec.Service][]*catalog.Instance
	// Selects is true if the service has an instance that the slot could take.
	Selects bool
	// Undecided is true if it took an instance without knowing which of its alternatives is meant for it.
	Undecided bool

	// met is true if an instance fits it in full.
	met bool
	// named counts the instances whose ID the slot names, whichever slot took them.
	named int
}

// Comparison is an instance held against the expectation that fits it best.
type Comparison struct {
	Instance    *catalog.Instance
	Expectation *spec.Service
	Differences []Difference
}

// assignAll gives each service its slots. It uses every core, since Consul has answered and they are idle.
func assignAll(services []*Service) {
	var workers sync.WaitGroup
	for share := range slices.Chunk(services, len(services)/runtime.GOMAXPROCS(0)+1) {
		workers.Go(func() {
			for _, s := range share {
				s.Slots = assign(s)
			}
		})
	}
	workers.Wait()
}

// assign holds each instance against the expectation that fits it best, once for each origin.
func assign(s *Service) []*Slot {
	var all []*Slot
	var done []spec.Origin
	for _, e := range s.Expected {
		if !slices.Contains(done, e.Origin) {
			done = append(done, e.Origin)
			slots := slotsOf(s.Expected, e.Origin)
			fill(slots, s.Instances)
			all = append(all, slots...)
		}
	}
	return all
}

func slotsOf(expected []*spec.Service, origin spec.Origin) (slots []*Slot) {
	type identity struct{ id, node string }
	shared := map[identity]*Slot{}
	for _, e := range expected {
		if e.Origin != origin {
			continue
		}
		var key identity
		if e.ID != nil {
			key = identity{e.ID.String(), e.Node}
		}
		s := shared[key]
		if s == nil {
			s = &Slot{Count: spec.Range{Min: e.Count.Min}}
			slots = append(slots, s)
			if e.ID != nil {
				shared[key] = s
			}
		}
		// Alternatives may be versions of one thing, or things that cannot be told apart: allow for both.
		s.Alternatives = append(s.Alternatives, e)
		s.Count = spec.Range{Min: min(s.Count.Min, e.Count.Min), Max: min(s.Count.Max, spec.Unbounded-e.Count.Max) + e.Count.Max}
	}
	return slots
}

// fullness is 0 below the slot's least count, 1 within its range and 2 at its most.
func (s *Slot) fullness() int {
	switch n := len(s.Instances); {
	case n < s.Count.Min:
		return 0
	case n < s.Count.Max:
		return 1
	}
	return 2
}

// Short reports too few instances. An entry that only asks for one is content with one that another entry took.
// So is one that names its instances: two specs, such as a plan and a state, may name the same one in different words.
func (s *Slot) Short() bool {
	if s.met && s.Count == spec.AtLeastOne {
		return false
	}
	return max(len(s.Instances), s.named) < s.Count.Min
}
