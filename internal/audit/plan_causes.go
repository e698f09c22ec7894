package audit

import (
	"cmp"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
)

// NameWritten makes a finding of the plan name one of its instances for each spec that would write some, if any would.
// The first is taken for the cause.
func (p *Plan) NameWritten(d *Draft, instances []*catalog.Instance) {
	var written []finding.Instance
	named := map[*spec.Service]bool{}
	for _, i := range instances {
		if want := p.SpecOf(i); want != nil && !named[want] && len(written) < finding.MaxInstances {
			named[want] = true
			written = append(written, finding.Instance{Node: i.Node, ID: i.ID})
			d.AlsoAbout(i.ServiceKey())
		}
	}
	if len(written) > 0 {
		d.Instances = written
	}
}

// writersOf gives those of a finding's instances that a spec would write.
func (p *Plan) writersOf(d *Draft) (writers []Registration) {
	var scopes []catalog.Scope
	for _, service := range evidence.ServicesOf(&d.Finding) {
		if !slices.Contains(scopes, service.Scope) {
			scopes = append(scopes, service.Scope)
		}
	}
	for _, i := range d.Instances {
		for _, scope := range scopes {
			own := p.byKey[catalog.InstanceKey{Scope: scope, Node: i.Node, ID: i.ID}]
			// A finding on a service may come from its sidecar.
			sidecar := p.byKey[catalog.InstanceKey{Scope: scope, Node: i.Node, ID: i.ID + catalog.SidecarSuffix}]
			if r := cmp.Or(own, sidecar); r.Want != nil {
				writers = append(writers, r)
			}
		}
	}
	return writers
}

// partiesOf lists each service of a finding once, with those first that would be written. A service stands for its sidecar.
func partiesOf(d *Draft, writers []Registration) (parties []finding.Party) {
	listed := map[string]bool{}
	add := func(service string, source finding.Source) {
		if name := WithoutSidecar(service); !listed[name] {
			listed[name] = true
			parties = append(parties, finding.Party{Service: name, Source: source})
		}
	}
	for _, r := range writers {
		add(r.Service, sourceIn(r.Want, d))
	}
	for _, service := range evidence.ServicesOf(&d.Finding) {
		add(service.Name, finding.Source{})
	}
	for _, affected := range d.Affected {
		add(affected.Service, finding.Source{})
	}
	return parties
}

// sourceIn gives the line of a spec that leads to a finding. The rule may have named it.
func sourceIn(want *spec.Service, d *Draft) finding.Source {
	if d.Source.File == want.Source.File && d.SpecField == "" {
		return d.Source
	}
	return want.SourceOf(cmp.Or(d.SpecField, d.Field))
}

// pointAtRemoval makes a finding point at the file that declared what is removed. It reports false if nothing is.
func (p *Plan) pointAtRemoval(d *Draft) bool {
	if len(p.removals) == 0 {
		return false
	}
	isOfAParty := func(removal finding.Declared) bool {
		return slices.ContainsFunc(d.Parties, func(party finding.Party) bool { return strings.EqualFold(party.Service, WithoutSidecar(removal.Name)) })
	}
	// What is named after no party may still serve one, as a gateway or the intentions for every service do.
	candidates := p.removals
	if slices.ContainsFunc(candidates, isOfAParty) {
		candidates = slices.DeleteFunc(slices.Clone(candidates), func(removal finding.Declared) bool { return !isOfAParty(removal) })
	}
	d.Source = finding.Source{File: candidates[0].File}
	d.Message += "; the specs no longer declare " + namesOf(candidates)
	return true
}

func namesOf(removals []finding.Declared) string {
	var names []string
	for _, removal := range removals {
		names = append(names, strings.TrimPrefix(removal.Kind+"/"+removal.Name, "/"))
	}
	return phrase.Names(names)
}
