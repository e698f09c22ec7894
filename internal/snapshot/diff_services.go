package snapshot

import (
	"cmp"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
)

func (d *differ) compareServices() {
	in := func(side *Catalog, key catalog.ServiceKey) catalog.ServiceKey {
		key.Scope = d.in(side, key.Scope)
		return key
	}
	asInB := func(key catalog.ServiceKey) catalog.ServiceKey { return in(d.b, key) }
	for _, key := range sortedKeys(d.a.Services, d.b.Services, asInB, catalog.ServiceKey.Compare) {
		before, after := d.a.Services[in(d.a, key)], d.b.Services[key]
		switch {
		case !d.bothHold(key.Scope, key.Name):
		case d.Across:
			d.compareAsWholes(key, before, after)
		default:
			d.compareInstances(key, before, after)
		}
	}
}

func (d *differ) compareAsWholes(key catalog.ServiceKey, before, after []*catalog.Instance) {
	all := slices.Concat(before, after)
	// Consul's and Nomad's own services describe the cluster, and not what runs in it.
	if !slices.ContainsFunc(all, func(i *catalog.Instance) bool { return !i.IsPlatform() }) {
		return
	}
	c := d.change(catalog.Changed, key.Scope, nil)
	c.Service = key.Name
	if len(before) == 0 || len(after) == 0 {
		kind, _, sure := d.presence(len(before) > 0, key.Scope)
		c.Type = kind
		c.Scope = all[0].Scope
		if sure {
			d.addWhole(c)
		}
		return
	}
	c.Fields = d.comparable(key.Name, profileFields(before, after, true))
	if len(c.Fields) > 0 {
		d.addWhole(c)
	}
}

// tally holds the instances of a service by what happened to them.
type tally struct {
	added, removed []*catalog.Instance
	// earlier and later are the two sides of those that were changed.
	earlier, later []*catalog.Instance
	// health counts those whose status has moved, by their new status. ailing counts the added ones that are not passing.
	health, ailing map[catalog.Health]int
}

func (d *differ) compareInstances(key catalog.ServiceKey, before, after []*catalog.Instance) {
	var g Group
	t := tally{health: map[catalog.Health]int{}, ailing: map[catalog.Health]int{}}
	seesArrivals, seesRemovals := d.seesAll(d.a, key.Scope), d.seesAll(d.b, key.Scope)
	add := func(kind catalog.ChangeType, side *Catalog, i *catalog.Instance, fields []catalog.FieldChange) {
		c := d.change(kind, key.Scope, fields)
		c.Service = i.Service
		c.Node = i.Node
		c.ID = i.ID
		c.Writer = side.Writer(i)
		c.Health = side.Health(i)
		if fields == nil {
			c.Holds = i.Holds()
		}
		// A deploy makes two changes of each instance, and they are dear to copy.
		if len(g.Changes) == 2 {
			g.Changes = slices.Grow(g.Changes, len(before)+len(after))
		}
		g.Changes = append(g.Changes, c)
	}
	for old, current := range catalog.Pairs(before, after, catalog.CompareInstances) {
		switch {
		case old == nil && seesArrivals:
			add(catalog.Registered, d.b, *current, nil)
			t.added = append(t.added, *current)
			t.ailing[d.b.Health(*current)]++
		case current == nil && seesRemovals:
			add(catalog.Deregistered, d.a, *old, nil)
			t.removed = append(t.removed, *old)
		case old != nil && current != nil:
			if fields := d.comparable(key.Name, catalog.InstanceFields(*old, *current)); len(fields) > 0 {
				add(catalog.Changed, d.b, *current, fields)
				t.earlier = append(t.earlier, *old)
				t.later = append(t.later, *current)
			}
			if fields := healthField(d.a.Health(*old), d.b.Health(*current)); fields != nil {
				add(catalog.HealthChanged, d.b, *current, fields)
				t.health[d.b.Health(*current)]++
			}
		}
	}
	if len(g.Changes) == 0 {
		return
	}
	g.Summary = t.summary()
	g.Replaced = len(t.added) > 0 && len(t.removed) > 0
	if g.Replaced {
		g.Fields = d.comparable(key.Name, profileFields(t.removed, t.added, false))
	}
	d.Groups = append(d.Groups, g)
}

func (t *tally) summary() string {
	var parts []string
	count := func(n int, what string) {
		if n > 0 {
			parts = append(parts, phrase.Number(n)+" "+what)
		}
	}
	replaced := min(len(t.added), len(t.removed))
	count(replaced, "replaced")
	count(len(t.added)-replaced, "added")
	count(len(t.removed)-replaced, "removed")
	count(len(t.later), "changed")
	holds := func(instances []*catalog.Instance) []*catalog.Holds {
		return convert(instances, (*catalog.Instance).Holds)
	}
	release := cmp.Or(history.ReleaseChange(holds(t.removed), holds(t.added)), history.ReleaseChange(holds(t.earlier), holds(t.later)))
	if release != "" {
		parts = append(parts, release)
	}
	for _, status := range []catalog.Health{catalog.Critical, catalog.Warning, catalog.Maintenance} {
		count(t.health[status]+t.ailing[status], "now "+strings.Replace(string(status), "maintenance", "in maintenance", 1))
	}
	count(t.health[catalog.Passing], "now passing")
	return strings.Join(parts, ", ")
}
