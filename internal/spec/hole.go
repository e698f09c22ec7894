package spec

import "strings"

// A hole is an unknown stretch of raw text: a label between two private-use characters.
// Being text, it passes through parsers, through HCL's lists and templates and through Nomad's interpolation.
const (
	HoleStart = "\U0010FF00"
	HoleEnd   = "\U0010FF01"
)

// Hole makes one.
func Hole(label string) string { return HoleStart + label + HoleEnd }

// HasHole reports whether any of a raw text is unknown.
func HasHole(s string) bool { return strings.Contains(s, HoleStart) }

// WithHoles makes a pattern of a raw text.
func WithHoles(s string) Pattern {
	if !HasHole(s) {
		return Literal(s)
	}
	var parts []Pattern
	for {
		before, rest, found := strings.Cut(s, HoleStart)
		parts = append(parts, Literal(before))
		if !found {
			return Concat(parts...)
		}
		var label string
		label, s, _ = strings.Cut(rest, HoleEnd)
		parts = append(parts, Unknown(label))
	}
}
