package kubernetes

import (
	"encoding/json"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"consul-auditor/internal/spec/document"
	"consul-auditor/internal/tree"
	"consul-auditor/internal/yamlfile"
)

// parse gives the resources of consul-k8s in a YAML stream or one JSON document. It holds nothing else for long.
func parse(text []byte) ([]*tree.Node, error) {
	if document.LooksLikeJSON(text) {
		doc, err := tree.ParseJSONKeeping(text, isNotForeign)
		if err == nil {
			return consulResources([]*tree.Node{doc}), nil
		}
		// YAML in flow style starts the same way.
		if json.Valid(text) {
			return nil, err
		}
	}
	var resources []*tree.Node
	kept := 0
	err := yamlfile.EachDocument(text, func(root *yaml.Node) *yamlfile.Error {
		var c yamlConverter
		for _, resource := range consulResources([]*tree.Node{c.value(root, 1)}) {
			resources = append(resources, resource)
			resource.Walk(func(*tree.Node) { kept++ })
		}
		if kept > tree.MaxValues {
			c.fault = tree.TooMany(root.Line)
		}
		return (*yamlfile.Error)(c.fault)
	})
	if err != nil {
		return nil, &tree.Error{Line: err.Line, Message: "invalid YAML: " + err.Message}
	}
	return resources, nil
}

// isNotForeign drops the other resources of a list.
func isNotForeign(_ string, item *tree.Node) bool {
	version := item.Get("apiVersion")
	return version == nil || item.Get("metadata") == nil || item.Get("items") != nil || strings.HasPrefix(version.Text, apiGroup)
}

type yamlConverter struct{ fault *tree.Error }

func (c *yamlConverter) value(node *yaml.Node, depth int) *tree.Node {
	t := &tree.Node{Line: node.Line}
	switch {
	case c.fault != nil:
	case depth > tree.MaxDepth:
		c.fault = tree.TooDeep(node.Line)
	case node.Kind == yaml.AliasNode:
		return c.value(node.Alias, depth+1)
	case node.Kind == yaml.MappingNode:
		t.Kind, t.Items = tree.Object, c.fields(node, depth+1)
	case node.Kind == yaml.SequenceNode:
		t.Kind = tree.List
		for _, item := range node.Content {
			t.Items = append(t.Items, c.value(item, depth+1))
		}
	case node.ShortTag() != "!!null":
		t.Kind, t.Text = scalarKind(node), node.Value
	}
	return t
}

// fields puts merged fields first, since the last of two with one key wins.
func (c *yamlConverter) fields(node *yaml.Node, depth int) []*tree.Node {
	var merged, own []*tree.Node
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := c.value(pair[0], depth), c.value(pair[1], depth)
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
