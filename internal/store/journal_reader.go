package store

import (
	"cmp"
	"database/sql"
	"math"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/timeline"
)

// journalReader reads the changes for one query, each kind through the index that suits it.
type journalReader struct {
	t      *tx
	record *timeline.Record
	// services are in lower case, and sorted. It is nil for all.
	services []string
	// since and until are the query's range, narrowed to what the changes have covered within their limit.
	since, until instant
}

func newJournalReader(t *tx, record *timeline.Record) *journalReader {
	j := &journalReader{t: t, record: record}
	j.since, j.until = spanOf(record.Query)
	switch {
	case record.Service != "":
		j.services = lowered([]string{record.Service})
	case record.Services != nil:
		j.services = lowered(record.Services)
	case record.Team != nil:
		j.services = j.servicesFitting(lowered(record.Team.ServiceGlobs()))
	}
	return j
}

// spanOf gives the query's range, less what lies before the place from which it reads.
func spanOf(q Query) (since, until instant) {
	since, until = instantOf(q.Since), cmp.Or(instantOf(q.Until), math.MaxInt64)
	switch from := instantOf(q.From.Time); {
	case q.From.IsZero():
	case q.Forward:
		since = max(since, from)
	default:
		until = min(until, from)
	}
	return since, until
}

// readingOrder gives SQL's words for the query's direction.
func readingOrder(q Query) (beyond, order string) {
	if q.Forward {
		return ">", "ASC"
	}
	return "<", "DESC"
}

// rowLimit gives SQL's LIMIT. One row past the query's tells where the list was cut.
func rowLimit(q Query) int {
	if q.Limit <= 0 || q.Limit == math.MaxInt {
		return -1
	}
	return q.Limit + 1
}

func lowered(names []string) []string {
	lower := make([]string, len(names))
	for at, name := range names {
		lower[at] = strings.ToLower(name)
	}
	slices.Sort(lower)
	return slices.Compact(lower)
}

