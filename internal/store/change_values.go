package store

import (
	"context"
	"maps"
	"math"
	"slices"
	"sort"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/history"
)

// slack allows for a version that is dated later than its change: by another audit, or by the end of a read.
const slack = instant(history.ClockSlack)

// held is what an instance or a config entry held for a time.
type held struct {
	began, ended instant
	create       uint64
	holds        *catalog.Holds
}

// AddHolds says what each registration brought and each removal took, where a version tells.
func (s *Store) AddHolds(ctx context.Context, changes []*catalog.Change) error {
	changes = slices.SortedStableFunc(slices.Values(changes), func(a, b *catalog.Change) int { return a.Time.Compare(b.Time) })
	return s.read(ctx, func(t *tx) { addHolds(t, changes) })
}

// addHolds takes the changes in order of time.
func addHolds(t *tx, changes []*catalog.Change) {
	byObject := map[objectKey][]*catalog.Change{}
	for _, c := range changes {
		cameOrWent := c.Type == catalog.Registered || c.Type == catalog.Deregistered
		if cameOrWent && c.Object() != catalog.NodeObject {
			byObject[objectOf(c)] = append(byObject[objectOf(c)], c)
		}
	}
	for key, own := range byObject {
		versions := readHeld(t, key, nodesOf(own), instantOf(own[0].Time), instantOf(own[len(own)-1].Time))
		for _, c := range own {
			c.Holds = heldAt(versions[instanceName{c.Node, c.ID}], c)
		}
	}
}

func nodesOf(changes []*catalog.Change) map[string]bool {
	nodes := map[string]bool{}
	for _, c := range changes {
		nodes[c.Node] = true
	}
	return nodes
}

// readHeld gives the versions of each instance on some nodes, oldest first. Those of a config entry are under the empty name.
func readHeld(t *tx, key objectKey, nodes map[string]bool, since, until instant) map[instanceName][]held {
	versions := map[instanceName][]held{}
	add := func(o *storedRow, began, ended instant) {
		if e := o.entry; e != nil {
			entry := held{max(began, e.Since), ended, e.Create, &catalog.Holds{Body: e.Body}}
			versions[instanceName{}] = append(versions[instanceName{}], entry)
		}
		for _, i := range o.instances {
			if nodes[i.Node] {
				versions[i.name()] = append(versions[i.name()], held{max(began, i.Since), ended, i.Create, i.instance(key.service()).Holds()})
			}
		}
	}
	// A large service has many versions, which are not decoded unless they are wanted.
	const from = versionsInRange + ` AND iif(kind = '` + kindService + `', body ->> 'n', '') IN (SELECT value FROM json_each(?)) ORDER BY versions.ended`
	names := slices.Collect(maps.Keys(nodes))
	eachVersion(t, from, append(key.columns(), since-1, until+slack, asJSON(&names)), func(v *version) { add(&v.storedRow, v.began, v.ended) })
	eachObject(t, whereObject, key.columns(), func(o *storedRow) { add(o, 0, math.MaxInt64) })
	return versions
}

func heldAt(versions []held, c *catalog.Change) *catalog.Holds {
	at := instantOf(c.Time)
	if c.Type == catalog.Deregistered {
		at--
	}
	n := sort.Search(len(versions), func(n int) bool { return versions[n].ended > at })
	if n == len(versions) || versions[n].began > at+slack || versions[n].create > c.Index {
		return nil
	}
	// An undated version is older than the versions, and may have been changed since it was registered.
	if c.Type == catalog.Registered && versions[n].began == 0 {
		return nil
	}
	return versions[n].holds
}
