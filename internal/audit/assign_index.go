package audit

import (
	"slices"
	"strconv"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// Up to this many, trying every slot costs less than an index.
const fewSlots = 8

// trait is a value in a field, which an instance either has or has not.
type trait struct{ field, key, value string }

// slotIndex spares holding each instance against each of a service's many entries.
type slotIndex struct {
	slots []*Slot
	// byTrait gives the places of the slots by the rarest trait that each demands, and others those that demand none.
	byTrait map[trait][]int
	others  []int
}

func indexSlots(slots []*Slot, instances []*catalog.Instance) slotIndex {
	x := slotIndex{slots: slots}
	if len(slots) <= fewSlots {
		return x
	}
	demands, wanted := make([][]trait, len(slots)), map[trait]int{}
	for at, s := range slots {
		// Only a slot that selects every instance can be passed over without its being missed.
		if e := s.Alternatives[0]; e.ID == nil && e.Node == "" {
			demands[at] = demandedTraits(e)
			s.Selects = len(instances) > 0
		}
		for _, t := range demands[at] {
			wanted[t]++
		}
	}
	x.byTrait = map[trait][]int{}
	for at, traits := range demands {
		if len(traits) == 0 {
			x.others = append(x.others, at)
			continue
		}
		rarest := slices.MinFunc(traits, func(a, b trait) int { return wanted[a] - wanted[b] })
		x.byTrait[rarest] = append(x.byTrait[rarest], at)
	}
	return x
}

// candidates leaves out slots that the instance does not fit in full, provided that it does fit another.
func (x slotIndex) candidates(i *catalog.Instance) []*Slot {
	if len(x.byTrait) == 0 {
		return x.slots
	}
	places := slices.Concat(x.others, x.byTrait[trait{field: "port", value: strconv.Itoa(i.Port)}], x.byTrait[trait{field: "address", value: i.Address}])
	for _, tag := range i.Tags {
		places = append(places, x.byTrait[trait{field: "tags", value: tag}]...)
	}
	for key, value := range i.Meta {
		places = append(places, x.byTrait[trait{"meta", key, value}]...)
	}
	slices.Sort(places)
	var likely []*Slot
	for _, at := range slices.Compact(places) {
		likely = append(likely, x.slots[at])
	}
	if slices.ContainsFunc(likely, func(s *Slot) bool {
		return selects(s.Alternatives[0], i) && len(compareInstance(s.Alternatives[0], i)) == 0
	}) {
		return likely
	}
	return x.slots
}

// demandedTraits lists traits without which no instance matches the expectation.
func demandedTraits(e *spec.Service) (traits []trait) {
	add := func(field, key string, value spec.Pattern) {
		if value.Known() {
			traits = append(traits, trait{field, key, value.String()})
		}
	}
	if e.Port != nil {
		add("port", "", spec.Literal(strconv.Itoa(*e.Port)))
	}
	if e.Address != nil {
		add("address", "", *e.Address)
	}
	if e.Canary != nil {
		return traits
	}
	for key, value := range e.Meta.Values {
		add("meta", key, value)
	}
	if e.Tags != nil && len(e.Roles) == 0 && (e.TagOverride == nil || !*e.TagOverride) {
		for _, tag := range e.Tags.Items {
			add("tags", "", tag)
		}
	}
	return traits
}
