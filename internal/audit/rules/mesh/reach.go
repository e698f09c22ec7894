package mesh

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
)

// flaw is a way in which a reference can lead nowhere.
type flaw int

const (
	none flaw = iota
	// unknown is where it leads out of sight.
	unknown
	noService
	noProxy
	noGateway
	emptySubset
	protocolClash
	// protocolUndeclared is where HTTP is sent to a service that declares no protocol.
	protocolUndeclared
	refused
	noDatacenter
	noMeshGateway
	noQuery
	emptyQuery
	noPeer
	notImported
	// brokenPeering is left to its own rule.
	brokenPeering
	// idleExport is a service that is exported and not registered, and unknownConsumer a peer that is exported to and does not exist.
	idleExport
	unknownConsumer
)

// isLocal reports a flaw that the catalog itself shows. What lies abroad may come back at any moment.
func (f flaw) isLocal() bool { return f > unknown && f <= refused }

// outcome is what the traffic finds at the end of a chain.
type outcome struct {
	flaw    flaw
	subject catalog.ServiceKey
	// detail is the subset, the kind of gateway, or the words for a clash or a refusal.
	detail string
	// peer is set where the traffic is for one.
	peer string
	// proxies take the traffic.
	proxies []*catalog.Instance
}

// reach follows the failover of an end that has nothing.
func (t *traffic) reach(end configentry.End) outcome {
	own := t.reachTarget(end)
	if own.flaw == none {
		return own
	}
	for _, next := range end.Failover {
		switch other := t.reachTarget(next); other.flaw {
		case none:
			return outcome{}
		case unknown:
			own = outcome{flaw: unknown, subject: own.subject}
		default:
		}
	}
	return own
}

func (t *traffic) reachTarget(end configentry.End) outcome {
	_, isAbroad := t.mesh.LookupFor(end.Target)
	switch {
	case isAbroad && !end.Unread:
		return t.reachAbroad(end.Target)
	case end.Peer != "" || end.Unread:
		return outcome{flaw: unknown, subject: end.ServiceKey}
	case end.External:
		return outcome{}
	}
	o, known := t.reached[end.Target]
	if !known {
		o = t.lookUp(end)
		if o.flaw != none && t.mayBeServedOtherwise(end.ServiceKey) {
			o.flaw = unknown
		}
		t.reached[end.Target] = o
	}
	return o
}

// knownKinds are those of instances of which it is known how they take traffic.
var knownKinds = []string{"", catalog.KindSidecar, "mesh-gateway", configentry.IngressGateway, configentry.TerminatingGateway, configentry.APIGateway}

// mayBeServedOtherwise reports a service whose traffic may arrive by a way that is not followed.
func (t *traffic) mayBeServedOtherwise(key catalog.ServiceKey) bool {
	defaults := t.mesh.Entry(configentry.ServiceDefaults, key)
	isLambda := defaults != nil && defaults.Lambda
	isOfNewKind := slices.ContainsFunc(registryOf(t.Facts).services[key], func(i *catalog.Instance) bool { return !slices.Contains(knownKinds, i.Kind) })
	mayBeNew := t.IsPlan() && t.Plan().MayName(key.Name)
	return isLambda || isOfNewKind || mayBeNew || t.mesh.MayFailOver(key.Scope) || !t.mesh.Sees(key.Scope, configentry.TerminatingGateway)
}

// lookUp answers as /v1/health/connect does, but wants a service behind a terminating gateway to be registered too.
func (t *traffic) lookUp(end configentry.End) outcome {
	r := registryOf(t.Facts)
	key := end.ServiceKey
	selected, judged := t.filters.apply(end.Filter, r.proxies[key], t.Snapshot)
	everyService := catalog.ServiceKey{Scope: key.Scope, Name: configentry.Wildcard}
	runs := func(gateway catalog.ServiceKey) bool { return r.hasGateway(configentry.TerminatingGateway, gateway) }
	site := t.Snapshot.Coverage.Site(key.Scope)
	switch {
	case len(selected) > 0:
		return outcome{subject: key, proxies: selected}
	case r.services[key] == nil && r.proxies[key] == nil:
		return outcome{flaw: noService, subject: key}
	case slices.ContainsFunc(t.linked[key], runs), r.proxies[key] == nil && slices.ContainsFunc(t.linked[everyService], runs):
		return outcome{}
	case r.proxies[key] != nil && judged:
		return outcome{flaw: emptySubset, subject: key, detail: end.Subset}
	case r.proxies[key] != nil || site == nil || len(site.Namespaces) > 0:
		// A gateway in a namespace that was not read may serve it.
		return outcome{flaw: unknown, subject: key}
	case len(t.linked[key]) > 0:
		return outcome{flaw: noGateway, subject: t.linked[key][0], detail: configentry.TerminatingGateway}
	}
	return outcome{flaw: noProxy, subject: key}
}

