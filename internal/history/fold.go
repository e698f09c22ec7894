package history

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/phrase"
)

// Item is a line of history: a change, or a series that stands for several.
type Item struct {
	Change *catalog.Change
	Series *Series
}

// Changes lists those that it stands for.
func (item Item) Changes() []*catalog.Change {
	switch {
	case item.Series != nil:
		return item.Series.Changes
	case item.Change != nil:
		return []*catalog.Change{item.Change}
	}
	return nil
}

// Series is a run of like replacements in one service, such as a deploy.
type Series struct {
	catalog.ServiceKey
	Label    Label
	From, To time.Time
	// Changes are its registrations and removals, and the changes of health that go with starting and stopping, oldest first.
	Changes []*catalog.Change
}

// What names the series in one word.
func (s *Series) What() string {
	if s.Label == Unknown {
		return "replaced"
	}
	return string(s.Label)
}

// Summary reads "3 replaced, version=1 to version=2". It names the releases if the changes say what they held.
func (s *Series) Summary() string {
	var before, after []*catalog.Holds
	replaced := 0
	for _, c := range s.Changes {
		if c.Type == catalog.Deregistered {
			replaced++
		}
		switch {
		case c.Holds == nil:
		case c.Type == catalog.Deregistered:
			before = append(before, c.Holds)
		default:
			after = append(after, c.Holds)
		}
	}
	return strings.TrimSuffix(phrase.Number(replaced)+" replaced, "+ReleaseChange(before, after), ", ")
}

// SeriesOf gives the series that each change is part of, if any. The changes are oldest first.
// What points to a fault is in none: an instance that failed, came up failing, comes back, is reaped, or goes with its node.
func SeriesOf(changes []*catalog.Change) map[*catalog.Change]*Series {
	x := indexEach(slices.Values(changes))
	seriesOf := map[*catalog.Change]*Series{}
	for service := range x.ByService {
		for _, run := range runsOf(x.Replacements(service)) {
			series := &Series{ServiceKey: service, Label: run[0].Label}
			for _, r := range run {
				for _, c := range r.routineChanges() {
					seriesOf[c] = series
				}
			}
		}
	}
	for _, c := range changes {
		if series := seriesOf[c]; series != nil {
			series.From = cmp.Or(series.From, Earliest(c))
			series.To = c.Time
			series.Changes = append(series.Changes, c)
		}
	}
	return seriesOf
}

// Fold puts each series in the place of its first change, and leaves out its others. The changes are oldest first.
func Fold(changes []catalog.Change) []Item {
	seriesOf := SeriesOf(slices.Collect(eachOf(changes)))
	var items []Item
	for c := range eachOf(changes) {
		switch series := seriesOf[c]; {
		case series == nil:
			items = append(items, Item{Change: c})
		case series.Changes[0] == c:
			items = append(items, Item{Series: series})
		}
	}
	return items
}

// runsOf groups the routine replacements that are alike, and follow each other closely.
func runsOf(replacements []Replacement) [][]Replacement {
	type kind struct {
		label    Label
		from, to uint16
	}
	var runs [][]Replacement
	latest := map[kind]int{}
	for _, r := range replacements {
		if !r.isRoutine() {
			continue
		}
		k := kind{r.Label, r.Old.Removal().Release, r.nextRelease()}
		at, found := latest[k]
		if !found || Earliest(r.Old.Removal()).Sub(runs[at][len(runs[at])-1].Old.Removal().Time) > r.longestPause() {
			at = len(runs)
			latest[k] = at
			runs = append(runs, nil)
		}
		runs[at] = append(runs[at], r)
	}
	// One instance that gives way to its like says more as two lines.
	return slices.DeleteFunc(runs, func(run []Replacement) bool { return len(run) == 1 && run[0].Label != Deploy })
}

// longestPause is that between two steps of one series. A rollout that waits for an instance is still one deploy.
func (r Replacement) longestPause() time.Duration {
	if r.Label == Deploy {
		return progressDeadline
	}
	return deployPause
}

func (r Replacement) isRoutine() bool {
	if r.Label == Failure || !isOrderly(r.Old.Removal().Mechanism) || r.Old.hasReturned() || r.Next.hasReturned() {
		return false
	}
	// Within one release, an instance that soon goes in its turn is a sign of a crash loop.
	length, hasGone := r.Next.Length()
	return r.Label == Deploy || !hasGone || length > deployPause
}

// nextRelease is the new instance's. A canary takes it only when it is promoted, which is when the old ones go.
func (r Replacement) nextRelease() uint16 {
	written := r.Next.LastBefore(r.Old.Removal().Time.Add(deployPause), func(c *catalog.Change) bool { return c.Type == catalog.Changed })
	return cmp.Or(written, r.Next.Arrival()).Release
}

// routineChanges gives the removal and the arrival, with the old one's last change of health and the new one's first,
// if those go with stopping and starting. An arrival that was failing, and did not soon pass, is not routine.
func (r Replacement) routineChanges() []*catalog.Change {
	removal, arrival := r.Old.Removal(), r.Next.Arrival()
	changes := []*catalog.Change{removal}
	if health := r.Old.Health; health != nil && removal.Time.Sub(health.Last().Time) <= catalog.WithItsNode {
		changes = append(changes, health.Last())
	}
	if health := r.Next.Health; health != nil {
		if first := health.Changes[0]; first.Health == catalog.Passing && first.Time.Sub(arrival.Time) <= deployPause {
			return append(changes, arrival, first)
		}
	}
	if arrival.Health == catalog.Critical || arrival.Health == catalog.Warning {
		return changes
	}
	return append(changes, arrival)
}
