package audit

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/tree"
)

// Plan is what applying the spec files would write to Consul.
type Plan struct {
	// entrySources holds the spec of each declared config entry, and entries those that Consul lacks or has in another form.
	entrySources map[catalog.EntryKey]finding.Source
	entries      map[catalog.EntryKey]*catalog.Entry
	entrySpecs   map[catalog.EntryKey]*spec.Entry
	// written holds the instances that would be registered, with their specs.
	written []Registration
	byKey   map[catalog.InstanceKey]Registration
	// replaced holds the live instances that would be written again, or would go.
	replaced map[*catalog.Instance]bool
	// reshaped holds the spec that changes each service, by its name in lower case.
	reshaped map[string]*spec.Service
	// removals are what the specs no longer declare, and deleted the config entries among them.
	removals []finding.Declared
	deleted  []catalog.EntryKey
	canaries []Canary
	// unnamed holds the names, known only in part, of the services that would be new.
	unnamed []spec.Pattern
	// unjudged holds, by the reason, the names of what the plan leaves out.
	unjudged map[string][]string
}

// Registration is an instance as a spec would have it.
type Registration struct {
	*catalog.Instance
	Want *spec.Service
	// IsNew is true if it takes the place of none that runs.
	IsNew bool
}

var planOf = Shared(func(facts *Facts) *Plan {
	p := &Plan{
		entrySources: map[catalog.EntryKey]finding.Source{}, entries: map[catalog.EntryKey]*catalog.Entry{},
		entrySpecs: map[catalog.EntryKey]*spec.Entry{},
		byKey:      map[catalog.InstanceKey]Registration{}, replaced: map[*catalog.Instance]bool{}, reshaped: map[string]*spec.Service{},
		unjudged: map[string][]string{},
	}
	p.removeUndeclared(facts)
	p.addEntries(facts)
	p.addServices(facts)
	return p
})

// Plan gives the same for the present facts as for those of their plan.
func (facts *Facts) Plan() *Plan { return planOf(facts.Present()) }

// IsPlan reports whether the catalog is as it would be once the specs are applied.
func (facts *Facts) IsPlan() bool { return facts.present != nil }

// Present gives the facts as they are now.
func (facts *Facts) Present() *Facts { return cmp.Or(facts.present, facts) }

// Entries lists the config entries that would be written.
func (p *Plan) Entries() []*catalog.Entry { return slices.Collect(maps.Values(p.entries)) }

// Registrations lists the instances that would be written.
func (p *Plan) Registrations() []Registration { return p.written }

// EntrySource gives an entry's spec, if it has one, and says whether that is still to be applied.
func (p *Plan) EntrySource(key catalog.EntryKey) (source finding.Source, isPending bool) {
	return p.entrySources[key], p.entries[key] != nil
}

// LineNaming gives the line on which the spec of a pending entry names something, or 0.
func (p *Plan) LineNaming(key catalog.EntryKey, name string) (line int) {
	if want := p.entrySpecs[key]; want != nil && want.Document != nil && !strings.EqualFold(name, key.Name) {
		want.Document.Walk(func(value *tree.Node) {
			if line == 0 && strings.EqualFold(value.Text, name) {
				line = value.Line
			}
		})
	}
	return line
}

// SpecOf gives the spec that would write an instance, or nil.
func (p *Plan) SpecOf(i *catalog.Instance) *spec.Service {
	if r := p.byKey[i.Key()]; r.Instance == i {
		return r.Want
	}
	return nil
}

// MayName reports whether a new service, whose name is known only in part, may turn out to have this one.
func (p *Plan) MayName(service string) bool {
	return slices.ContainsFunc(p.unnamed, func(name spec.Pattern) bool { return name.Match(service) })
}

