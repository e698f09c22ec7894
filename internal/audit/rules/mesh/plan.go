package mesh

import (
	"cmp"
	"maps"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

var liveMesh = audit.Shared(func(facts *audit.Facts) *configentry.Mesh { return configentry.NewMesh(facts.Snapshot) })

// plan is what the specs say of the config entries.
type plan struct {
	sources map[catalog.EntryKey]finding.Source
	// pending holds the declared entries that Consul lacks, or has in another form.
	pending map[catalog.EntryKey]*catalog.Entry
}

var planOf = audit.Shared(func(facts *audit.Facts) *plan {
	p := &plan{sources: map[catalog.EntryKey]finding.Source{}, pending: map[catalog.EntryKey]*catalog.Entry{}}
	for _, b := range facts.ExpectedEntries {
		if b.WrongNamespace || b.Want.HidesRouting() {
			continue
		}
		for _, have := range b.Matches {
			if len(match.CompareEntry(b.Want, have, facts.Snapshot.Coverage.Site(have.Scope))) > 0 {
				p.add(b.Want, have.Scope)
				continue
			}
			// Of two specs for one entry, that which is applied counts.
			p.sources[have.EntryKey] = b.Want.Source
			delete(p.pending, have.EntryKey)
		}
		if len(b.Matches) == 0 && len(b.Unseen) == 0 {
			for _, scope := range placesFor(b.Want, b.Sites) {
				p.add(b.Want, scope)
			}
		}
	}
	return p
})

// plannedTraffic is that after all pending entries are applied.
var plannedTraffic = audit.Shared(func(facts *audit.Facts) *traffic {
	live := liveTraffic(facts)
	t := follow(facts, live.mesh.With(slices.Collect(maps.Values(planOf(facts).pending))...), live.filters)
	t.noteRefusals()
	return t
})

func (p *plan) add(want *spec.Entry, scope catalog.Scope) {
	entry := placed(want, scope)
	if _, taken := p.sources[entry.EntryKey]; !taken {
		p.sources[entry.EntryKey] = want.Source
		p.pending[entry.EntryKey] = entry
	}
}

// placesFor gives the scopes in which a write would put an entry that Consul lacks.
func placesFor(want *spec.Entry, sites []*catalog.Site) []catalog.Scope {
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

func placed(want *spec.Entry, scope catalog.Scope) *catalog.Entry {
	entry := *want.Entry
	entry.Scope = scope
	return &entry
}

// sourceOf gives the spec of the last of some entries that is pending, or else of the last that has a spec.
func (p *plan) sourceOf(entries []*configentry.Routing) finding.Source {
	var source finding.Source
	for _, entry := range slices.Backward(entries) {
		if p.pending[entry.EntryKey] != nil {
			return p.sources[entry.EntryKey]
		}
		source = cmp.Or(source, p.sources[entry.EntryKey])
	}
	return source
}
