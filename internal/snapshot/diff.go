package snapshot

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
)

// Difference is the net difference between two catalogs. What either could not see is never called absent.
type Difference struct {
	// Across is true between datacenters or clusters. Services and config entries are then compared, and no instance or node.
	Across bool
	// Groups are the services, then the nodes, then the config entries that differ.
	Groups []Group
	// Doubts are those of either side, and what could not be compared.
	Doubts []Doubt
	// Pending counts the changes that may have happened by the time of either side.
	Pending int
}

// Group is how one service, node or config entry differs.
type Group struct {
	// Summary reads "3 replaced, version=1 to version=2".
	Summary string
	// Changes is never empty. Each is of the whole group or, for a service, of one of its instances.
	Changes []catalog.Change
	// Replaced is true if the summary stands for the registrations and removals. Fields then says what else the new instances changed.
	Replaced bool
	Fields   []catalog.FieldChange
}

// Unknown reports whether it cannot be said for sure if, or how, the two differ.
func (d *Difference) Unknown() bool {
	onlyPending := len(d.Groups) == 0 && d.Pending > 0
	return onlyPending || slices.ContainsFunc(d.Doubts, func(doubt Doubt) bool { return doubt.Unknown })
}

type differ struct {
	Difference
	a, b *Catalog
	// renamed is set if each side is one datacenter, and their names differ.
	renamed bool
	// masked names what has a value that could not be compared.
	masked []string
}

// Diff says how b differs from a. It compares what both were asked to hold.
func Diff(a, b *Catalog) *Difference {
	d := &differ{a: a, b: b}
	first, second := a.Datacenters(), b.Datacenters()
	d.renamed = len(first) == 1 && len(second) == 1 && first[0] != second[0]
	d.Across = d.renamed || slices.ContainsFunc(a.Coverage.Sites, func(site catalog.Site) bool {
		other := b.Coverage.Site(site.Scope())
		return other != nil && other.IsAnotherCluster(&site)
	})
	d.compareServices()
	if !d.Across && a.Service == "" && b.Service == "" {
		d.compareNodes()
	}
	d.compareEntries()
	d.noteDoubts()
	return &d.Difference
}

// Datacenters lists their names, sorted.
func (c *Catalog) Datacenters() []string {
	names := convert(c.Coverage.Sites, func(site catalog.Site) string { return site.Datacenter })
	slices.Sort(names)
	return slices.Compact(names)
}

// in gives the scope that stands for another on one side.
func (d *differ) in(side *Catalog, scope catalog.Scope) catalog.Scope {
	if d.renamed {
		scope.Datacenter = side.Coverage.Sites[0].Datacenter
	}
	return scope
}

// bothHold reports whether both sides have read something of the name in the scope.
func (d *differ) bothHold(scope catalog.Scope, name string) bool {
	holds := func(side *Catalog) bool {
		// Intentions for every namespace belong to the site.
		if scope.Namespace == "*" {
			scope = scope.Site()
		}
		holdsTheName := side.Service == "" || strings.EqualFold(side.Service, name)
		return holdsTheName && side.Coverage.Read(d.in(side, scope))
	}
	return holds(d.a) && holds(d.b)
}

// seesAll reports whether what a side lacks in the scope counts as absent.
func (d *differ) seesAll(side *Catalog, scope catalog.Scope) bool {
	return side.Coverage.Site(d.in(side, scope.Site())).Visibility < catalog.Filtered
}

// sortedKeys lists the keys of both maps as those of the second, each once.
func sortedKeys[K comparable, V any](a, b map[K]V, asInB func(K) K, compare func(K, K) int) []K {
	keys := slices.AppendSeq(convert(slices.Collect(maps.Keys(a)), asInB), maps.Keys(b))
	slices.SortFunc(keys, compare)
	return slices.Compact(keys)
}

func unchanged[K comparable](key K) K { return key }

// change dates a change, which is at some time between the two sides.
func (d *differ) change(kind catalog.ChangeType, scope catalog.Scope, fields []catalog.FieldChange) catalog.Change {
	c := catalog.Change{Time: d.b.Time, Type: kind, Scope: scope, Fields: append([]catalog.FieldChange{}, fields...)}
	if !d.Across && d.a.Time.Before(d.b.Time) {
		c.Since = d.a.Time
	}
	return c
}

// addWhole adds a group that is one change.
func (d *differ) addWhole(c catalog.Change) {
	summary := "changed"
	switch {
	case d.renamed && c.Type == catalog.Registered:
		summary = "only in " + d.b.Coverage.Sites[0].Datacenter
	case d.renamed && c.Type == catalog.Deregistered:
		summary = "only in " + d.a.Coverage.Sites[0].Datacenter
	case d.Across && c.Type == catalog.Changed:
		summary = "differs"
	case c.Type == catalog.Registered:
		summary = "added"
	case c.Type == catalog.Deregistered:
		summary = "removed"
	}
	d.Groups = append(d.Groups, Group{Summary: summary, Changes: []catalog.Change{c}})
}

// presence gives the type of change for something that one side lacks, and whether that side would have seen it.
func (d *differ) presence(inA bool, scope catalog.Scope) (kind catalog.ChangeType, lacking *Catalog, sure bool) {
	if inA {
		return catalog.Deregistered, d.b, d.seesAll(d.b, scope)
	}
	return catalog.Registered, d.a, d.seesAll(d.a, scope)
}

