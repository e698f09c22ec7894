package terraform

import (
	"strconv"

	"consul-auditor/internal/configentry"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec/document"
	"consul-auditor/internal/tree"
)

// resource is one instance of a resource, whichever format it came in.
type resource struct {
	kind, address string
	// provider is as in "consul.east", or empty where the format does not say.
	provider  string
	values    *tree.Node
	sensitive map[*tree.Node]bool
	// planned is true for what should be, and false for what the provider last read.
	planned bool
}

func newResource(declared, values, at *tree.Node) *resource {
	res := &resource{kind: declared.Get("type").String(), address: declared.Get("address").String(), values: values.Named("attributes")}
	res.values.Line = at.Line
	return res
}

// mark notes that a value, with everything in it, is sensitive.
func (res *resource) mark(t *tree.Node) {
	if t.Is(tree.Null) || res.sensitive[t] {
		return
	}
	if res.sensitive == nil {
		res.sensitive = map[*tree.Node]bool{}
	}
	t.Walk(func(inner *tree.Node) { res.sensitive[inner] = true })
}

// markPath follows a path in a state file. Where it cannot, as into a set, it marks all that it has reached.
func (res *resource) markPath(steps []*tree.Node) {
	at := res.values
	for _, step := range steps {
		key := step.Get("value")
		if key.Is(tree.Object) {
			key = key.Get("value")
		}
		next := childrenOf(at)[key.String()]
		if next == nil && at.Is(tree.Object) {
			return
		}
		if next == nil {
			break
		}
		at = next
	}
	res.mark(at)
}

// childrenOf keys an object's fields by their exact names, and a list's items by their places.
func childrenOf(t *tree.Node) map[string]*tree.Node {
	children := make(map[string]*tree.Node, len(t.Items))
	for i, child := range t.Items {
		children[childKey(t, i)] = child
	}
	return children
}

func childKey(t *tree.Node, i int) string {
	if t.Is(tree.List) {
		return strconv.Itoa(i)
	}
	return t.Items[i].Key
}

// eachFlagged visits the values for which flags, which has their shape, holds true. It adds the fields that are
// flagged but left out, as unknown ones are.
func eachFlagged(values, flags *tree.Node, visit func(*tree.Node)) {
	if flags.True() {
		visit(values)
	}
	if len(flags.Children()) == 0 {
		return
	}
	children := childrenOf(values)
	for i, flag := range flags.Items {
		child := children[childKey(flags, i)]
		if child == nil && flag.True() && values.Is(tree.Object) {
			child = &tree.Node{Key: flag.Key, Line: values.Line}
			values.Items = append(values.Items, child)
		}
		if child != nil {
			eachFlagged(child, flag, visit)
		}
	}
}

func (res *resource) markAll(flags *tree.Node) { eachFlagged(res.values, flags, res.mark) }

func fillUnknown(values, flags *tree.Node) {
	eachFlagged(values, flags, func(t *tree.Node) { t.Kind, t.Text, t.Items = tree.Text, document.Unknown, nil })
}

func holds(t *tree.Node, wanted func(*tree.Node) bool) bool {
	found := false
	t.Walk(func(inner *tree.Node) { found = found || wanted(inner) })
	return found
}

// pathsHolding lists the fields of an object that hold a wanted value, as findings name them. Each meta key is a
// field of its own.
func pathsHolding(object *tree.Node, wanted func(*tree.Node) bool) []string {
	var paths []string
	for _, field := range object.Items {
		switch {
		case configentry.FoldKey(field.Key) == "meta" && !wanted(field):
			for _, key := range pathsHolding(field, wanted) {
				paths = append(paths, configentry.JoinPath(field.Key, key))
			}
		case holds(field, wanted):
			paths = append(paths, field.Key)
		}
	}
	return paths
}

// hide keeps the sensitive values in a part of a resource out of reports, both what they are and what replaces them.
func (r reader) hide(res *resource, owner string, object *tree.Node) {
	if len(res.sensitive) == 0 {
		return
	}
	for _, path := range pathsHolding(object, func(t *tree.Node) bool { return res.sensitive[t] }) {
		r.hideField(owner, path)
	}
	object.Walk(func(t *tree.Node) {
		if res.sensitive[t] && t.Is(tree.Text) && t.Text != "" && !document.IsUnknown(t) {
			r.Secrets = append(r.Secrets, t.Text)
		}
	})
}

func (r reader) hideField(owner, path string) {
	r.SecretFields = append(r.SecretFields, secret.Field{Owner: owner, Path: path})
}
