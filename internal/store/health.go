package store

import (
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
)

func saveHealthChanges(t *tx, changes []catalog.Change) {
	for at := range changes {
		c := &changes[at]
		t.exec(`INSERT INTO health_changes (at, service, node, body, history) VALUES (?, ?, ?, ?, $history)`,
			instantOf(c.Time), strings.ToLower(c.Service), strings.ToLower(c.Node), asJSON(c))
	}
}

// readHealthChanges gives the newest, oldest first.
func readHealthChanges(t *tx, limit int, since, until instant) []catalog.Change {
	var changes []catalog.Change
	var c catalog.Change
	t.each(`SELECT body FROM health_changes WHERE history = $history AND at BETWEEN ? AND ? ORDER BY at DESC, seq DESC LIMIT ?`,
		list(since, until, limit), list(asJSON(&c)), func() { changes = append(changes, c) })
	slices.Reverse(changes)
	return catalog.WithoutRepeatedHealth(changes)
}

// dropOldestHealthChanges drops a tenth, and reports whether there was anything to spare.
func dropOldestHealthChanges(t *tx) bool {
	var count int64
	t.get(`SELECT count(*) FROM health_changes`, nil, &count)
	if count <= minChanges {
		return false
	}
	const oldest = `(SELECT seq, at FROM health_changes ORDER BY at LIMIT ?)`
	dropped := min(count/10, count-minChanges)
	t.exec(`UPDATE file SET health_dropped_until = max(health_dropped_until, (SELECT max(at) FROM `+oldest+`))`, dropped)
	t.exec(`DELETE FROM health_changes WHERE seq IN (SELECT seq FROM `+oldest+`)`, dropped)
	return true
}

func healthDroppedUntil(t *tx) (until instant) {
	t.get(`SELECT health_dropped_until FROM file`, nil, &until)
	return until
}
