package store

import (
	"context"
	"maps"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/history"
	"consul-auditor/internal/secret"
)

// Delta is how a snapshot differs from the stored catalog, site by site.
type Delta struct {
	// Changes are masked. They are plain differences: a restore or a narrower token looks like many removals.
	Changes []catalog.Change
	// Sites are as the last run that read each of them saw it. One that another audit saved during the read is left out.
	Sites []catalog.Site
}

// Since compares some sites of a snapshot with the stored catalog. What is read for the first time gives a gap.
// The read that led to the snapshot began at start. It writes nothing.
func (s *Store) Since(ctx context.Context, snap *catalog.Snapshot, sites []catalog.Scope, start time.Time, m *secret.Masker) (Delta, error) {
	var delta Delta
	err := s.read(ctx, func(t *tx) {
		stored := s.storedCatalog(t)
		for _, scope := range sites {
			record := stored.sites[scope]
			delta.Changes = append(delta.Changes, record.initialGaps(snap.Coverage.Site(scope), snap.Time)...)
			if record != nil && !record.overlaps(start, snap.Time) {
				delta.Sites = append(delta.Sites, *record.site())
			}
		}
		if len(stored.sites) == 0 {
			return
		}

		isComparable := func(object objectKey) bool {
			return slices.Contains(sites, object.Site()) && stored.sites[object.Site()].lastSeen(object.kind, object.Namespace) != 0
		}
		add := func(object objectKey, changes ...catalog.Change) {
			record := stored.sites[object.Site()]
			since := record.lastSeen(object.kind, object.Namespace).time()
			for _, c := range m.Changes(changes) {
				if record.overlaps(start, snap.Time) && !leadsForward(&c, record, snap.Coverage.Site(object.Site())) {
					continue
				}
				if since.Before(c.Time) { // Not so if the clock stepped back.
					c.Since = since
				}
				delta.Changes = append(delta.Changes, c)
			}
		}
		d := newDiffer(t, s.key, m, snap)
		for _, object := range stored.compare(snap) {
			if isComparable(object.objectKey) {
				add(object.objectKey, d.diff(object)...)
			}
		}
		for _, c := range catalog.DiffHealthOfNodes(d.otherHealth, snap, d.compared) {
			if object := (objectKey{c.Scope, kindService, c.Service}); isComparable(object) {
				add(object, c)
			}
		}
	})
	if err != nil {
		return Delta{}, err
	}
	return delta, nil
}

// overlaps reports whether another audit saved the site while a read was under way. Either may then be the newer.
func (r *siteRecord) overlaps(start, end time.Time) bool {
	savedAt := r.savedAt.time()
	return savedAt.After(start) && savedAt.Before(end.Add(history.ClockSlack))
}

// leadsForward tells a real change from one that only undoes what a newer read has stored.
func leadsForward(c *catalog.Change, stored *siteRecord, read *catalog.Site) bool {
	switch {
	case read.IsBehind(stored.site()):
		return false
	case c.Type == catalog.Deregistered:
		return c.Index <= read.Index
	}
	return c.Index > stored.Index
}

// differ compares objects with their stored bodies. Nodes must come first: they turn before's nodes into
// the stored ones, which tell the writer and health of a removed instance.
type differ struct {
	t             *tx
	key           []byte
	masker        *secret.Masker
	before, after *catalog.Snapshot
	// otherHealth holds the stored nodes whose health has changed, which no service's fingerprint shows.
	otherHealth *catalog.Snapshot
	compared    map[catalog.ServiceKey]bool
}

func newDiffer(t *tx, key []byte, m *secret.Masker, after *catalog.Snapshot) *differ {
	d := &differ{
		t: t, key: key, masker: m, after: after, compared: map[catalog.ServiceKey]bool{},
		before: catalog.NewSnapshot(time.Time{}), otherHealth: catalog.NewSnapshot(time.Time{}),
	}
	maps.Copy(d.before.Nodes, after.Nodes)
	return d
}

func (d *differ) diff(object difference) []catalog.Change {
	m := newObjectMasker(d.key, object.name, nil)
	stored := readObject(d.t, object)
	m.earlier = stored.digests
	switch object.kind {
	case kindNode:
		var old *catalog.Node
		if stored.node != nil {
			old = stored.node.node(object.node())
		}
		if live := d.after.Nodes[object.node()]; old != nil && live != nil && old.Health() != live.Health() {
			d.otherHealth.Nodes[object.node()] = old
		}
		d.before.Nodes[object.node()] = old
		return catalog.DiffNode(old, maskedNode(m, d.after.Nodes[object.node()]), d.after)
	case kindService:
		return d.diffService(object.service(), stored.instances, m)
	}
	var old *catalog.Entry
	if stored.entry != nil {
		old = stored.entry.entry(object.entry())
	}
	// An entry is masked first, as a credential in it may be known only by its neighbours.
	m.masker = d.masker
	changes := catalog.DiffEntry(old, m.entry(d.after.Entries[object.entry()]), d.after, configentry.Compare)
	for at := range changes {
		changes[at].Fields = slices.DeleteFunc(changes[at].Fields, m.onlyMasked)
	}
	return changes
}

func maskedNode(m *objectMasker, n *catalog.Node) *catalog.Node {
	if n == nil {
		return nil
	}
	masked := *n
	record := m.node(new(recordNode(n)))
	masked.Address = record.Address
	masked.Meta = record.Meta
	return &masked
}

// maskedInstances keep their checks, of which a record has only the worst status, so that a change can name them.
func maskedInstances(m *objectMasker, key catalog.ServiceKey, instances []*catalog.Instance) []*catalog.Instance {
	checks := make(map[instanceName][]catalog.Check, len(instances))
	for _, i := range instances {
		checks[instanceName{i.Node, m.text(idPath, i.ID)}] = i.Checks
	}
	masked := instancesOf(key, m.instances(recordInstances(instances)))
	for _, i := range masked {
		i.Checks = checks[instanceName{i.Node, i.ID}]
	}
	return masked
}

func (d *differ) diffService(key catalog.ServiceKey, stored []instanceRecord, m *objectMasker) []catalog.Change {
	d.compared[key] = true
	old := instancesOf(key, stored)
	current := d.after.Services[key]
	if len(m.earlier) > 0 {
		current = maskedInstances(m, key, current)
	}
	return append(catalog.DiffService(old, current, d.before, d.after), catalog.DiffHealth(old, current, d.before, d.after)...)
}
