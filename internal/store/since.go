package store

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/secret"
)

// Delta is how a snapshot differs from the stored catalog.
type Delta struct {
	// Changes are masked. They are plain differences: a restore or a narrower token looks like many removals.
	Changes []catalog.Change
	// Sites are as the last run that read each of them saw it.
	Sites []catalog.Site
}

// Since compares the snapshot with the stored catalog, wherever both were read. What is read for the
// first time gives a gap. It writes nothing.
func (s *Store) Since(ctx context.Context, snap *catalog.Snapshot, m *secret.Masker) (Delta, error) {
	var delta Delta
	err := s.read(ctx, func(t *tx) error {
		stored, err := s.storedCatalog(t)
		if err != nil {
			return err
		}
		for _, record := range stored.sites {
			delta.Sites = append(delta.Sites, record.site())
		}
		slices.SortFunc(delta.Sites, func(a, b catalog.Site) int {
			return cmp.Or(strings.Compare(a.Datacenter, b.Datacenter), strings.Compare(a.Partition, b.Partition))
		})
		for _, site := range readSites(snap) {
			delta.Changes = append(delta.Changes, stored.sites[siteKey{site.Datacenter, site.Partition}].firstLooks(site, snap.Time)...)
		}
		if len(stored.sites) == 0 {
			return nil
		}

		d := differ{t: t, key: s.key, masker: m, before: &catalog.Snapshot{Nodes: maps.Clone(snap.Nodes)}, after: snap}
		for _, object := range stored.compare(snap) {
			seen := stored.sites[object.site()].lastSeen(object.kind, object.Namespace)
			if seen == 0 {
				continue
			}
			changes, err := d.diff(object)
			if err != nil {
				return err
			}
			for _, c := range m.Changes(changes) {
				if since := seen.time(); since.Before(c.Time) { // Not so if the clock stepped back.
					c.Since = since
				}
				delta.Changes = append(delta.Changes, c)
			}
		}
		return nil
	})
	if err != nil {
		return Delta{}, err
	}
	return delta, nil
}

// differ compares objects with their stored bodies. Nodes must come first: they turn before's nodes into
// the stored ones, which tell the writer and health of a removed instance.
type differ struct {
	t             *tx
	key           []byte
	masker        *secret.Masker
	before, after *catalog.Snapshot
}

func (d *differ) diff(object difference) ([]catalog.Change, error) {
	v := newVeil(d.key, object.name, nil, nil)
	load := func(body any) error {
		if !object.stored {
			return nil
		}
		return d.t.each(`SELECT seals, body FROM objects`+whereObject, object.columns(), list(asJSON(&v.earlier), body), func() {})
	}
	switch object.kind {
	case kindNode:
		var record *nodeRecord
		err := load(asJSON(&record))
		var old *catalog.Node
		if record != nil {
			old = record.node(object.node())
		}
		if d.before.Nodes == nil {
			d.before.Nodes = map[catalog.NodeKey]*catalog.Node{}
		}
		d.before.Nodes[object.node()] = old
		return catalog.DiffNode(old, v.node(d.after.Nodes[object.node()]), d.after), err
	case kindService:
		var records []instanceRecord
		err := load(asJSON(&records))
		key := object.service()
		changes := catalog.DiffService(instancesOf(key, records), v.instances(d.after.Services[key]), d.before, d.after)
		v.showPorts(changes)
		return changes, err
	}
	var record *entryRecord
	err := load(asJSON(&record))
	var old *catalog.Entry
	if record != nil {
		old = record.entry(object.entry())
	}
	// An entry is masked first, as a credential in it may be known only by its neighbours.
	v.masker = d.masker
	changes := catalog.DiffEntry(old, v.entry(d.after.Entries[object.entry()]), d.after, configentry.Compare)
	for at := range changes {
		changes[at].Fields = slices.DeleteFunc(changes[at].Fields, v.onlyMasked)
	}
	return changes, err
}
