package audit

import (
	"slices"
	"strings"

	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// declaration is what one expectation says of a finding's subject.
type declaration struct {
	scope  catalog.Scope
	source finding.Source
	// liveJob is set if live Nomad is the source.
	liveJob *spec.Job
	// required is false if the subject may be absent, and registered is true if some of it is there.
	required, registered bool
	wrongNamespace       bool
}

// subjectName has a name in lower case. Its kind is "" for a service, or nodeKind, or that of a config entry.
type subjectName struct{ kind, name string }

const nodeKind = "node"

type declarationIndex struct {
	byName map[subjectName][]declaration
	// patterns are the services whose name is partly unknown.
	patterns []*match.ServiceBinding
}

var indexDeclarations = Shared(func(facts *Facts) *declarationIndex {
	x := &declarationIndex{byName: make(map[subjectName][]declaration, len(facts.ExpectedServices))}
	add := func(kind, name string, d declaration) {
		key := subjectName{kind, strings.ToLower(name)}
		x.byName[key] = append(x.byName[key], d)
	}
	for _, b := range facts.ExpectedServices {
		add("", b.Want.Name.String(), declarationOf(b))
		if b.Want.Name.Known() {
			continue
		}
		x.patterns = append(x.patterns, b)
		for _, s := range b.Matches {
			add("", s.Name, declarationOf(b))
		}
	}
	for _, b := range facts.ExpectedEntries {
		add(b.Want.Kind, b.Want.Name, declaration{
			scope: b.Want.Scope, source: b.Want.Source, required: true, registered: len(b.Matches) > 0, wrongNamespace: b.WrongNamespace,
		})
	}
	for _, b := range facts.ExpectedNodes {
		add(nodeKind, b.Want.Name, declaration{scope: b.Want.Scope.Site(), source: b.Want.Source, required: true, registered: len(b.Matches) > 0})
	}
	return x
})

func declarationOf(b *match.ServiceBinding) declaration {
	d := declaration{
		scope: b.Want.Scope, source: b.Want.Source,
		required: b.Want.Count.Min > 0, registered: len(b.Slots) > 0, wrongNamespace: b.WrongNamespace,
	}
	if b.Want.Origin.IsLive() {
		d.liveJob = b.Want.Job
	}
	return d
}

// declarationsOf lists the expectations that name a finding's subject.
func (r *run) declarationsOf(f *finding.Finding, rule *Rule) []declaration {
	x := indexDeclarations(r.Facts)
	name := subjectName{f.Kind, strings.ToLower(f.Service)}
	if f.Service == "" {
		name = subjectName{nodeKind, strings.ToLower(f.Node)}
	}
	named := slices.Clone(x.byName[name])
	if name.kind == "" && r.Service(f.ServiceKey()) == nil {
		// A service that has gone is among no pattern's matches. One that any name fits says nothing of it.
		for _, b := range x.patterns {
			if !b.Want.Name.Vacuous() && b.Want.Name.Match(f.Service) {
				named = append(named, declarationOf(b))
			}
		}
	}
	site := r.Coverage.Site(f.Site())
	anyNamespace := rule.Source == DeclaresItElsewhere || site == nil || !site.Enterprise
	return slices.DeleteFunc(named, func(d declaration) bool {
		if differs(d.scope.Datacenter, f.Datacenter) {
			return true
		}
		elsewhere := differs(d.scope.Partition, f.Partition) || differs(d.scope.Namespace, f.Namespace)
		return elsewhere && !anyNamespace && !d.wrongNamespace
	})
}

func differs(a, b string) bool { return a != "" && b != "" && a != b }

// noteDeclarations records which specs a finding rests on, for the day on which one of them cannot be read.
func (r *run) noteDeclarations(d *Draft, rule *Rule) {
	if d.Source.File == "" {
		return
	}
	var source evidence.Kind = evidence.Nomad
	if specFiles(r.Facts)[d.Source.File] {
		source = evidence.Specs
	} else if r.noteObject(d, d.Source.File) {
		source = evidence.Kubernetes
	}
	if r.Evidence.Of(source).Asked() {
		d.RestsOn(source)
	}
	for _, declared := range r.declarationsOf(&d.Finding, rule) {
		switch {
		case declared.liveJob != nil:
			d.Jobs = append(d.Jobs, declared.liveJob.Key())
		case declared.source.File != d.Source.File:
			d.SpecFiles = append(d.SpecFiles, declared.source.File)
			r.noteObject(d, declared.source.File)
		}
	}
	slices.Sort(d.Jobs)
	slices.Sort(d.SpecFiles)
	d.Jobs = slices.Compact(d.Jobs)
	d.SpecFiles = slices.Compact(d.SpecFiles)
}

// noteObject records that a finding rests on an object of live Kubernetes, if the source is one.
func (r *run) noteObject(d *Draft, source string) (isObject bool) {
	cluster := r.Workload.Cluster()
	if cluster == nil {
		return false
	}
	object, isObject := cluster.Objects[source]
	if isObject && !slices.Contains(d.Objects, object) {
		d.Objects = append(slices.Clip(d.Objects), object)
	}
	return isObject
}

var specFiles = Shared(func(facts *Facts) map[string]bool {
	files := make(map[string]bool, len(facts.Specs.Files))
	for _, file := range facts.Specs.Files {
		files[file] = true
	}
	return files
})
