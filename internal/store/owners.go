package store

import (
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/owner"
)

func (s *Store) recallOwners(t *tx) owner.Records {
	records := owner.Records{}
	var key catalog.ServiceKey
	var name string
	var goneAt instant
	t.each(`SELECT datacenter, partition, namespace, service, owner, gone_at FROM owners WHERE audit = ?`, list(s.audit),
		list(&key.Datacenter, &key.Partition, &key.Namespace, &key.Name, &name, &goneAt), func() {
			records[key] = owner.Record{Owner: name, GoneAt: goneAt.time()}
		})
	return records
}

func (s *Store) saveOwners(t *tx, changed owner.Records) {
	for key, record := range changed {
		service := list(s.audit, key.Datacenter, key.Partition, key.Namespace, key.Name)
		if record.Owner == "" {
			t.exec(`DELETE FROM owners WHERE (audit, datacenter, partition, namespace, service) = (?, ?, ?, ?, ?)`, service...)
		} else {
			t.exec(`INSERT OR REPLACE INTO owners VALUES (?, ?, ?, ?, ?, ?, ?)`, append(service, record.Owner, instantOf(record.GoneAt))...)
		}
	}
}
