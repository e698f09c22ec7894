package store

import (
	"database/sql"
	"math"
	"strconv"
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

// journalled is a change with its place in the journal.
type journalled struct {
	seq int64
	catalog.Change
}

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
