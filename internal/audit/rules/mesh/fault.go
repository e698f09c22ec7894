package mesh

import (
	"maps"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
)

// arrival is one caller's traffic at one end of its chain.
type arrival struct {
	*caller
	configentry.End
}

// place is what one finding is about.
type place struct {
	service catalog.ServiceKey
	field   string
}

// fault is a flaw, with all the traffic that meets it.
type fault struct {
	outcome
	arrivals []arrival
	inUse    bool
}

func (o outcome) place() place {
	switch o.flaw {
	case emptySubset:
		return place{o.subject, "subset." + o.detail}
	case protocolClash, protocolUndeclared:
		return place{o.subject, "protocol"}
	case refused:
		return place{o.subject, "chain"}
	case noQuery, emptyQuery:
		return place{o.subject, "query"}
	case noPeer, notImported, unknownConsumer:
		return place{o.subject, "peer." + o.peer}
	case noDatacenter:
		return place{o.subject, "datacenter." + o.detail}
	case idleExport:
		return place{o.subject, "export"}
	default:
		return place{service: o.subject}
	}
}

// namer gives the entry that names the end's service, or nil if an upstream does.
func (a arrival) namer() *configentry.Routing {
	for _, entry := range slices.Backward(a.Via) {
		if entry.Name != a.Name || entry.Namespace != a.Namespace {
			return entry
		}
	}
	return a.entry
}

// senders names what sends some traffic, each once.
func senders(arrivals []arrival) []string {
	names := map[string]bool{}
	for _, a := range arrivals {
		if entry := a.namer(); entry != nil {
			names[entry.Label()] = true
			continue
		}
		for _, i := range a.proxies {
			names[i.Service] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// losesTraffic takes an export for one that is dialled: only the peer knows.
func (f *fault) losesTraffic() bool {
	if f.flaw == idleExport || f.flaw == unknownConsumer {
		return true
	}
	return f.inUse && f.flaw != protocolUndeclared
}

// restsOnLinks reports a fault that only Consul's answer beside the catalog shows.
func (f *fault) restsOnLinks() bool {
	return !f.flaw.isLocal() && f.flaw != noMeshGateway && f.flaw != idleExport
}

// entriesBehind lists the entries that have a part in a fault, those nearest to it last.
func (t *traffic) entriesBehind(f *fault) []*configentry.Routing {
	var entries []*configentry.Routing
	if f.flaw == protocolClash || f.flaw == protocolUndeclared || f.flaw == refused {
		entries = append(entries, t.mesh.Entry(configentry.ProxyDefaults, f.subject), t.mesh.Entry(configentry.ServiceDefaults, f.subject))
	}
	for _, a := range f.arrivals {
		// Protocols may differ since that of the chain's start has changed.
		if f.flaw == refused {
			entries = append(entries, t.mesh.Entry(configentry.ServiceDefaults, a.to.ServiceKey))
		}
		entries = append(append(entries, a.entry), a.Via...)
	}
	if f.flaw == emptySubset {
		entries = append(entries, t.mesh.Entry(configentry.Resolver, f.subject))
	}
	return slices.DeleteFunc(entries, func(entry *configentry.Routing) bool { return entry == nil })
}
