package document

import (
	"strconv"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/tree"
)

// Field follows keys down through objects, in snake_case or CamelCase, and through lists of one block.
func Field(t *tree.Node, keys ...string) *tree.Node {
	for _, key := range keys {
		var fields []*tree.Node
		if blocks := Blocks(t); len(blocks) > 0 {
			fields = blocks[0].Items
		}
		t = nil
		for _, field := range fields {
			if configentry.FoldKey(field.Key) == configentry.FoldKey(key) {
				t = field
			}
		}
	}
	return t
}

// Blocks gives the items of what may be written as a list or as one block.
func Blocks(t *tree.Node) []*tree.Node {
	switch {
	case t.Is(tree.Null):
		return nil
	case t.Is(tree.List):
		return t.Items
	}
	return []*tree.Node{t}
}

// AddProxy gives a service what its proxy block says. An absent field expects nothing to be set, except for
// the mode and the local address, which an agent fills in from config entries and its own settings.
func (b *Builder) AddProxy(s *spec.Service, proxy *tree.Node) {
	text := func(object *tree.Node, key string) spec.Pattern { return spec.Literal(b.Text(Field(object, key))) }
	s.Proxy = &spec.Proxy{
		DestinationService: new(text(proxy, "destination_service_name")),
		DestinationID:      new(text(proxy, "destination_service_id")),
		LocalPort:          new(b.Number(Field(proxy, "local_service_port"), 0)),
	}
	if address := text(proxy, "local_service_address"); address.String() != "" {
		s.Proxy.LocalAddress = &address
	}
	if mode := b.Text(Field(proxy, "mode")); mode != "" {
		s.Proxy.Mode = &mode
	}
	if proxy != nil {
		s.Lines["proxy"] = proxy.Line
	}
	if upstreams := Field(proxy, "upstreams"); upstreams != nil {
		s.Lines["upstreams"] = upstreams.Line
	}
	for _, upstream := range Blocks(Field(proxy, "upstreams")) {
		if b.Text(Field(upstream, "destination_name")) == "" {
			b.Failf(upstream, "the upstream has no destination_name")
		}
		s.Proxy.Upstreams = append(s.Proxy.Upstreams, spec.Upstream{
			Name:       text(upstream, "destination_name"),
			LocalPort:  spec.Literal(strconv.Itoa(b.Number(Field(upstream, "local_bind_port"), 0))),
			Type:       text(upstream, "destination_type"),
			Datacenter: text(upstream, "datacenter"),
			Peer:       text(upstream, "destination_peer"),
			Namespace:  text(upstream, "destination_namespace"),
			Partition:  text(upstream, "destination_partition"),
			Settings:   upstreamSettings(upstream),
		})
	}
}

func upstreamSettings(upstream *tree.Node) spec.Meta {
	settings := spec.Meta{Values: map[string]spec.Pattern{}, Closed: true}
	for name, value := range configentry.UpstreamSettings(upstream) {
		settings.Values[name] = spec.Literal(value)
	}
	return settings
}

// AddPorts gives a service its named ports, of which the default one stands for its port.
func (b *Builder) AddPorts(s *spec.Service, ports *tree.Node) {
	if ports == nil {
		// A proxy may be given the ports of its service.
		if *s.Kind == "" {
			s.Ports = map[string]int{}
		}
		return
	}
	s.Port, s.Ports = nil, map[string]int{}
	s.Lines[catalog.FieldPorts] = ports.Line
	for _, port := range Blocks(ports) {
		number := b.Number(port.Get("port"), 0)
		s.Ports[b.Text(port.Get("name"))] = number
		if port.Get("default").True() {
			s.Port, s.Lines["port"] = &number, port.Line
		}
	}
}
