package jobspec

import (
	"strings"

	"consul-auditor/internal/ascii"
	"consul-auditor/internal/spec"
)

// anyItems, as an item of a list or a key of a map, stands for any number of further ones.
const anyItems = spec.HoleStart + "..." + spec.HoleEnd

// known gives s, or "" if any of it is unknown.
func known(s string) string {
	if spec.HasHole(s) {
		return ""
	}
	return s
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
