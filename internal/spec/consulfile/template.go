package consulfile

import (
	"cmp"
	"maps"
	"slices"

	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/filekind"
	"consul-auditor/internal/tree"
)

// readTemplate compares what a template of service definitions makes known, if all its holes lie inside strings.
func readTemplate(f *spec.File) (*spec.Set, error) {
	refusal := f.Uncompared("a template of a Consul file", filekind.RenderIt)
	holed := filekind.WithVariablesAsHoles(f)
	if holed == nil {
		return nil, refusal
	}
	doc, _, err := parse(holed)
	parts := findParts(doc)
	isBeyondHoles := func(def *tree.Node) bool { return filekind.Unrendered(def) || hasHoleInKey(def) }
	if err != nil || len(parts.services) == 0 || len(parts.payloads) > 0 || slices.ContainsFunc(parts.services, isBeyondHoles) {
		return nil, refusal
	}
	parts.entries = nil
	set, err := readParts(holed, doc, parts)
	if err != nil {
		return nil, refusal
	}
	for _, s := range set.Services {
		// Any service could be meant.
		if openHoles(s); cmp.Or(s.Parent, &s.Name).Vacuous() {
			return nil, refusal
		}
	}
	refusal.What = "what is left to fill in, in a template of a Consul file"
	set.Uncompared = append(set.Uncompared, *refusal)
	return set, nil
}

func hasHoleInKey(def *tree.Node) (found bool) {
	def.Walk(func(t *tree.Node) { found = found || spec.HasHole(t.Key) })
	return found
}

// openHoles makes unknown each hole that was read as text. A sidecar shares some parts with its service, so they may be open already.
func openHoles(s *spec.Service) {
	patterns := []*spec.Pattern{&s.Name, s.ID, s.Address, s.Parent}
	for _, check := range s.Checks {
		patterns = append(patterns, check.ID, check.Name)
	}
	for at := range cmp.Or(s.Tags, &spec.Tags{}).Items {
		patterns = append(patterns, &s.Tags.Items[at])
	}
	openValues(s.Meta)
	if p := s.Proxy; p != nil {
		patterns = append(patterns, p.DestinationService, p.DestinationID, p.LocalAddress)
		for at := range p.Upstreams {
			u := &p.Upstreams[at]
			patterns = append(patterns, &u.Name, &u.Type, &u.Datacenter, &u.Peer, &u.Namespace, &u.Partition)
			openValues(u.Settings)
		}
		if p.Mode != nil && spec.HasHole(*p.Mode) {
			p.Mode = nil
		}
	}
	for _, p := range patterns {
		if p != nil && spec.HasHole(p.String()) {
			*p = spec.WithHoles(p.String())
		}
	}
	for _, part := range []*string{&s.Scope.Datacenter, &s.Scope.Partition, &s.Scope.Namespace} {
		if spec.HasHole(*part) {
			*part = ""
		}
	}
	if spec.HasHole(*s.Kind) {
		s.Kind = nil
	}
	if slices.ContainsFunc(slices.Collect(maps.Keys(s.Ports)), spec.HasHole) {
		s.Ports = nil
	}
}

func openValues(meta spec.Meta) {
	for key, value := range meta.Values {
		if spec.HasHole(value.String()) {
			meta.Values[key] = spec.WithHoles(value.String())
		}
	}
}
