package audit

import (
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

var caseCollisionRule = Rule{
	ID: caseCollisionID, Severity: finding.Warning, Basis: OnCatalog,
	Summary: "Service or node names differ only in case",
	Explanation: `Consul lists Redis and redis as two services, but a lookup of either returns the instances of both. Tools that keep the names apart disagree with DNS about what is where.

The rule stays silent about capitals as such, and about names in different namespaces, partitions or datacenters.

Pick one spelling and register everything under it.`,
	whole: findCaseCollisions,
}

func findCaseCollisions(p *pass, _ RuleSettings) []finding.Finding {
	collision := func(f finding.Finding, names []string, effect string) finding.Finding {
		f.Field, f.Actual = "name", catalog.List(names)
		f.Message, f.Advice = firstNames(names)+" differ only in case, "+effect, "Pick one spelling and register everything under it."
		return f
	}
	var found []finding.Finding
	services, nodes := spellings{}, spellings{}
	for _, s := range p.services {
		services.note(s.Scope, s.Name)
	}
	for key, names := range services.collisions(func(k catalog.ServiceKey) bool { return p.byKey[k] != nil }) {
		var instances []*catalog.Instance
		for _, name := range names {
			instances = append(instances, p.Snapshot.Services[catalog.ServiceKey{Scope: key.Scope, Name: name}]...)
		}
		f := p.about(instances...)
		f.Service = names[len(names)-1]
		found = append(found, collision(f, names, "so a lookup of one returns the instances of all"))
	}
	for key := range p.Snapshot.Nodes {
		if scope := key.Scope(); p.Snapshot.Coverage.Read(scope) {
			nodes.note(scope, key.Name)
		}
	}
	for key, names := range nodes.collisions(func(k catalog.ServiceKey) bool { return p.Snapshot.Nodes[nodeIn(k.Scope, k.Name)] != nil }) {
		f := finding.Finding{Scope: key.Scope, Node: names[len(names)-1], Count: len(names), Writer: catalog.WriterUnknown}
		found = append(found, collision(f, names, "and Consul takes them for one node"))
	}
	return found
}

// spellings holds the names that have capitals, under their scope and lower-case form.
type spellings map[catalog.ServiceKey][]string

func (s spellings) note(scope catalog.Scope, name string) {
	if lower := strings.ToLower(name); lower != name {
		key := catalog.ServiceKey{Scope: scope, Name: lower}
		s[key] = append(s[key], name)
	}
}

// collisions adds each lower-case form that exists, and keeps the names that are then spelt in several ways, sorted.
func (s spellings) collisions(exists func(catalog.ServiceKey) bool) spellings {
	for key, names := range s {
		if exists(key) {
			names = append(names, key.Name)
		}
		slices.Sort(names)
		if s[key] = names; len(names) < 2 {
			delete(s, key)
		}
	}
	return s
}
