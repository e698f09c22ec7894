package store

import (
	"cmp"
	"math"

	"consul-auditor/internal/finding"
)

// addTold says who heard of each life: whoever was told of its finding before that opened again.
// Without an audit, it takes every one of the history.
func addTold(t *tx, lives []finding.Life, audit string) {
	for at := range lives {
		life := &lives[at]
		from, until := instantOf(life.Last.FirstSeen), instant(math.MaxInt64)
		t.get(`SELECT first_seen FROM findings WHERE id = ?1 AND first_seen > ?2 AND status != 'pending' AND ?3 IN ('', audit)
			ORDER BY first_seen LIMIT 1`, list(life.Last.ID, cmp.Or(instantOf(life.Last.ClosedAt()), math.MaxInt64), audit), &until)
		told := finding.Told{FindingID: life.Last.ID}
		var when instant
		t.each(`SELECT at, receiver, what FROM told JOIN audits USING (audit)
			WHERE finding = ?1 AND at >= ?2 AND at < ?3 AND iif(?4 = '', history = $history, audit = ?4) ORDER BY at, told.rowid`,
			list(life.Last.ID, from, until, audit), list(&when, &told.Receiver, &told.What), func() {
				told.Time = when.time()
				life.Told = append(life.Told, told)
			})
	}
}
