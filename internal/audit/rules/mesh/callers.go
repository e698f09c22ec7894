package mesh

import (
	"cmp"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
)

// caller is what sends traffic to a name, or would: the proxies that have it as an upstream, or a config entry.
type caller struct {
	call
	proxies []*catalog.Instance
	entry   *configentry.Routing
	// inUse is false for an entry that no traffic is known to pass through.
	inUse bool
}

// call is what callers with one chain have in common.
type call struct {
	from catalog.Scope
	to   configentry.Target
	// protocol is set where the caller does not take the destination's.
	protocol string
	// gatewayMode is that of the upstream, or "".
	gatewayMode string
}

// sources lists, each once, the services and gateways that the traffic comes from.
func (c *caller) sources() (services []catalog.ServiceKey) {
	if c.entry != nil && c.entry.Kind == configentry.IngressGateway {
		return []catalog.ServiceKey{c.entry.Service()}
	}
	if c.entry != nil {
		for _, gateway := range c.entry.Gateways {
			scope := c.entry.Scope
			scope.Namespace = cmp.Or(gateway.Namespace, scope.Namespace)
			services = append(services, catalog.ServiceKey{Scope: scope, Name: gateway.Service})
		}
	}
	// The proxies of one service stand together.
	for _, proxy := range c.proxies {
		if key := audit.DestinationKey(proxy); len(services) == 0 || services[len(services)-1] != key {
			services = append(services, key)
		}
	}
	return services
}

// upstreamCallers gathers the proxies by what they dial.
func (t *traffic) upstreamCallers() []*caller {
	var callers []*caller
	byCall := map[call]*caller{}
	for _, s := range t.Services {
		for run := range audit.RunsOf(s.Instances, sameUpstreams) {
			if run[0].Proxy == nil {
				continue
			}
			for _, u := range run[0].Proxy.Upstreams {
				if u.Name == configentry.Wildcard {
					continue
				}
				c := t.callOf(run, u)
				if byCall[c] == nil {
					byCall[c] = &caller{call: c, inUse: true}
					callers = append(callers, byCall[c])
				}
				byCall[c].proxies = append(byCall[c].proxies, run...)
			}
		}
	}
	return callers
}

func sameUpstreams(a, b *catalog.Instance) bool {
	if a.Proxy == nil || b.Proxy == nil {
		return a.Proxy == b.Proxy
	}
	return a.Proxy.DestinationService == b.Proxy.DestinationService && slices.EqualFunc(a.Proxy.Upstreams, b.Proxy.Upstreams, catalog.Upstream.SameRoute)
}

func (t *traffic) callOf(proxies []*catalog.Instance, u catalog.Upstream) call {
	own := audit.DestinationKey(proxies[0])
	to := t.mesh.TargetOf(own, u)
	c := call{from: own.Scope, to: to, protocol: t.mesh.UpstreamProtocol(own, to.Name)}
	c.gatewayMode = cmp.Or(u.Settings[catalog.SettingGatewayMode], t.mesh.GatewayMode(folded(own), to.ServiceKey))
	if u.Protocol != "" {
		live := t.Present().Mesh()
		declared, _ := live.DeclaredProtocol(inDatacenter(to.ServiceKey, own.Datacenter))
		inherited := cmp.Or(live.UpstreamProtocol(own, to.Name), declared)
		if slices.ContainsFunc(proxies, func(i *catalog.Instance) bool { return t.setsProtocol(i, u.Protocol, inherited) }) {
			c.protocol = u.Protocol
		}
	}
	return c
}

// setsProtocol reports whether a registration has a protocol of its own. An agent copies that of the config entries
// into it, and one that has failed leaves an old copy.
func (t *traffic) setsProtocol(i *catalog.Instance, registered, inherited string) bool {
	return registered != "" && registered != inherited && !t.Snapshot.Nodes[i.NodeKey()].AgentFailed()
}

func inDatacenter(key catalog.ServiceKey, datacenter string) catalog.ServiceKey {
	key.Datacenter = datacenter
	return key
}

// callerFor makes a caller of one of an entry's references.
func (t *traffic) callerFor(entry *configentry.Routing, to configentry.Reference, inUse bool) *caller {
	target := t.mesh.Locate(configentry.Target{ServiceKey: entry.Service()}, to)
	return &caller{call: call{from: entry.Scope, to: target}, entry: entry, inUse: inUse}
}

// gatewaysOf lists the gateways that serve an entry, and gives their kind.
func gatewaysOf(entry *configentry.Routing) (kind string, gateways []configentry.Reference) {
	if entry.Kind == configentry.IngressGateway || entry.Kind == configentry.TerminatingGateway {
		return entry.Kind, []configentry.Reference{{}}
	}
	return configentry.APIGateway, entry.Gateways
}

// transparentSites holds the sites in which a proxy may dial any service, with no upstream for it.
func (t *traffic) transparentSites(entries []*configentry.Routing) map[catalog.Scope]bool {
	sites := map[catalog.Scope]bool{}
	for key, proxies := range registryOf(t.Facts).proxies {
		if slices.ContainsFunc(proxies, func(i *catalog.Instance) bool { return i.Proxy != nil && i.Proxy.Mode == "transparent" }) {
			sites[key.Site()] = true
		}
	}
	for _, entry := range entries {
		if entry.Transparent {
			sites[entry.Site()] = true
		}
	}
	return sites
}
