package match

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// fit is an instance held against one slot.
type fit struct {
	slot *Slot
	Comparison
	undecided bool
}

// filler shares a service's instances out among the slots of one origin.
type filler struct {
	// open are the slots that any instance may go to. Each has one expectation, which is in index.
	open  []*Slot
	index *expectationIndex
	// byIDEnding holds the other slots by how an ID must end, and endingLengths has each length of such an ending.
	byIDEnding    map[string][]*Slot
	endingLengths []int
	choices       map[*Slot]*choice
	// needy and roomy are the places in open before which no slot is short, and none has room.
	needy, roomy int
	best         []fit
}

func newFiller(slots []*Slot) *filler {
	f := &filler{}
	var expectations []*spec.Service
	for _, s := range slots {
		e := s.Alternatives[0]
		if e.ID == nil && e.Node == "" {
			f.open = append(f.open, s)
			expectations = append(expectations, e)
			continue
		}
		if f.byIDEnding == nil {
			f.byIDEnding = map[string][]*Slot{}
			f.choices = map[*Slot]*choice{}
		}
		ending := knownEnding(e.ID)
		f.byIDEnding[ending] = append(f.byIDEnding[ending], s)
		if !slices.Contains(f.endingLengths, len(ending)) {
			f.endingLengths = append(f.endingLengths, len(ending))
		}
		if len(s.Alternatives) > 1 {
			f.choices[s] = newChoice(s.Alternatives)
			s.ByAlternative = map[*spec.Service][]*catalog.Instance{}
		}
	}
	f.index = indexExpectations(expectations)
	slices.Sort(f.endingLengths)
	return f
}

func knownEnding(id *spec.Pattern) string {
	switch {
	case id == nil:
		return ""
	case id.Known():
		return id.String()
	}
	return id.Pieces()[len(id.Pieces())-1]
}

// fill gives each instance to the slot that it fits best. One that fits several equally goes where it is needed most,
// once the others are placed. Its fits are then worked out again, as keeping them takes memory by the square.
func fill(slots []*Slot, instances []*catalog.Instance) {
	type tie struct {
		instance *catalog.Instance
		fits     int
	}
	f := newFiller(slots)
	for _, s := range f.open {
		s.Selects = len(instances) > 0
	}
	if len(slots) == 1 {
		slots[0].Instances = make([]*catalog.Instance, 0, len(instances))
	}
	var ties []tie
	for _, i := range instances {
		for s := range f.selecting(i) {
			s.Selects = true
			if s.Alternatives[0].ID != nil {
				s.named++
			}
		}
		f.best = f.best[:0]
		f.tryFullFits(i)
		switch {
		case !f.hasFullFit() && !f.index.isComplete():
			ties = append(ties, tie{i, math.MaxInt})
			continue
		case !f.hasFullFit():
			f.tryNear(i)
		}
		if len(f.best) == 1 {
			f.best[0].take()
		} else if len(f.best) > 1 {
			ties = append(ties, tie{i, len(f.best)})
		}
	}
	// Those with least choice go first.
	slices.SortStableFunc(ties, func(a, b tie) int { return cmp.Compare(a.fits, b.fits) })
	for _, t := range ties {
		f.best = f.best[:0]
		if t.fits < math.MaxInt || f.byIDEnding != nil {
			f.tryFullFits(t.instance)
		}
		if !f.hasFullFit() {
			f.tryNear(t.instance)
			f.tryEmptiest(t.instance)
		}
		slices.MinFunc(f.best, func(a, b fit) int { return cmp.Compare(a.slot.fullness(), b.slot.fullness()) }).take()
	}
}

// selecting yields the slots that name an ID or a node, and are meant for the instance.
func (f *filler) selecting(i *catalog.Instance) iter.Seq[*Slot] {
	return func(yield func(*Slot) bool) {
		for _, length := range f.endingLengths {
			if length > len(i.ID) {
				return
			}
			for _, s := range f.byIDEnding[i.ID[len(i.ID)-length:]] {
				if selects(s.Alternatives[0], i) && !yield(s) {
					return
				}
			}
		}
	}
}

