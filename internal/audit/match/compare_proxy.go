package match

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// compareProxy says nothing of an instance that is no proxy at all: that its kind differs says it all.
func compareProxy(want *spec.Proxy, i *catalog.Instance) []Difference {
	if want == nil || i.Kind == "" {
		return nil
	}
	have := cmp.Or(i.Proxy, &catalog.Proxy{})
	var differences []Difference
	text := func(field string, want *spec.Pattern, have string) {
		if want != nil && !want.Match(have) {
			differences = append(differences, differenceIn(FieldDiffers, field, catalog.Text(want.String()), catalog.Text(have)))
		}
	}
	text(catalog.FieldDestinationService, want.DestinationService, have.DestinationService)
	text(catalog.FieldDestinationID, want.DestinationID, have.DestinationID)
	text(catalog.FieldLocalAddress, want.LocalAddress, have.LocalAddress)
	if want.Mode != nil {
		text(catalog.FieldMode, new(spec.Literal(*want.Mode)), have.Mode)
	}
	if want.LocalPort != nil && *want.LocalPort != have.LocalPort {
		expected, actual := catalog.Number(*want.LocalPort), catalog.Number(have.LocalPort)
		differences = append(differences, differenceIn(FieldDiffers, catalog.FieldLocalPort, expected, actual))
	}
	if upstreams, live := upstreamPatterns(want, i.Scope), i.UpstreamNames(); Mismatches(upstreams, live) > 0 {
		differences = append(differences, listDifference(FieldDiffers, catalog.FieldUpstreams, upstreams, live))
	}
	return append(differences, compareSettings(want, have, i.Port)...)
}

// compareSettings leaves alone what the spec omits and config entries may supply. Only those can tell whether that is drift.
func compareSettings(want *spec.Proxy, have *catalog.Proxy, ownPort int) (differences []Difference) {
	bindPort := want.BindPort
	if bindPort == nil && want.BindsOwnPort {
		bindPort = &ownPort
	}
	if bindPort != nil && *bindPort != have.BindPort {
		differences = append(differences, differenceIn(FieldDiffers, catalog.FieldBindPort, catalog.Number(*bindPort), catalog.Number(have.BindPort)))
	}
	if want.Exposed != nil && len(want.Exposed.Items) > 0 && Mismatches(want.Exposed, have.Exposed) > 0 {
		differences = append(differences, listDifference(FieldDiffers, catalog.FieldExposed, want.Exposed, have.Exposed))
	}
	for declared, u := range PairUpstreams(want, have) {
		differ := func(setting string, expected catalog.Value) {
			differences = append(differences, differenceIn(FieldDiffers, catalog.UpstreamField(u.Name, setting), expected, catalog.Lookup(u.Settings, setting)))
		}
		for setting, pattern := range declared.Settings.Values {
			if !pattern.Match(u.Settings[setting]) {
				differ(setting, catalog.Text(pattern.String()))
			}
		}
		for setting := range u.Settings {
			if declared.Settings.RulesOut(setting) && !catalog.MayBeFilledIn(setting) {
				differ(setting, catalog.Value{})
			}
		}
	}
	return differences
}

// PairUpstreams yields each upstream of a proxy that only one of those expected can stand for.
func PairUpstreams(want *spec.Proxy, have *catalog.Proxy) iter.Seq2[*spec.Upstream, *catalog.Upstream] {
	return func(yield func(*spec.Upstream, *catalog.Upstream) bool) {
		for at := range have.Upstreams {
			u := &have.Upstreams[at]
			if declared := onlyOneFor(u, want.Upstreams); declared != nil && !yield(declared, u) {
				return
			}
		}
	}
}

func onlyOneFor(u *catalog.Upstream, wanted []spec.Upstream) (only *spec.Upstream) {
	port := strconv.Itoa(u.LocalPort)
	for at := range wanted {
		w := &wanted[at]
		if !w.Name.Match(u.Name) || !w.LocalPort.Match(port) || !w.Datacenter.Match(u.Datacenter) || !w.Peer.Match(u.Peer) {
			continue
		}
		if only != nil {
			return nil
		}
		only = w
	}
	return only
}

// upstreamPatterns writes the expected upstreams as catalog.Instance.UpstreamNames does.
func upstreamPatterns(want *spec.Proxy, home catalog.Scope) *spec.Tags {
	list := &spec.Tags{Open: want.OpenUpstreams}
	for _, u := range want.Upstreams {
		list.Items = append(list.Items, upstreamPattern(u, home))
	}
	slices.SortFunc(list.Items, func(a, b spec.Pattern) int { return strings.Compare(a.String(), b.String()) })
	return list
}

func upstreamPattern(u spec.Upstream, home catalog.Scope) spec.Pattern {
	const unknown = "\x00"
	text := func(p spec.Pattern) string {
		if !p.Known() {
			return unknown
		}
		return p.String()
	}
	plain := catalog.Upstream{
		Type: text(u.Type), Datacenter: text(u.Datacenter), Peer: text(u.Peer), Namespace: text(u.Namespace), Partition: text(u.Partition),
	}
	parts := []spec.Pattern{u.Name, spec.Literal(":"), u.LocalPort}
	for _, q := range plain.Qualifiers(home) {
		// What is unknown may be the default, which is not written.
		if q.Value == unknown {
			parts = append(parts, spec.Unknown(q.Key))
		} else {
			parts = append(parts, spec.Literal(q.String()))
		}
	}
	return spec.Concat(parts...)
}
