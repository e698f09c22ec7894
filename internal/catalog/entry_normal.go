package catalog

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// normaliser gives an entry the one form that it has both in a spec and after Consul has stored it.
// It builds a new tree, which may share scalars with the old one.
type normaliser struct {
	kind string
	// home is where the entry lives, if that is known. Consul Enterprise writes it into references that name no
	// namespace or partition, so a reference to it is dropped.
	home Scope
}

// object normalises the fields of an object that is held by the field parent.
func (n normaliser) object(t *Tree, parent string) *Tree {
	out := &Tree{Kind: ObjectTree, Key: t.Key, Items: make([]*Tree, 0, len(t.Items))}
	for _, field := range t.Items {
		key, name := FieldName(field.Key), FoldKey(field.Key)
		if alias, ok := aliases[place{n.kind, name}]; ok {
			key = alias
		}
		if n.isHome(t, name, field.Text) {
			continue
		}
		if value := n.field(field, parent, name); value != nil {
			out.Items = append(out.Items, value.Named(key))
		}
	}
	if filled, ok := serverDefaults[place{n.kind, parent}]; ok && out.Get(filled.Key) == nil {
		out.Items = append(out.Items, filled.Named(filled.Key))
	}
	sortFields(out)
	return out
}

func (n normaliser) isHome(reference *Tree, name, value string) bool {
	switch {
	case name == "partition":
		return value == n.home.Partition
	case name != "namespace" || n.home.Namespace == "":
		return false
	case n.home.Namespace == "*" || reference.Get("Peer").String() != "":
		return value == Default
	}
	return value == n.home.Namespace
}

// field returns nil for a field that says nothing. This is the one place where null, empty and zero are equal.
func (n normaliser) field(t *Tree, parent, name string) *Tree {
	if t.Kind == NullTree {
		return nil
	}
	shape := shapeOf(parent, name)
	switch shape {
	case derived:
		return nil
	case orderedList, namedList:
		t = n.list(t, name, shape)
	case textMap, objectMap:
		t = n.userMap(t, name, shape)
	case opaque:
		t = verbatim(t)
	default:
		t = n.value(t, name, shape)
	}
	switch {
	case t.Kind == BoolTree && !t.True(), t.Text == "" && len(t.Items) == 0:
		return nil
	case t.Kind == NumberTree && shape != zeroCounts && string(t.JSON()) == "0":
		return nil
	}
	return t
}

func (n normaliser) value(t *Tree, name string, shape shape) *Tree {
	switch t = unwrap(t); t.Kind {
	case ObjectTree:
		return n.object(t, name)
	case ListTree:
		return n.list(t, name, orderedList)
	case TextTree, NumberTree:
		return scalar(t, name, shape)
	default:
		return t
	}
}

// unwrap takes a lone object out of its list, which is how HCL and Terraform write a block.
func unwrap(t *Tree) *Tree {
	if t.Kind == ListTree && len(t.Items) == 1 && t.Items[0].Kind == ObjectTree {
		return t.Items[0]
	}
	return t
}

func (n normaliser) list(t *Tree, name string, shape shape) *Tree {
	items := t.Items
	if t.Kind != ListTree {
		items = []*Tree{t}
	}
	itemShape := plain
	if name == "methods" {
		itemShape = upperCase
	}
	out := &Tree{Kind: ListTree, Items: make([]*Tree, len(items))}
	for i, item := range items {
		if item.Kind == ListTree {
			out.Items[i] = n.list(item, name, orderedList)
		} else {
			out.Items[i] = n.value(item, name, itemShape)
		}
	}
	if shape == namedList {
		slices.SortStableFunc(out.Items, func(a, b *Tree) int { return strings.Compare(itemName(a), itemName(b)) })
	}
	return out
}

// itemName tells an item of a namedList from its siblings: "web", "web,peer=east" or a listener's "8080".
func itemName(item *Tree) string {
	name := cmp.Or(item.Get("Name").String(), item.Get("Port").String())
	for _, qualifier := range [...]string{"namespace", "partition", "peer", "samenessgroup"} {
		if value := item.Get(qualifier).String(); value != "" {
			name += "," + qualifier + "=" + value
		}
	}
	return name
}