// tryFullFits tries the open slots that the instance fits in full, and all the others that are meant for it.
func (f *filler) tryFullFits(i *catalog.Instance) {
	for at := range f.index.fitting(i) {
		f.consider(fit{slot: f.open[at], Comparison: Comparison{Instance: i, Expectation: f.index.all[at]}})
	}
	for s := range f.selecting(i) {
		if c := f.choices[s]; c != nil {
			comparison, undecided := c.nearest(i)
			f.consider(fit{s, comparison, undecided})
		} else {
			f.try(s, i)
		}
	}
}

func (f *filler) hasFullFit() bool { return len(f.best) > 0 && len(f.best[0].Differences) == 0 }

func (f *filler) tryNear(i *catalog.Instance) {
	for _, at := range f.index.near(i) {
		f.try(f.open[at], i)
	}
}

// tryEmptiest tries the first open slot that is short, or else that has room. Where there are too many to try all,
// that keeps drift from showing as wrong counts too.
func (f *filler) tryEmptiest(i *catalog.Instance) {
	for f.needy < len(f.open) && f.open[f.needy].fullness() > 0 {
		f.needy++
	}
	for f.roomy < len(f.open) && f.open[f.roomy].fullness() > 1 {
		f.roomy++
	}
	if f.needy < len(f.open) {
		f.try(f.open[f.needy], i)
	} else if f.roomy < len(f.open) {
		f.try(f.open[f.roomy], i)
	}
}

func (f *filler) try(s *Slot, i *catalog.Instance) {
	f.consider(fit{slot: s, Comparison: compare(s.Alternatives[0], i)})
}

// consider keeps the fits that the instance is nearest to.
func (f *filler) consider(candidate fit) {
	off := distance(candidate.Differences)
	candidate.slot.met = candidate.slot.met || off == 0
	switch {
	case len(f.best) == 0 || off < distance(f.best[0].Differences):
		f.best = append(f.best[:0], candidate)
	case off == distance(f.best[0].Differences):
		f.best = append(f.best, candidate)
	}
}

func compare(e *spec.Service, i *catalog.Instance) Comparison {
	return Comparison{i, e, compareInstance(e, i)}
}

func (f fit) take() {
	f.slot.Instances = append(f.slot.Instances, f.Instance)
	f.slot.Undecided = f.slot.Undecided || f.undecided
	if shares := f.slot.ByAlternative; shares != nil {
		shares[f.Expectation] = append(shares[f.Expectation], f.Instance)
	}
	if len(f.Differences) > 0 {
		f.slot.Drifted = append(f.slot.Drifted, f.Comparison)
	}
}

// choice picks among the alternatives of one slot.
type choice struct {
	all *expectationIndex
	// byHost holds the alternatives by the names, in lower case, of the nodes that they may be for.
	byHost map[string][]*spec.Service
}

func newChoice(alternatives []*spec.Service) *choice {
	c := &choice{all: indexExpectations(alternatives), byHost: map[string][]*spec.Service{}}
	for _, e := range alternatives {
		for _, host := range e.Hosts {
			host = strings.ToLower(host)
			if listed := c.byHost[host]; len(listed) == 0 || listed[len(listed)-1] != e {
				c.byHost[host] = append(listed, e)
			}
		}
	}
	return c
}

// nearest takes the one alternative that is for the instance's node. Without one it is undecided, and takes the best fit.
func (c *choice) nearest(i *catalog.Instance) (nearest Comparison, undecided bool) {
	node := strings.ToLower(i.Node)
	shortName, _, _ := strings.Cut(node, ".")
	for _, host := range []string{node, shortName} {
		if own := c.byHost[host]; len(own) == 1 {
			return compare(own[0], i), false
		}
	}
	for at := range c.all.fitting(i) {
		return Comparison{Instance: i, Expectation: c.all.all[at]}, true
	}
	for n, at := range c.all.near(i) {
		if candidate := compare(c.all.all[at], i); n == 0 || distance(candidate.Differences) < distance(nearest.Differences) {
			nearest = candidate
		}
	}
	return nearest, true
}
