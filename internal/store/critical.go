package store

import "consul-auditor/internal/catalog"

// criticalSet holds the instances that were critical when last seen.
type criticalSet map[catalog.InstanceKey]criticalSpell

type criticalSpell struct {
	// create tells an instance from an earlier one with its ID.
	create int64
	since  instant
}

func (s *Store) critical(t *tx) (criticalSet, error) {
	if s.cache.critical != nil {
		return s.cache.critical, nil
	}
	set := criticalSet{}
	s.cache.critical = set
	var key catalog.InstanceKey
	var spell criticalSpell
	return set, t.each(`SELECT datacenter, partition, namespace, node, id, create_index, since FROM critical`, nil,
		list(&key.Datacenter, &key.Partition, &key.Namespace, &key.Node, &key.ID, &spell.create, &spell.since),
		func() { set[key] = spell })
}

func (s *Store) saveCritical(t *tx, run *Run) error {
	if run.Snapshot == nil {
		return nil
	}
	stored, err := s.critical(t)
	if err != nil {
		return err
	}
	live := criticalIn(run.Snapshot)
	for key := range stored {
		if _, still := live[key]; still || !missed(run.Snapshot.Coverage, key.Scope) {
			continue
		}
		delete(stored, key)
		err := t.exec(`DELETE FROM critical WHERE datacenter = ? AND partition = ? AND namespace = ? AND node = ? AND id = ?`,
			key.Datacenter, key.Partition, key.Namespace, key.Node, key.ID)
		if err != nil {
			return err
		}
	}
	for key, spell := range live {
		if old, known := stored[key]; known && old.create == spell.create && old.since <= spell.since {
			continue
		}
		stored[key] = spell
		err := t.exec(`INSERT OR REPLACE INTO critical VALUES (?, ?, ?, ?, ?, ?, ?)`,
			key.Datacenter, key.Partition, key.Namespace, key.Node, key.ID, spell.create, spell.since)
		if err != nil {
			return err
		}
	}
	return nil
}

func criticalIn(snap *catalog.Snapshot) criticalSet {
	// Few nodes are critical, so this spares most instances the look-up of theirs.
	suspects := map[string]bool{}
	for key, node := range snap.Nodes {
		if node.Health() == catalog.Critical {
			suspects[key.Name] = true
		}
	}
	set := criticalSet{}
	for key, instances := range snap.Services {
		if !snap.Coverage.Read(key.Scope) {
			continue
		}
		for _, i := range instances {
			if (suspects[i.Node] || i.Health() == catalog.Critical) && snap.Health(i) == catalog.Critical {
				set[i.Key()] = criticalSpell{int64(i.Create), instantOf(snap.Time)}
			}
		}
	}
	return set
}
