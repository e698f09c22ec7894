package configentry

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/tree"
)

// The kinds that the mesh's traffic depends on.
const (
	Router             = "service-router"
	Splitter           = "service-splitter"
	Resolver           = "service-resolver"
	ServiceDefaults    = "service-defaults"
	ProxyDefaults      = "proxy-defaults"
	Intentions         = "service-intentions"
	IngressGateway     = "ingress-gateway"
	TerminatingGateway = "terminating-gateway"
	APIGateway         = "api-gateway"
	SamenessGroup      = "sameness-group"
	ExportedServices   = "exported-services"
)

// Wildcard stands for every service, namespace or subset.
const Wildcard = "*"

const groupPrefix = SamenessGroup + "/"

// IsGroup reports whether the Peer of a reference or a target is a sameness group.
func IsGroup(peer string) bool { return strings.HasPrefix(peer, groupPrefix) }

// Reference is a place in an entry that names a service. An empty part is that of what leads there.
type Reference struct {
	// Field is the place, such as "Routes[0].Destination".
	Field string
	// Service is in lower case, as Consul ignores its case.
	Service, Subset string
	catalog.Scope
	// Peer names a peer or, after groupPrefix, a sameness group.
	Peer string
	// Idle marks one that takes no traffic: a split of weight 0, or a route after one that matches everything.
	Idle bool
	// Protocol is that of an ingress listener, or of an override for an upstream.
	Protocol string
}

// Routing is what an entry says of where traffic goes. Each kind has some of the fields.
type Routing struct {
	*catalog.Entry
	// References are the routes, the splits, the redirect, a gateway's services or the sources of intentions.
	References []Reference
	// CatchesAll is true if a route matches every request. NeedsHTTP is true if an intention has permissions.
	CatchesAll, NeedsHTTP bool
	// Gateways are those that a route belongs to.
	Gateways []Reference

	// Consumers are the peers to which services are exported.
	Consumers []string
	// Filters holds each subset's filter, and Failover its failover targets.
	Filters       map[string]string
	Failover      map[string][]Reference
	DefaultSubset string
	// OnlyPassing holds the subsets that leave out instances with a warning.
	OnlyPassing map[string]bool
	// Decisions are those of an entry of intentions, in the order of References.
	Decisions []Decision

	Protocol    string
	Transparent bool
	// External marks a service that needs no instance: one with an external SNI, or a destination.
	External bool
	// Lambda marks a service that a proxy calls at AWS, and DefaultForFailover a sameness group that every service fails over to.
	Lambda, DefaultForFailover bool
	// Upstreams are the protocols that are set for a service's upstreams, with the default for all of them last.
	Upstreams []Reference
	central
}

// ReadRouting reads an entry of any kind.
func ReadRouting(e *catalog.Entry) *Routing {
	r := &Routing{Entry: e}
	body := bodyOf(e)
	switch e.Kind {
	case Router:
		r.readRoutes(body)
	case Splitter:
		r.References = references("Splits", body.Get("Splits").Children())
	case Resolver:
		r.readResolver(body)
	case ServiceDefaults, ProxyDefaults:
		r.readDefaults(body)
	case Intentions:
		sources := body.Get("Sources").Children()
		r.References = references("Sources", sources)
		for _, source := range sources {
			r.Decisions = append(r.Decisions, decisionOf(source))
		}
		r.NeedsHTTP = slices.ContainsFunc(sources, func(source *tree.Node) bool { return source.Get("Permissions") != nil })
	case SamenessGroup:
		r.DefaultForFailover = body.Get("DefaultForFailover").True()
	case ExportedServices:
		r.readExports(body)
	default:
		r.readGateway(body)
	}
	return r
}

// reference reads the name under either key: routes and splits say Service, and the others Name.
func reference(field string, to *tree.Node) Reference {
	text := func(key string) string { return to.Get(key).String() }
	peer := text("Peer")
	if group := text("SamenessGroup"); group != "" {
		peer = groupPrefix + group
	}
	return Reference{
		Field: field, Service: strings.ToLower(cmp.Or(text("Service"), text("Name"))), Subset: text("ServiceSubset"),
		Scope: catalog.Scope{Datacenter: strings.ToLower(text("Datacenter")), Partition: text("Partition"), Namespace: text("Namespace")},
		Peer:  peer, Protocol: text("Protocol"), Idle: text("Weight") == "0",
	}
}

func references(field string, list []*tree.Node) []Reference {
	all := make([]Reference, len(list))
	for at, to := range list {
		all[at] = reference(fmt.Sprintf("%s[%d]", field, at), to)
	}
	return all
}

func (r *Routing) readRoutes(body *tree.Node) {
	for at, route := range body.Get("Routes").Children() {
		to := reference(fmt.Sprintf("Routes[%d].Destination", at), route.Get("Destination"))
		to.Idle = r.CatchesAll
		r.References = append(r.References, to)
		match := route.Get("Match", "HTTP")
		conditions := len(match.Children())
		matchesEveryPath := conditions == 1 && match.Get("PathPrefix").String() == "/"
		r.CatchesAll = r.CatchesAll || conditions == 0 || matchesEveryPath
	}
}

