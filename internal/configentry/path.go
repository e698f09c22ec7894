package configentry

import "strings"

// Within reports whether a path in an entry is at or below another. Every path is within "".
func Within(path, parent string) bool {
	rest, below := strings.CutPrefix(path, parent)
	if parent == "" {
		return true
	}
	endsAtAStep := rest == "" || rest[0] == '.' || rest[0] == '['
	return below && endsAtAStep
}
