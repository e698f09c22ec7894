package snapshot

import (
	"maps"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
)

// LeaveOpen changes specs, in place, so that they expect nothing of what the catalog masks or lacks, and says so in the set.
// What is around a mask is still compared.
func (c *Catalog) LeaveOpen(set *spec.Set, masker *secret.Masker) {
	o := &opener{masker: masker}
	masked := c.maskedServices()
	names := slices.Sorted(maps.Keys(masked))
	for _, e := range set.Services {
		matching := []string{e.Name.String()}
		if !e.Name.Known() {
			matching = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !e.Name.Match(name) })
		}
		for _, name := range matching {
			if masked[name] != nil {
				o.owner = name
				o.service(e, masked[name])
			}
		}
		if c.Recorded {
			e.Checks = nil
		}
	}
	if !c.Detailed {
		leaveDetailsOpen(set)
	}
	o.nodes(set.Nodes, c)
	o.entries(set.Entries, c)

	if len(o.opened) > 0 {
		what := "the credentials in " + phrase.CountAndName(o.opened, "spec")
		set.Unchecked = append(set.Unchecked, finding.Unchecked{What: what, Why: "the snapshot masks them"})
	}
}

func leaveDetailsOpen(set *spec.Set) {
	var names []string
	for _, e := range set.Services {
		if len(e.Ports) > 0 || e.Proxy != nil {
			names = append(names, e.Name.String())
		}
		e.Ports = nil
		if e.Proxy != nil {
			e.Proxy = e.Proxy.WithoutSettings()
		}
	}
	if len(names) > 0 {
		what := "the named ports and further proxy settings of " + phrase.CountAndName(names, "service")
		set.Unchecked = append(set.Unchecked, finding.Unchecked{What: what, Why: "the snapshot does not hold them"})
	}
}

// maskedValues holds, by field, the texts of one service or node that hold a mask.
type maskedValues struct {
	texts map[string][]string
	// clearTags are the service's other tags. mostTags is the greatest number of masked ones that an instance has, by their pattern.
	clearTags map[string]bool
	mostTags  map[string]int
}

func (m *maskedValues) note(field, text string) {
	if !secret.HoldsMask(text) {
		return
	}
	pieces := secret.AroundMasks(text)
	isAlike := func(other string) bool { return slices.Equal(secret.AroundMasks(other), pieces) }
	if len(m.texts[field]) < maxShapes && !slices.ContainsFunc(m.texts[field], isAlike) {
		m.texts[field] = append(m.texts[field], text)
	}
}

// maxShapes bounds the work where each instance has a text of its own around a mask.
const maxShapes = 100

func (m *maskedValues) noteLabels(address string, meta map[string]string) {
	m.note("address", address)
	for key, value := range meta {
		m.note("meta."+key, value)
	}
}

func (c *Catalog) maskedServices() map[string]*maskedValues {
	services := map[string]*maskedValues{}
	for _, i := range c.Instances() {
		if services[i.Service] == nil {
			services[i.Service] = &maskedValues{texts: map[string][]string{}, clearTags: map[string]bool{}, mostTags: map[string]int{}}
		}
		m := services[i.Service]
		m.noteLabels(i.Address, i.Meta)
		m.note("id", i.ID)
		m.note("port", i.MaskedPort)
		for _, check := range i.Checks {
			m.note("check id", check.ID)
			m.note("check name", check.Name)
		}
		if p := i.Proxy; p != nil {
			texts := slices.Concat(i.UpstreamNames(), p.Exposed, []string{p.DestinationService, p.DestinationID, p.LocalAddress})
			for _, u := range p.Upstreams {
				texts = slices.AppendSeq(texts, maps.Values(u.Settings))
			}
			m.note("proxy", strings.Join(texts, " "))
		}
		m.noteTags(i.Tags)
	}
	maps.DeleteFunc(services, func(_ string, m *maskedValues) bool { return len(m.texts) == 0 })
	return services
}

func (m *maskedValues) noteTags(tags []string) {
	counts := map[string]int{}
	for _, tag := range tags {
		if !secret.HoldsMask(tag) {
			m.clearTags[tag] = true
			continue
		}
		m.note("tags", tag)
		shape := spec.Masked(tag).String()
		counts[shape]++
		m.mostTags[shape] = max(m.mostTags[shape], counts[shape])
	}
}

// opener loosens expectations. It replaces what they point to, which several may share.
type opener struct {
	masker *secret.Masker
	// owner is the service, node or config entry in hand, and opened names each of which something was left open.
	owner  string
	opened []string
}

// mayStandFor reports whether a masked text may hide something that is expected.
func mayStandFor(masked string, want spec.Pattern) bool {
	have := spec.Masked(masked)
	if want.Known() || have.Known() {
		return want.Known() && have.Match(want.String())
	}
	// Both have unknown stretches, so only their ends can rule it out.
	a, b := have.Pieces(), want.Pieces()
	lastA, lastB := a[len(a)-1], b[len(b)-1]
	startsFit := strings.HasPrefix(a[0], b[0]) || strings.HasPrefix(b[0], a[0])
	endsFit := strings.HasSuffix(lastA, lastB) || strings.HasSuffix(lastB, lastA)
	return startsFit && endsFit && !want.Match(masked)
}

