package jobspec

import (
	"strings"

	"consul-auditor/internal/ascii"
	"consul-auditor/internal/spec"
)

// A hole is an unknown stretch of raw text: a label between two private-use characters.
// Being text, it passes through HCL's lists and templates and through Nomad's interpolation.
const (
	holeStart = "\U0010FF00"
	holeEnd   = "\U0010FF01"
	// anyItems, as an item of a list or a key of a map, stands for any number of further ones.
	anyItems = holeStart + "..." + holeEnd
)

func hole(label string) string { return holeStart + label + holeEnd }

func hasHole(s string) bool { return strings.Contains(s, holeStart) }

// known gives s, or "" if any of it is unknown.
func known(s string) string {
	if hasHole(s) {
		return ""
	}
	return s
}

func toPattern(s string) spec.Pattern {
	if !hasHole(s) {
		return spec.Literal(s)
	}
	var parts []spec.Pattern
	for {
		before, rest, found := strings.Cut(s, holeStart)
		parts = append(parts, spec.Literal(before))
		if !found {
			return spec.Concat(parts...)
		}
		var label string
		label, s, _ = strings.Cut(rest, holeEnd)
		parts = append(parts, spec.Unknown(label))
	}
}

func trimQuotes(s string) string { return strings.Trim(s, `"`) }

// allowance is the number of bytes that interpolation may still produce for one job.
type allowance int

// interpolate replaces each ${name} that lookup knows, as Nomad does: in one pass, and with no escape.
func (left *allowance) interpolate(s string, lookup func(name string) (string, bool)) string {
	*left -= allowance(len(s))
	if *left < 0 {
		return ""
	}
	if !strings.Contains(s, "${") {
		return s
	}
	var out strings.Builder
	for *left >= 0 {
		before, rest, found := strings.Cut(s, "${")
		out.WriteString(before)
		if !found {
			break
		}
		if end := strings.IndexFunc(rest, endsName); end > 0 && rest[end] == '}' {
			if value, ok := lookup(rest[:end]); ok {
				*left -= allowance(len(value))
				out.WriteString(value)
				s = rest[end+1:]
				continue
			}
		}
		out.WriteString("${")
		s = rest
	}
	return out.String()
}

func endsName(r rune) bool { return !ascii.IsAlphanumeric(r) && r != '_' && r != '-' && r != '.' }