// servicesFitting replaces each glob with the recorded names that fit it.
func (j *journalReader) servicesFitting(globs []string) []string {
	names := []string{}
	for _, glob := range globs {
		start, _, isGlob := strings.Cut(glob, "*")
		if !isGlob {
			names = append(names, glob)
			continue
		}
		fits := finding.GlobTest(glob)
		for _, table := range []string{"changes", "health_changes"} {
			var name string
			// This hops from name to name in the index, and reads no other row.
			j.t.each(`WITH RECURSIVE names (name) AS (
					SELECT min(service) FROM `+table+` WHERE service >= ?1
					UNION ALL SELECT (SELECT min(service) FROM `+table+` WHERE service > name) FROM names WHERE instr(name, ?1) = 1
				) SELECT name FROM names WHERE name IS NOT NULL`, list(start), list(&name), func() {
				if fits(name) {
					names = append(names, name)
				}
			})
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// changes gives all but the gaps and the changes of health.
func (j *journalReader) changes() []timeline.Line {
	q := j.record.Query
	types := []catalog.ChangeType{"", catalog.Registered, catalog.Deregistered, catalog.Recreated, catalog.Changed}
	if !slices.Contains(types, catalog.ChangeType(q.Type)) {
		return nil
	}
	where := j.conditions()
	where.add("", `class != ?`, classGap)
	if q.Type != "" {
		where.add("type", `body ->> 'type' = ?`, q.Type)
	}
	lines, unread := j.readUpToLimit("changes", "release", timeline.RankChange, where)
	switch {
	case unread.IsZero():
	case q.Forward:
		j.until = instantOf(unread.Time)
	default:
		j.since = instantOf(lines[len(lines)-1].Time)
		// What lies between the last change that was read and the first that was not is read with the next page.
		if unread.Time.Before(j.since.time()) {
			j.record.StopAt(timeline.Place{Time: j.since.time(), Seq: math.MinInt32})
		}
	}
	return j.ofTeam(lines)
}

func (j *journalReader) health() []timeline.Line {
	if !j.record.Wants(string(catalog.HealthChanged)) {
		return nil
	}
	lines, _ := j.readUpToLimit("health_changes", "0", timeline.RankHealth, j.conditions())
	if !j.record.Forward {
		slices.Reverse(lines)
	}
	repeats := catalog.HealthRepeats{}
	return slices.DeleteFunc(j.ofTeam(lines), func(line timeline.Line) bool { return repeats.Has(line.Change) })
}

func (j *journalReader) ofTeam(lines []timeline.Line) []timeline.Line {
	return slices.DeleteFunc(lines, func(line timeline.Line) bool { return !j.record.Team.Owns(line.Change) })
}

// conditions are those that both tables of changes share, the most selective first. They leave out the services.
func (j *journalReader) conditions() *conditions {
	q := j.record.Query
	where := &conditions{}
	if q.Instance != "" {
		where.add("instance", `body ->> 'id' = ?`, q.Instance)
	}
	if len(q.Nodes) > 0 {
		where.addAmong("node", lowered(q.Nodes))
	}
	where.add("", `history = $history`)
	return where
}

// readUpToLimit gives a table's lines in reading order, and the place of the first that the limit left unread.
func (j *journalReader) readUpToLimit(table, release string, rank timeline.Rank, where *conditions) (lines []timeline.Line, unread timeline.Place) {
	q := j.record.Query
	// Only the rows that make the limit have their bodies read.
	rows := j.firstRows(table, rank, where)
	lines = readLines(j.t, `SELECT seq, body, `+release+` FROM `+table+` WHERE seq IN (SELECT value FROM json_each(?))`, list(asJSON(&rows)))
	slices.SortFunc(lines, func(a, b timeline.Line) int { return q.InReadingOrder(a.Place, b.Place) })
	if len(lines) == rowLimit(q) {
		unread = lines[q.Limit].Place
		lines = lines[:q.Limit]
		j.record.StopAt(unread)
	}
	return lines, unread
}

// readLines takes a query for the seq, the body and the release of changes.
func readLines(t *tx, query string, args []any) []timeline.Line {
	var lines []timeline.Line
	var seq int64
	var body sql.RawBytes
	var release uint16
	t.each(query, args, list(&seq, &body, &release), func() {
		c := &catalog.Change{Release: release}
		decodeRecord(t, body, c)
		if c.Fields == nil {
			c.Fields = []catalog.FieldChange{}
		}
		lines = append(lines, timeline.OfChange(c, seq))
	})
	return lines
}

func (j *journalReader) ofClass(class int, until instant) []timeline.Line {
	return readLines(j.t, `SELECT seq, body, release FROM changes INDEXED BY changes_class
		WHERE class > 0 AND class = ? AND history = $history AND at BETWEEN ? AND ?`, list(class, j.since, until))
}

// gaps gives the recorded ones, and those that retention and the size cap have left.
func (j *journalReader) gaps() []timeline.Line {
	// A gap that ends after the range may still reach into it.
	lines := slices.DeleteFunc(j.ofClass(classGap, math.MaxInt64), func(line timeline.Line) bool {
		return !j.record.SelectsChange(line.Change)
	})
	addDropped := func(until instant, seq int64, why string) {
		if until != 0 && until >= j.since {
			lines = append(lines, timeline.OfChange(new(catalog.NewGap(catalog.Scope{}, time.Time{}, until.time(), why)), seq))
		}
	}
	dropped := droppedUntil(j.t)
	addDropped(dropped, -1, "earlier changes were dropped, for their age or their number")
	if ofHealth := healthDroppedUntil(j.t); ofHealth > dropped && !j.record.NoHealth {
		addDropped(ofHealth, -2, "earlier changes of health were dropped, of the services that had most")
	}
	return lines
}

// nodeRemovals explain those of instances, so they are read even where only services are asked for.
func (j *journalReader) nodeRemovals() []timeline.Line {
	if j.services == nil || slices.Contains(j.services, "") {
		return nil
	}
	return j.ofClass(classNodeRemoval, j.until)
}

// movedNodes gives, for one service, the changes of a node's address that moved an instance of it.
func (j *journalReader) movedNodes() []timeline.Line {
	q := j.record.Query
	if q.Service == "" || q.Instance != "" {
		return nil
	}
	lines := readLines(j.t, `SELECT seq, body, release FROM changes INDEXED BY changes_address
		WHERE service = '' AND instr(body, '"field":"address"') AND history = $history AND at BETWEEN ? AND ? ORDER BY at`,
		list(j.since, j.until))
	if len(lines) == 0 {
		return nil
	}
	moved := map[*catalog.Change]bool{}
	ofNodes := Query{Nodes: q.Nodes, Type: q.Type}
	for _, key := range keysNamed(j.t, q.Service) {
		if !q.Team.OwnsService(key.service()) {
			continue
		}
		for name, versions := range readHeld(j.t, key, nodesOf(timeline.ChangesOf(lines)), instantOf(lines[0].Time), instantOf(lines[len(lines)-1].Time)) {
			for _, line := range lines {
				c := line.Change
				if c.NodeKey() == key.Node(name.node) && ofNodes.SelectsChange(c) && hadNodesAddress(versions, instantOf(c.Time)) {
					moved[c] = true
				}
			}
		}
	}
	return slices.DeleteFunc(lines, func(line timeline.Line) bool { return !moved[line.Change] })
}

// hadNodesAddress reports whether an instance was there at a time, and had no address of its own.
func hadNodesAddress(versions []held, at instant) bool {
	return slices.ContainsFunc(versions, func(v held) bool { return v.began <= at && at < v.ended && v.holds.Address == "" })
}
