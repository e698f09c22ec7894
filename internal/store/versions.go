package store

import (
	"cmp"
	"maps"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/history"
)

// record is one version of an instance, a node, a config entry or the view of a site.
type record[R any] interface {
	*R
	State() *stateRecord
	// SameAs disregards a write that changed nothing which is shown.
	SameAs(*R) bool
}

// sighting is what something was at a time. Its record is nil if it had gone.
type sighting[R any] struct {
	at     instant
	record *R
	// flapsSince is set for a change of health that stands for several, and is the time of the first.
	flapsSince instant
}

// window is the time that a commit accounts for: from the stored read of a site to the new one.
// It is zero for a site's first read, which has no earlier versions.
type window struct{ from, to instant }

// versionWriter keeps what one commit replaces.
type versionWriter struct {
	t       *tx
	windows map[catalog.Scope]window
	// changes are those of the commit, oldest first. They date the versions, and give those that lasted less than a step.
	changes map[objectKey][]*catalog.Change
	ids     map[objectKey]int64
}

// newVersionWriter must be called while the stored sites are still those of the last commit.
func newVersionWriter(t *tx, stored *storedCatalog, snapshot *catalog.Snapshot, run *Run) *versionWriter {
	w := &versionWriter{t: t, windows: map[catalog.Scope]window{}, changes: map[objectKey][]*catalog.Change{}, ids: map[objectKey]int64{}}
	for _, site := range readSites(snapshot) {
		lastRead := stored.sites[site.Scope()].lastRead()
		read := instantOf(snapshot.Time)
		switch {
		case lastRead == 0:
		case lastRead.time().Sub(run.Time) > history.ClockSlack:
			forgetFuture(t, site.Scope(), read)
			stored.distrust(site.Scope())
			w.windows[site.Scope()] = window{from: read, to: read}
		default:
			w.windows[site.Scope()] = window{from: lastRead, to: max(lastRead, read)}
		}
	}
	// Where the times are equal, a removal must have the last word.
	for _, changes := range [][]catalog.Change{run.HealthChanges, run.Changes} {
		for at := range changes {
			w.note(&changes[at])
		}
	}
	for _, changes := range w.changes {
		slices.SortStableFunc(changes, func(a, b *catalog.Change) int { return a.Time.Compare(b.Time) })
	}
	return w
}

// forgetFuture drops what one run with a fast clock has dated, which would give some times two catalogs.
func forgetFuture(t *tx, site catalog.Scope, now instant) {
	const ofSite = ` AND object IN (SELECT id FROM versioned WHERE history = $history AND datacenter = ?2 AND partition = ?3)`
	args := list(now, site.Datacenter, site.Partition)
	t.exec(`DELETE FROM versions WHERE began >= ?1`+ofSite, args...)
	t.exec(`UPDATE versions SET ended = ?1 WHERE ended > ?1`+ofSite, args...)
	t.exec(`DELETE FROM intervals WHERE history = $history AND began > ?1 AND datacenter = ?2 AND partition = ?3`, args...)
	t.exec(`UPDATE intervals SET ended = ?1 WHERE history = $history AND ended > ?1 AND datacenter = ?2 AND partition = ?3`, args...)
}

// note passes over a change from before the window: another audit has accounted for that time.
func (w *versionWriter) note(c *catalog.Change) {
	span := w.windows[c.Site()]
	if span.to == 0 || instantOf(c.Time) <= span.from || c.Seen == (catalog.Sighting{}) {
		return
	}
	key := objectOf(c)
	w.changes[key] = append(w.changes[key], c)
	// A node's own checks show only in the health of its instances.
	if c.Type == catalog.HealthChanged && c.Seen.Node != nil {
		node := objectKey{c.Site(), kindNode, c.Node}
		w.changes[node] = append(w.changes[node], c)
	}
}

func objectOf(c *catalog.Change) objectKey {
	switch c.Object() {
	case catalog.NodeObject:
		return objectKey{c.Site(), kindNode, c.Node}
	case catalog.EntryObject:
		return objectKey{c.Scope, c.Kind, c.Service}
	default:
		return objectKey{c.Scope, kindService, c.Service}
	}
}

// withUndone adds to the differences each object that was changed and is as before, such as a service that came and went.
func (w *versionWriter) withUndone(differences []difference, stored *storedCatalog, snapshot *catalog.Snapshot) []difference {
	undone := maps.Clone(w.changes)
	for _, d := range differences {
		delete(undone, d.objectKey)
	}
	for _, key := range slices.SortedFunc(maps.Keys(undone), objectKey.compare) {
		switch object := stored.objects[key]; {
		case !key.readIn(snapshot.Coverage):
		case object == nil:
			differences = append(differences, difference{objectKey: key})
		case object.round == stored.round:
			differences = append(differences, difference{objectKey: key, stored: true, live: true, fingerprint: object.fingerprint})
		}
	}
	return differences
}

