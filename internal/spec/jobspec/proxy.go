package jobspec

import (
	"strconv"

	"consul-auditor/internal/spec"
)

// proxy says where the sidecar of a service sends traffic. Without transparent_proxy, config entries choose its mode.
func (e *environment) proxy(raw rawProxy, parent *spec.Service) *spec.Proxy {
	proxy := &spec.Proxy{DestinationService: new(parent.Name), DestinationID: parent.ID}
	switch raw.LocalServicePort {
	case unknownNumber:
	case 0:
		proxy.LocalPort = parent.Port
	default:
		proxy.LocalPort = new(raw.LocalServicePort)
	}
	if raw.LocalServiceAddress != "" {
		proxy.LocalAddress = new(toPattern(e.expand(raw.LocalServiceAddress)))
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
	return proxy
}

// upstream interpolates the name and the datacenter only, as Nomad does.
func (e *environment) upstream(raw rawUpstream) spec.Upstream {
	port := hole("port")
	if raw.LocalBindPort != unknownNumber {
		port = strconv.Itoa(raw.LocalBindPort)
	}
	return spec.Upstream{
		Name: toPattern(e.expand(raw.DestinationName)), Datacenter: toPattern(e.expand(raw.Datacenter)),
		LocalPort: toPattern(port), Type: toPattern(raw.DestinationType), Peer: toPattern(raw.DestinationPeer),
		Namespace: toPattern(raw.DestinationNamespace), Partition: toPattern(raw.DestinationPartition),
	}
}
