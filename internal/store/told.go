package store

import (
	"math"

	"consul-auditor/internal/finding"
)

// addTold says who heard of each life: whoever was told of its finding before that opened again.
func addTold(t *tx, lives []finding.Life) {
	for at := range lives {
		life := &lives[at]
		from, until := instantOf(life.Last.FirstSeen), instant(math.MaxInt64)
		t.get(`SELECT first_seen FROM findings WHERE id = ? AND first_seen > ? AND status != 'pending' ORDER BY first_seen LIMIT 1`,
			list(life.Last.ID, max(from, instantOf(life.Last.ClosedAt()))), &until)
		told := finding.Told{FindingID: life.Last.ID}
		var when instant
		t.each(`SELECT at, receiver, what FROM told WHERE finding = ? AND at >= ? AND at < ? ORDER BY at, rowid`,
			list(life.Last.ID, from, until), list(&when, &told.Receiver, &told.What), func() {
				told.Time = when.time()
				life.Told = append(life.Told, told)
			})
	}
}