func (o *opener) pattern(want *spec.Pattern, masked []string) *spec.Pattern {
	for _, text := range masked {
		if want != nil && mayStandFor(text, *want) {
			o.opened = append(o.opened, o.owner)
			return new(spec.Masked(text))
		}
	}
	return want
}

func (o *opener) meta(want spec.Meta, m *maskedValues) spec.Meta {
	want.Values = maps.Clone(want.Values)
	for key, value := range want.Values {
		want.Values[key] = *o.pattern(&value, m.texts["meta."+key])
	}
	return want
}

// tags lets each masked tag stand for one that is expected, and first for one that looks like a credential.
func (o *opener) tags(want *spec.Tags, m *maskedValues) *spec.Tags {
	if want == nil {
		return nil
	}
	open := *want
	open.Items = slices.Clone(want.Items)
	left := maps.Clone(m.mostTags)
	done := map[int]bool{}
	for _, onlyCredentials := range []bool{true, false} {
		for at, item := range want.Items {
			text := item.String()
			own := o.masker.Field(o.owner, "tags", text)
			mustWait := onlyCredentials && own == text
			if done[at] || m.clearTags[text] || mustWait {
				continue
			}
			candidates := slices.DeleteFunc(slices.Clone(m.texts["tags"]), func(masked string) bool {
				shape := spec.Masked(masked).String()
				hasOtherShape := onlyCredentials && shape != spec.Masked(own).String()
				return left[shape] == 0 || hasOtherShape
			})
			if opened := o.pattern(&item, candidates); opened != &item {
				open.Items[at] = *opened
				left[opened.String()]--
				done[at] = true
			}
		}
	}
	return &open
}

func (o *opener) service(e *spec.Service, m *maskedValues) {
	e.ID = o.pattern(e.ID, m.texts["id"])
	e.Address = o.pattern(e.Address, m.texts["address"])
	e.Tags = o.tags(e.Tags, m)
	e.Meta = o.meta(e.Meta, m)
	if e.Canary != nil {
		e.Canary = &spec.Canary{Tags: o.tags(e.Canary.Tags, m), Meta: o.meta(e.Canary.Meta, m)}
	}
	e.Checks = convert(e.Checks, func(c spec.Check) spec.Check {
		return spec.Check{ID: o.pattern(c.ID, m.texts["check id"]), Name: o.pattern(c.Name, m.texts["check name"])}
	})
	if e.Port != nil && m.texts["port"] != nil {
		e.Port = nil
		o.opened = append(o.opened, o.owner)
	}
	if e.Proxy != nil && m.texts["proxy"] != nil {
		e.Proxy = nil
		o.opened = append(o.opened, o.owner)
	}
}

func (o *opener) nodes(wanted []*spec.Node, c *Catalog) {
	byName := map[string]*maskedValues{}
	for _, node := range c.Nodes {
		name := strings.ToLower(node.Name)
		if byName[name] == nil {
			byName[name] = &maskedValues{texts: map[string][]string{}}
		}
		byName[name].noteLabels(node.Address, node.Meta)
	}
	for _, want := range wanted {
		if m := byName[strings.ToLower(want.Name)]; m != nil {
			o.owner = want.Name
			want.Address = o.pattern(want.Address, m.texts["address"])
			want.Meta = o.meta(want.Meta, m)
		}
	}
}

func (o *opener) entries(wanted []*spec.Entry, c *Catalog) {
	byName := map[[2]string][]*catalog.Entry{}
	for _, entry := range c.Entries {
		if secret.HoldsMask(string(entry.Body)) {
			byName[[2]string{entry.Kind, entry.Name}] = append(byName[[2]string{entry.Kind, entry.Name}], entry)
		}
	}
	for _, want := range wanted {
		for _, have := range byName[[2]string{want.Kind, want.Name}] {
			// Masking writes JSON inside a text afresh, so the spec is also compared in its masked form.
			for _, f := range configentry.Drift(want.Entry, want.Leeway, have, c.Coverage.Site(have.Site()).Enterprise) {
				own := o.masker.EntryValue(want.Name, f.Field, f.Before)
				if hides(f.After, f.Before) || hides(f.After, own) {
					want.Ignore = append(slices.Clip(want.Ignore), f.Field)
					o.opened = append(o.opened, want.Kind+"/"+want.Name)
				}
			}
		}
	}
}

// hides reports whether a masked value may stand for another.
func hides(masked, other catalog.Value) bool {
	matches := func(masked, other string) bool { return spec.Masked(masked).Match(other) }
	if masked.Kind == catalog.ListValue && other.Kind == catalog.ListValue {
		return slices.EqualFunc(masked.List, other.List, matches)
	}
	return other.Kind != catalog.AbsentValue && secret.HoldsMask(masked.Text) && matches(masked.Text, other.Text)
}
