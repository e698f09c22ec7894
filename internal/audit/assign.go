package audit

import (
	"cmp"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// Slot is what one expectation, or several alternatives for the same instances, got of a service.
type Slot struct {
	Alternatives []*spec.Service
	Count        spec.Range
	Instances    []*catalog.Instance
	Drifted      []Comparison
	// Selects is true if the service has an instance that the slot could take.
	Selects bool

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

type fit struct {
	slot *Slot
	Comparison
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

func fill(slots []*Slot, instances []*catalog.Instance) {
	byID := map[string][]*Slot{}
	var open []*Slot
	for _, s := range slots {
		if id := s.Alternatives[0].ID; id != nil && id.Known() {
			byID[id.String()] = append(byID[id.String()], s)
		} else {
			open = append(open, s)
		}
	}
	if len(slots) == 1 {
		slots[0].Instances = make([]*catalog.Instance, 0, len(instances))
	}
	var tied [][]fit
	var best []fit
	likely := indexSlots(open, instances)
	for _, i := range instances {
		best = bestFits(bestFits(best[:0], likely.candidates(i), i), byID[i.ID], i)
		if len(best) == 1 {
			best[0].take()
		} else if len(best) > 1 {
			tied = append(tied, slices.Clone(best))
		}
	}
	// An instance that fits several slots equally goes where it is needed most. Those with least choice go first.
	slices.SortStableFunc(tied, func(a, b []fit) int { return cmp.Compare(len(a), len(b)) })
	for _, fits := range tied {
		slices.MinFunc(fits, func(a, b fit) int { return cmp.Compare(a.slot.fullness(), b.slot.fullness()) }).take()
	}
}

// bestFits keeps, of best and the slots, those that the instance is nearest to.
func bestFits(best []fit, slots []*Slot, i *catalog.Instance) []fit {
	for _, s := range slots {
		if !selects(s.Alternatives[0], i) {
			continue
		}
		candidate := fit{slot: s}
		for at, e := range s.Alternatives {
			if differences := compareInstance(e, i); at == 0 || distance(differences) < distance(candidate.Differences) {
				candidate.Comparison = Comparison{i, e, differences}
			}
			if len(candidate.Differences) == 0 {
				break
			}
		}
		if s.Alternatives[0].ID != nil {
			s.named++
		}
		s.Selects = true
		s.met = s.met || len(candidate.Differences) == 0
		switch {
		case len(best) == 0 || distance(candidate.Differences) < distance(best[0].Differences):
			best = append(best[:0], candidate)
		case distance(candidate.Differences) == distance(best[0].Differences):
			best = append(best, candidate)
		}
	}
	return best
}

func (f fit) take() {
	f.slot.Instances = append(f.slot.Instances, f.Instance)
	if len(f.Differences) > 0 {
		f.slot.Drifted = append(f.slot.Drifted, f.Comparison)
	}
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
	return max(len(s.Instances), s.named) < s.Count.Min && (!s.met || s.Count != spec.AtLeastOne)
}
