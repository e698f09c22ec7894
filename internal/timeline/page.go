package timeline

import (
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/history"
)

// Page is every line between two places. So the pages that follow from each other hold each line once.
type Page struct {
	// Lines are oldest first.
	Lines []Line
	// Earlier and Later are the places from which to read on in each direction, or zero at an end.
	Earlier, Later Place
	// Read are the page's changes with those beyond it that were read too, and Reach is where they end, or zero if that is all.
	Read  []*catalog.Change
	Reach Place
}

// Page gives about so many lines from the query's starting place on.
func (r *Record) Page(size int) Page {
	r.sort()
	lines := slices.DeleteFunc(slices.Clone(r.lines), func(line Line) bool {
		return !r.unread.IsZero() && r.InReadingOrder(line.Place, r.unread) >= 0
	})
	p := Page{Read: ChangesOf(lines), Reach: r.unread}
	var seriesOf map[*catalog.Change]*history.Series
	if !r.Unfolded {
		seriesOf = history.SeriesOf(p.Read)
	}
	if !r.Forward {
		slices.Reverse(lines)
	}
	taken := lines[:r.pageEnd(lines, seriesOf, size)]

	var onward, back Place
	switch {
	case len(taken) < len(lines):
		onward = taken[len(taken)-1].Place
	case !r.unread.IsZero():
		onward = r.stepBack(r.unread)
	}
	if !r.From.IsZero() {
		back = r.stepOn(r.From)
	}
	p.Earlier, p.Later = back, onward
	if !r.Forward {
		p.Earlier, p.Later = onward, back
		slices.Reverse(taken)
	}
	p.Lines = r.present(taken)
	return p
}

// stepOn gives the next place in reading order, and stepBack the one before. Reading from there takes the place itself in.
func (r *Record) stepOn(p Place) Place { return r.moved(p, 1) }

func (r *Record) stepBack(p Place) Place { return r.moved(p, -1) }

func (r *Record) moved(p Place, steps int64) Place {
	if !r.Forward {
		steps = -steps
	}
	p.Seq += steps
	return p
}

// pageEnd counts the lines, which are in reading order, that make a page. It ends a page within a series only if it must.
func (r *Record) pageEnd(lines []Line, seriesOf map[*catalog.Change]*history.Series, size int) int {
	// A series that seems to end in the last tenth of what was read may go on in what was not.
	tenth := len(lines) / 10
	trusted := len(lines)
	if !r.unread.IsZero() {
		trusted -= tenth
	}
	// left counts the changes still to come of each series that has begun.
	left := map[*history.Series]int{}
	shown, lastWholeEnd := 0, 0
	for at, line := range lines {
		series := seriesOf[line.Change]
		if _, isBegun := left[series]; !isBegun {
			shown++
			if series != nil {
				left[series] = len(series.Changes)
			}
		}
		if left[series]--; left[series] <= 0 {
			delete(left, series)
		}
		isWhole := len(left) == 0
		if isWhole && at < trusted {
			lastWholeEnd = at + 1
		}
		isFull := isWhole && shown >= size
		if isFull || shown >= 2*size {
			return at + 1
		}
	}
	// A series that takes up nearly all that was read would not fit on the next page either.
	if lastWholeEnd > tenth {
		return lastWholeEnd
	}
	return len(lines)
}
