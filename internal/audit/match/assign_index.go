package match

import (
	"cmp"
	"iter"
	"slices"
	"strconv"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

const (
	// fewExpectations is up to how many an instance is held against them all.
	fewExpectations = 16
	// nearestTried is how many of more than that it is held against, once it is known to fit none.
	nearestTried = 4
)

// trait is a value in a field, which an instance either has or has not.
type trait struct{ field, key, value string }

// expectationIndex spares holding each instance against each of a service's many expectations. It gives their places.
type expectationIndex struct {
	all []*spec.Service
	// byTrait holds the expectations by each of their traits. It is nil if they are few.
	byTrait map[trait][]int
	// byRarest holds them by the rarest trait that each demands, and undemanding holds the rest.
	byRarest    map[trait][]int
	undemanding []int
}

func indexExpectations(all []*spec.Service) *expectationIndex {
	x := &expectationIndex{all: all}
	if len(all) <= fewExpectations {
		return x
	}
	x.byTrait = map[trait][]int{}
	x.byRarest = map[trait][]int{}
	for at, e := range all {
		for _, t := range slices.Concat(endpointTraits(e), labelTraits(e)) {
			x.byTrait[t] = append(x.byTrait[t], at)
		}
	}
	for at, e := range all {
		demanded := endpointTraits(e)
		if e.Canary == nil {
			demanded = append(demanded, labelTraits(e)...)
		}
		if len(demanded) == 0 {
			x.undemanding = append(x.undemanding, at)
			continue
		}
		rarest := slices.MinFunc(demanded, x.byRarity)
		x.byRarest[rarest] = append(x.byRarest[rarest], at)
	}
	return x
}

// byRarity settles ties by value, so that nothing depends on the order of a map.
func (x *expectationIndex) byRarity(a, b trait) int {
	return cmp.Or(
		len(x.byTrait[a])-len(x.byTrait[b]),
		cmp.Compare(a.field, b.field), cmp.Compare(a.key, b.key), cmp.Compare(a.value, b.value),
	)
}

func (x *expectationIndex) isComplete() bool { return x.byTrait == nil }

// fitting yields the expectations that the instance fits in full.
func (x *expectationIndex) fitting(i *catalog.Instance) iter.Seq[int] {
	return func(yield func(int) bool) {
		// A translated address and port say nothing of which expectation fits.
		if x.isComplete() || i.Translated {
			for at, e := range x.all {
				if fitsInFull(e, i) && !yield(at) {
					return
				}
			}
			return
		}
		lists := [][]int{x.undemanding}
		for _, t := range x.traitsOf(i) {
			lists = append(lists, x.byRarest[t])
		}
		for _, list := range lists {
			for _, at := range list {
				if fitsInFull(x.all[at], i) && !yield(at) {
					return
				}
			}
		}
	}
}

// near gives the expectations that an instance which fits none may be nearest to: those that share its rarest traits.
func (x *expectationIndex) near(i *catalog.Instance) []int {
	var places []int
	if x.isComplete() {
		for at := range x.all {
			places = append(places, at)
		}
		return places
	}
	for _, t := range x.traitsOf(i) {
		sharing := x.byTrait[t]
		places = append(places, sharing[:min(len(sharing), nearestTried-len(places))]...)
	}
	if len(places) == 0 {
		return []int{0}
	}
	slices.Sort(places)
	return slices.Compact(places)
}

// traitsOf lists an instance's traits that some expectation has, the rarest first.
func (x *expectationIndex) traitsOf(i *catalog.Instance) []trait {
	var traits []trait
	add := func(t trait) {
		if x.byTrait[t] != nil {
			traits = append(traits, t)
		}
	}
	add(trait{field: "port", value: strconv.Itoa(i.Port)})
	add(trait{field: "address", value: i.Address})
	for _, tag := range i.Tags {
		add(trait{field: "tags", value: tag})
	}
	for key, value := range i.Meta {
		add(trait{"meta", key, value})
	}
	slices.SortFunc(traits, x.byRarity)
	return slices.Compact(traits)
}

func endpointTraits(e *spec.Service) []trait {
	var traits []trait
	if e.Port != nil {
		traits = append(traits, trait{field: "port", value: strconv.Itoa(*e.Port)})
	}
	if e.Address != nil && e.Address.Known() {
		traits = append(traits, trait{field: "address", value: e.Address.String()})
	}
	return traits
}

func labelTraits(e *spec.Service) []trait {
	var traits []trait
	for key, value := range e.Meta.Values {
		if value.Known() {
			traits = append(traits, trait{"meta", key, value.String()})
		}
	}
	if e.Tags == nil || !hasPlainTags(e) {
		return traits
	}
	for _, tag := range e.Tags.Items {
		if tag.Known() {
			traits = append(traits, trait{field: "tags", value: tag.String()})
		}
	}
	return traits
}

// hasPlainTags reports whether all tags are compared, as they stand.
func hasPlainTags(e *spec.Service) bool {
	return len(e.Roles) == 0 && !overridesTags(e)
}

// overridesTags reports whether others may set the tags.
func overridesTags(e *spec.Service) bool { return e.TagOverride != nil && *e.TagOverride }

// fitsInFull first tries what is cheap, since listing differences takes far longer than finding that there is one.
func fitsInFull(e *spec.Service, i *catalog.Instance) bool {
	mayFit := func(tags *spec.Tags, meta spec.Meta) bool {
		if tags != nil && tags.Ordered && hasPlainTags(e) && !InOrder(tags, i.Tags) {
			return false
		}
		for key, want := range meta.Values {
			if have, found := i.Meta[key]; !found || !want.Match(have) {
				return false
			}
		}
		return true
	}
	if e.Port != nil && *e.Port != i.Port && !i.Translated {
		return false
	}
	mayFitCanary := func() bool { return e.Canary != nil && mayFit(e.Canary.Tags, e.Canary.Meta) }
	if !mayFit(e.Tags, e.Meta) && !mayFitCanary() {
		return false
	}
	return len(compareInstance(e, i)) == 0
}
