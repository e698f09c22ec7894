package tree

import (
	"bytes"
	"errors"
	"io"
	"math"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// ParseJSON reads one JSON value. With a *Error it also returns what came before the fault.
func ParseJSON(doc []byte) (*Node, error) { return ParseJSONKeeping(doc, nil) }

// A Filter is asked about each object in a list, once it has been read. top is the key under which
// the document holds it. What the filter turns down is dropped, and does not count towards MaxValues.
type Filter func(top string, item *Node) bool

// ParseJSONKeeping is ParseJSON for a document of which little is needed.
func ParseJSONKeeping(doc []byte, keep Filter) (*Node, error) {
	p := jsonParser{doc: doc, line: 1, keep: keep}
	p.in = jsontext.NewDecoder(bytes.NewBuffer(doc), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	root := &Node{}
	if err := p.value(root); err != nil {
		return root, err
	}
	if rest := bytes.TrimSpace(doc[p.in.InputOffset():]); len(rest) > 0 {
		end := len(bytes.TrimRight(doc, " \t\r\n"))
		return root, &Error{p.lineAt(int64(end - len(rest))), "invalid JSON: text after the end of the document"}
	}
	return root, nil
}

type jsonParser struct {
	in      *jsontext.Decoder
	doc     []byte
	line    int
	counted int64
	keep    Filter
	top     string
	values  int
}

func (p *jsonParser) lineAt(offset int64) int {
	if offset = min(offset, int64(len(p.doc))); offset > p.counted {
		p.line += bytes.Count(p.doc[p.counted:offset], []byte{'\n'})
		p.counted = offset
	}
	return p.line
}

func (p *jsonParser) token() (jsontext.Token, error) {
	token, err := p.in.ReadToken()
	if err == nil {
		return token, nil
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok && !errors.Is(err, io.ErrUnexpectedEOF) {
		return token, &Error{p.lineAt(syntax.ByteOffset), "invalid JSON: " + syntax.Err.Error()}
	}
	return token, &Error{p.line, "invalid JSON: the document ends too soon"}
}

func (p *jsonParser) value(t *Node) error {
	token, err := p.token()
	if err != nil {
		return err
	}
	t.Line = p.lineAt(p.in.InputOffset())
	switch token.Kind() {
	case '"':
		t.Kind, t.Text = Text, token.String()
	case '0':
		t.Kind, t.Text = Number, token.String()
	case 't', 'f':
		t.Kind, t.Text = Bool, token.String()
	case '[':
		t.Kind = List
		return p.items(t, ']')
	case '{':
		t.Kind = Object
		return p.items(t, '}')
	default:
	}
	return nil
}

func (p *jsonParser) items(t *Node, end jsontext.Kind) error {
	if p.in.StackDepth() > MaxDepth {
		return TooDeep(t.Line)
	}
	for p.in.PeekKind() != end {
		item := &Node{}
		if t.Kind == Object {
			key, err := p.token()
			if err != nil {
				return err
			}
			item.Key = key.String()
		}
		if p.in.StackDepth() == 1 {
			p.top = item.Key
		}
		before := p.values
		p.values++
		if p.values > MaxValues {
			return TooMany(p.line)
		}
		t.Items = append(t.Items, item)
		if err := p.value(item); err != nil {
			return err
		}
		if p.keep != nil && t.Kind == List && item.Kind == Object && !p.keep(p.top, item) {
			t.Items = slices.Delete(t.Items, len(t.Items)-1, len(t.Items))
			p.values = before
		}
	}
	_, err := p.token()
	return err
}

// JSON writes the value on one line.
func (t *Node) JSON() []byte { return t.appendJSON(make([]byte, 0, 64)) }

func (t *Node) appendJSON(out []byte) []byte {
	switch t.Kind {
	case Text:
		return appendQuoted(out, t.Text)
	case Number:
		if number, ok := CanonicalNumber(t.Text); ok {
			return append(out, number...)
		}
		return appendQuoted(out, t.Text)
	case Bool:
		return strconv.AppendBool(out, t.True())
	case List:
		return append(t.appendItems(append(out, '[')), ']')
	case Object:
		return append(t.appendItems(append(out, '{')), '}')
	default:
		return append(out, "null"...)
	}
}

func (t *Node) appendItems(out []byte) []byte {
	for i, item := range t.Items {
		if i > 0 {
			out = append(out, ',')
		}
		if t.Kind == Object {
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

// CanonicalNumber gives the one spelling of a number in JSON, HCL or YAML.
func CanonicalNumber(text string) (string, bool) {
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
