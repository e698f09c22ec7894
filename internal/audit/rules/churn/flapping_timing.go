package churn

import (
	"math"
	"slices"
	"sort"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
)

// takesTurns reports whether the flapper mostly returns just as another instance is removed, which then stays away.
// The tasks of one allocation do that by design.
func (e *nodeEvidence) takesTurns(f *flapper, within time.Duration) bool {
	slack := min(within, f.slack())
	// The other's last absence has not ended, so the last return cannot be matched.
	return mostOf(f.returns[:len(f.returns)-1], func(c *catalog.Change) bool {
		at, _ := slices.BinarySearchFunc(e.absences, c.Time.Add(-slack), func(a absence, t time.Time) int { return a.from.Compare(t) })
		for _, a := range e.absences[at:] {
			if a.from.Sub(c.Time) > slack {
				break
			}
			if a.id != f.ID && !sameAllocation(a.id, f.ID) && a.to.Sub(c.Time) > slack && f.removedNear(a.to, slack) {
				return true
			}
		}
		return false
	})
}

func sameAllocation(a, b string) bool {
	return audit.IsNomadTask(a) && catalog.AllocationID(a) == catalog.AllocationID(b)
}

func (f *flapper) removedNear(t time.Time, slack time.Duration) bool {
	return slices.ContainsFunc(changesNear(f.Changes, t, slack), func(c *catalog.Change) bool { return c.Type == catalog.Deregistered })
}

// slack is how close another event must be to one of the flapper's to be no coincidence.
func (f *flapper) slack() time.Duration {
	span := f.lastReturn().Time.Sub(f.returns[0].Time)
	return min(audit.SameMoment, span/time.Duration(8*len(f.returns)))
}

// inStep reports whether two flappers on one node go together: as parts of one allocation, or by their timing.
func inStep(a, b *flapper) bool {
	if sameAllocation(a.ID, b.ID) {
		return true
	}
	follows := func(a, b *flapper) bool {
		slack := a.slack()
		return mostOf(a.returns, func(c *catalog.Change) bool { return len(changesNear(b.returns, c.Time, slack)) > 0 })
	}
	return follows(a, b) && follows(b, a)
}

// keepsAntiEntropyTime reports whether the removals come as an agent's full syncs do: at random, one to two
// minutes apart, and a minute more for each doubling of the cluster past 128 nodes. Timers and restart loops
// keep steadier time.
func (f *flapper) keepsAntiEntropyTime(nodes int) bool {
	apart := repeats(slices.DeleteFunc(slices.Clone(f.removals), func(c *catalog.Change) bool { return c == nil })).watchedPauses()
	if len(apart) < 2 {
		return false
	}
	scale := time.Duration(math.Ceil(math.Log2(max(float64(nodes)/128, 1)))) + 1
	shortest := slices.Min(apart)
	inRange := shortest > time.Minute-audit.SameMoment && shortest < time.Minute+scale*time.Minute+audit.SameMoment
	return inRange && slices.Max(apart)-shortest > 2*audit.SameMoment
}

func (f *flapper) mostRemovals(test func(*catalog.Change) bool) bool {
	return mostOf(f.removals, func(c *catalog.Change) bool { return c != nil && test(c) })
}

// mostOf reports whether there are items, and two thirds or more of them pass the test.
func mostOf[T any](items []T, test func(T) bool) bool {
	passed := 0
	for _, item := range items {
		if test(item) {
			passed++
		}
	}
	return passed > 0 && 3*passed >= 2*len(items)
}

// changesNear picks, from changes in order of time, those that were seen close to a moment.
func changesNear(changes []*catalog.Change, t time.Time, slack time.Duration) []*catalog.Change {
	from := sort.Search(len(changes), func(n int) bool { return t.Sub(changes[n].Time) <= slack })
	return changes[from:sort.Search(len(changes), func(n int) bool { return n >= from && changes[n].Time.Sub(t) > slack })]
}
