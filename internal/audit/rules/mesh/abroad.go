package mesh

import (
	"cmp"
	"slices"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/evidence"
)

// This file follows the traffic that leaves the catalog: for peers, prepared queries and other datacenters.

const meshGateway = "mesh-gateway"

// peeringKey names a site's peering.
type peeringKey struct {
	site catalog.Scope
	name string
}

// linksOf is nil if Consul was not asked.
func linksOf(facts *audit.Facts) *catalog.Links { return evidence.Links.In(facts.Evidence).Value }

var lookupAnswers = audit.Shared(func(facts *audit.Facts) map[catalog.MeshLookup]catalog.Answer {
	answers := map[catalog.MeshLookup]catalog.Answer{}
	for _, answer := range cmp.Or(linksOf(facts), &catalog.Links{}).Answers {
		answers[answer.MeshLookup] = answer
	}
	return answers
})

// followQuery goes on to the service that Consul named for the query. No discovery chain applies to it.
func (t *traffic) followQuery(c *caller) {
	atQuery := arrival{c, configentry.End{Target: c.to}}
	o := t.reachAbroad(c.to)
	t.note(atQuery, o)
	lookup, _ := t.mesh.LookupFor(c.to)
	service := catalog.ServiceKey{Scope: c.to.Scope, Name: lookupAnswers(t.Facts)[lookup].Service}
	if service.Name == "" {
		if o.flaw != noQuery {
			t.unfollowed = append(t.unfollowed, atQuery)
		}
		return
	}
	atService := arrival{c, configentry.End{Target: configentry.Target{ServiceKey: folded(service)}}}
	t.delivered = append(t.delivered, atService)
	// Consul's answer cannot know what the specs take away.
	if t.IsPlan() && o.flaw == none && t.Plan().Removes(service.Name+catalog.SidecarSuffix) {
		t.note(atService, t.reach(atService.End))
	}
}

// reachAbroad goes by Consul's own answer.
func (t *traffic) reachAbroad(to configentry.Target) outcome {
	lookup, _ := t.mesh.LookupFor(to)
	result := lookupAnswers(t.Facts)[lookup].Result
	o := outcome{flaw: unknown, subject: to.ServiceKey}
	switch {
	case linksOf(t.Facts) == nil:
	case lookup.Kind == catalog.LookupImport:
		return t.reachPeer(to, result)
	case lookup.Kind == catalog.LookupDatacenter:
		// Only the upstreams of a plan have not been asked about.
		isUnheardOf := result == "" && t.IsPlan() && !t.knowsDatacenter(to.Datacenter)
		if result == catalog.NotFound || isUnheardOf {
			o.flaw, o.detail = noDatacenter, to.Datacenter
		}
	case result == catalog.NotFound:
		o.flaw = noQuery
	case result == catalog.FoundEmpty:
		o.flaw = emptyQuery
	case result == catalog.Found:
		return outcome{}
	}
	return o
}

func (t *traffic) knowsDatacenter(name string) bool {
	coverage := t.Snapshot.Coverage
	return slices.Contains(coverage.Unasked, name) || slices.ContainsFunc(coverage.Sites, func(site catalog.Site) bool { return site.Datacenter == name })
}

// reachPeer believes no import of a broken peering: a dead peer's instances stay passing.
func (t *traffic) reachPeer(to configentry.Target, result catalog.LookupResult) outcome {
	o := outcome{flaw: notImported, subject: to.ServiceKey, peer: to.Peer}
	links := linksOf(t.Facts).Of(to.Scope)
	if !links.KnowsPeerings() {
		return outcome{flaw: unknown, subject: to.ServiceKey}
	}
	peering := links.Peering(to.Peer)
	switch {
	case peering == nil:
		o.flaw = noPeer
	case peering.IsBroken():
		o.flaw = brokenPeering
	case peering.State != catalog.PeeringActive:
		o.detail = "the peering is " + strings.ToLower(peering.State)
	case result == catalog.Found:
		return outcome{}
	case result == "" && !peering.Withholds(to.Name):
		o.flaw = unknown
	case slices.Contains(peering.Imported, to.Name):
		o.detail = "the peer exports the name, and has no such service with a sidecar, or no mesh gateway"
	default:
		o.detail = "the peer does not export it" + configentry.Suggest("export", to.Name, peering.Imported)
	}
	return o
}

