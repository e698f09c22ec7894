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

// Decision is what intentions say of a connection: Allow, Deny, ByDefault or, as JSON, permissions that judge each request.
type Decision string

// The decisions that are the same for every request.
const (
	Allow Decision = "allow"
	Deny  Decision = "deny"
	// ByDefault means that no intention applies, so that the cluster's default does.
	ByDefault Decision = ""
)

func decisionOf(source *tree.Node) Decision {
	if permissions := source.Get("Permissions"); permissions != nil {
		return Decision(permissions.JSON())
	}
	return Decision(source.Get("Action").String())
}

// IntentionsFor lists the entries that may decide who dials a service, in Consul's order of precedence.
func (m *Mesh) IntentionsFor(destination catalog.ServiceKey) []*Routing {
	inNamespace, everywhere := destination, destination
	inNamespace.Name = Wildcard
	everywhere.Name, everywhere.Namespace = Wildcard, Wildcard
	entries := []*Routing{m.Entry(Intentions, destination), m.Entry(Intentions, inNamespace), m.Entry(Intentions, everywhere)}
	return slices.DeleteFunc(entries, func(entry *Routing) bool { return entry == nil })
}

// Decide gives the decision of the most exact intention from a source to a destination, and the entry that holds it, if any.
func (m *Mesh) Decide(source Target, destination catalog.ServiceKey) (Decision, *Routing) {
	source.Subset, source.Datacenter = "", destination.Datacenter
	inNamespace, everywhere := source, source
	inNamespace.Name = Wildcard
	everywhere.Name, everywhere.Namespace = Wildcard, Wildcard
	for _, entry := range m.IntentionsFor(destination) {
		for _, wanted := range []Target{source, inNamespace, everywhere} {
			at := slices.IndexFunc(entry.References, func(from Reference) bool { return m.SourceOf(entry, from) == wanted })
			if at >= 0 {
				return entry.Decisions[at], entry
			}
		}
	}
	return ByDefault, nil
}

// SourceOf gives the service that one of an entry's sources means.
func (m *Mesh) SourceOf(entry *Routing, from Reference) Target {
	return m.Locate(Target{ServiceKey: entry.Service()}, from)
}

// HasGroupSource reports intentions that name a sameness group, whose members are not known.
func (m *Mesh) HasGroupSource(destination catalog.ServiceKey) bool {
	return slices.ContainsFunc(m.IntentionsFor(destination), func(entry *Routing) bool {
		return slices.ContainsFunc(entry.References, func(from Reference) bool { return IsGroup(from.Peer) })
	})
}
