package finding

import (
	"slices"
	"sort"
	"strings"
	"unicode/utf8"
)

// Index finds what a selector picks among many findings, without trying it on each.
type Index struct {
	all []*Finding
	// orders holds the findings sorted by a field, from its start or from its end. Each is made when it is first needed.
	orders map[order][]keyed
}

type order struct {
	field     string
	backwards bool
}

type keyed struct {
	key string
	*Finding
}

// NewIndex is for findings that do not change while it is in use.
func NewIndex(findings []*Finding) *Index { return &Index{all: findings, orders: map[order][]keyed{}} }

// fewEnough findings are sooner tried than narrowed down further.
const fewEnough = 16

// Picked lists the findings that the selector picks.
func (x *Index) Picked(s *Selector) (picked []*Finding) {
	matches := s.Matcher()
	candidates, isNarrowed := x.candidates(s)
	if !isNarrowed {
		return slices.DeleteFunc(slices.Clone(x.all), func(f *Finding) bool { return !matches(f) })
	}
	for _, c := range candidates {
		if matches(c.Finding) {
			picked = append(picked, c.Finding)
		}
	}
	return picked
}

// candidates gives the fewest findings that start or end as one of the selector's globs does.
func (x *Index) candidates(s *Selector) (fewest []keyed, isNarrowed bool) {
	for _, c := range s.conditions() {
		start, _, _ := strings.Cut(c.glob, "*")
		end := c.glob[strings.LastIndex(c.glob, "*")+1:]
		for _, backwards := range []bool{false, true} {
			known := start
			if backwards {
				known = end
			}
			isNarrowEnough := isNarrowed && len(fewest) <= fewEnough
			if known == "" || !utf8.ValidString(known) || isNarrowEnough {
				continue
			}
			if found := x.startingWith(c, backwards, known); !isNarrowed || len(found) < len(fewest) {
				fewest, isNarrowed = found, true
			}
		}
	}
	return fewest, isNarrowed
}

func (x *Index) startingWith(c condition, backwards bool, text string) []keyed {
	sorted := x.orders[order{c.name, backwards}]
	if sorted == nil {
		for _, f := range x.all {
			sorted = append(sorted, keyed{sortKey(c.of(f), backwards), f})
		}
		slices.SortFunc(sorted, func(a, b keyed) int { return strings.Compare(a.key, b.key) })
		x.orders[order{c.name, backwards}] = sorted
	}
	start := sortKey(text, backwards)
	sorted = sorted[sort.Search(len(sorted), func(at int) bool { return sorted[at].key >= start }):]
	return sorted[:sort.Search(len(sorted), func(at int) bool { return !strings.HasPrefix(sorted[at].key, start) })]
}

// sortKey is the same for texts that differ only in case.
func sortKey(text string, backwards bool) string {
	key := []byte(strings.ToLower(strings.ToUpper(text)))
	if backwards {
		slices.Reverse(key)
	}
	return string(key)
}
