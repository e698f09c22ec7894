package scan

import (
	"testing"

	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/testenv"
)

// Each write is reported and found once, in any order. Only those that are never found may keep the sweep hurrying.
func TestTheSearchHurriesForExactlyWhatIsUnfound(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		const floor, sweepSize = 10, 5
		s := newSearch(floor)
		var events []func()
		hidden := false
		last := uint64(floor + rapid.IntRange(1, 12).Draw(t, "writes"))
		for index := uint64(floor + 1); index <= last; index++ {
			report := func() { s.report(index) }
			events = append(events, report, report)
			change := catalog.Change{Type: catalog.Changed, Index: index}
			switch rapid.IntRange(0, 9).Draw(t, "kind") {
			case 0:
				hidden = true
				continue
			case 1, 2, 3:
				change = catalog.Change{Type: catalog.Deregistered, Index: 1}
			}
			events = append(events, func() { s.found([]catalog.Change{change}, indexRange{index - 1, index}) })
		}
		for _, event := range rapid.Permutation(events).Draw(t, "order") {
			event()
		}
		testenv.Same(t, s.untried(last), hidden)
		s.hurryFor(last, sweepSize)
		testenv.Same(t, s.hurrying(), hidden)
		s.visits += sweepSize
		testenv.Same(t, s.hurrying(), false)
		s.settle(last)
		testenv.Same(t, len(s.unfound)+len(s.known)+len(s.removals), 0)
	})
}
