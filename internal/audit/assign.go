package audit

import (
	"cmp"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// slot is what one expectation, or several alternatives for the same instances, got of a service.
type slot struct {
	alternatives []*spec.Service
	count        spec.Range
	instances    []*catalog.Instance
	// claimed is true if the service has an instance that the slot could take, and met if one fits it in full.
	claimed, met bool
	// named counts the instances whose ID the slot names, whichever slot took them.
	named   int
	drifted []drifted
}

// drifted is an instance that differs from the expectation that fits it best.
type drifted struct {
	instance    *catalog.Instance
	expectation *spec.Service
	differences []difference
}

type fit struct {
	slot *slot
	drifted
}

// assign holds each instance against the expectation that fits it best, once for each origin.
func assign(s *service) []*slot {
	var all []*slot
	var done []spec.Origin
	for _, e := range s.expected {
		if !slices.Contains(done, e.Origin) {
			done = append(done, e.Origin)
			slots := slotsOf(s.expected, e.Origin)
			fill(slots, s.instances)
			all = append(all, slots...)
		}
	}
	return all
}

func slotsOf(expected []*spec.Service, origin spec.Origin) (slots []*slot) {
	type identity struct{ id, node string }
	shared := map[identity]*slot{}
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
			s = &slot{count: spec.Range{Min: e.Count.Min}}
			if slots = append(slots, s); e.ID != nil {
				shared[key] = s
			}
		}
		// Alternatives may be versions of one thing, or things that cannot be told apart: allow for both.
		s.alternatives = append(s.alternatives, e)
		s.count = spec.Range{Min: min(s.count.Min, e.Count.Min), Max: min(s.count.Max, spec.Unbounded-e.Count.Max) + e.Count.Max}
	}
	return slots
}

func fill(slots []*slot, instances []*catalog.Instance) {
	byID := map[string][]*slot{}
	var open []*slot
	for _, s := range slots {
		if id := s.alternatives[0].ID; id != nil && id.Known() {
			byID[id.String()] = append(byID[id.String()], s)
		} else {
			open = append(open, s)
		}
	}
	if len(slots) == 1 {
		slots[0].instances = make([]*catalog.Instance, 0, len(instances))
	}
	var torn [][]fit
	var best []fit
	likely := indexSlots(open, instances)
	for _, i := range instances {
		best = bestFits(bestFits(best[:0], likely.candidates(i), i), byID[i.ID], i)
		if len(best) == 1 {
			best[0].take()
		} else if len(best) > 1 {
			torn = append(torn, slices.Clone(best))
		}
	}
	// An instance that fits several slots equally goes where it is needed most. Those with least choice go first.
	slices.SortStableFunc(torn, func(a, b []fit) int { return cmp.Compare(len(a), len(b)) })
	for _, fits := range torn {
		slices.MinFunc(fits, func(a, b fit) int { return cmp.Compare(a.slot.fullness(), b.slot.fullness()) }).take()
	}
}

// bestFits keeps, of best and the slots, those that the instance is nearest to.
func bestFits(best []fit, slots []*slot, i *catalog.Instance) []fit {
	for _, s := range slots {
		if !claims(s.alternatives[0], i) {
			continue
		}
		candidate := fit{slot: s}
		for at, e := range s.alternatives {
			if differences := compareInstance(e, i); at == 0 || distance(differences) < distance(candidate.differences) {
				candidate.drifted = drifted{i, e, differences}
			}
			if len(candidate.differences) == 0 {
				break
			}
		}
		if s.alternatives[0].ID != nil {
			s.named++
		}
		s.claimed, s.met = true, s.met || len(candidate.differences) == 0
		switch {
		case len(best) == 0 || distance(candidate.differences) < distance(best[0].differences):
			best = append(best[:0], candidate)
		case distance(candidate.differences) == distance(best[0].differences):
			best = append(best, candidate)
		}
	}
	return best
}

func (f fit) take() {
	f.slot.instances = append(f.slot.instances, f.instance)
	if len(f.differences) > 0 {
		f.slot.drifted = append(f.slot.drifted, f.drifted)
	}
}

// fullness is 0 below the slot's least count, 1 within its range and 2 at its most.
func (s *slot) fullness() int {
	switch n := len(s.instances); {
	case n < s.count.Min:
		return 0
	case n < s.count.Max:
		return 1
	}
	return 2
}

// short reports too few instances. An entry that only asks for one is content with one that another entry took.
// So is one that names its instances: two specs, such as a plan and a state, may name the same one in different words.
func (s *slot) short() bool {
	return max(len(s.instances), s.named) < s.count.Min && (!s.met || s.count != spec.AtLeastOne)
}
