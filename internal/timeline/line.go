package timeline

import (
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
)

// Line is a change, a series of changes, a turn in a finding's life, or the start or the end of a silence.
type Line struct {
	Place
	history.Item
	// Parts are the lines that a series stands for. It has the place of the first.
	Parts []Line

	// Turn says what became of Finding. Told is set for the turn of that name.
	Turn    Turn
	Finding *finding.Finding
	Told    *finding.Told
	Silence *finding.Silence
}

// Turn is something that happens to a finding or a silence.
type Turn int64

// The turns, in their order within an instant. Told is the last, since a finding can have several at once.
const (
	NoTurn Turn = iota
	FirstSymptom
	Opened
	Raised
	LastSeen
	Closed
	Silenced
	Unsilenced
	Told
)

// OfChange makes a line of a change. Seq tells it from the others of its instant and rank.
func OfChange(c *catalog.Change, seq int64) Line {
	rank := RankChange
	if c.Type == catalog.HealthChanged {
		rank = RankHealth
	}
	return Line{Place: Place{Time: c.Time, Rank: rank, Seq: seq}, Item: history.Item{Change: c}}
}

// IsGap reports a stretch in which changes are unknown.
func (l *Line) IsGap() bool { return l.Change != nil && l.Change.Type == catalog.Gap }

func turnOf(f *finding.Finding, turn Turn, at time.Time) Line {
	return Line{Place: Place{Time: at, Rank: RankFinding, Key: f.ID, Seq: int64(turn)}, Turn: turn, Finding: f}
}

// turnsOf gives a life's opening, who was told, and its closing.
func turnsOf(life *finding.Life) []Line {
	lines := []Line{turnOf(&life.First, Opened, life.First.FirstSeen)}
	for at := range life.Told {
		line := turnOf(&life.Last, Told, life.Told[at].Time)
		line.Told = &life.Told[at]
		line.Seq += int64(at)
		lines = append(lines, line)
	}
	if closed := life.Last.ClosedAt(); !closed.IsZero() {
		lines = append(lines, turnOf(&life.Last, Closed, closed))
	}
	return lines
}

// OfLives gives the turns of some lives, oldest first. It adds those that only a life's present state tells of.
func OfLives(lives []finding.Life) []Line {
	var lines []Line
	for at := range lives {
		last := &lives[at].Last
		lines = append(lines, turnsOf(&lives[at])...)
		if last.ActiveSince.Sub(last.FirstSeen) >= time.Second {
			lines = append(lines, turnOf(last, Raised, last.ActiveSince))
		}
		if last.Status == finding.StatusUnchecked {
			lines = append(lines, turnOf(last, LastSeen, last.LastSeen))
		}
	}
	slices.SortStableFunc(lines, oldestFirst)
	return lines
}

// turnsOfSilence gives its start and, once that has come, its end.
func turnsOfSilence(s *finding.Silence, now time.Time) []Line {
	lineAt := func(at time.Time, turn Turn) Line {
		return Line{Place: Place{Time: at, Rank: RankSilence, Key: s.ID, Seq: int64(turn)}, Turn: turn, Silence: s}
	}
	if s.Until.After(now) {
		return []Line{lineAt(s.Since, Silenced)}
	}
	return []Line{lineAt(s.Since, Silenced), lineAt(s.Until, Unsilenced)}
}

func oldestFirst(a, b Line) int { return a.Compare(b.Place) }

func inOnePlace(a, b Line) bool { return oldestFirst(a, b) == 0 }

// ChangesOf lists the changes that some lines stand for.
func ChangesOf(lines []Line) []*catalog.Change {
	var changes []*catalog.Change
	for at := range lines {
		changes = append(changes, lines[at].Changes()...)
	}
	return changes
}

// fold puts each series in the place of its first change. The lines are oldest first, and stay as they are.
func fold(lines []Line) []Line {
	seriesOf := history.SeriesOf(ChangesOf(lines))
	folded := make([]Line, 0, len(lines))
	placeOf := map[*history.Series]int{}
	for _, line := range lines {
		series := seriesOf[line.Change]
		if series == nil {
			folded = append(folded, line)
			continue
		}
		at, isBegun := placeOf[series]
		if !isBegun {
			at = len(folded)
			placeOf[series] = at
			folded = append(folded, Line{Place: line.Place, Item: history.Item{Series: series}})
		}
		folded[at].Parts = append(folded[at].Parts, line)
	}
	return folded
}

// Unfolded puts the changes of each series in its place.
func Unfolded(lines []Line) []Line {
	var all []Line
	for _, line := range lines {
		if line.Series == nil {
			all = append(all, line)
		}
		all = append(all, line.Parts...)
	}
	slices.SortStableFunc(all, oldestFirst)
	return all
}
