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
// It takes them from the services that have more than the average, so that flapping checks push out only their own past.
func dropOldestHealthChanges(t *tx) bool {
	var count int64
	t.get(`SELECT count(*) FROM health_changes`, nil, &count)
	if count <= minChanges {
		return false
	}
	const oldest = `(WITH services AS MATERIALIZED (SELECT service, count(*) AS changes FROM health_changes GROUP BY service)
		SELECT seq, at FROM health_changes INDEXED BY health_changes_at
		WHERE service IN (SELECT service FROM services WHERE changes >= (SELECT avg(changes) FROM services)) ORDER BY at LIMIT ?)`
	dropped := min(count/10, count-minChanges)
	t.exec(`UPDATE file SET health_dropped_until = max(health_dropped_until, (SELECT max(at) FROM `+oldest+`))`, dropped)
	t.exec(`UPDATE file SET flaps_dropped_until = max(flaps_dropped_until, (
		SELECT coalesce(max(at), 0) FROM health_changes WHERE seq IN (SELECT seq FROM `+oldest+`) AND `+isMerged+`))`, dropped)
	t.exec(`DELETE FROM health_changes WHERE seq IN (SELECT seq FROM `+oldest+`)`, dropped)
	return true
}

func healthDroppedUntil(t *tx) (until instant) {
	t.get(`SELECT health_dropped_until FROM file`, nil, &until)
	return until
}
