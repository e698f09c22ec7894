package history

import (
	"maps"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
)

// briefestUnwatched leaves out the moment between a read and the report that is made of it.
const briefestUnwatched = 2 * time.Second

// Unwatched gives, as gaps and oldest first, the stretches between two times in which one of the intervals' sites was
// not followed. A plain scan follows nothing.
func Unwatched(intervals []Interval, from, to time.Time) []catalog.Change {
	bySite := map[catalog.Scope][]Interval{}
	for _, i := range intervals {
		bySite[i.Site] = append(bySite[i.Site], i)
	}
	var gaps []catalog.Change
	for _, site := range slices.SortedFunc(maps.Keys(bySite), catalog.Scope.Compare) {
		watchedUntil := from
		addGap := func(end time.Time) {
			if end.Sub(watchedUntil) >= briefestUnwatched {
				gaps = append(gaps, catalog.NewGap(site, watchedUntil, end, "the catalog was not being watched"))
			}
		}
		slices.SortFunc(bySite[site], func(a, b Interval) int { return a.From.Compare(b.From) })
		for _, i := range bySite[site] {
			if i.To.After(i.From) && i.To.After(watchedUntil) && i.From.Before(to) {
				addGap(i.From)
				watchedUntil = i.To
			}
		}
		addGap(to)
	}
	slices.SortStableFunc(gaps, func(a, b catalog.Change) int { return a.Time.Compare(b.Time) })
	return gaps
}
