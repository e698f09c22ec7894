package history

import (
	"sort"
	"time"

	"consul-auditor/internal/catalog"
)

// maxPassedOver bounds the search for another release among the arrivals of an instance's own.
const maxPassedOver = 256

// arrival is an instance that may take the place of another.
type arrival struct {
	Presence
	isTaken bool
}

// arrivals finds the first of a service's arrivals that is still free, in time that does not grow with their number.
// It must be asked about removals in their order.
type arrivals struct {
	all       queue
	byRelease map[uint16]*queue
	// endOfRun gives, for each place in all, the next one that has another release.
	endOfRun []int
}

// queue holds arrivals in their order.
type queue struct {
	items []*arrival
	// skipTo gives, for a place that is known to be of no further use, a later one to try.
	skipTo map[int]int
}

func newArrivals(arrived []Presence) *arrivals {
	a := &arrivals{all: queue{skipTo: map[int]int{}}, byRelease: map[uint16]*queue{}, endOfRun: make([]int, len(arrived))}
	for _, p := range arrived {
		release := p.Arrival().Release
		if a.byRelease[release] == nil {
			a.byRelease[release] = &queue{skipTo: map[int]int{}}
		}
		item := &arrival{Presence: p}
		a.all.items = append(a.all.items, item)
		a.byRelease[release].items = append(a.byRelease[release].items, item)
	}
	end := len(arrived)
	for at := end - 1; at >= 0; at-- {
		a.endOfRun[at] = end
		if at > 0 && arrived[at-1].Arrival().Release != arrived[at].Arrival().Release {
			end = at
		}
	}
	return a
}

// ofRelease gives the first from a time that has the removed instance's release, or nil.
func (a *arrivals) ofRelease(removal *catalog.Change, from time.Time) *arrival {
	q := a.byRelease[removal.Release]
	if q == nil {
		return nil
	}
	return q.inTime(q.firstFree(q.placeOf(from), removal), removal)
}

// ofOtherRelease gives the first from a time that has any other, or nil.
func (a *arrivals) ofOtherRelease(removal *catalog.Change, from time.Time) *arrival {
	at := a.all.placeOf(from)
	for range maxPassedOver {
		at = a.all.firstFree(at, removal)
		item := a.all.inTime(at, removal)
		if item == nil || item.Arrival().Release != removal.Release {
			return item
		}
		at = a.endOfRun[at]
	}
	return nil
}

func (q *queue) placeOf(from time.Time) int {
	return sort.Search(len(q.items), func(n int) bool { return !q.items[n].Arrival().Time.Before(from) })
}

// firstFree passes over the arrivals that are taken, or had gone by the time of the removal.
func (q *queue) firstFree(start int, removal *catalog.Change) int {
	at := start
	var passed []int
	for at < len(q.items) {
		item := q.items[at]
		hadGone := item.Removal() != nil && !item.Removal().Time.After(removal.Time)
		if !item.isTaken && !hadGone {
			break
		}
		passed = append(passed, at)
		at = max(at+1, q.skipTo[at])
	}
	for _, place := range passed {
		q.skipTo[place] = at
	}
	return at
}

// inTime gives the arrival at a place, unless there is none or it came too long after the removal.
func (q *queue) inTime(at int, removal *catalog.Change) *arrival {
	if at == len(q.items) || Earliest(q.items[at].Arrival()).Sub(removal.Time) > LongestAbsence {
		return nil
	}
	return q.items[at]
}
