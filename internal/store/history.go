package store

import (
	"cmp"
	"context"
	"database/sql"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/history"
)

// The classes of change that are read whatever service or node is asked for.
const (
	classPlain = iota
	classGap
	classNodeRemoval
)

// Query selects history. A zero field does not narrow it. Names ignore case.
type Query struct {
	Service      string
	Nodes        []string
	Since, Until time.Time
	Limit        int
	// NoHealth leaves out the changes of health.
	NoHealth bool
	// OwnFindings leaves out the findings of other audits.
	OwnFindings bool
	// Holds asks for what each registration and removal held.
	Holds bool
}

// Spans reports whether a time is in the query's range.
func (q Query) Spans(at time.Time) bool {
	isTooLate := !q.Until.IsZero() && at.After(q.Until)
	return !at.Before(q.Since) && !isTooLate
}

// names gives the conditions on the service and the node.
func (q Query) names() (clauses string, args []any) {
	if q.Service != "" {
		clauses += ` AND service = ?`
		args = append(args, strings.ToLower(q.Service))
	}
	if len(q.Nodes) > 0 {
		clauses += ` AND node IN (?` + strings.Repeat(`, ?`, len(q.Nodes)-1) + `)`
	}
	for _, node := range q.Nodes {
		args = append(args, strings.ToLower(node))
	}
	return clauses, args
}

// rows gives SQL's LIMIT for the limit and so many more.
func (q Query) rows(more int) int {
	if q.Limit <= 0 || q.Limit > math.MaxInt-more {
		return -1
	}
	return q.Limit + more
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

// saveChanges keeps the earliest sighting of a write that several audits saw.
func saveChanges(t *tx, changes []catalog.Change) {
	for at := range changes {
		c := &changes[at]
		t.exec(`INSERT INTO changes (at, class, service, node, body, release, history, write)
			VALUES (?, ?, ?, ?, ?, ?, $history, ? + $history + (
				SELECT coalesce(max(at), 0) FROM changes INDEXED BY changes_class WHERE class > 0 AND class = ? AND history = $history))
			ON CONFLICT (write) WHERE write IS NOT NULL DO UPDATE SET at = excluded.at, body = excluded.body WHERE excluded.at < at`,
			instantOf(c.Time), classOf(c), strings.ToLower(c.Service), strings.ToLower(c.Node), asJSON(c), c.Release, writeOf(c), classGap)
	}
}

// writeOf identifies the write behind a change, or is null. Indexes can repeat after a gap, so the time
// of the latest one is added to it. It is negative, so that the sum cannot overflow.
func writeOf(c *catalog.Change) sql.NullInt64 {
	var hash fingerprinter
	hash.add(catalog.Indexes{Modify: c.Index}, c.Datacenter, c.Partition, c.Namespace, c.Kind, c.Service, c.Node, c.ID,
		strconv.FormatBool(c.Type == catalog.Deregistered))
	return sql.NullInt64{Int64: hash.sum() | math.MinInt64, Valid: c.Index != 0}
}

// readChanges takes the name of an index, or "", and the clauses that follow WHERE.
func readChanges(t *tx, index, clauses string, args ...any) []journalled {
	if index != "" {
		index = "INDEXED BY " + index
	}
	var rows []journalled
	var row journalled
	t.each(`SELECT seq, body, release FROM changes `+index+` WHERE history = $history AND `+clauses, args, list(&row.seq, asJSON(&row.Change), &row.Release), func() {
		if row.Fields == nil {
			row.Fields = []catalog.FieldChange{}
		}
		rows = append(rows, row)
	})
	return rows
}

func classOf(c *catalog.Change) int {
	switch {
	case c.Type == catalog.Gap:
		return classGap
	case c.Type == catalog.Deregistered && c.Object() == catalog.NodeObject:
		return classNodeRemoval
	}
	return classPlain
}

// History gives the newest Limit changes that match, oldest first. The gaps of that stretch are always
// among them, and do not count towards the limit. Its changes of health have the same limit to themselves.
func (s *Store) History(ctx context.Context, q Query) ([]catalog.Change, error) {
	var changes, health, healthGap []catalog.Change
	err := s.read(ctx, func(t *tx) {
		since, until := q.span()
		names, args := q.names()
		// One row past the limit tells whether the list was cut.
		limit := q.rows(1)
		rows := readChanges(t, "", `at BETWEEN ? AND ? AND class != ?`+names+` ORDER BY at DESC, seq DESC LIMIT ?`,
			slices.Concat(list(since, until, classGap), args, list(limit))...)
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
		around := readChanges(t, "changes_class", `class > 0 AND class <= ? AND at >= ?`, highest, since)
		around = slices.DeleteFunc(around, func(c journalled) bool { return instantOf(cmp.Or(c.Since, c.Time)) > until })
		rows = append(rows, around...)
		slices.SortFunc(rows, inOrder)

		changes = plainChanges(rows, droppedUntil(t), since)
		if q.Holds {
			addHolds(t, changes)
		}
		// They tell a failure from a restart, so they are read even if they are not asked for.
		health = readHealthChanges(t, q, since, until)
		if !q.NoHealth {
			healthGap = gapInHealth(t, since)
		}
	})
	if err != nil {
		return nil, err
	}
	changes = catalog.MergeByTime(changes, health)
	if len(q.Nodes) == 0 {
		history.UnmarkReplacements(changes)
	}
	history.MarkMechanisms(changes)
	return slices.DeleteFunc(catalog.MergeByTime(healthGap, changes), func(c catalog.Change) bool {
		if c.Type == catalog.HealthChanged {
			return q.NoHealth
		}
		return q.Service != "" && classOf(&c) == classNodeRemoval
	}), nil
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
