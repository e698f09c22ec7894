package store

import (
	"cmp"
	"slices"

	"consul-auditor/internal/timeline"
)

// For more than manyServices, the reader first glances at glanceFactor times as many rows as it wants.
const (
	manyServices = 1500
	glanceFactor = 4
)

// firstRows gives the seq of a table's first rows that meet the conditions and the query, up to its limit and one more.
func (j *journalReader) firstRows(table string, rank timeline.Rank, where *conditions) []int64 {
	rows := []int64{}
	for _, stretch := range j.stretches(where, rank) {
		switch limit := rowLimit(j.record.Query); {
		case limit < 0:
			rows = append(rows, j.pickRows(table, stretch, limit)...)
		case len(rows) < limit:
			rows = append(rows, j.pickRows(table, stretch, limit-len(rows))...)
		}
	}
	return rows
}

// stretches gives the conditions on time, in reading order. An instant in which the query starts is a stretch
// of its own, since an index can then seek to the place among however many changes.
func (j *journalReader) stretches(where *conditions, rank timeline.Rank) []*conditions {
	q := j.record.Query
	since, until, start := j.since, j.until, instantOf(q.From.Time)
	var stretches []*conditions
	if !q.From.IsZero() && since <= start && start <= until {
		beyond, _ := readingOrder(q)
		if q.From.Rank == rank {
			stretches = append(stretches, where.and(`at = ? AND seq `+beyond+` ?`, start, q.From.Seq))
		}
		isStillToCome := q.InReadingOrder(timeline.Place{Rank: q.From.Rank}, timeline.Place{Rank: rank}) < 0
		switch {
		case isStillToCome:
		case q.Forward:
			since = start + 1
		default:
			until = start - 1
		}
	}
	return append(stretches, where.and(`at BETWEEN ? AND ?`, since, until))
}

// pickRows gives the first rows of a stretch that are of the query's services.
func (j *journalReader) pickRows(table string, where *conditions, limit int) []int64 {
	if len(j.services) > manyServices && limit > 0 {
		if rows, isEnough := j.glance(table, where, limit); isEnough {
			return rows
		}
	}
	if j.services != nil {
		if where.index == "type" {
			where.index = "service_type"
		}
		where.addAmong("service", j.services)
	}
	var rows []int64
	var seq int64
	j.t.each(`SELECT seq`+j.inOrder(table, where), append(where.args, limit), list(&seq), func() { rows = append(rows, seq) })
	return rows
}

// glance looks for the services among the next rows of any service. For a large team, that is often enough,
// and is quicker than to ask after each of its services.
func (j *journalReader) glance(table string, where *conditions, limit int) (rows []int64, isEnough bool) {
	most := glanceFactor * limit
	seen := 0
	var seq int64
	var service string
	j.t.each(`SELECT seq, service`+j.inOrder(table, where), append(where.args, most), list(&seq, &service), func() {
		seen++
		if _, isWanted := slices.BinarySearch(j.services, service); isWanted && len(rows) < limit {
			rows = append(rows, seq)
		}
	})
	return rows, len(rows) == limit || seen < most
}

// inOrder is the end of a query. It takes the conditions' arguments, and a limit.
func (j *journalReader) inOrder(table string, where *conditions) string {
	_, order := readingOrder(j.record.Query)
	return ` FROM ` + table + ` INDEXED BY ` + table + `_` + cmp.Or(where.index, "at") +
		` WHERE ` + where.String() + ` ORDER BY at ` + order + `, seq ` + order + ` LIMIT ?`
}
