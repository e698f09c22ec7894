package configentry

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/tree"
)

// normaliser gives an entry the one form that it has both in a spec and after Consul has stored it.
// It builds a new tree, which may share scalars with the old one.
type normaliser struct {
	kind string
	// home is where the entry lives, if that is known. Consul Enterprise writes it into references that name no
	// namespace or partition, so a reference to it is dropped.
	home catalog.Scope
	// dropsNamespaces is true for Community Edition, which keeps no namespace of an exported service or a source.
	dropsNamespaces bool
	ignoredKeys     []string
}

// object normalises the fields of an object that is held by the field parent.
func (n normaliser) object(t *tree.Node, parent string) *tree.Node {
	out := &tree.Node{Kind: tree.Object, Key: t.Key, Items: make([]*tree.Node, 0, len(t.Items))}
	for _, field := range t.Items {
		key, name := FieldName(field.Key), FoldKey(field.Key)
		if alias, ok := aliases[place{n.kind, name}]; ok {
			key = alias
		}
		if n.isHome(t, parent, name, field.Text) || slices.Contains(n.ignoredKeys, name) {
			continue
		}
		if value := n.field(field, parent, name); value != nil {
			out.Items = append(out.Items, value.Named(key))
		}
	}
	// The server replaces a path that has no Match, whatever its Value.
	if (place{n.kind, parent}) == (place{"http-route", "matches"}) && out.Get("Path", "Match") == nil {
		out.Remove("Path")
	}
	if filled, ok := serverDefaults[place{n.kind, parent}]; ok && out.Get(filled.Key) == nil {
		out.Items = append(out.Items, filled.Named(filled.Key))
	}
	sortFields(out)
	return out
}

func (n normaliser) isHome(reference *tree.Node, parent, name, value string) bool {
	// An upstream override inherits its entry's namespace, even for a peer.
	isElsewhere := func() bool { return parent != "overrides" && countKeys(reference, "Peer", "SamenessGroup") > 0 }
	switch {
	case name == "partition":
		return value == n.home.Partition
	case name != "namespace" || n.home.Namespace == "":
		return false
	case n.dropsNamespaces && parent == "sources", n.dropsNamespaces && n.kind == "exported-services":
		return true
	case n.home.Namespace == "*" || isElsewhere():
		return value == catalog.Default
	}
	return value == n.home.Namespace
}

// field returns nil for a field that says nothing. This is the one place where null, empty and zero are equal.
func (n normaliser) field(t *tree.Node, parent, name string) *tree.Node {
	if t.Kind == tree.Null {
		return nil
	}
	shape := cmp.Or(ownShapes[place{n.kind, name}], shapeOf(parent, name))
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
	case t.Kind == tree.Bool && !t.True(), t.Text == "" && len(t.Items) == 0:
		return nil
	case t.Kind == tree.Number && shape != zeroCounts && string(t.JSON()) == "0":
		return nil
	}
	return t
}

func (n normaliser) value(t *tree.Node, name string, shape shape) *tree.Node {
	switch t = unwrap(t); t.Kind {
	case tree.Object:
		return n.object(t, name)
	case tree.List:
		return n.list(t, name, orderedList)
	case tree.Text, tree.Number:
		return scalar(t, name, shape)
	default:
		return t
	}
}

// unwrap takes a lone object out of its list, which is how HCL and Terraform write a block.
func unwrap(t *tree.Node) *tree.Node {
	if t.Kind == tree.List && len(t.Items) == 1 && t.Items[0].Kind == tree.Object {
		return t.Items[0]
	}
	return t
}

func (n normaliser) list(t *tree.Node, name string, shape shape) *tree.Node {
	items := t.Items
	if t.Kind != tree.List {
		items = []*tree.Node{t}
	}
	itemShape := plain
	if name == "methods" {
		itemShape = upperCase
	}
	out := &tree.Node{Kind: tree.List, Items: make([]*tree.Node, len(items))}
	for i, item := range items {
		if item.Kind == tree.List {
			out.Items[i] = n.list(item, name, orderedList)
		} else {
			out.Items[i] = n.value(item, name, itemShape)
		}
	}
	if shape == namedList {
		slices.SortStableFunc(out.Items, func(a, b *tree.Node) int { return strings.Compare(itemName(a), itemName(b)) })
	}
	return out
}