// noteCrossing is for traffic in use. It looks at the mesh gateways on its way, and notes where it ends.
func (t *traffic) noteCrossing(a arrival, o outcome) {
	if o.flaw == brokenPeering {
		key := peeringKey{a.Site(), o.peer}
		t.stranded[key] = append(t.stranded[key], a)
	}
	if o.flaw > unknown {
		return
	}
	if o.flaw == none && a.Peer == "" {
		t.delivered = append(t.delivered, a)
	}
	for _, site := range gatewaySites(a) {
		gateway := t.findMeshGateway(site)
		t.note(a, gateway)
		if gateway.flaw == noMeshGateway {
			t.noteArrival(a, gateway.subject)
		}
	}
}

// gatewaySites lists those whose mesh gateways the traffic passes. A peer's own are part of what it offers.
func gatewaySites(a arrival) []catalog.Scope {
	from, to := a.from.Site(), a.Site()
	switch {
	case a.Peer != "" && a.gatewayMode == "local":
		return []catalog.Scope{from}
	case a.Peer != "", from == to:
		return nil
	case a.gatewayMode == "local":
		return []catalog.Scope{from, to}
	case a.gatewayMode == "remote":
		return []catalog.Scope{to}
	}
	return nil
}

var meshGateways = audit.Shared(func(facts *audit.Facts) map[catalog.Scope][]*catalog.Instance {
	bySite := map[catalog.Scope][]*catalog.Instance{}
	for _, s := range facts.Services {
		if s.Instances[0].Kind == meshGateway {
			bySite[s.Site()] = append(bySite[s.Site()], s.Instances...)
		}
	}
	return bySite
})

func (t *traffic) findMeshGateway(site catalog.Scope) outcome {
	gateways := meshGateways(t.Facts)[site]
	o := outcome{flaw: noMeshGateway, subject: catalog.ServiceKey{Scope: site, Name: meshGateway}, detail: site.Datacenter}
	o.subject.Namespace = catalog.Default
	switch {
	case slices.ContainsFunc(gateways, t.InService):
		return outcome{}
	case !t.Snapshot.Coverage.SeesAll(o.subject.Scope):
		o.flaw = unknown
	}
	return o
}

// followExports is the exporting side's view. A service needs no sidecar for it, as a peer may use DNS alone.
func (t *traffic) followExports(entry *configentry.Routing) {
	for _, to := range entry.References {
		c := t.callerFor(entry, to, false)
		startsChain := func(kind string) bool { return t.mesh.Entry(kind, c.to.ServiceKey) != nil }
		isVirtual := slices.ContainsFunc([]string{configentry.Router, configentry.Splitter, configentry.Resolver}, startsChain)
		if c.to.Name == configentry.Wildcard || c.to.Namespace == configentry.Wildcard || isVirtual {
			continue
		}
		o := t.findService(c.to.ServiceKey)
		if o.flaw == noService {
			o.flaw = idleExport
		}
		t.note(arrival{c, configentry.End{Target: c.to}}, o)
	}
	links := linksOf(t.Facts).Of(entry.Scope)
	for _, peer := range entry.Consumers {
		if links.KnowsPeerings() && links.Peering(peer) == nil {
			c := t.callerFor(entry, configentry.Reference{}, false)
			t.note(arrival{c, configentry.End{Target: c.to}}, outcome{flaw: unknownConsumer, subject: entry.Service(), peer: peer})
		}
	}
}