// findService is for a reference that needs no proxy.
func (t *traffic) findService(key catalog.ServiceKey) outcome {
	r := registryOf(t.Facts)
	defaults := t.mesh.Entry(configentry.ServiceDefaults, key)
	isExternal := defaults != nil && defaults.External
	switch {
	case r.services[key] != nil || r.proxies[key] != nil || isExternal:
		return outcome{}
	case !t.mesh.Sees(key.Scope, configentry.ServiceDefaults):
		return outcome{flaw: unknown, subject: key}
	}
	return outcome{flaw: noService, subject: key}
}

func (t *traffic) findGateway(kind string, key catalog.ServiceKey) outcome {
	switch {
	case registryOf(t.Facts).hasGateway(kind, key):
		return outcome{}
	case !t.Snapshot.Coverage.SeesAll(key.Scope):
		return outcome{flaw: unknown, subject: key}
	}
	return outcome{flaw: noGateway, subject: key, detail: kind}
}

// anywhere is for an entry that is not in use. Consul copies it to every datacenter, and it may be meant for any.
func (t *traffic) anywhere(key catalog.ServiceKey, find func(catalog.ServiceKey) outcome) outcome {
	here := find(key)
	if here.flaw == none {
		return here
	}
	if len(t.Snapshot.Coverage.Unasked) > 0 {
		here.flaw = unknown
	}
	for _, site := range t.Snapshot.Coverage.Sites {
		switch find(inDatacenter(key, site.Datacenter)).flaw {
		case none:
			return outcome{}
		case unknown:
			here.flaw = unknown
		default:
		}
	}
	return here
}

// compareProtocols holds what a caller sends against what the proxies that take it speak. TCP passes anything on.
func (t *traffic) compareProtocols(sent string, at outcome) outcome {
	if !configentry.IsHTTP(sent) || len(at.proxies) == 0 {
		return outcome{}
	}
	declared, known := t.mesh.DeclaredProtocol(at.subject)
	inherited, _ := t.Present().Mesh().DeclaredProtocol(at.subject)
	var worst outcome
	for _, i := range at.proxies {
		spoken := declared
		switch {
		case i.Proxy == nil:
			continue
		case t.setsProtocol(i, i.Proxy.Protocol, inherited):
			spoken = i.Proxy.Protocol
		case !known:
			continue
		}
		if clash(sent, spoken) {
			words := fmt.Sprintf("it speaks %s, and is dialled with %s", spoken, sent)
			return outcome{flaw: protocolClash, subject: at.subject, detail: words}
		}
		if spoken == "" {
			worst = outcome{flaw: protocolUndeclared, subject: at.subject, detail: "it declares no protocol, and is dialled with " + sent}
		}
	}
	return worst
}

// clash allows for Envoy's translation between the versions of HTTP, which gRPC does not survive.
func clash(sent, spoken string) bool {
	switch spoken {
	case "http":
		return sent == "grpc"
	case "grpc":
		return sent == "http"
	}
	return spoken == configentry.TCP
}

// suggestSubset names the most alike of a service's subsets that have a proxy.
func (t *traffic) suggestSubset(service catalog.ServiceKey, subset string) string {
	resolver := cmp.Or(t.mesh.Entry(configentry.Resolver, service), &configentry.Routing{})
	var filled []string
	for _, name := range slices.Sorted(maps.Keys(resolver.Filters)) {
		if selected, _ := t.filters.apply(resolver.Filters[name], registryOf(t.Facts).proxies[service], t.Snapshot); len(selected) > 0 {
			filled = append(filled, name)
		}
	}
	return configentry.Suggest("subset that has one", subset, filled)
}
