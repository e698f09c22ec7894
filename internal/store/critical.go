package store

import (
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/history"
)

func (s *Store) critical(t *tx) history.CriticalSince {
	if s.cache.critical != nil {
		return s.cache.critical
	}
	s.cache.critical = history.CriticalSince{}
	var key catalog.InstanceKey
	var createIndex int64
	var since instant
	t.each(`SELECT datacenter, partition, namespace, node, id, create_index, since FROM critical WHERE history = $history`, nil,
		list(&key.Datacenter, &key.Partition, &key.Namespace, &key.Node, &key.ID, &createIndex, &since),
		func() {
			s.cache.critical[key] = history.CriticalPeriod{CreateIndex: uint64(createIndex), Since: since.time()}
		})
	return s.cache.critical
}

// saveCritical leaves the scopes that were not read to the audits that read them.
func (s *Store) saveCritical(t *tx, coverage catalog.Coverage, live history.CriticalSince) {
	stored := s.critical(t)
	for key := range stored {
		if _, still := live[key]; still || !coverage.Read(key.Scope) {
			continue
		}
		delete(stored, key)
		t.exec(`DELETE FROM critical WHERE history = $history AND datacenter = ? AND partition = ? AND namespace = ? AND node = ? AND id = ?`,
			key.Datacenter, key.Partition, key.Namespace, key.Node, key.ID)
	}
	for key, period := range live {
		if stored[key] == period || !coverage.Read(key.Scope) {
			continue
		}
		stored[key] = period
		t.exec(`INSERT OR REPLACE INTO critical VALUES (?, ?, ?, ?, ?, ?, ?, $history)`,
			key.Datacenter, key.Partition, key.Namespace, key.Node, key.ID, int64(period.CreateIndex), instantOf(period.Since))
	}
}
