package jobspec

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"strings"

	ast1 "github.com/hashicorp/hcl/hcl/ast"
	parser1 "github.com/hashicorp/hcl/hcl/parser"
	scanner1 "github.com/hashicorp/hcl/hcl/scanner"
	strconv1 "github.com/hashicorp/hcl/hcl/strconv"
	token1 "github.com/hashicorp/hcl/hcl/token"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"consul-auditor/internal/spec"
)

func lineAt(text []byte, offset int) int {
	return 1 + bytes.Count(text[:min(offset, len(text))], []byte("\n"))
}

// faultAt gives an error at an offset, unless a template's marks are its cause.
func faultAt(file *spec.File, offset int, message string) error {
	if engine := templateAt(file.Text, offset); engine != "" {
		return skipTemplate(file, engine)
	}
	return file.Errorf(lineAt(file.Text, offset), "%s", message)
}

// firstFault keeps only the summary, as the detail may quote a value.
func firstFault(diags hcl.Diagnostics, fallback hcl.Range) *fault {
	if at := diags[0].Subject; at != nil && at.Start.Line > 0 {
		fallback = *at
	}
	return &fault{fallback.Start.Byte, diags[0].Summary}
}

func lineOfFault(d *hcl.Diagnostic) int {
	if d.Subject == nil {
		return math.MaxInt
	}
	return d.Subject.Start.Line
}

// parseJob parses HCL2 or, failing that, the HCL1 that Nomad took before 1.9.
func parseJob(file *spec.File) (*hclsyntax.Body, error) {
	if f := checkNesting(file.Text); f != nil {
		return nil, file.Errorf(lineAt(file.Text, f.offset), "%s", f.message)
	}
	parsed, diags := hclsyntax.ParseConfig(file.Text, "", hcl.InitialPos)
	if !diags.HasErrors() {
		return parsed.Body.(*hclsyntax.Body), nil
	}
	// The scanner's faults come first, though a mistake before them may be why their text was scanned as code.
	slices.SortStableFunc(diags, func(a, b *hcl.Diagnostic) int { return cmp.Compare(lineOfFault(a), lineOfFault(b)) })
	f := firstFault(diags, hcl.Range{})
	if templateAt(file.Text, f.offset) == "" {
		if body := parseHCL1(file.Text); body != nil {
			return body, nil
		}
	}
	return nil, faultAt(file, f.offset, f.message)
}

// parseHCL1 gives nil for anything but a lone job: a file with variables or locals is HCL2, and broken.
func parseHCL1(text []byte) *hclsyntax.Body {
	scanner, depth := scanner1.New(text), 0
	scanner.Error = func(token1.Pos, string) {}
	for token := scanner.Scan(); token.Type != token1.EOF; token = scanner.Scan() {
		switch token.Type {
		case token1.LBRACE, token1.LBRACK:
			depth++
		case token1.RBRACE, token1.RBRACK:
			depth--
		default:
		}
		if depth > maxDepth || scanner.ErrorCount > 0 {
			return nil
		}
	}
	parsed, err := parser1.Parse(text)
	if err != nil || depth != 0 {
		return nil
	}
	body := upgradeBody(parsed.Node.(*ast1.ObjectList))
	if len(body.Attributes) > 0 || len(body.Blocks) != 1 {
		return nil
	}
	return body
}

func upgradeBody(list *ast1.ObjectList) *hclsyntax.Body {
	body := &hclsyntax.Body{Attributes: hclsyntax.Attributes{}}
	for _, item := range list.Items {
		var keys []string
		for _, key := range item.Keys {
			keys = append(keys, upgradeToken(key.Token))
		}
		at := hcl.Range{Start: hcl.Pos{Line: item.Pos().Line, Byte: item.Pos().Offset}}
		values := []ast1.Node{item.Val}
		if list, ok := item.Val.(*ast1.ListType); ok {
			values = list.List
		}
		blocks := len(body.Blocks)
		for _, value := range values {
			if object, ok := value.(*ast1.ObjectType); ok {
				body.Blocks = append(body.Blocks, &hclsyntax.Block{Type: keys[0], Labels: keys[1:], Body: upgradeBody(object.List), TypeRange: at})
			}
		}
		if blocks == len(body.Blocks) {
			body.Attributes[keys[0]] = &hclsyntax.Attribute{Name: keys[0], Expr: literal(upgradeValue(item.Val), at), SrcRange: at}
		}
	}
	return body
}

// upgradeValue gives text for every scalar, as HCL1 jobs are weakly typed.
func upgradeValue(node ast1.Node) cty.Value {
	switch node := node.(type) {
	case *ast1.LiteralType:
		return cty.StringVal(upgradeToken(node.Token))
	case *ast1.ListType:
		var items []cty.Value
		for _, item := range node.List {
			items = append(items, upgradeValue(item))
		}
		return cty.TupleVal(items)
	}
	return cty.DynamicVal
}

// upgradeToken does not use Token.Value, which panics on bad input.
func upgradeToken(token token1.Token) string {
	text := token.Text
	switch token.Type {
	case token1.STRING:
		var err error
		if text, err = strconv1.Unquote(text); err != nil {
			return spec.Hole("text")
		}
	case token1.HEREDOC, token1.FLOAT:
		return spec.Hole("text")
	default:
	}
	// A file that needs this parser may still be meant as HCL2, where this is an expression or an escape.
	holdsACall := strings.Contains(text, "${") && strings.Contains(text, "(") && complexPlaceholder().MatchString(text)
	if strings.Contains(text, "$${") || holdsACall {
		return spec.Hole("text")
	}
	return text
}

var complexPlaceholder = lazyRegexp(`\$\{[^}]*\(`)
