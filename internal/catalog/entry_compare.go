package catalog

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strconv"
)

// CompareEntries lists the paths at which two normalised entries differ, such as "Protocol", "Meta.owner",
// "Routes[0].Destination.Service" or "Sources[web].Action". What only one side has is one change, whose value
// is JSON text if it has parts.
func CompareEntries(before, after *Entry) []FieldChange {
	if bytes.Equal(before.Body, after.Body) {
		return nil
	}
	n := normaliser{kind: after.Kind, home: Scope{
		Partition: cmp.Or(after.Partition, before.Partition, Default),
		Namespace: cmp.Or(after.Namespace, before.Namespace, Default),
	}}
	var d entryDiff
	d.fields(spot{}, n.body(before), n.body(after))
	return d
}

func (n normaliser) body(e *Entry) *Tree {
	// NewEntry wrote the body, so it parses. An entry without one reads as empty.
	tree, _ := ParseTree(e.Body)
	return n.object(tree, "")
}

// spot is a place in an entry.
type spot struct {
	path string
	// field is the folded name of the nearest field that Consul knows, and shape is its shape.
	field string
	shape shape
}

// userKeys reports whether the keys here are the user's, and so keep their case.
func (s spot) userKeys() bool { return s.shape == textMap || s.shape == objectMap || s.shape == opaque }

func (s spot) below(key string) spot {
	next := spot{path: JoinPath(s.path, key), field: s.field}
	switch s.shape {
	case objectMap:
	case textMap, opaque:
		next.shape = opaque
	default:
		next.field = FoldKey(key)
		next.shape = shapeOf(s.field, next.field)
	}
	return next
}

func (s spot) item(name string) spot {
	s.path += "[" + name + "]"
	if s.shape != opaque {
		s.shape = plain
	}
	return s
}

type entryDiff []FieldChange

func (d *entryDiff) add(at spot, before, after *Tree) {
	*d = append(*d, FieldChange{at.path, before.value(), after.value()})
}

func (d *entryDiff) compare(at spot, before, after *Tree) {
	switch {
	case before.Is(ObjectTree) && after.Is(ObjectTree):
		d.fields(at, before, after)
	case before.Is(ListTree) && after.Is(ListTree):
		d.lists(at, before, after)
	case !sameScalar(at, before, after):
		d.add(at, before, after)
	}
}

// sameScalar allows for Consul's decoder, which takes "80" for 80 and the reverse, except in opaque config.
func sameScalar(at spot, a, b *Tree) bool {
	switch {
	case !a.IsScalar() || !b.IsScalar():
		return a.Is(NullTree) && b.Is(NullTree)
	case a.Kind == b.Kind || at.shape == opaque:
		return a.Kind == b.Kind && a.Text == b.Text
	}
	x, _ := canonicalNumber(a.Text)
	y, _ := canonicalNumber(b.Text)
	return cmp.Or(x, a.Text) == cmp.Or(y, b.Text)
}

// pairs lines up the children of two values by name. It reports false if a name does not tell them apart.
func pairs(before, after *Tree, name func(*Tree) string) (map[string][2]*Tree, bool) {
	paired, distinct := map[string][2]*Tree{}, true
	for side, parent := range [...]*Tree{before, after} {
		for _, child := range parent.Children() {
			key := name(child)
			pair := paired[key]
			distinct = distinct && key != "" && pair[side] == nil
			pair[side] = child
			paired[key] = pair
		}
	}
	return paired, distinct
}

func (d *entryDiff) fields(at spot, before, after *Tree) {
	paired, _ := pairs(before, after, func(field *Tree) string {
		if at.userKeys() {
			return field.Key
		}
		return FoldKey(field.Key)
	})
	for _, key := range slices.Sorted(maps.Keys(paired)) {
		old, current := paired[key][0], paired[key][1]
		field := cmp.Or(current, old)
		next := at.below(field.Key)
		// A lone field is best known by its own name, and each meta key is a field of its own.
		if field.Is(ObjectTree) && (old == nil || current == nil) && at.shape != objectMap &&
			(len(field.Items) == 1 || next.field == "meta") {
			d.fields(next, old, current)
		} else {
			d.compare(next, old, current)
		}
	}
}

func (d *entryDiff) lists(at spot, before, after *Tree) {
	if at.shape == namedList {
		if paired, distinct := pairs(before, after, itemName); distinct {
			for _, name := range slices.Sorted(maps.Keys(paired)) {
				d.compare(at.item(name), paired[name][0], paired[name][1])
			}
			return
		}
	}
	old, current, skipped := before.Items, after.Items, 0
	if len(old) != len(current) {
		old, current, skipped = trimShared(old, current)
	}
	var inside entryDiff
	for i := range max(len(old), len(current)) {
		inside.compare(at.item(strconv.Itoa(skipped+i)), itemAt(old, i), itemAt(current, i))
	}
	// An item's place says little of a list of scalars, or where items have moved.
	shifted := len(old) != len(current) && len(old) > 0 && len(current) > 0
	if len(inside) > 0 && (shifted || before.holdsScalars() || after.holdsScalars() || slices.Equal(sortedJSON(before), sortedJSON(after))) {
		d.add(at, before, after)
		return
	}
	*d = append(*d, inside...)
}

// trimShared drops the items with which both lists start and end, and says how many they started with.
func trimShared(a, b []*Tree) (restA, restB []*Tree, skipped int) {
	same := func(x, y *Tree) bool { return bytes.Equal(x.JSON(), y.JSON()) }
	for len(a) > 0 && len(b) > 0 && same(a[0], b[0]) {
		a, b, skipped = a[1:], b[1:], skipped+1
	}
	for len(a) > 0 && len(b) > 0 && same(a[len(a)-1], b[len(b)-1]) {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return a, b, skipped
}

func itemAt(items []*Tree, i int) *Tree {
	if i < len(items) {
		return items[i]
	}
	return nil
}

func sortedJSON(list *Tree) []string {
	texts := make([]string, len(list.Items))
	for i, item := range list.Items {
		texts[i] = string(item.JSON())
	}
	slices.Sort(texts)
	return texts
}

func (t *Tree) holdsScalars() bool {
	return t.Is(ListTree) && !slices.ContainsFunc(t.Items, func(item *Tree) bool { return !item.IsScalar() })
}

func (t *Tree) value() Value {
	switch {
	case t.Is(NullTree):
		return Value{}
	case t.Is(TextTree):
		return Text(t.Text)
	case t.IsScalar():
		return Value{Kind: ScalarValue, Text: t.Text}
	case !t.holdsScalars():
		return Text(string(t.JSON()))
	}
	texts := make([]string, len(t.Items))
	for i, item := range t.Items {
		texts[i] = item.Text
	}
	return List(texts)
}
