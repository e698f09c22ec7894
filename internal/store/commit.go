package store

import (
	"context"
	"database/sql/driver"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/secret"
)

// Run is what one audit saw.
type Run struct {
	Audit string
	// Snapshot may be nil if Consul could not be read. Masker is needed with it.
	Snapshot *catalog.Snapshot
	Masker   *secret.Masker
	// Secrets and SecretFields are what Masker was made with. New ones are masked in the stored past too.
	Secrets      []string
	SecretFields []secret.Field
	// Changes are masked, and are in no earlier commit that succeeded.
	Changes []catalog.Change
	// Look extends the stored look with the same From. The zero Look records none.
	Look finding.Look
	// Result has been through Advance. If it is nil, findings stay as they are.
	Result *finding.Result
	// Jobs are the Nomad jobs seen running.
	Jobs []string
}

// Commit records the run wholly or not at all, and drops history that is too old or too large.
func (s *Store) Commit(ctx context.Context, run Run) error {
	return s.write(ctx, func(t *tx) error {
		for _, save := range []func(*tx, *Run) error{s.remask, s.saveCatalog, s.saveCritical, saveChanges, saveLook, s.saveAudit, s.trim} {
			if err := save(t, &run); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *Run) time() time.Time {
	switch {
	case r.Result != nil && !r.Result.Time.IsZero():
		return r.Result.Time
	case r.Snapshot != nil:
		return r.Snapshot.Time
	}
	return r.Look.To
}

func (s *Store) saveCatalog(t *tx, run *Run) error {
	if run.Snapshot == nil {
		return nil
	}
	stored, err := s.storedCatalog(t)
	if err != nil {
		return err
	}
	if err := stored.saveSites(t, run); err != nil {
		return err
	}
	for _, object := range stored.compare(run.Snapshot) {
		if object.live {
			stored.objects[object.objectKey] = &storedObject{fingerprint: object.fingerprint}
			err = s.saveObject(t, run, object)
		} else {
			delete(stored.objects, object.objectKey)
			err = t.exec(`DELETE FROM objects`+whereObject, object.columns()...)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) saveObject(t *tx, run *Run, object difference) error {
	v := newVeil(s.key, object.name, run.Masker, nil)
	if object.stored {
		if err := t.each(`SELECT seals FROM objects`+whereObject, object.columns(), list(asJSON(&v.earlier)), func() {}); err != nil {
			return err
		}
	}
	var body driver.Valuer
	switch object.kind {
	case kindNode:
		body = asJSON(new(recordNode(v.node(run.Snapshot.Nodes[object.node()]))))
	case kindService:
		body = asJSON(new(recordInstances(v.instances(run.Snapshot.Services[object.service()]))))
	default:
		entry := v.entry(run.Snapshot.Entries[object.entry()])
		body = asJSON(&entryRecord{entry.Body, entry.Writer, recordState(entry.Indexes, "")})
	}
	return t.exec(`INSERT OR REPLACE INTO objects VALUES (?, ?, ?, ?, ?, ?, ?, ?)`,
		append(object.columns(), object.fingerprint, asJSON(&v.made), body)...)
}

func saveLook(t *tx, run *Run) error {
	if run.Look.From.IsZero() || run.Snapshot == nil || len(readSites(run.Snapshot)) == 0 {
		return nil
	}
	from := instantOf(run.Look.From)
	return t.exec(`INSERT INTO looks VALUES (?, ?) ON CONFLICT DO UPDATE SET ended = max(ended, excluded.ended)`,
		from, max(from, instantOf(run.Look.To)))
}
