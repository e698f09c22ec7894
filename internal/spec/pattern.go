package spec

import (
	"regexp"
	"strings"
)

// Pattern is expected text in which some stretches are unknown and match anything.
// The zero value is the empty text.
type Pattern struct {
	text string
	// pieces is the known text around the unknown stretches, and nil if there are none.
	pieces []string
}

var placeholder = regexp.MustCompile(`\$?\$\{[^{}]*\}`)

// Literal matches exactly s.
func Literal(s string) Pattern { return Pattern{text: s} }

// Unknown matches any text, and is shown as ${label}.
func Unknown(label string) Pattern {
	return Pattern{text: "${" + label + "}", pieces: []string{"", ""}}
}

// Template reads text in which ${name} stands for anything, and $${name} for the text ${name}.
func Template(s string) Pattern {
	if !strings.Contains(s, "${") {
		return Literal(s)
	}
	var parts []Pattern
	done := 0
	for _, at := range placeholder.FindAllStringIndex(s, -1) {
		parts = append(parts, Literal(s[done:at[0]]))
		if found := s[at[0]:at[1]]; found[1] == '$' {
			parts = append(parts, Literal(found[1:]))
		} else {
			parts = append(parts, Unknown(found[2:len(found)-1]))
		}
		done = at[1]
	}
	return Concat(append(parts, Literal(s[done:]))...)
}

// Concat matches its parts one after another.
func Concat(parts ...Pattern) Pattern {
	var text, piece strings.Builder
	var pieces []string
	for _, p := range parts {
		text.WriteString(p.text)
		if p.Known() {
			piece.WriteString(p.text)
			continue
		}
		for i, known := range p.pieces {
			if i > 0 {
				pieces = append(pieces, piece.String())
				piece.Reset()
			}
			piece.WriteString(known)
		}
	}
	if pieces != nil {
		pieces = append(pieces, piece.String())
	}
	return Pattern{text: text.String(), pieces: pieces}
}

// Known reports whether the pattern matches one text only, which String then gives.
func (p Pattern) Known() bool { return p.pieces == nil }

// Vacuous reports whether the pattern matches every text.
func (p Pattern) Vacuous() bool { return !p.Known() && strings.Join(p.pieces, "") == "" }

// Pieces gives the known texts around the unknown stretches, some of which may be empty.
func (p Pattern) Pieces() []string { return p.pieces }

func (p Pattern) String() string { return p.text }

// Fill gives the text with each unknown stretch replaced by what its label stands for.
func (p Pattern) Fill(value func(label string) string) string {
	if p.Known() {
		return p.text
	}
	var filled strings.Builder
	rest := p.text
	for _, piece := range p.pieces[:len(p.pieces)-1] {
		var label string
		label, rest, _ = strings.Cut(strings.TrimPrefix(rest, piece+"${"), "}")
		filled.WriteString(piece + value(label))
	}
	return filled.String() + p.pieces[len(p.pieces)-1]
}

// Match reports whether s fits the pattern.
func (p Pattern) Match(s string) bool {
	if p.Known() {
		return s == p.text
	}
	last := len(p.pieces) - 1
	s, ok := strings.CutPrefix(s, p.pieces[0])
	if !ok {
		return false
	}
	if s, ok = strings.CutSuffix(s, p.pieces[last]); !ok {
		return false
	}
	for _, piece := range p.pieces[1:last] {
		if _, s, ok = strings.Cut(s, piece); !ok {
			return false
		}
	}
	return true
}