// sightingOf gives what a change says of the record, which the caller has made of what it saw.
func sightingOf[R any](c *catalog.Change, seen *R) sighting[R] {
	if c.Type == catalog.Deregistered {
		seen = nil
	}
	return sighting[R]{at: instantOf(c.Time), record: seen}
}

// advance keeps each version from the stored one until the live one, and dates the live one. Either may be nil.
func advance[R any, P record[R]](w *versionWriter, key objectKey, stored P, between []sighting[R], live P) {
	span := w.windows[key.Site()]
	current := stored
	for _, next := range append(between, sighting[R]{at: span.to, record: live}) {
		at := min(next.at, span.to)
		// A version that began amid merged changes of health goes on through them.
		if current != nil && next.flapsSince != 0 && current.State().Since >= next.flapsSince {
			current.State().Health = P(next.record).State().Health
		}
		if current != nil && next.record != nil && current.SameAs(next.record) {
			continue
		}
		if current != nil && current.State().Since < at {
			began := current.State().Since
			current.State().Since = 0
			w.t.exec(`INSERT INTO versions VALUES (?, ?, ?, ?)`, w.idOf(key, span.to), began, at, asJSON((*R)(current)))
		}
		current = next.record
		if current != nil {
			current.State().Since = at
		}
	}
	if live != nil {
		live.State().Since = min(current.State().Since, span.to)
	}
}

func (w *versionWriter) idOf(key objectKey, ended instant) int64 {
	id, known := w.ids[key]
	if !known {
		w.t.get(`INSERT INTO versioned VALUES (NULL, ?, ?, ?, ?, ?, ?, $history) ON CONFLICT DO UPDATE SET ended = excluded.ended RETURNING id`,
			append(key.columns(), ended), &id)
		w.ids[key] = id
	}
	return id
}

func (w *versionWriter) node(key objectKey, m *objectMasker, stored, live *nodeRecord) {
	var between []sighting[nodeRecord]
	for _, c := range w.changes[key] {
		between = append(between, sightingOf(c, m.node(new(recordNode(c.Seen.Node)))))
	}
	advance(w, key, stored, between, live)
}

func (w *versionWriter) entry(key objectKey, m *objectMasker, stored, live *entryRecord) {
	var between []sighting[entryRecord]
	for _, c := range w.changes[key] {
		between = append(between, sightingOf(c, recordEntry(m.entry(c.Seen.Entry))))
	}
	advance(w, key, stored, between, live)
}

type instanceName struct{ node, id string }

func (r *instanceRecord) name() instanceName { return instanceName{r.Node, r.ID} }

func (w *versionWriter) instances(key objectKey, m *objectMasker, stored, live []instanceRecord) {
	if w.windows[key.Site()].to == 0 {
		return
	}
	between := map[instanceName][]sighting[instanceRecord]{}
	for _, c := range w.changes[key] {
		seen := &m.instances(recordInstances([]*catalog.Instance{c.Seen.Instance}))[0]
		next := sightingOf(c, seen)
		if c.Flaps != nil {
			next.flapsSince = instantOf(c.Flaps.First)
		}
		between[seen.name()] = append(between[seen.name()], next)
	}
	for before, after := range catalog.Pairs(stored, live, compareRecords) {
		name := cmp.Or(before, after).name()
		advance(w, key, before, between[name], after)
		delete(between, name)
	}
	for _, cameAndWent := range between {
		advance[instanceRecord, *instanceRecord](w, key, nil, cameAndWent, nil)
	}
}

// dropVersions drops those that ended before a time.
func dropVersions(t *tx, before instant) {
	var newest instant
	t.get(`SELECT coalesce(max(ended), 0) FROM versions WHERE ended < ?`, list(before), &newest)
	if newest == 0 {
		return
	}
	t.exec(`UPDATE file SET versions_from = max(versions_from, ?)`, newest)
	t.exec(`DELETE FROM versions WHERE ended < ?`, before)
	t.exec(`DELETE FROM versioned WHERE ended < ?`, before)
}

// dropSurplusVersions drops the oldest tenth if they far outnumber the changes that are left, and reports whether it did.
// Flapping checks have then made most of them.
func dropSurplusVersions(t *tx) bool {
	var versions, changes, ofHealth int64
	t.get(`SELECT (SELECT count(*) FROM versions), (SELECT count(*) FROM changes), (SELECT count(*) FROM health_changes)`,
		nil, &versions, &changes, &ofHealth)
	if versions <= 2*changes+ofHealth+minChanges {
		return false
	}
	var ended instant
	t.get(`SELECT ended FROM versions ORDER BY ended LIMIT 1 OFFSET ?`, list(versions/10), &ended)
	dropVersions(t, ended+1)
	return true
}