func (d *differ) compareNodes() {
	for _, key := range sortedKeys(d.a.Nodes, d.b.Nodes, unchanged, catalog.NodeKey.Compare) {
		if !d.bothHold(key.Scope(), "") {
			continue
		}
		before, after := d.a.Nodes[key], d.b.Nodes[key]
		var c catalog.Change
		var differs bool
		if before != nil && after != nil {
			fields := d.comparable("node "+key.Name, catalog.NodeFields(before, after))
			c = d.change(catalog.Changed, key.Scope(), append(fields, healthField(before.Health(), after.Health())...))
			differs = len(c.Fields) > 0
		} else {
			kind, _, sure := d.presence(before != nil, key.Scope())
			c = d.change(kind, key.Scope(), nil)
			differs = sure
		}
		if differs {
			c.Node = key.Name
			d.addWhole(c)
		}
	}
}

func healthField(before, after catalog.Health) []catalog.FieldChange {
	if before == after {
		return nil
	}
	return []catalog.FieldChange{{Field: catalog.HealthField, Before: catalog.Text(string(before)), After: catalog.Text(string(after))}}
}

func (d *differ) compareEntries() {
	in := func(side *Catalog, key catalog.EntryKey) catalog.EntryKey {
		key.Scope = d.in(side, key.Scope)
		return key
	}
	asInB := func(key catalog.EntryKey) catalog.EntryKey { return in(d.b, key) }
	for _, key := range sortedKeys(d.a.Entries, d.b.Entries, asInB, catalog.EntryKey.Compare) {
		if !d.bothHold(key.Scope, key.Name) {
			continue
		}
		before, after := d.a.Entries[in(d.a, key)], d.b.Entries[key]
		var c catalog.Change
		var differs bool
		if before != nil && after != nil {
			c = d.change(catalog.Changed, key.Scope, d.comparable(key.Kind+"/"+key.Name, configentry.Compare(before, after)))
			differs = len(c.Fields) > 0
		} else {
			kind, lacking, sure := d.presence(before != nil, key.Scope)
			c = d.change(kind, cmp.Or(after, before).Scope, nil)
			c.Holds = &catalog.Holds{Body: cmp.Or(after, before).Body}
			differs = sure && lacking.Coverage.SeesEntries(d.in(lacking, key.Site()), key.Kind)
		}
		if differs {
			c.Kind = key.Kind
			c.Service = key.Name
			c.Writer = cmp.Or(after, before).Writer
			d.addWhole(c)
		}
	}
}

// comparable takes out the fields that may differ only in how they are masked, and notes whose they are.
func (d *differ) comparable(owner string, fields []catalog.FieldChange) []catalog.FieldChange {
	return slices.DeleteFunc(fields, func(f catalog.FieldChange) bool {
		areLists := f.Before.Kind == catalog.ListValue && f.After.Kind == catalog.ListValue
		arePresent := f.Before.Kind != catalog.AbsentValue && f.After.Kind != catalog.AbsentValue
		hidden := arePresent && f.Before.Text != f.After.Text && d.mayBeEqual(f.Before.Text, f.After.Text)
		if areLists {
			hidden = slices.EqualFunc(f.Before.List, f.After.List, d.mayBeEqual)
		}
		if hidden {
			d.masked = append(d.masked, owner)
		}
		return hidden
	})
}

func (d *differ) mayBeEqual(a, b string) bool {
	switch {
	case a == b:
		return true
	case !secret.HoldsMask(a) && !secret.HoldsMask(b):
		return false
	case slices.Equal(secret.AroundMasks(a), secret.AroundMasks(b)):
		return d.a.MaskKey != d.b.MaskKey
	}
	// One side was told of a credential that the other was not.
	return spec.Masked(a).Match(b) || spec.Masked(b).Match(a)
}

func (d *differ) noteDoubts() {
	common := false
	for _, sides := range [][2]*Catalog{{d.a, d.b}, {d.b, d.a}} {
		side, other := sides[0], sides[1]
		otherHas := func(scope catalog.Scope) bool {
			return scope.Datacenter == "" || other.Coverage.Site(d.in(other, scope.Site())) != nil
		}
		for _, doubt := range side.Doubts {
			// Only a later read could say what happened after the last one.
			isAfterLastRead := !doubt.From.IsZero() && doubt.To.IsZero()
			otherIsLaterRead := !other.Recorded && other.Time.After(side.Time)
			if isAfterLastRead && !otherIsLaterRead && len(d.Groups) == 0 {
				doubt.Unknown = true
			}
			if otherHas(doubt.Scope) && !slices.Contains(d.Doubts, doubt) {
				d.Doubts = append(d.Doubts, doubt)
			}
		}
		for _, site := range side.Coverage.Sites {
			common = common || otherHas(site.Scope())
			if !otherHas(site.Scope()) {
				d.Doubts = append(d.Doubts, Doubt{Scope: site.Scope(), Why: "nothing is compared, as only one side holds it"})
			}
		}
		d.Pending += len(side.Pending)
	}
	if !common {
		d.Doubts = append(d.Doubts, Doubt{Why: "the two sides have no datacenter and partition in common", Unknown: true})
	}
	if len(d.masked) > 0 {
		why := "credentials in " + phrase.CountAndName(d.masked, "item") + " are not masked alike on both sides, and cannot be compared"
		d.Doubts = append(d.Doubts, Doubt{Why: why, Unknown: len(d.Groups) == 0})
	}
}
