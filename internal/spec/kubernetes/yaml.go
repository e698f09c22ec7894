package kubernetes

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"consul-auditor/internal/spec/document"
	"consul-auditor/internal/tree"
	"consul-auditor/internal/yamlfile"
)

const (
	// maxAliasedBytes bounds what a file's aliases may add to it.
	maxAliasedBytes = 16 << 20
	// valueBytes is what a value is charged beyond its text.
	valueBytes = 64
)

// parse reads every document in a YAML stream, or one JSON document.
func parse(text []byte) ([]*tree.Node, error) {
	if document.LooksLikeJSON(text) {
		// YAML in flow style starts the same way.
		if doc, err := tree.ParseJSON(text); err == nil {
			return []*tree.Node{doc}, nil
		}
	}
	roots, err := yamlfile.Documents(text)
	if err != nil {
		return nil, &tree.Error{Line: err.Line, Message: "invalid YAML: " + err.Message}
	}
	var c yamlConverter
	docs := make([]*tree.Node, len(roots))
	for i, root := range roots {
		if docs[i] = c.value(root, 1, false); c.fault != nil {
			return nil, c.fault
		}
	}
	return docs, nil
}

type yamlConverter struct {
	aliased int
	fault   *tree.Error
}

func (c *yamlConverter) value(node *yaml.Node, depth int, inAlias bool) *tree.Node {
	t := &tree.Node{Line: node.Line}
	if inAlias {
		c.aliased += valueBytes + len(node.Value)
	}
	switch {
	case c.fault != nil:
	case depth > tree.MaxDepth:
		c.fault = tree.TooDeep(node.Line)
	case c.aliased > maxAliasedBytes:
		c.fault = &tree.Error{Line: node.Line, Message: fmt.Sprintf("YAML aliases expand to more than %d MiB", maxAliasedBytes>>20)}
	case node.Kind == yaml.AliasNode:
		return c.value(node.Alias, depth+1, true)
	case node.Kind == yaml.MappingNode:
		t.Kind, t.Items = tree.Object, c.fields(node, depth+1, inAlias)
	case node.Kind == yaml.SequenceNode:
		t.Kind = tree.List
		for _, item := range node.Content {
			t.Items = append(t.Items, c.value(item, depth+1, inAlias))
		}
	case node.ShortTag() != "!!null":
		t.Kind, t.Text = scalarKind(node), node.Value
	}
	return t
}

// fields puts merged fields first, since the last of two with one key wins.
func (c *yamlConverter) fields(node *yaml.Node, depth int, inAlias bool) []*tree.Node {
	var merged, own []*tree.Node
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := c.value(pair[0], depth, inAlias), c.value(pair[1], depth, inAlias)
		switch {
		case pair[0].ShortTag() != "!!merge":
			value.Key, value.Line = key.Text, pair[0].Line
			if key.Is(tree.Object) {
				// YAML reads a bare {{ .Values.name }} as a mapping whose key is a mapping.
				value.Key = "{{ .template }}"
			}
			own = append(own, value)
		case value.Is(tree.List):
			for _, source := range slices.Backward(value.Items) {
				merged = append(merged, source.Items...)
			}
		default:
			merged = append(merged, value.Items...)
		}
	}
	return append(merged, own...)
}

func scalarKind(node *yaml.Node) tree.Kind {
	switch node.ShortTag() {
	case "!!int", "!!float":
		return tree.Number
	case "!!bool":
		return tree.Bool
	}
	// Kubernetes reads YAML 1.1, which has more booleans.
	if node.Style == 0 && len(node.Value) <= len("yes") && slices.Contains([]string{"yes", "no", "on", "off"}, strings.ToLower(node.Value)) {
		return tree.Bool
	}
	return tree.Text
}
