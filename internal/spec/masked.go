package spec

import "consul-auditor/internal/secret"

// Masked matches whatever a masked text may stand for.
func Masked(text string) Pattern {
	var parts []Pattern
	for at, piece := range secret.AroundMasks(text) {
		if at > 0 {
			parts = append(parts, Unknown("masked"))
		}
		parts = append(parts, Literal(piece))
	}
	return Concat(parts...)
}
