package timeline

import (
	"iter"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
)

// Record is what a query has read, before it is folded.
type Record struct {
	Query
	lines []Line
	// unread is the nearest place from which lines may be missing for the limit, or zero.
	unread Place
}

// Add takes lines that the query selects, in any order. Of two with one place, the first counts.
func (r *Record) Add(lines ...Line) {
	for _, line := range lines {
		if r.From.IsZero() || r.InReadingOrder(r.From, line.Place) < 0 {
			r.lines = append(r.lines, line)
		}
	}
}

// StopAt notes that a source has reached the limit, and has not read the line at a place.
func (r *Record) StopAt(unread Place) {
	if r.unread.IsZero() || r.InReadingOrder(unread, r.unread) < 0 {
		r.unread = unread
	}
}

// WithinReach gives the query, less the times that a page cannot hold since some source has stopped before them.
func (r *Record) WithinReach() Query {
	q := r.Query
	switch {
	case r.unread.IsZero():
	case q.Forward:
		q.Until = r.unread.Time
	default:
		q.Since = r.unread.Time
	}
	return q
}

// AddChanges takes those that the query selects from changes in memory, which are oldest first.
func (r *Record) AddChanges(changes []catalog.Change) {
	for line := range numbered(changes) {
		if r.SelectsChange(line.Change) {
			line.Change = new(*line.Change) // Reports share the list.
			r.Add(line)
		}
	}
}

// numbered counts within each instant, so that a change keeps its place when older ones are dropped.
func numbered(changes []catalog.Change) iter.Seq[Line] {
	return func(yield func(Line) bool) {
		first := 0
		for at := range changes {
			if !changes[at].Time.Equal(changes[first].Time) {
				first = at
			}
			if !yield(OfChange(&changes[at], int64(at-first))) {
				return
			}
		}
	}
}

// AddLife takes those turns of a finding that the query selects.
func (r *Record) AddLife(life *finding.Life) {
	if r.Wants(TypeFinding) && r.SelectsLife(life) {
		r.addInRange(turnsOf(life))
	}
}

// AddSilences does the same for silences. Covering holds the IDs of those that have covered a finding of the query's.
func (r *Record) AddSilences(silences []finding.Silence, covering map[string]bool, now time.Time) {
	for at := range silences {
		if covering[silences[at].ID] || r.selectsSilence(&silences[at]) {
			r.addInRange(turnsOfSilence(&silences[at], now))
		}
	}
}

func (r *Record) addInRange(lines []Line) {
	r.Add(slices.DeleteFunc(lines, func(line Line) bool { return !r.Spans(line.Time) })...)
}

// AddUnwatched takes the stretches that were not watched, apart from those for which a recorded gap gives the reason.
func (r *Record) AddUnwatched(stretches []catalog.Change) {
	stretches = history.Unexplained(stretches, ChangesOf(r.lines))
	for line := range numbered(stretches) {
		line.Rank = RankUnwatched
		r.Add(line)
	}
}

// Keep drops the changes that fail a test.
func (r *Record) Keep(shows func(*catalog.Change) bool) {
	r.lines = slices.DeleteFunc(r.lines, func(line Line) bool { return line.Change != nil && !shows(line.Change) })
}

// Lines gives all that was read, oldest first.
func (r *Record) Lines() []Line {
	r.sort()
	return r.present(r.lines)
}

func (r *Record) sort() {
	slices.SortStableFunc(r.lines, oldestFirst)
	r.lines = slices.CompactFunc(r.lines, inOnePlace)
}

// present folds lines. Changes of health tell a failure from a restart, so they are left out only afterwards.
func (r *Record) present(lines []Line) []Line {
	if r.Unfolded {
		lines = slices.Clone(lines)
	} else {
		lines = fold(lines)
	}
	return slices.DeleteFunc(lines, func(line Line) bool { return r.NoHealth && line.Rank == RankHealth && line.Series == nil })
}
