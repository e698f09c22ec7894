package catalog

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
)

// EntryComparer lists the paths at which the bodies of two config entries differ.
type EntryComparer func(before, after *Entry) []FieldChange

// Diff lists what changed between two snapshots of the same scope, stamped with after's time.
// It trusts indexes: what has the same ones is the same.
func Diff(before, after *Snapshot, compare EntryComparer) []Change {
	var changes []Change
	for _, key := range slices.SortedFunc(maps.Keys(keysOf(before.Nodes, after.Nodes)), NodeKey.Compare) {
		changes = append(changes, DiffNode(before.Nodes[key], after.Nodes[key], after)...)
	}
	for _, key := range slices.SortedFunc(maps.Keys(keysOf(before.Services, after.Services)), ServiceKey.Compare) {
		changes = append(changes, DiffService(before.Services[key], after.Services[key], before, after)...)
		changes = append(changes, DiffHealth(before.Services[key], after.Services[key], before, after)...)
	}
	for _, key := range slices.SortedFunc(maps.Keys(keysOf(before.Entries, after.Entries)), EntryKey.Compare) {
		changes = append(changes, DiffEntry(before.Entries[key], after.Entries[key], after, compare)...)
	}
	return changes
}

func keysOf[K comparable, V any](a, b map[K]V) map[K]V {
	all := make(map[K]V, max(len(a), len(b)))
	maps.Copy(all, a)
	maps.Copy(all, b)
	return all
}

// writeType tells what happened between two sightings, if anything did.
func writeType(before, after Indexes) (ChangeType, bool) {
	if before.Create != after.Create {
		return Recreated, true
	}
	return Changed, before.Modify != after.Modify
}

// DiffService lists what changed between two lists of a service's instances. Of the snapshots,
// which may be one and the same, it uses only the nodes and the later time.
func DiffService(old, current []*Instance, before, after *Snapshot) []Change {
	if SameList(old, current) {
		return nil
	}
	var changes []Change
	for len(old) > 0 || len(current) > 0 {
		switch {
		case len(current) == 0, len(old) > 0 && CompareInstances(old[0], current[0]) < 0:
			c := instanceChange(Deregistered, old[0], before, after)
			c.Mechanism = mechanism(&c, after)
			changes, old = append(changes, c), old[1:]
		case len(old) == 0 || CompareInstances(old[0], current[0]) > 0:
			c := instanceChange(Registered, current[0], after, after)
			c.Checks = namesOf(after.FailingChecks(current[0]))
			changes, current = append(changes, c), current[1:]
		default:
			if kind, written := writeType(old[0].Indexes, current[0].Indexes); written {
				c := instanceChange(kind, current[0], after, after)
				c.Fields = instanceFields(old[0], current[0])
				changes = append(changes, c)
			}
			old, current = old[1:], current[1:]
		}
	}
	return changes
}

func instanceChange(kind ChangeType, i *Instance, home, after *Snapshot) Change {
	c := Change{
		Time: after.Time, Type: kind, Scope: i.Scope, Service: i.Service, Node: i.Node, ID: i.ID,
		Fields: []FieldChange{}, Index: i.Modify, Writer: home.Writer(i), Health: home.Health(i), Release: i.Release(),
	}
	node := home.Nodes[i.NodeKey()]
	c.Seen = Sighting{Instance: i, Node: node}
	if node.HasAgent() {
		c.NodeID = cmp.Or(node.ID, node.Name)
	}
	return c
}

func instanceFields(a, b *Instance) []FieldChange {
	fields := fieldChanges(InstanceFields(a, b))
	if len(fields) == 0 {
		fields.add("other", Text(strconv.FormatUint(uint64(a.Rest), 16)), Text(strconv.FormatUint(uint64(b.Rest), 16)))
	}
	return fields
}

// InstanceFields lists the fields in which two instances differ, whatever their indexes say.
func InstanceFields(a, b *Instance) []FieldChange {
	fields := fieldChanges{}
	fields.add("tags", List(a.Tags), List(b.Tags))
	fields.addMeta(a.Meta, b.Meta)
	fields.add("port", a.PortValue(), b.PortValue())
	fields.add("address", Text(a.Address), Text(b.Address))
	fields.add("kind", Text(a.Kind), Text(b.Kind))
	fields.add("weights.passing", Number(int(a.Weights.Passing)), Number(int(b.Weights.Passing)))
	fields.add("weights.warning", Number(int(a.Weights.Warning)), Number(int(b.Weights.Warning)))
	fields.add("enable_tag_override", Bool(a.TagOverride), Bool(b.TagOverride))
	fields.addProxy(a, b)
	return fields
}

// NodeFields is InstanceFields for two nodes.
func NodeFields(a, b *Node) []FieldChange {
	fields := fieldChanges{}
	fields.add("id", Text(a.ID), Text(b.ID))
	fields.add("address", Text(a.Address), Text(b.Address))
	fields.addMeta(a.Meta, b.Meta)
	return fields
}

// DiffNode gives the change, if any, between two sightings of a node; either may be nil.
func DiffNode(old, current *Node, after *Snapshot) []Change {
	kind, happened := sightings(old, current, func(n *Node) Indexes { return n.Indexes })
	if !happened {
		return nil
	}
	fields := []FieldChange{}
	if old != nil && current != nil {
		fields = NodeFields(old, current)
	}
	node := cmp.Or(current, old)
	return []Change{{
		Time: after.Time, Type: kind, Scope: node.Scope(), Node: node.Name, NodeID: node.ID,
		Fields: fields, Index: node.Modify, Health: node.Health(), Seen: Sighting{Node: node},
	}}
}

// DiffEntry gives the change, if any, between two sightings of a config entry; either may be nil.
func DiffEntry(old, current *Entry, after *Snapshot, compare EntryComparer) []Change {
	kind, happened := sightings(old, current, func(e *Entry) Indexes { return e.Indexes })
	if !happened {
		return nil
	}
	fields := []FieldChange{}
	if old != nil && current != nil {
		fields = append(fields, compare(old, current)...)
	}
	entry := cmp.Or(current, old)
	return []Change{{
		Time: after.Time, Type: kind, Scope: entry.Scope, Kind: entry.Kind, Service: entry.Name,
		Fields: fields, Index: entry.Modify, Writer: entry.Writer, Seen: Sighting{Entry: entry},
	}}
}

// sightings is writeType for something that may have been absent at either sighting.
func sightings[T any](old, current *T, indexes func(*T) Indexes) (ChangeType, bool) {
	switch {
	case old == nil:
		return Registered, current != nil
	case current == nil:
		return Deregistered, true
	}
	return writeType(indexes(old), indexes(current))
}

type fieldChanges []FieldChange

func (f *fieldChanges) add(field string, before, after Value) {
	if !before.Equal(after) {
		*f = append(*f, FieldChange{field, before, after})
	}
}

func (f *fieldChanges) addMeta(before, after map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(keysOf(before, after))) {
		f.add("meta."+key, Lookup(before, key), Lookup(after, key))
	}
}