func (r *Routing) readResolver(body *tree.Node) {
	if redirect := body.Get("Redirect"); redirect != nil {
		r.References = []Reference{reference("Redirect", redirect)}
	}
	r.DefaultSubset = body.Get("DefaultSubset").String()
	r.Filters, r.OnlyPassing = map[string]string{}, map[string]bool{}
	for _, subset := range body.Get("Subsets").Children() {
		r.Filters[subset.Key] = subset.Get("Filter").String()
		r.OnlyPassing[subset.Key] = subset.Get("OnlyPassing") != nil
	}
	r.Failover = map[string][]Reference{}
	for _, failover := range body.Get("Failover").Children() {
		r.Failover[failover.Key] = failoverTargets("Failover."+failover.Key, failover)
	}
}

func failoverTargets(field string, failover *tree.Node) []Reference {
	targets := references(field+".Targets", failover.Get("Targets").Children())
	for _, datacenter := range failover.Get("Datacenters").Children() {
		to := reference(field, failover)
		to.Datacenter = strings.ToLower(datacenter.Text)
		targets = append(targets, to)
	}
	if len(targets) == 0 {
		return []Reference{reference(field, failover)}
	}
	return targets
}

func (r *Routing) readDefaults(body *tree.Node) {
	r.central = readCentral(body)
	r.Protocol = strings.ToLower(cmp.Or(body.Get("Protocol"), body.Get("Config", "protocol")).String())
	r.Transparent = body.Get("Mode").String() == "transparent"
	r.External = countKeys(body, "ExternalSNI", "Destination") > 0
	isLambda := func(extension *tree.Node) bool { return extension.Get("Name").String() == "builtin/aws/lambda" }
	r.Lambda = slices.ContainsFunc(body.Get("EnvoyExtensions").Children(), isLambda) ||
		body.Get("Meta", "serverless.consul.hashicorp.com/v1alpha1/lambda/enabled").True()
	r.Upstreams = append(references("UpstreamConfig.Overrides", body.Get("UpstreamConfig", "Overrides").Children()),
		Reference{Service: Wildcard, Protocol: body.Get("UpstreamConfig", "Defaults", "Protocol").String()})
}

func (r *Routing) readExports(body *tree.Node) {
	services := body.Get("Services").Children()
	r.References = references("Services", services)
	for _, service := range services {
		for _, consumer := range service.Get("Consumers").Children() {
			// Consul 1.13 calls it PeerName.
			if peer := cmp.Or(consumer.Get("Peer"), consumer.Get("PeerName")).String(); peer != "" && !slices.Contains(r.Consumers, peer) {
				r.Consumers = append(r.Consumers, peer)
			}
		}
	}
}

func (r *Routing) readGateway(body *tree.Node) {
	r.Gateways = references("Parents", body.Get("Parents").Children())
	r.References = references("Services", body.Get("Services").Children())
	for _, list := range []string{"Listeners", "Rules"} {
		for at, item := range body.Get(list).Children() {
			for _, to := range references(fmt.Sprintf("%s[%d].Services", list, at), item.Get("Services").Children()) {
				to.Protocol = item.Get("Protocol").String()
				r.References = append(r.References, to)
			}
		}
	}
}

// StartsChain reports whether the entry is a router, a splitter or a resolver.
func (r *Routing) StartsChain() bool {
	return r.Kind == Router || r.Kind == Splitter || r.Kind == Resolver
}

// Service names the service or gateway that the entry is for.
func (r *Routing) Service() catalog.ServiceKey {
	return catalog.ServiceKey{Scope: r.Scope, Name: r.Name}
}

// Label names the entry as findings do.
func (r *Routing) Label() string { return r.Kind + "/" + r.Name }

// AnyName reports whether a test holds for any service or subset that the entry names.
func (r *Routing) AnyName(test func(string) bool) bool {
	return test(r.DefaultSubset) || slices.ContainsFunc(slices.Concat(r.allReferences(), r.Gateways), func(to Reference) bool {
		return test(to.Service) || test(to.Subset) || test(to.Namespace) || test(to.Partition) || test(to.Datacenter)
	})
}

// routedFields are those that ReadRouting reads, and unroutedFields those within them that it does not.
var (
	routedFields = []string{
		"Routes", "Splits", "Redirect", "DefaultSubset", "Subsets", "Failover", "Protocol", "Config", "ExternalSNI", "Destination",
		"UpstreamConfig", "Sources", "Parents", "Services", "Listeners", "Rules",
	}
	unroutedFields = []string{".RequestHeaders", ".ResponseHeaders"}
)

// HidesRouting reports whether a spec leaves open where its entry sends traffic.
func (l Leeway) HidesRouting() bool {
	return l.OnlySource != "" || slices.ContainsFunc(l.Ignore, func(path string) bool {
		overlaps := func(field string) bool { return Within(path, field) || Within(field, path) }
		return slices.ContainsFunc(routedFields, overlaps) &&
			!slices.ContainsFunc(unroutedFields, func(field string) bool { return strings.Contains(path, field) })
	})
}
