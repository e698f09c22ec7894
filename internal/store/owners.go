package store

import (
	"context"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/owner"
)

// Owners gives the teams that services have named, to this audit or, if none is known, to any of the history.
func (s *Store) Owners(ctx context.Context) (owner.Records, error) {
	var records owner.Records
	err := s.read(ctx, func(t *tx) {
		records = readOwners(t, `iif(?1 = '', audit IN (SELECT audit FROM audits WHERE history = $history), audit = ?1)`, s.audit)
	})
	return records, err
}

func (s *Store) recallOwners(t *tx) owner.Records { return readOwners(t, `audit = ?`, s.audit) }

func readOwners(t *tx, condition, audit string) owner.Records {
	records := owner.Records{}
	var key catalog.ServiceKey
	var name string
	var goneAt instant
	t.each(`SELECT datacenter, partition, namespace, service, owner, gone_at FROM owners WHERE `+condition, list(audit),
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
