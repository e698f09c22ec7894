package jobspec

import (
	"slices"
	"strconv"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// proxy says where the sidecar of a service sends traffic. Without transparent_proxy, config entries choose its mode.
func (e *environment) proxy(service *rawService, parent *spec.Service) *spec.Proxy {
	raw := service.Connect.SidecarService.Proxy
	proxy := &spec.Proxy{DestinationService: new(parent.Name), DestinationID: parent.ID}
	switch raw.LocalServicePort {
	case unknownNumber:
	case 0:
		proxy.LocalPort = parent.Port
	default:
		proxy.LocalPort = new(raw.LocalServicePort)
	}
	if raw.LocalServiceAddress != "" {
		proxy.LocalAddress = new(spec.WithHoles(e.expand(raw.LocalServiceAddress)))
	}
	if raw.TransparentProxy != nil {
		proxy.Mode = new("transparent")
	}
	for _, upstream := range raw.Upstreams {
		if upstream.maybe {
			proxy.OpenUpstreams = true
		} else {
			proxy.Upstreams = append(proxy.Upstreams, e.upstream(upstream))
		}
	}
	proxy.Exposed = e.exposedPaths(raw.Expose, service.Checks)
	return proxy
}

// bindPort says where a sidecar listens inside its allocation. Nomad maps the port that it adds for a sidecar to itself.
func (e *environment) bindPort(proxy *spec.Proxy, label string, isAddedByNomad bool) {
	if port := e.group.ports[label]; port.To > 0 {
		proxy.BindPort = new(port.To)
	} else {
		proxy.BindsOwnPort = isAddedByNomad
	}
}

func (e *environment) exposedPaths(expose rawExpose, checks []rawCheck) *spec.Tags {
	exposed := &spec.Tags{Open: expose.maybeMore}
	listed := map[string]bool{}
	for _, path := range slices.Concat(expose.Paths, expose.Path) {
		listener := unknownNumber
		if port := e.group.ports[e.expand(path.ListenerPort)]; port.Value > 0 {
			listener = port.Value
		}
		text := catalog.ExposedPath(e.expand(path.Path), portText(listener), portText(path.LocalPathPort), e.expand(path.Protocol))
		exposed.Items = append(exposed.Items, spec.WithHoles(text))
		listed[path.Path] = true
	}
	for _, check := range checks {
		switch path := check.exposedPath; {
		case path == "":
		case spec.HasHole(path), listed[path]:
			exposed.Open = true
		default:
			listed[path] = true
			exposed.Items = append(exposed.Items, spec.WithHoles(catalog.ExposedPath(e.expand(path), spec.Hole("port"), spec.Hole("port"), spec.Hole("protocol"))))
		}
	}
	return exposed
}

func portText(port int) string {
	if port == unknownNumber {
		return spec.Hole("port")
	}
	return strconv.Itoa(port)
}

// upstream interpolates only the name, the datacenter, the address and the config, as Nomad does.
func (e *environment) upstream(raw rawUpstream) spec.Upstream {
	settings := spec.Meta{Values: map[string]spec.Pattern{}, Closed: true}
	set := func(name, value string) {
		if value != "" {
			settings.Values[name] = spec.WithHoles(value)
		}
	}
	set(catalog.SettingBindAddress, e.expand(raw.LocalBindAddress))
	set(catalog.SettingSocketPath, raw.LocalBindSocketPath)
	set(catalog.SettingSocketMode, raw.LocalBindSocketMode)
	set(catalog.SettingGatewayMode, raw.MeshGateway.Mode)
	for key, value := range raw.Config {
		if key = e.expand(key); spec.HasHole(key) {
			settings.Closed = false
		} else {
			set(catalog.SettingConfig+key, e.expand(value))
		}
	}
	return spec.Upstream{
		Name: spec.WithHoles(e.expand(raw.DestinationName)), Datacenter: spec.WithHoles(e.expand(raw.Datacenter)),
		LocalPort: spec.WithHoles(portText(raw.LocalBindPort)), Type: spec.WithHoles(raw.DestinationType), Peer: spec.WithHoles(raw.DestinationPeer),
		Namespace: spec.WithHoles(raw.DestinationNamespace), Partition: spec.WithHoles(raw.DestinationPartition), Settings: settings,
	}
}
