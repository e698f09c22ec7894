package snapshot

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"unique"

	"consul-auditor/internal/catalog"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// instanceList takes a file's instances one at a time. They are vetted later, as the sites may come after them.
type instanceList struct {
	isRead bool
	items  []readInstance
}

type readInstance struct {
	*catalog.Instance
	health catalog.Health
	// hasPort is false if that is neither a whole number nor a mask.
	hasPort bool
}

func (l *instanceList) decode(decoder *jsontext.Decoder, _ *[]fileInstance) error {
	if decoder.PeekKind() != '[' {
		return errors.ErrUnsupported // The decoder then says what is wrong.
	}
	_, err := decoder.ReadToken()
	for err == nil && decoder.PeekKind() != ']' {
		var f fileInstance
		err = jsonv2.UnmarshalDecode(decoder, &f)
		l.add(&f)
	}
	if err == nil {
		_, err = decoder.ReadToken()
	}
	l.isRead = true
	return err
}

func (l *instanceList) add(f *fileInstance) {
	i := instanceOf(f)
	i.Node = unique.Make(i.Node).Value()
	// The instances of a service follow each other, and mostly have the same tags and meta.
	if len(l.items) > 0 {
		last := l.items[len(l.items)-1]
		if slices.Equal(i.Tags, last.Tags) {
			i.Tags = last.Tags
		}
		if maps.Equal(i.Meta, last.Meta) {
			i.Meta = last.Meta
		}
	}
	_, err := strconv.Atoi(f.Port.Text)
	l.items = append(l.items, readInstance{i, f.Health, err == nil || f.Port.Kind == catalog.TextValue})
}

func (c *Catalog) addInstances(list *instanceList) error {
	instances := convert(list.items, func(item readInstance) *catalog.Instance { return item.Instance })
	c.Add(instances...)
	// Each service's instances are sorted now.
	repeated := map[*catalog.Instance]bool{}
	for _, own := range c.Services {
		for at := 1; at < len(own); at++ {
			if own[at].Key() == own[at-1].Key() {
				repeated[own[at]] = true
			}
		}
	}
	return addEach("instances", list.items, func(i *readInstance) error {
		if !i.hasPort {
			return errors.New("its port is neither a whole number nor a mask")
		}
		if c.Recorded {
			i.Checks = checksFor(i.health)
		}
		return c.vet(i.Scope, repeated[i.Instance], i.health, i.Namespace, i.Service, i.Node, i.ID)
	})
}

func instanceOf(f *fileInstance) *catalog.Instance {
	i := &catalog.Instance{
		Scope: f.Scope, Service: f.Service, Node: f.Node, ID: f.ID, Address: f.Address, Tags: f.Tags, Meta: f.Meta,
		Kind: f.Kind, Weights: catalog.Weights(f.Weights), TagOverride: f.TagOverride, Translated: f.Translated,
		Ports: f.Ports, VirtualAddress: f.VirtualAddress,
		Native: f.Native, ProxyUnknown: f.ProxyUnknown, Checks: checksIn(f.Checks), Indexes: catalog.Indexes(f.fileIndexes),
	}
	setPort(i, f.Port)
	if p := f.Proxy; p != nil {
		i.Proxy = &catalog.Proxy{
			DestinationService: p.DestinationService, DestinationID: p.DestinationID, LocalAddress: p.LocalAddress, LocalPort: p.LocalPort,
			Mode: p.Mode, Protocol: p.Protocol, NomadJob: p.NomadJob, NomadNamespace: p.NomadNamespace,
			BindPort: p.BindPort, Exposed: p.Exposed, CentralUpstreams: p.CentralUpstreams,
			Upstreams: convert(p.Upstreams, func(u fileUpstream) catalog.Upstream { return catalog.Upstream(u) }),
		}
	}
	return i
}
