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

// Unexplained gives those of the unwatched stretches for which no gap among the changes gives the reason.
func Unexplained(unwatched []catalog.Change, changes []*catalog.Change) []catalog.Change {
	// The two are noted by different parts of the auditor, each at its own pace.
	const slack = 15 * time.Second
	unwatched = slices.Clone(unwatched)
	for _, gap := range changes {
		if gap.Type != catalog.Gap {
			continue
		}
		unwatched = slices.DeleteFunc(unwatched, func(u catalog.Change) bool {
			covers := gap.Since.Before(u.Since.Add(slack)) && gap.Time.After(u.Time.Add(-slack))
			overlaps := gap.Since.Before(u.Time) && gap.Time.After(u.Since)
			return gap.Admits(u.Scope) && covers && overlaps
		})
	}
	return unwatched
}
