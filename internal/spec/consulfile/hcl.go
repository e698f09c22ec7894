package consulfile

import (
	"errors"
	"strings"

	"consul-auditor/internal/spec/document"
	"consul-auditor/internal/textfile"
	"consul-auditor/internal/tree"

	"github.com/hashicorp/hcl/hcl/ast"
	"github.com/hashicorp/hcl/hcl/parser"
	"github.com/hashicorp/hcl/hcl/scanner"
	"github.com/hashicorp/hcl/hcl/token"
)

const maxTokens = 400_000

// parseHCL reads HCL 1, which is what Consul reads. Blocks that share a name become a list.
func parseHCL(text []byte) (doc *tree.Node, err error) {
	if err := textfile.CheckTokens(text, maxTokens); err != nil {
		return nil, &tree.Error{Line: 1, Message: err.Error()}
	}
	if err := checkDepth(text); err != nil {
		return nil, err
	}
	c := hclConverter{}
	// The library panics on a literal that it scanned but cannot decode.
	defer func() {
		if recover() != nil {
			doc, err = nil, &tree.Error{Line: c.line, Message: "invalid HCL: a malformed string"}
		}
	}()
	file, err := parser.Parse(text)
	if err != nil {
		return nil, syntaxError(err)
	}
	items, _ := file.Node.(*ast.ObjectList)
	doc = c.object(items)
	if len(doc.Items) > 0 {
		doc.Line = doc.Items[0].Line
	}
	return doc, nil
}

// checkDepth comes first because the parser recurses without a limit.
func checkDepth(text []byte) error {
	tokens := scanner.New(text)
	tokens.Error = func(token.Pos, string) {}
	// A block's labels nest too.
	var levels []int
	depth, labels := 0, 0
	for t := tokens.Scan(); t.Type != token.EOF; t = tokens.Scan() {
		switch t.Type {
		case token.IDENT, token.STRING:
			labels++
			continue
		case token.COMMENT:
			continue
		case token.LBRACE, token.LBRACK:
			levels = append(levels, depth)
			if depth += max(labels, 1); depth > tree.MaxDepth {
				return tree.TooDeep(t.Pos.Line)
			}
		case token.RBRACE, token.RBRACK:
			if last := len(levels) - 1; last >= 0 {
				depth, levels = levels[last], levels[:last]
			}
		default:
		}
		labels = 0
	}
	return nil
}

func syntaxError(err error) error {
	at, ok := errors.AsType[*parser.PosError](err)
	if !ok {
		return &tree.Error{Message: "invalid HCL"}
	}
	// What follows a colon or is in quotes is the file's own text, which may be a token.
	cause, _, _ := strings.Cut(at.Err.Error(), ":")
	switch {
	case strings.HasPrefix(cause, "key '"):
		cause = "a key needs a value or a block"
	case cause == "expected":
		cause = "unexpected text"
	}
	return &tree.Error{Line: at.Pos.Line, Message: "invalid HCL: " + cause + " (Consul reads HCL 1, which has no variables or functions)"}
}

type hclConverter struct{ line int }

func (c *hclConverter) text(t token.Token) string {
	c.line = t.Pos.Line
	if t.Type != token.STRING && t.Type != token.HEREDOC {
		return t.Text
	}
	text, _ := t.Value().(string)
	return text
}

func (c *hclConverter) object(list *ast.ObjectList) *tree.Node {
	object := &tree.Node{Kind: tree.Object}
	seen := map[string]*tree.Node{}
	for _, item := range list.Items {
		field := c.value(item.Val)
		for i := len(item.Keys) - 1; i >= 0; i-- {
			field.Key, field.Line = c.text(item.Keys[i].Token), item.Keys[i].Pos().Line
			if i > 0 {
				field = &tree.Node{Kind: tree.Object, Items: []*tree.Node{field}}
			}
		}
		earlier := seen[field.Key]
		switch {
		case earlier == nil || earlier.IsScalar() || field.IsScalar():
			seen[field.Key], object.Items = field, append(object.Items, field)
		case earlier.Is(tree.List):
			earlier.Items = append(earlier.Items, document.Blocks(field)...)
		default:
			earlier.Kind, earlier.Items = tree.List, append([]*tree.Node{earlier.Named("")}, document.Blocks(field)...)
		}
	}
	return object
}

func (c *hclConverter) value(node ast.Node) *tree.Node {
	t := &tree.Node{}
	switch node := node.(type) {
	case *ast.ObjectType:
		t = c.object(node.List)
	case *ast.ListType:
		t.Kind = tree.List
		for _, item := range node.List {
			t.Items = append(t.Items, c.value(item))
		}
	case *ast.LiteralType:
		t.Text = c.text(node.Token)
		switch node.Token.Type {
		case token.NUMBER, token.FLOAT:
			t.Kind = tree.Number
		case token.BOOL:
			t.Kind = tree.Bool
		default:
			t.Kind = tree.Text
		}
	}
	t.Line = node.Pos().Line
	return t
}
