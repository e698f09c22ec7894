package configentry

import (
	"cmp"
	"strconv"
	"strings"

	"consul-auditor/internal/tree"
)

// Within reports whether a path in an entry is at or below another. Every path is within "".
func Within(path, parent string) bool {
	rest, below := strings.CutPrefix(path, parent)
	if parent == "" {
		return true
	}
	endsAtAStep := rest == "" || rest[0] == '.' || rest[0] == '['
	return below && endsAtAStep
}

// LineOf gives the line of a path in a document, which may be nil, or that of as much of the path as is written.
func LineOf(doc *tree.Node, path string) (line int) {
	for at := doc; at != nil && path != ""; {
		var step string
		if rest, isItem := strings.CutPrefix(path, "["); isItem {
			step, path, _ = strings.Cut(rest, "]")
			at = itemByStep(at, step)
		} else {
			path = strings.TrimPrefix(path, ".")
			end := strings.IndexAny(path+".", ".[")
			step, path = path[:end], path[end:]
			at = fieldNamed(unwrap(at), step)
		}
		if at != nil {
			line = max(line, at.Line)
		}
	}
	return line
}

func fieldNamed(object *tree.Node, key string) *tree.Node {
	for _, field := range object.Children() {
		if FoldKey(field.Key) == FoldKey(key) {
			return field
		}
	}
	return nil
}

// itemByStep finds an item by its place, or by its name where the list has no order.
func itemByStep(list *tree.Node, step string) *tree.Node {
	if !list.Is(tree.List) {
		return list // HCL writes one item as a block.
	}
	name, _, _ := strings.Cut(step, ",")
	for _, item := range list.Items {
		if cmp.Or(fieldNamed(item, "Name"), fieldNamed(item, "Port")).String() == name {
			return item
		}
	}
	if place, err := strconv.Atoi(step); err == nil && place >= 0 && place < len(list.Items) {
		return list.Items[place]
	}
	return nil
}
