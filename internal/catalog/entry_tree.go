package catalog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// TreeKind tells the shapes of a Tree apart.
type TreeKind uint8

// The shapes, which are JSON's.
const (
	NullTree TreeKind = iota
	TextTree
	NumberTree
	BoolTree
	ListTree
	ObjectTree
)

// MaxDepth is how deep a document may nest.
const MaxDepth = 200

// Tree is a document whose fields are not known in advance, or a part of one. A nil Tree reads as null.
type Tree struct {
	Kind TreeKind
	// Line is where the value starts in its file, or 0.
	Line int
	// Key is the value's name in the object that holds it.
	Key string
	// Text is a scalar as it was written, so that 1.10 is still that where text is wanted.
	Text  string
	Items []*Tree
}

// TreeError is a fault at a line of a document. It never quotes the document, which may hold secrets.
type TreeError struct {
	Line    int
	Message string
}

func (e *TreeError) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

// TooDeep is the fault of nesting past MaxDepth.
func TooDeep(line int) *TreeError {
	return &TreeError{line, fmt.Sprintf("nested more than %d levels deep", MaxDepth)}
}

// Is reports whether the value has the shape.
func (t *Tree) Is(kind TreeKind) bool {
	if t == nil {
		return kind == NullTree
	}
	return t.Kind == kind
}

// IsScalar reports whether the value is text, a number or a boolean.
func (t *Tree) IsScalar() bool { return t.Is(TextTree) || t.Is(NumberTree) || t.Is(BoolTree) }

// String gives a scalar's text, and "" for anything else.
func (t *Tree) String() string {
	if t == nil {
		return ""
	}
	return t.Text
}

// True reports whether the value is true, in any of YAML's spellings.
func (t *Tree) True() bool {
	text := strings.ToLower(t.String())
	return text == "true" || text == "yes" || text == "on"
}

// Children gives a list's items or an object's fields.
func (t *Tree) Children() []*Tree {
	if t == nil {
		return nil
	}
	return t.Items
}

// Get follows keys down through objects. It ignores their case, as Consul does, and takes the last of two.
func (t *Tree) Get(keys ...string) *Tree {
	for _, key := range keys {
		fields := t.Children()
		t = nil
		for _, field := range fields {
			if strings.EqualFold(field.Key, key) {
				t = field
			}
		}
	}
	return t
}

// Named returns the value under another key.
func (t *Tree) Named(key string) *Tree {
	var named Tree
	if t != nil {
		named = *t
	}
	named.Key = key
	return &named
}

// Walk visits the value and then, in order, everything in it.
func (t *Tree) Walk(visit func(*Tree)) {
	if t == nil {
		return
	}
	visit(t)
	for _, item := range t.Items {
		item.Walk(visit)
	}
}

// Remove drops an object's fields with these keys, whatever their case.
func (t *Tree) Remove(keys ...string) {
	t.Items = slices.DeleteFunc(t.Items, func(field *Tree) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return strings.EqualFold(key, field.Key) })
	})
}

// ParseTree reads one JSON value. With a *TreeError it also returns what came before the fault.
func ParseTree(doc []byte) (*Tree, error) {
	p := treeParser{doc: doc, line: 1}
	p.in = jsontext.NewDecoder(bytes.NewBuffer(doc), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	root := &Tree{}
	if err := p.value(root); err != nil {
		return root, err
	}
	if rest := bytes.TrimSpace(doc[p.in.InputOffset():]); len(rest) > 0 {
		end := len(bytes.TrimRight(doc, " \t\r\n"))
		return root, &TreeError{p.lineAt(int64(end - len(rest))), "invalid JSON: text after the end of the document"}
	}
	return root, nil
}

type treeParser struct {
	in      *jsontext.Decoder
	doc     []byte
	line    int
	counted int64
}

func (p *treeParser) lineAt(offset int64) int {
	if offset = min(offset, int64(len(p.doc))); offset > p.counted {
		p.line += bytes.Count(p.doc[p.counted:offset], []byte{'\n'})
		p.counted = offset
	}
	return p.line
}

func (p *treeParser) token() (jsontext.Token, error) {
	token, err := p.in.ReadToken()
	if err == nil {
		return token, nil
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok && !errors.Is(err, io.ErrUnexpectedEOF) {
		return token, &TreeError{p.lineAt(syntax.ByteOffset), "invalid JSON: " + syntax.Err.Error()}
	}
	return token, &TreeError{p.line, "invalid JSON: the document ends too soon"}
}

func (p *treeParser) value(t *Tree) error {
	token, err := p.token()
	if err != nil {
		return err
	}
	t.Line = p.lineAt(p.in.InputOffset())
	switch token.Kind() {
	case '"':
		t.Kind, t.Text = TextTree, token.String()
	case '0':
		t.Kind, t.Text = NumberTree, token.String()
	case 't', 'f':
		t.Kind, t.Text = BoolTree, token.String()
	case '[':
		t.Kind = ListTree
		return p.items(t, ']')
	case '{':
		t.Kind = ObjectTree
		return p.items(t, '}')
	default:
	}
	return nil
}

func (p *treeParser) items(t *Tree, end jsontext.Kind) error {
	if p.in.StackDepth() > MaxDepth {
		return TooDeep(t.Line)
	}
	for p.in.PeekKind() != end {
		item := &Tree{}
		if t.Kind == ObjectTree {
			key, err := p.token()
			if err != nil {
				return err
			}
			item.Key = key.String()
		}
		t.Items = append(t.Items, item)
		if err := p.value(item); err != nil {
			return err
		}
	}
	_, err := p.token()
	return err
}

// JSON writes the value on one line.
func (t *Tree) JSON() []byte { return t.appendJSON(make([]byte, 0, 64)) }

func (t *Tree) appendJSON(out []byte) []byte {
	switch t.Kind {
	case TextTree:
		return appendQuoted(out, t.Text)
	case NumberTree:
		if number, ok := canonicalNumber(t.Text); ok {
			return append(out, number...)
		}
		return appendQuoted(out, t.Text)
	case BoolTree:
		return strconv.AppendBool(out, t.True())
	case ListTree:
		return append(t.appendItems(append(out, '[')), ']')
	case ObjectTree:
		return append(t.appendItems(append(out, '{')), '}')
	default:
		return append(out, "null"...)
	}
}

func (t *Tree) appendItems(out []byte) []byte {
	for i, item := range t.Items {
		if i > 0 {
			out = append(out, ',')
		}
		if t.Kind == ObjectTree {
			out = append(appendQuoted(out, item.Key), ':')
		}
		out = item.appendJSON(out)
	}
	return out
}

func appendQuoted(out []byte, s string) []byte {
	// The only error is for invalid UTF-8, which has been replaced.
	out, _ = jsontext.AppendQuote(out, s)
	return out
}

// canonicalNumber gives the one spelling of a number in JSON, HCL or YAML.
func canonicalNumber(text string) (string, bool) {
	if n, err := strconv.ParseInt(text, 0, 64); err == nil {
		return strconv.FormatInt(n, 10), true
	}
	f, err := strconv.ParseFloat(text, 64)
	switch {
	case err != nil || math.IsNaN(f) || math.IsInf(f, 0):
		return "", false
	case f == 0:
		return "0", true
	}
	return strconv.FormatFloat(f, 'f', -1, 64), true
}
