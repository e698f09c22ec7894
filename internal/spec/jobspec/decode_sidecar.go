package jobspec

import (
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

func (b block) sidecar() *rawSidecar {
	at := b.place("tags", "port")
	sidecar := &rawSidecar{Port: b.text("port"), Tags: b.texts("tags"), Meta: b.mapping("meta", at.lines), maybe: b.maybe(), place: at}
	proxy, hasProxy := b.child("proxy")
	if hasProxy {
		at.lines["proxy"] = proxy.line
	}
	if !b.unsure(proxy) {
		sidecar.Proxy.LocalServiceAddress = proxy.text("local_service_address")
		sidecar.Proxy.LocalServicePort = valueOr(proxy.number("local_service_port"), 0)
	} else {
		sidecar.Proxy.LocalServicePort = unknownNumber
	}
	if transparent, ok := proxy.child("transparent_proxy"); ok && !b.unsure(transparent) {
		sidecar.Proxy.TransparentProxy = &struct{}{}
	}
	isDisabled, isKnown := b.flag("disable_default_tcp_check")
	sidecar.DisableDefaultTCPCheck = isDisabled || !isKnown
	for _, upstream := range proxy.children("upstreams") {
		raw := upstream.upstream()
		raw.maybe = b.unsure(upstream)
		sidecar.Proxy.Upstreams = append(sidecar.Proxy.Upstreams, raw)
		at.lines[catalog.FieldUpstreams+"."+raw.DestinationName] = upstream.line
	}
	expose, _ := proxy.child("expose")
	for _, path := range expose.children("path") {
		if b.unsure(path) {
			sidecar.Proxy.Expose.maybeMore = true
			continue
		}
		at.lines["proxy.expose"] = expose.line
		sidecar.Proxy.Expose.Paths = append(sidecar.Proxy.Expose.Paths, rawExposedPath{
			Path: path.text("path"), Protocol: path.text("protocol"), ListenerPort: path.text("listener_port"),
			LocalPathPort: valueOr(path.number("local_path_port"), 0),
		})
	}
	return sidecar
}

func (b block) upstream() rawUpstream {
	raw := rawUpstream{
		DestinationName:      b.text("destination_name"),
		DestinationType:      b.text("destination_type"),
		Datacenter:           b.text("datacenter"),
		DestinationPeer:      b.text("destination_peer"),
		DestinationNamespace: b.text("destination_namespace"),
		DestinationPartition: b.text("destination_partition"),
		LocalBindPort:        valueOr(b.number("local_bind_port"), 0),
		LocalBindAddress:     b.text("local_bind_address"),
		LocalBindSocketPath:  b.text("local_bind_socket_path"),
		LocalBindSocketMode:  b.text("local_bind_socket_mode"),
		Config:               b.opaqueConfig(),
	}
	gateway, _ := b.child("mesh_gateway")
	if raw.MeshGateway.Mode = gateway.text("mode"); b.unsure(gateway) {
		raw.MeshGateway.Mode = spec.Hole("mode")
	}
	return raw
}

// opaqueConfig leaves unknown each value that is a list, a map or a block.
func (b block) opaqueConfig() rawConfig {
	var config map[string]string
	if b.catch(func() { config = b.mapping("config", nil) }) != nil && len(config) == 0 {
		config[anyItems] = ""
	}
	for _, child := range b.children("config") {
		for _, nested := range child.body.Blocks {
			key := nested.Type
			if key == "dynamic" {
				key = anyItems
			}
			config[key] = spec.Hole(nested.Type)
		}
	}
	return config
}

// exposedPath gives the path of a check that has expose = true, a hole if it may have, and otherwise nothing.
func (b block) exposedPath() (path string) {
	exposes, isKnown := b.flag("expose")
	if !exposes && isKnown {
		return ""
	}
	fault := b.catch(func() {
		if path = b.text("path"); !strings.EqualFold(b.text("type"), "http") {
			path = ""
		}
	})
	if fault != nil || !isKnown || path == "" {
		return spec.Hole("path")
	}
	return path
}
