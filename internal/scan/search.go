package scan

import (
	"maps"
	"slices"

	"consul-auditor/internal/catalog"
)

// search keeps track of the writes that Consul has reported by their index alone, until it is known what they wrote.
// It decides only how fast the sweep goes: a write that it takes for found by mistake is still swept up.
type search struct {
	// latest is the highest index that was reported.
	latest uint64
	// unfound holds reported writes, each with the count of visits at which the hurry for it ends.
	// That is 0 while the likely places are tried.
	unfound map[uint64]int
	// known holds the indexes that were reported or found, since either may come first.
	known map[uint64]bool
	// removals were found before a write was reported for them. A removal leaves no exact index.
	removals []indexRange
	// visits counts those of the sweep, which hurries until hurryUntil whatever is unfound.
	visits, hurryUntil int
}

// indexRange is the indexes above after, up to and including last.
type indexRange struct{ after, last uint64 }

func (r indexRange) holds(index uint64) bool { return r.after < index && index <= r.last }

func newSearch(latest uint64) *search {
	return &search{latest: latest, unfound: map[uint64]int{}, known: map[uint64]bool{}}
}

// report notes that there was a write at this index.
func (s *search) report(index uint64) {
	s.latest = max(s.latest, index)
	if s.known[index] {
		return
	}
	s.known[index] = true
	if at := slices.IndexFunc(s.removals, func(r indexRange) bool { return r.holds(index) }); at >= 0 {
		s.removals = slices.Delete(s.removals, at, at+1)
		return
	}
	s.unfound[index] = 0
}

// found strikes off the writes that explain changes made within a range of indexes.
// It reports whether they come as a surprise: they are old enough to have been reported, and none was.
func (s *search) found(changes []catalog.Change, within indexRange) (surprise bool) {
	before := len(s.unfound)
	removals := 0
	for _, c := range changes {
		if c.Type == catalog.Deregistered || c.Type == catalog.Recreated {
			removals++
		}
		if c.Type != catalog.Deregistered {
			s.place(c.Index)
		}
	}
	if removals > 0 {
		s.foundRemovals(removals, within)
	}
	return len(changes) > 0 && len(s.unfound) == before && within.last <= s.latest
}

// place strikes off the write at an index.
func (s *search) place(index uint64) {
	s.known[index] = true
	delete(s.unfound, index)
}

func (s *search) foundRemovals(count int, within indexRange) {
	for _, index := range slices.Backward(slices.Sorted(maps.Keys(s.unfound))) {
		if count > 0 && within.holds(index) {
			delete(s.unfound, index)
			count--
		}
	}
	if count > 0 {
		s.removals = append(s.removals, within)
	}
}

// untried reports whether a write up to this index has yet to be looked for in the likely places.
func (s *search) untried(upTo uint64) bool {
	for index, until := range s.unfound {
		if until == 0 && index <= upTo {
			return true
		}
	}
	return false
}

// hurryFor has the sweep hurry for those writes, until they are found or it has made so many more visits.
func (s *search) hurryFor(upTo uint64, visits int) {
	for index, until := range s.unfound {
		if until == 0 && index <= upTo {
			s.unfound[index] = s.visits + visits
		}
	}
}

// leaveToSweep gives up on the writes up to an index that are not being hurried for.
func (s *search) leaveToSweep(upTo uint64) {
	maps.DeleteFunc(s.unfound, func(index uint64, until int) bool { return until == 0 && index <= upTo })
}

// hurry has the sweep hurry for so many visits.
func (s *search) hurry(visits int) { s.hurryUntil = s.visits + visits }

func (s *search) hurrying() bool {
	if s.visits < s.hurryUntil {
		return true
	}
	for _, until := range s.unfound {
		if s.visits < until {
			return true
		}
	}
	return false
}

// settle forgets the writes up to an index, which are now all in the view.
func (s *search) settle(floor uint64) {
	maps.DeleteFunc(s.unfound, func(index uint64, _ int) bool { return index <= floor })
	maps.DeleteFunc(s.known, func(index uint64, _ bool) bool { return index <= floor })
	s.removals = slices.DeleteFunc(s.removals, func(r indexRange) bool { return r.last <= floor })
	if floor >= s.latest {
		s.hurryUntil = 0
	}
}
