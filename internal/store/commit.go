package store

import (
	"context"
	"database/sql/driver"
	"math"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/owner"
	"consul-auditor/internal/secret"
)

// Run is what an audit has seen since its last commit.
type Run struct {
	Time time.Time
	// Snapshot may be nil if Consul could not be read. Masker is needed with it.
	Snapshot *catalog.Snapshot
	// Masker's marks are applied to the stored past too, if any is new to the file.
	Masker *secret.Masker
	// The changes are masked.
	Changes, HealthChanges []catalog.Change
	// Intervals extend the stored ones with the same site and start.
	Intervals []history.Interval
	Critical  history.CriticalSince
	// Owners are the records that have changed.
	Owners owner.Records
	// ClockIsBehind is true if the history reaches beyond Time. The audit's own records are then dated no earlier than its last run.
	ClockIsBehind bool
	// HidesOwner reports a team's name that the masker's keys have made a credential. It may be nil.
	HidesOwner func(string) bool
	// Update is nil if the audit has not been evaluated, and its findings then stay as they are.
	Update *AuditUpdate
}

// AuditUpdate is how the audit's own state has moved.
type AuditUpdate struct {
	// Time is that of the latest step.
	Time   time.Time
	Events []lifecycle.Event
	// Pending replace the stored ones if PendingChanged is true.
	Pending        map[string]*finding.Finding
	PendingChanged bool
	Sites          map[string]lifecycle.SiteView
	Specs          SpecMemory
}

// Commit records the run wholly or not at all, and drops history that is too old or too large.
func (s *Store) Commit(ctx context.Context, run Run) error {
	remasked := false
	err := s.write(ctx, func(t *tx) {
		remasked = run.Masker != nil && s.noteSensitive(t, run.Masker.Marks(), instantOf(run.Time))
		if remasked {
			s.cache = cache{}
			remask(t, s.key, run.Masker)
			maskOwners(t, run.HidesOwner, run.Masker)
		}
		run.HealthChanges = s.flapping.merge(t, run.HealthChanges)
		s.saveCatalog(t, &run)
		saveChanges(t, run.Changes)
		saveHealthChanges(t, run.HealthChanges)
		saveIntervals(t, run.Intervals)
		s.saveOwners(t, run.Owners)
		s.saveAudit(t, &run)
		s.trim(t, instantOf(run.Time))
	})
	if remasked && err == nil {
		s.purge(ctx)
	}
	return err
}

func (s *Store) saveCatalog(t *tx, run *Run) {
	if run.Snapshot == nil {
		return
	}
	t.exec(`UPDATE histories SET used_at = ? WHERE id = $history`, instantOf(run.Time))
	stored := s.storedCatalog(t)
	snapshot := stored.withoutOvertakenSites(run)
	versions := newVersionWriter(t, stored, snapshot, run)
	stored.saveSites(t, snapshot, run, versions)
	for _, object := range versions.withUndone(stored.compare(snapshot), stored, snapshot) {
		s.saveObject(t, run, object, versions)
		if object.live {
			stored.objects[object.objectKey] = &storedObject{fingerprint: object.fingerprint}
		} else {
			delete(stored.objects, object.objectKey)
		}
	}
	s.saveCritical(t, snapshot.Coverage, run.Critical.WithIDs(run.Masker.ID))
}

// saveObject replaces or removes an object, and keeps what it was.
func (s *Store) saveObject(t *tx, run *Run, object difference, versions *versionWriter) {
	old := readObject(t, object)
	m := newObjectMasker(s.key, object.name, run.Masker)
	m.earlier = old.digests
	// The digests that go with the live object are of its own values alone.
	between := newObjectMasker(s.key, object.name, run.Masker)
	between.earlier = old.digests

	var body driver.Valuer
	var oldest instant
	switch object.kind {
	case kindNode:
		var live *nodeRecord
		if object.live {
			live = m.node(new(recordNode(run.Snapshot.Nodes[object.node()])))
		}
		versions.node(object.objectKey, between, old.node, live)
		body = asJSON(live)
	case kindService:
		live := m.instances(recordInstances(run.Snapshot.Services[object.service()]))
		versions.instances(object.objectKey, between, slices.Clone(old.instances), live)
		body = saveInstances(t, object.objectKey, old, live)
		oldest = oldestOf(live)
	default:
		live := recordEntry(m.entry(run.Snapshot.Entries[object.entry()]))
		versions.entry(object.objectKey, between, old.entry, live)
		body = asJSON(live)
	}
	if !object.live {
		t.exec(`DELETE FROM objects`+whereObject, object.columns()...)
		return
	}
	t.exec(`INSERT INTO objects VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, $history) ON CONFLICT DO UPDATE SET
		fingerprint = excluded.fingerprint, digests = excluded.digests, body = excluded.body, oldest = excluded.oldest`,
		append(object.columns(), object.fingerprint, asJSON(&m.made), body, oldest)...)
}

func oldestOf(instances []instanceRecord) instant {
	oldest := instant(math.MaxInt64)
	for at := range instances {
		oldest = min(oldest, instances[at].Since)
	}
	return oldest
}

func saveIntervals(t *tx, intervals []history.Interval) {
	for _, i := range intervals {
		t.exec(`INSERT INTO intervals VALUES (?, ?, ?, ?, ?, $history) ON CONFLICT DO UPDATE SET ended = max(ended, excluded.ended)`,
			i.Site.Datacenter, i.Site.Partition, instantOf(i.To), instantOf(i.From), asJSON(&i.Namespaces))
	}
}
