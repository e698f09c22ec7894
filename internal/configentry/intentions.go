package configentry

import (
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/tree"
)

// Source is one source of some intentions.
type Source struct {
	// Field is its path, such as "Sources[web]".
	Field string
	JSON  string
	// AllowsWildcard is true if it allows something, and it or the destination is every service.
	AllowsWildcard bool
}

// Sources lists those of an entry, but for the ones that some specs declare.
func Sources(have *catalog.Entry, declared []*catalog.Entry, enterprise bool) []Source {
	n := normaliserFor(have, have)
	n.dropsNamespaces = !enterprise
	known := map[string]bool{}
	for _, want := range declared {
		for _, source := range n.body(want).Get("Sources").Children() {
			known[itemName(source)] = true
		}
	}
	allows := func(rule *tree.Node) bool { return rule.Get("Action").String() == "allow" }
	var sources []Source
	for _, source := range n.body(have).Get("Sources").Children() {
		if known[itemName(source)] {
			continue
		}
		isWildcard := have.Name == Wildcard || source.Get("Name").String() == Wildcard
		sources = append(sources, Source{
			Field: "Sources[" + itemName(source) + "]", JSON: string(source.JSON()),
			AllowsWildcard: isWildcard && (allows(source) || slices.ContainsFunc(source.Get("Permissions").Children(), allows)),
		})
	}
	return sources
}
