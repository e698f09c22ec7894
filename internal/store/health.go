package store

import (
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
)

func saveHealthChanges(t *tx, changes []catalog.Change) {
	for at := range changes {
		c := &changes[at]
		t.exec(`INSERT INTO health_changes (at, service, node, body) VALUES (?, ?, ?, ?)`,
			instantOf(c.Time), strings.ToLower(c.Service), strings.ToLower(c.Node), asJSON(c))
	}
}

// readHealthChanges gives the newest that match, oldest first.
func readHealthChanges(t *tx, q Query, since, until instant) []catalog.Change {
	names, args := q.names()
	var changes []catalog.Change
	var c catalog.Change
	t.each(`SELECT body FROM health_changes WHERE at BETWEEN ? AND ?`+names+` ORDER BY at DESC, seq DESC LIMIT ?`,
		slices.Concat(list(since, until), args, list(q.rows(0))), list(asJSON(&c)), func() { changes = append(changes, c) })
	slices.Reverse(changes)
	return catalog.WithoutRepeatedHealth(changes)
}

// dropOldestHealthChanges drops a tenth, and reports whether there was anything to spare. It leaves no gap,
// which would say that registrations were lost.
func dropOldestHealthChanges(t *tx) bool {
	var count int64
	t.get(`SELECT count(*) FROM health_changes`, nil, &count)
	if count <= minChanges {
		return false
	}
	t.exec(`DELETE FROM health_changes WHERE seq IN (SELECT seq FROM health_changes ORDER BY at LIMIT ?)`, min(count/10, count-minChanges))
	return true
}
