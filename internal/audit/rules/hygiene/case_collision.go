// Package hygiene holds the rules on registrations that are wrong whatever any spec says.
package hygiene

import (
	"slices"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// CaseCollision is the rule case-collision.
var CaseCollision = &audit.Rule{
	ID: "case-collision", Severity: finding.Warning,
	Summary: "Service or node names differ only in case",
	Explanation: `Fires when two services or two nodes, in the same datacenter, partition and namespace, have names that differ only in case. Consul lists them as two, but a lookup of either returns both.

Example: Redis and redis are both registered. That is a warning. Redis alone is no finding.

Pick one spelling, and register everything under it.`,
	Check: findCaseCollisions, SidecarFollows: true, Foresees: true,
}

func findCaseCollisions(in *audit.Input) audit.Result {
	var result audit.Result
	collision := func(f audit.Draft, names []string, effect string) {
		f.Field = "name"
		f.Actual = catalog.List(names)
		f.Message = phrase.Names(names) + " differ only in case, " + effect
		f.Advice = "Pick one spelling and register everything under it."
		result.Add(f)
	}
	services := spellings{}
	for _, s := range in.Services {
		services.note(s.Scope, s.Name)
	}
	for key, names := range services.collisions(func(k catalog.ServiceKey) bool { return in.Service(k) != nil }) {
		var instances []*catalog.Instance
		for _, name := range slices.Backward(names) {
			instances = append(instances, in.Snapshot.Services[catalog.ServiceKey{Scope: key.Scope, Name: name}]...)
		}
		collision(in.About(instances...), names, "so a lookup of one returns the instances of all")
	}
	nodes := spellings{}
	for key := range in.Snapshot.Nodes {
		if in.Snapshot.Coverage.Read(key.Scope()) {
			nodes.note(key.Scope(), key.Name)
		}
	}
	for key, names := range nodes.collisions(func(k catalog.ServiceKey) bool { return in.Snapshot.Nodes[k.Node(k.Name)] != nil }) {
		f := finding.Finding{Scope: key.Scope, Node: names[len(names)-1], Count: len(names), Writer: catalog.WriterUnknown}
		collision(audit.Draft{Finding: f}, names, "and Consul takes them for one node")
	}
	return result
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
		s[key] = names
		if len(names) < 2 {
			delete(s, key)
		}
	}
	return s
}