func (n normaliser) userMap(t *Tree, name string, shape shape) *Tree {
	// Repeated HCL blocks add up to one map.
	blocks := []*Tree{t}
	if t.Kind == ListTree {
		blocks = t.Items
	}
	out := &Tree{Kind: ObjectTree}
	for _, block := range blocks {
		if block.Kind != ObjectTree {
			return t
		}
		for _, field := range block.Items {
			value := asText(field)
			if shape == objectMap {
				value = n.object(unwrap(field), name)
			}
			out.Items = append(out.Items, value.Named(field.Key))
		}
	}
	sortFields(out)
	return out
}

// asText converts as Consul's lenient decoder does.
func asText(t *Tree) *Tree {
	switch {
	case t.Kind == ListTree || t.Kind == ObjectTree:
		return t
	case t.Kind == BoolTree && t.True():
		return &Tree{Kind: TextTree, Text: "1"}
	case t.Kind == BoolTree:
		return &Tree{Kind: TextTree, Text: "0"}
	}
	return &Tree{Kind: TextTree, Text: t.Text}
}

// verbatim keeps keys, zeros and false as they are, and drops only what holds nothing. A list of one is its item,
// since Consul's decoder makes it so.
func verbatim(t *Tree) *Tree {
	switch {
	case t.Kind == ListTree && len(t.Items) == 1:
		return verbatim(t.Items[0])
	case t.Kind != ListTree && t.Kind != ObjectTree:
		return t
	}
	out := &Tree{Kind: t.Kind}
	for _, item := range t.Items {
		if value := verbatim(item); t.Kind == ListTree || value.IsScalar() || len(value.Items) > 0 {
			out.Items = append(out.Items, value.Named(item.Key))
		}
	}
	if out.Kind == ObjectTree {
		sortFields(out)
	}
	return out
}

// sortFields orders an object's fields, and keeps the last of those with one key.
func sortFields(t *Tree) {
	slices.Reverse(t.Items)
	slices.SortStableFunc(t.Items, func(a, b *Tree) int { return strings.Compare(a.Key, b.Key) })
	t.Items = slices.CompactFunc(t.Items, func(a, b *Tree) bool { return a.Key == b.Key })
}

func scalar(t *Tree, name string, shape shape) *Tree {
	out := &Tree{Kind: t.Kind, Text: t.Text}
	if t.Kind == NumberTree || name == "weight" {
		if number, ok := canonicalNumber(t.Text); ok {
			out.Kind, out.Text = NumberTree, number
		}
	}
	switch {
	case shape == lowerCase:
		out.Text = strings.ToLower(out.Text)
	case shape == upperCase:
		out.Text = strings.ToUpper(out.Text)
	case shape == duration:
		return asDuration(out)
	case out.Kind == NumberTree && name == "weight":
		out.Text = roundWeight(out.Text)
	case out.Kind == NumberTree && name == "connecttimeoutms" && strings.HasPrefix(out.Text, "-"):
		out.Text = "0"
	}
	return out
}

// asDuration spells text and nanoseconds alike as "1m30s", and zero as nothing.
func asDuration(t *Tree) *Tree {
	text := t.Text
	if t.Kind == NumberTree {
		text += "ns"
	}
	switch d, err := time.ParseDuration(text); {
	case err != nil:
		return t
	case d == 0:
		return &Tree{}
	default:
		return &Tree{Kind: TextTree, Text: d.String()}
	}
}

// roundWeight rounds to hundredths in single precision, as the server does.
func roundWeight(number string) string {
	weight, err := strconv.ParseFloat(number, 32)
	if err != nil || weight <= 0 || weight > 100 {
		return number
	}
	return strconv.FormatFloat(math.Round(float64(float32(weight)*100))/100, 'f', -1, 64)
}