func (p *Plan) addEntries(facts *Facts) {
	add := func(want *spec.Entry, scope catalog.Scope, source finding.Source) {
		entry := Placed(want, scope)
		if _, taken := p.entrySources[entry.EntryKey]; !taken {
			p.entrySources[entry.EntryKey] = source
			p.entries[entry.EntryKey] = entry
			p.entrySpecs[entry.EntryKey] = want
		}
	}
	for _, b := range facts.ExpectedEntries {
		if b.WrongNamespace || b.Want.HidesRouting() {
			continue
		}
		for _, have := range b.Matches {
			if changes := match.CompareEntry(b.Want, have, facts.Snapshot.Coverage.Site(have.Scope)); len(changes) > 0 {
				add(b.Want, have.Scope, b.Want.SourceOf(changes[0].Field))
				continue
			}
			// Of two specs for one entry, that which is applied counts.
			p.entrySources[have.EntryKey] = b.Want.Source
			delete(p.entries, have.EntryKey)
		}
		if len(b.Matches) == 0 && len(b.Unseen) == 0 {
			for _, scope := range PlacesFor(b.Want, b.Sites) {
				add(b.Want, scope, b.Want.Source)
			}
		}
	}
}

// PlacesFor gives the scopes in which a write would put an entry that Consul lacks.
func PlacesFor(want *spec.Entry, sites []*catalog.Site) []catalog.Scope {
	var scopes []catalog.Scope
	for _, site := range sites {
		if len(sites) == 1 || !site.Enterprise || site.Partition == cmp.Or(want.Partition, catalog.Default) {
			scope := site.Scope()
			scope.Namespace = match.EntryNamespace(want, site)
			scopes = append(scopes, scope)
		}
	}
	return scopes
}

// Placed gives a declared entry as it would be in a scope.
func Placed(want *spec.Entry, scope catalog.Scope) *catalog.Entry {
	entry := *want.Entry
	entry.Scope = scope
	return &entry
}

// Mesh holds the config entries of the facts' catalog.
func (facts *Facts) Mesh() *configentry.Mesh {
	if facts.IsPlan() {
		return plannedMesh(facts.present)
	}
	return presentMesh(facts)
}

var (
	presentMesh = Shared(func(facts *Facts) *configentry.Mesh { return configentry.NewMesh(facts.Snapshot) })
	plannedMesh = Shared(func(facts *Facts) *configentry.Mesh {
		return presentMesh(facts).Without(facts.Plan().deleted...).With(facts.Plan().Entries()...)
	})
)

// plannedFacts is nil if the specs would change nothing.
var plannedFacts = Shared(func(facts *Facts) *Facts {
	p := facts.Plan()
	if len(p.entries)+len(p.deleted)+len(p.written)+len(p.replaced)+len(p.canaries) == 0 {
		return nil
	}
	planned := *facts
	planned.present = facts
	planned.shared = map[*int]any{}
	planned.Snapshot = p.apply(facts)
	// What a scheduler runs now is no guide to what it would be given.
	planned.Specs = cmp.Or(evidence.Specs.In(facts.Evidence).Value, &spec.Set{})
	planned.Catalog = match.ListServices(planned.Snapshot)
	planned.Bind(planned.Specs, facts.Catalog)
	return &planned
})

func (p *Plan) apply(facts *Facts) *catalog.Snapshot {
	s := facts.Snapshot.Clone()
	for _, key := range p.deleted {
		delete(s.Entries, key)
	}
	maps.Copy(s.Entries, p.entries)
	touched := map[catalog.ServiceKey]bool{}
	for i := range p.replaced {
		touched[i.ServiceKey()] = true
	}
	var added []*catalog.Instance
	for _, r := range p.written {
		touched[r.ServiceKey()] = true
		added = append(added, r.Instance)
		if r.Want.Proxy != nil {
			fillInUpstreams(plannedMesh(facts), r.Instance)
		}
	}
	for key := range touched {
		s.Services[key] = slices.DeleteFunc(slices.Clone(s.Services[key]), func(i *catalog.Instance) bool { return p.replaced[i] })
		if len(s.Services[key]) == 0 {
			delete(s.Services, key)
		}
	}
	s.Add(added...)
	return s
}
