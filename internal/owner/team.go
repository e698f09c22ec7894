package owner

import (
	"maps"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// Frozen gives a copy that does not change, and so is safe for concurrent use. It is made anew only after a change.
func (d *Directory) Frozen() *Directory {
	if d.frozen == nil {
		d.frozen = &Directory{settings: d.settings, matchers: d.matchers, registered: d.registered.clone(), declared: d.declared.clone()}
	}
	return d.frozen
}

func (x index) clone() index {
	copied := maps.Clone(x)
	for name, scopes := range copied {
		copied[name] = slices.Clone(scopes)
	}
	return copied
}

// Team tells what belongs to one owner, whose name ignores case. A nil team stands for everybody.
type Team struct {
	Name      string
	directory *Directory
}

// Team gives nil for the empty name.
func (d *Directory) Team(name string) *Team {
	if name == "" {
		return nil
	}
	return &Team{name, d}
}

// IsKnown is false for a name that no rule, instance or spec gives.
func (t *Team) IsKnown() bool {
	return t == nil || slices.ContainsFunc(t.directory.Names(), func(name string) bool { return strings.EqualFold(name, t.Name) })
}

// ServiceGlobs fit the name of each service that the team may own. The empty name stands for nodes.
func (t *Team) ServiceGlobs() []string {
	var globs []string
	add := func(glob string) { globs = append(globs, glob, glob+catalog.SidecarSuffix) }
	for _, rule := range t.directory.settings.Rules {
		switch {
		case !strings.EqualFold(rule.Owner, t.Name):
		case rule.Selector.Service != "":
			add(rule.Selector.Service)
		case rule.Selector.Node != "":
			globs = append(globs, "")
		default:
			globs = append(globs, "*")
		}
	}
	for _, x := range []index{t.directory.registered, t.directory.declared} {
		for name, scopes := range x {
			if slices.ContainsFunc(scopes, func(s scoped) bool { return strings.EqualFold(s.Owner, t.Name) }) {
				add(name)
			}
		}
	}
	return globs
}

func (t *Team) has(subject finding.Finding) bool {
	if subject.Service != "" {
		subject.Node = "" // A service does not belong to the owner of the node that it runs on.
	}
	return t == nil || strings.EqualFold(t.directory.Of(&subject), t.Name)
}

// Owns reports whether a change is to something of the team's.
func (t *Team) Owns(c *catalog.Change) bool {
	return t == nil || t.has(finding.Finding{Scope: c.Scope, Kind: c.Kind, Service: c.Service, Node: c.Node})
}

// OwnsService reports whether a service is the team's.
func (t *Team) OwnsService(key catalog.ServiceKey) bool {
	return t.has(finding.Finding{Scope: key.Scope, Service: key.Name})
}

// IsConcernedBy reports whether a finding is the team's, or hurts it.
func (t *Team) IsConcernedBy(f *finding.Finding) bool {
	return t == nil || f.Concerns(func(view *finding.Finding) bool { return strings.EqualFold(view.Owner, t.Name) })
}

// IsNamedBy reports whether a selector names the team, or something of the team's.
func (t *Team) IsNamedBy(s finding.Selector) bool {
	if t != nil && s.Owner != "" {
		return finding.GlobTest(s.Owner)(t.Name)
	}
	return t.has(finding.Finding{Scope: s.Scope, Rule: s.Rule, Kind: s.Kind, Service: s.Service, Node: s.Node})
}
