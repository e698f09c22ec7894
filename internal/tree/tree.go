// Package tree holds documents whose fields are not known in advance, with the line of each value.
package tree

import (
	"fmt"
	"slices"
	"strings"

	"consul-auditor/internal/phrase"
)

// Kind tells the shapes of a Node apart.
type Kind uint8

// The shapes, which are JSON's.
const (
	Null Kind = iota
	Text
	Number
	Bool
	List
	Object
)

const (
	// MaxDepth is how deep a document may nest.
	MaxDepth = 200
	// MaxValues is how many values of a document are held.
	MaxValues = 500_000
)

// Node is a document whose fields are not known in advance, or a part of one. A nil Node reads as null.
type Node struct {
	Kind Kind
	// Line is where the value starts in its file, or 0.
	Line int
	// Key is the value's name in the object that holds it.
	Key string
	// Text is a scalar as it was written, so that 1.10 is still that where text is wanted.
	Text  string
	Items []*Node
}

// Error is a fault at a line of a document. It never quotes the document, which may hold secrets.
type Error struct {
	Line    int
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

// TooDeep is the fault of nesting past MaxDepth.
func TooDeep(line int) *Error {
	return &Error{line, fmt.Sprintf("nested more than %d levels deep", MaxDepth)}
}

// TooMany is the fault of holding more than MaxValues.
func TooMany(line int) *Error {
	return &Error{line, "is over the limit of " + phrase.Number(MaxValues) + " values; split it"}
}

// Is reports whether the value has the shape.
func (t *Node) Is(kind Kind) bool {
	if t == nil {
		return kind == Null
	}
	return t.Kind == kind
}

// IsScalar reports whether the value is text, a number or a boolean.
func (t *Node) IsScalar() bool { return t.Is(Text) || t.Is(Number) || t.Is(Bool) }

// String gives a scalar's text, and "" for anything else.
func (t *Node) String() string {
	if t == nil {
		return ""
	}
	return t.Text
}

// True reports whether the value is true, in any of YAML's spellings.
func (t *Node) True() bool {
	text := strings.ToLower(t.String())
	return text == "true" || text == "yes" || text == "on"
}

// Children gives a list's items or an object's fields.
func (t *Node) Children() []*Node {
	if t == nil {
		return nil
	}
	return t.Items
}

// Get follows keys down through objects. It ignores their case, as Consul does, and takes the last of two.
func (t *Node) Get(keys ...string) *Node {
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
func (t *Node) Named(key string) *Node {
	var named Node
	if t != nil {
		named = *t
	}
	named.Key = key
	return &named
}

// Walk visits the value and then, in order, everything in it.
func (t *Node) Walk(visit func(*Node)) {
	if t == nil {
		return
	}
	visit(t)
	for _, item := range t.Items {
		item.Walk(visit)
	}
}

// Remove drops an object's fields with these keys, whatever their case.
func (t *Node) Remove(keys ...string) {
	t.Items = slices.DeleteFunc(t.Items, func(field *Node) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return strings.EqualFold(key, field.Key) })
	})
}
