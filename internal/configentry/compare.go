package configentry

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strconv"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/tree"
)

// Compare lists the paths at which two normalised entries differ, such as "Protocol", "Meta.owner",
// "Routes[0].Destination.Service" or "Sources[web].Action". What only one side has is one change, whose value
// is JSON text if it has parts.
func Compare(before, after *catalog.Entry) []catalog.FieldChange {
	if bytes.Equal(before.Body, after.Body) {
		return nil
	}
	n := normaliserFor(before, after)
	var d entryDiff
	d.fields(spot{}, n.body(before), n.body(after))
	return d
}

func normaliserFor(before, after *catalog.Entry) normaliser {
	return normaliser{kind: after.Kind, home: catalog.Scope{
		Partition: cmp.Or(after.Partition, before.Partition, catalog.Default),
		Namespace: cmp.Or(after.Namespace, before.Namespace, catalog.Default),
	}}
}

func (n normaliser) body(e *catalog.Entry) *tree.Node { return n.object(bodyOf(e), "") }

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

type entryDiff []catalog.FieldChange

func (d *entryDiff) add(at spot, before, after *tree.Node) {
	*d = append(*d, catalog.FieldChange{Field: at.path, Before: valueOf(before), After: valueOf(after)})
}

func (d *entryDiff) compare(at spot, before, after *tree.Node) {
	switch {
	case before.Is(tree.Object) && after.Is(tree.Object):
		d.fields(at, before, after)
	case before.Is(tree.List) && after.Is(tree.List):
		d.lists(at, before, after)
	case !sameScalar(at, before, after):
		d.add(at, before, after)
	}
}

// sameScalar allows for Consul's decoder, which takes "80" for 80 and the reverse, except in opaque config.
func sameScalar(at spot, a, b *tree.Node) bool {
	switch {
	case !a.IsScalar() || !b.IsScalar():
		return a.Is(tree.Null) && b.Is(tree.Null)
	case a.Kind == b.Kind || at.shape == opaque:
		return a.Kind == b.Kind && a.Text == b.Text
	}
	x, _ := tree.CanonicalNumber(a.Text)
	y, _ := tree.CanonicalNumber(b.Text)
	return cmp.Or(x, a.Text) == cmp.Or(y, b.Text)
}

// pairs lines up the children of two values by name. It reports false if a name does not tell them apart.
func pairs(before, after *tree.Node, name func(*tree.Node) string) (map[string][2]*tree.Node, bool) {
	paired, distinct := map[string][2]*tree.Node{}, true
	for side, parent := range [...]*tree.Node{before, after} {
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

func (d *entryDiff) fields(at spot, before, after *tree.Node) {
	paired, _ := pairs(before, after, func(field *tree.Node) string {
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
		cameOrWent := old == nil || current == nil
		isKnownByItsFields := len(field.Items) == 1 || next.field == "meta"
		if field.Is(tree.Object) && cameOrWent && at.shape != objectMap && isKnownByItsFields {
			d.fields(next, old, current)
		} else {
			d.compare(next, old, current)
		}
	}
}

func (d *entryDiff) lists(at spot, before, after *tree.Node) {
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
	isToldWhole := func() bool {
		return shifted || holdsScalars(before) || holdsScalars(after) || slices.Equal(sortedJSON(before), sortedJSON(after))
	}
	if len(inside) > 0 && isToldWhole() {
		d.add(at, before, after)
		return
	}
	*d = append(*d, inside...)
}

// trimShared drops the items with which both lists start and end, and says how many they started with.
func trimShared(a, b []*tree.Node) (restA, restB []*tree.Node, skipped int) {
	same := func(x, y *tree.Node) bool { return bytes.Equal(x.JSON(), y.JSON()) }
	for len(a) > 0 && len(b) > 0 && same(a[0], b[0]) {
		a, b, skipped = a[1:], b[1:], skipped+1
	}
	for len(a) > 0 && len(b) > 0 && same(a[len(a)-1], b[len(b)-1]) {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return a, b, skipped
}

func itemAt(items []*tree.Node, i int) *tree.Node {
	if i < len(items) {
		return items[i]
	}
	return nil
}

func sortedJSON(list *tree.Node) []string {
	texts := make([]string, len(list.Items))
	for i, item := range list.Items {
		texts[i] = string(item.JSON())
	}
	slices.Sort(texts)
	return texts
}

func holdsScalars(t *tree.Node) bool {
	return t.Is(tree.List) && !slices.ContainsFunc(t.Items, func(item *tree.Node) bool { return !item.IsScalar() })
}

func valueOf(t *tree.Node) catalog.Value {
	switch {
	case t.Is(tree.Null):
		return catalog.Value{}
	case t.Is(tree.Text):
		return catalog.Text(t.Text)
	case t.IsScalar():
		return catalog.Value{Kind: catalog.ScalarValue, Text: t.Text}
	case !holdsScalars(t):
		return catalog.Text(string(t.JSON()))
	}
	texts := make([]string, len(t.Items))
	for i, item := range t.Items {
		texts[i] = item.Text
	}
	return catalog.List(texts)
}
