package secret

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"consul-auditor/internal/catalog"
)

// KeyID is the same for two maskers exactly when they give a credential the same mask.
func (m *Masker) KeyID() string {
	return strings.Trim(strings.TrimPrefix(m.cover("key"), maskPrefix), ">")
}

// AroundMasks splits a text at its masks.
func AroundMasks(s string) []string {
	var pieces []string
	start := 0
	for at := 0; at+maskLength <= len(s); at++ {
		if IsMask(s[at : at+maskLength]) {
			pieces = append(pieces, s[start:at])
			start = at + maskLength
		}
	}
	return append(pieces, s[start:])
}

// Snapshot masks a whole catalog, in a copy.
func (m *Masker) Snapshot(raw *catalog.Snapshot) *catalog.Snapshot {
	s := raw.Clone()
	for key, node := range raw.Nodes {
		masked := *node
		field := m.fieldsOf(node.Name)
		masked.Address = field("address", node.Address)
		masked.Meta = maskMeta(node.Meta, field)
		masked.Checks = m.checks(node.Checks, field)
		s.Nodes[key] = &masked
	}
	for key, instances := range raw.Services {
		field := m.fieldsOf(key.Name)
		masked := make([]*catalog.Instance, len(instances))
		for at, i := range instances {
			masked[at] = m.instance(*i, field)
		}
		slices.SortFunc(masked, catalog.CompareInstances)
		s.Services[key] = masked
	}
	for key, entry := range raw.Entries {
		s.Entries[key] = m.Entry(entry)
	}
	s.Coverage.Unreachable = m.Text(s.Coverage.Unreachable)
	for at := range s.Coverage.Sites {
		site := &s.Coverage.Sites[at]
		site.Why = m.Text(site.Why)
		site.EntriesWhy = m.Text(site.EntriesWhy)
	}
	return s
}

type fieldMasker func(path, raw string) string

// fieldsOf is Field for one owner. It remembers, as a service's instances repeat their values.
func (m *Masker) fieldsOf(owner string) fieldMasker {
	done := map[[2]string]string{}
	return func(path, raw string) string {
		masked, known := done[[2]string{path, raw}]
		if !known {
			masked = m.Field(owner, path, raw)
			done[[2]string{path, raw}] = masked
		}
		return masked
	}
}

func maskMeta(meta map[string]string, field fieldMasker) map[string]string {
	masked := maps.Clone(meta)
	for key, value := range meta {
		masked[key] = field("meta."+key, value)
	}
	return masked
}

func (m *Masker) checks(checks []catalog.Check, field fieldMasker) []catalog.Check {
	masked := slices.Clone(checks)
	for at, c := range checks {
		// The IDs by which Consul marks an agent or maintenance must stay recognisable.
		masked[at].ID = m.ID(c.ID)
		masked[at].Name = field("checks", c.Name)
	}
	return masked
}

func (m *Masker) instance(i catalog.Instance, field fieldMasker) *catalog.Instance {
	i.ID = m.ID(i.ID)
	i.Address = field("address", i.Address)
	if port := strconv.Itoa(i.Port); i.MaskedPort == "" && field("port", port) != port {
		i.MaskedPort = field("port", port)
		i.Port = 0
	}
	i.Tags = slices.Clone(i.Tags)
	for at, tag := range i.Tags {
		i.Tags[at] = field("tags", tag)
	}
	i.Meta = maskMeta(i.Meta, field)
	i.Checks = m.checks(i.Checks, field)
	if i.Proxy != nil {
		i.Proxy = maskProxy(*i.Proxy, field)
	}
	return &i
}

func maskProxy(p catalog.Proxy, field fieldMasker) *catalog.Proxy {
	p.DestinationService = field(catalog.FieldDestinationService, p.DestinationService)
	p.DestinationID = field(catalog.FieldDestinationID, p.DestinationID)
	p.LocalAddress = field(catalog.FieldLocalAddress, p.LocalAddress)
	p.Exposed = slices.Clone(p.Exposed)
	for at, path := range p.Exposed {
		p.Exposed[at] = field(catalog.FieldExposed, path)
	}
	p.Upstreams = slices.Clone(p.Upstreams)
	for at := range p.Upstreams {
		u := &p.Upstreams[at]
		u.Settings = maps.Clone(u.Settings)
		for name, value := range u.Settings {
			u.Settings[name] = field(catalog.UpstreamField(u.Name, name), value)
		}
		for _, text := range []*string{&u.Name, &u.Datacenter, &u.Peer, &u.Namespace, &u.Partition} {
			*text = field(catalog.FieldUpstreams, *text)
		}
	}
	return &p
}

// Links leaves out, in a copy, each answer about a name that is masked in the catalog.
func (m *Masker) Links(raw *catalog.Links, masked *catalog.Snapshot) *catalog.Links {
	hidesUpstreams := false
	for _, instances := range masked.Services {
		hidesUpstreams = hidesUpstreams || slices.ContainsFunc(instances, func(i *catalog.Instance) bool {
			return slices.ContainsFunc(i.UpstreamNames(), HoldsMask)
		})
	}
	links := &catalog.Links{Sites: slices.Clone(raw.Sites)}
	for _, a := range raw.Answers {
		names := a.Name + " " + a.Peer + " " + a.Datacenter + " " + a.Service
		if !hidesUpstreams && m.Text(names) == names {
			links.Answers = append(links.Answers, a)
		}
	}
	for at := range links.Sites {
		site := &links.Sites[at]
		site.PeeringsUnread = m.Text(site.PeeringsUnread)
		site.BehindUnread = m.Text(site.BehindUnread)
	}
	return links
}
