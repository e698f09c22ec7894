package store

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
)

// The classes of change that are read whatever service or node is asked for.
const (
	classPlain = iota
	classGap
	classNodeRemoval
)

// Query selects history. A zero field does not narrow it. Names ignore case.
type Query struct {
	Service, Node string
	Since, Until  time.Time
	Limit         int
}

func (q Query) span() (since, until instant) {
	return instantOf(q.Since), cmp.Or(instantOf(q.Until), math.MaxInt64)
}

// journalled is a change with its place in the journal.
type journalled struct {
	seq int64
	catalog.Change
}

func inOrder(a, b journalled) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.seq, b.seq)) }

func saveChanges(t *tx, run *Run) error {
	for at := range run.Changes {
		c := &run.Changes[at]
		err := t.exec(`INSERT INTO changes (at, class, service, node, body) VALUES (?, ?, ?, ?, ?)`,
			instantOf(c.Time), classOf(c), strings.ToLower(c.Service), strings.ToLower(c.Node), asJSON(c))
		if err != nil {
			return err
		}
	}
	return nil
}

func classOf(c *catalog.Change) int {
	switch {
	case c.Type == catalog.Gap:
		return classGap
	case c.Type == catalog.Deregistered && c.ID == "" && c.Kind == "":
		return classNodeRemoval
	}
	return classPlain
}

func readChanges(t *tx, clauses string, args ...any) ([]journalled, error) {
	var rows []journalled
	var row journalled
	err := t.each(`SELECT seq, body FROM changes `+clauses, args, list(&row.seq, asJSON(&row.Change)), func() {
		if row.Fields == nil {
			row.Fields = []catalog.FieldChange{}
		}
		rows = append(rows, row)
	})
	return rows, err
}

// History gives the newest Limit changes that match, oldest first. The gaps of that stretch are always
// among them, and do not count towards the limit.
func (s *Store) History(ctx context.Context, q Query) ([]catalog.Change, error) {
	var changes []catalog.Change
	err := s.read(ctx, func(t *tx) error {
		since, until := q.span()
		clauses, args := `WHERE at BETWEEN ? AND ? AND class != ?`, list(since, until, classGap)
		if q.Service != "" {
			clauses, args = clauses+` AND service = ?`, append(args, strings.ToLower(q.Service))
		}
		if q.Node != "" {
			clauses, args = clauses+` AND node = ?`, append(args, strings.ToLower(q.Node))
		}
		// One row past the limit tells whether the list was cut.
		limit := -1
		if q.Limit > 0 && q.Limit < math.MaxInt {
			limit = q.Limit + 1
		}
		rows, err := readChanges(t, clauses+` ORDER BY at DESC, seq DESC LIMIT ?`, append(args, limit)...)
		if err != nil {
			return err
		}
		if len(rows) == limit {
			rows = rows[:q.Limit]
			since = instantOf(rows[q.Limit-1].Time)
		}

		// A node's removal explains those of its instances, so it is read even for one service.
		highest := classGap
		if q.Service != "" {
			highest = classNodeRemoval
		}
		// A gap that ends after the range may still reach into it.
		around, err := readChanges(t, `INDEXED BY changes_class WHERE class > 0 AND class <= ? AND at >= ?`, highest, since)
		if err != nil {
			return err
		}
		around = slices.DeleteFunc(around, func(c journalled) bool { return instantOf(cmp.Or(c.Since, c.Time)) > until })
		rows = append(rows, around...)
		slices.SortFunc(rows, inOrder)

		dropped, err := droppedUntil(t)
		changes = plainChanges(rows, dropped, since)
		return err
	})
	if err != nil {
		return nil, err
	}
	if q.Node == "" {
		unmarkReplaced(changes)
	}
	catalog.MarkReplaced(changes)
	return slices.DeleteFunc(changes, func(c catalog.Change) bool { return q.Service != "" && classOf(&c) == classNodeRemoval }), nil
}

// unmarkReplaced lets removals and arrivals be paired afresh, so that no arrival replaces two instances.
func unmarkReplaced(changes []catalog.Change) {
	for at := range changes {
		if changes[at].Mechanism == catalog.Replaced {
			changes[at].Mechanism = catalog.WhilePassing
		}
	}
}

// plainChanges copies the rows' changes, after a gap if changes since the given time are missing from them.
func plainChanges(rows []journalled, missingUntil, since instant) []catalog.Change {
	changes := make([]catalog.Change, 0, len(rows)+1)
	if missingUntil != 0 && missingUntil >= since {
		changes = append(changes, catalog.NewGap(catalog.Scope{}, time.Time{}, missingUntil.time(),
			"earlier changes were dropped, for their age or their number"))
	}
	for at := range rows {
		changes = append(changes, rows[at].Change)
	}
	return changes
}
