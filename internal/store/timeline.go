package store

import (
	"context"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/history"
	"consul-auditor/internal/timeline"
)

// Query selects history.
type Query = timeline.Query

// Timeline reads the changes, findings and silences that match, up to the limit for each. The gaps of that stretch are
// always among them, and do not count towards the limit.
func (s *Store) Timeline(ctx context.Context, q Query) (*timeline.Record, error) {
	record := &timeline.Record{Query: q}
	var lines []timeline.Line
	var around []timeline.Line
	err := s.read(ctx, func(t *tx) {
		j := newJournalReader(t, record)
		lines = j.changes()
		lines = append(lines, j.health()...)
		lines = append(lines, j.gaps()...)
		lines = append(lines, j.movedNodes()...)
		around = append(j.nodeRemovals(), j.aroundRemovals(lines)...)
		if q.Wants(timeline.TypeFinding) {
			s.addLives(t, record)
		}
		if q.Wants(timeline.TypeSilence) {
			s.addSilences(t, record)
		}
	})
	if err != nil {
		return nil, err
	}
	markMechanisms(slices.Concat(lines, around), q.SeesWholeServices())
	record.Add(lines...)
	return record, nil
}

// markMechanisms says of each removal what the changes around it tell. With afresh, it forgets what was said before.
func markMechanisms(lines []timeline.Line, afresh bool) {
	slices.SortStableFunc(lines, func(a, b timeline.Line) int { return a.Compare(b.Place) })
	changes := make([]catalog.Change, len(lines))
	for at := range lines {
		changes[at] = *lines[at].Change
	}
	if afresh {
		history.UnmarkReplacements(changes)
	}
	history.MarkMechanisms(changes)
	for at := range lines {
		lines[at].Change.Mechanism = changes[at].Mechanism
	}
}

// History gives the timeline's changes alone, unfolded and oldest first.
func (s *Store) History(ctx context.Context, q Query) ([]catalog.Change, error) {
	q.NoFindings = true
	q.Unfolded = true
	record, err := s.Timeline(ctx, q)
	if err != nil {
		return nil, err
	}
	lines := record.Lines()
	changes := []catalog.Change{}
	for _, line := range lines {
		changes = append(changes, *line.Change)
	}
	return changes, nil
}