// itemName tells an item of a namedList from its siblings: "web", "web,peer=east" or a listener's "8080".
func itemName(item *tree.Node) string {
	name := cmp.Or(item.Get("Name").String(), item.Get("Port").String())
	for _, qualifier := range [...]string{"namespace", "partition", "peer", "samenessgroup"} {
		if value := item.Get(qualifier).String(); value != "" {
			name += "," + qualifier + "=" + value
		}
	}
	return name
}

func (n normaliser) userMap(t *tree.Node, name string, shape shape) *tree.Node {
	// Repeated HCL blocks add up to one map.
	blocks := []*tree.Node{t}
	if t.Kind == tree.List {
		blocks = t.Items
	}
	out := &tree.Node{Kind: tree.Object}
	for _, block := range blocks {
		if block.Kind != tree.Object {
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
func asText(t *tree.Node) *tree.Node {
	switch {
	case t.Kind == tree.List || t.Kind == tree.Object:
		return t
	case t.Kind == tree.Bool && t.True():
		return &tree.Node{Kind: tree.Text, Text: "1"}
	case t.Kind == tree.Bool:
		return &tree.Node{Kind: tree.Text, Text: "0"}
	}
	return &tree.Node{Kind: tree.Text, Text: t.Text}
}

// verbatim keeps keys, zeros and false as they are, and drops only what holds nothing. A list of one is its item,
// since Consul's decoder makes it so.
func verbatim(t *tree.Node) *tree.Node {
	switch {
	case t.Kind == tree.List && len(t.Items) == 1:
		return verbatim(t.Items[0])
	case t.Kind != tree.List && t.Kind != tree.Object:
		return t
	}
	out := &tree.Node{Kind: t.Kind}
	for _, item := range t.Items {
		if value := verbatim(item); t.Kind == tree.List || value.IsScalar() || len(value.Items) > 0 {
			out.Items = append(out.Items, value.Named(item.Key))
		}
	}
	if out.Kind == tree.Object {
		sortFields(out)
	}
	return out
}

// sortFields orders an object's fields, and keeps the last of those with one key.
func sortFields(t *tree.Node) {
	slices.Reverse(t.Items)
	slices.SortStableFunc(t.Items, func(a, b *tree.Node) int { return strings.Compare(a.Key, b.Key) })
	t.Items = slices.CompactFunc(t.Items, func(a, b *tree.Node) bool { return a.Key == b.Key })
}

func scalar(t *tree.Node, name string, shape shape) *tree.Node {
	out := &tree.Node{Kind: t.Kind, Text: t.Text}
	if t.Kind == tree.Number || name == "weight" {
		if number, ok := tree.CanonicalNumber(t.Text); ok {
			out.Kind, out.Text = tree.Number, number
		}
	}
	switch {
	case shape == lowerCase:
		out.Text = strings.ToLower(out.Text)
	case shape == upperCase:
		out.Text = strings.ToUpper(out.Text)
	case shape == duration:
		return asDuration(out)
	case shape == zeroDurationCounts:
		out = asDuration(out)
		return &tree.Node{Kind: tree.Text, Text: cmp.Or(out.Text, "0s")}
	case out.Kind == tree.Number && name == "weight":
		out.Text = roundWeight(out.Text)
	case out.Kind == tree.Number && name == "connecttimeoutms" && strings.HasPrefix(out.Text, "-"):
		out.Text = "0"
	}
	return out
}

// asDuration spells text and nanoseconds alike as "1m30s", and zero as nothing.
func asDuration(t *tree.Node) *tree.Node {
	text := t.Text
	if t.Kind == tree.Number {
		text += "ns"
	}
	switch d, err := time.ParseDuration(text); {
	case err != nil:
		return t
	case d == 0:
		return &tree.Node{}
	default:
		return &tree.Node{Kind: tree.Text, Text: d.String()}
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
