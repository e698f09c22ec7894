package kubernetes

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec/document"
)

const (
	// maxAliasedBytes bounds what a file's aliases may add to it.
	maxAliasedBytes = 16 << 20
	// valueBytes is what a value is charged beyond its text.
	valueBytes = 64
)

// parse reads every document in a YAML stream, or one JSON document.
func parse(text []byte) ([]*catalog.Tree, error) {
	if document.LooksLikeJSON(text) {
		// YAML in flow style starts the same way.
		if doc, err := catalog.ParseTree(text); err == nil {
			return []*catalog.Tree{doc}, nil
		}
	}
	var docs []*catalog.Tree
	var c yamlConverter
	for in := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var node yaml.Node
		if err := in.Decode(&node); errors.Is(err, io.EOF) {
			return docs, nil
		} else if err != nil {
			return nil, syntaxError(err)
		}
		for _, root := range node.Content {
			docs = append(docs, c.value(root, 1, false))
		}
		if c.fault != nil {
			return nil, c.fault
		}
	}
}

// syntaxError takes the line out of the library's message, which is the only place that has it.
func syntaxError(err error) error {
	message, line := strings.TrimPrefix(err.Error(), "yaml: "), 0
	if rest, ok := strings.CutPrefix(message, "line "); ok {
		var number string
		number, message, _ = strings.Cut(rest, ": ")
		line, _ = strconv.Atoi(number)
	}
	return &catalog.TreeError{Line: line, Message: "invalid YAML: " + message}
}

type yamlConverter struct {
	aliased int
	fault   *catalog.TreeError
}

func (c *yamlConverter) value(node *yaml.Node, depth int, inAlias bool) *catalog.Tree {
	t := &catalog.Tree{Line: node.Line}
	if inAlias {
		c.aliased += valueBytes + len(node.Value)
	}
	switch {
	case c.fault != nil:
	case depth > catalog.MaxDepth:
		c.fault = catalog.TooDeep(node.Line)
	case c.aliased > maxAliasedBytes:
		c.fault = &catalog.TreeError{Line: node.Line, Message: fmt.Sprintf("YAML aliases expand to more than %d MiB", maxAliasedBytes>>20)}
	case node.Kind == yaml.AliasNode:
		return c.value(node.Alias, depth+1, true)
	case node.Kind == yaml.MappingNode:
		t.Kind, t.Items = catalog.ObjectTree, c.fields(node, depth+1, inAlias)
	case node.Kind == yaml.SequenceNode:
		t.Kind = catalog.ListTree
		for _, item := range node.Content {
			t.Items = append(t.Items, c.value(item, depth+1, inAlias))
		}
	case node.ShortTag() != "!!null":
		t.Kind, t.Text = scalarKind(node), node.Value
	}
	return t
}

// fields puts merged fields first, since the last of two with one key wins.
func (c *yamlConverter) fields(node *yaml.Node, depth int, inAlias bool) []*catalog.Tree {
	var merged, own []*catalog.Tree
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := c.value(pair[0], depth, inAlias), c.value(pair[1], depth, inAlias)
		switch {
		case pair[0].ShortTag() != "!!merge":
			value.Key, value.Line = key.Text, pair[0].Line
			if key.Is(catalog.ObjectTree) {
				// YAML reads a bare {{ .Values.name }} as a mapping whose key is a mapping.
				value.Key = "{{ .template }}"
			}
			own = append(own, value)
		case value.Is(catalog.ListTree):
			for _, source := range slices.Backward(value.Items) {
				merged = append(merged, source.Items...)
			}
		default:
			merged = append(merged, value.Items...)
		}
	}
	return append(merged, own...)
}

func scalarKind(node *yaml.Node) catalog.TreeKind {
	switch node.ShortTag() {
	case "!!int", "!!float":
		return catalog.NumberTree
	case "!!bool":
		return catalog.BoolTree
	}
	// Kubernetes reads YAML 1.1, which has more booleans.
	if node.Style == 0 && len(node.Value) <= len("yes") && slices.Contains([]string{"yes", "no", "on", "off"}, strings.ToLower(node.Value)) {
		return catalog.BoolTree
	}
	return catalog.TextTree
}
