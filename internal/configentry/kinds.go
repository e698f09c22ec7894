package configentry

import "slices"

// Kind is what is known of one kind of config entry.
type Kind struct {
	Name string
	// Since is the first Consul that has the kind, as 100*major+minor. It is 0 if every supported release has it.
	Since int
	// Global marks a kind that lives in the default namespace only.
	Global bool
	// FixedName is set where a partition has one entry of the kind, whose name may be left out.
	FixedName string
	// Resource is the kind of the consul-k8s resource that declares such an entry, if there is one.
	Resource string
	// Routes marks a kind whose entries send traffic to services.
	Routes bool
	// HasStatus marks a kind to which Consul's own controllers write a status.
	HasStatus bool
	// Enterprise marks a kind that Community Edition refuses, and logs an error for.
	Enterprise bool
	// Needs names a right that it takes to read the kind, where the shipped policies leave that out.
	Needs string
}

// NewestConsul is the last release whose kinds and fields are known, written as Kind.Since is.
const NewestConsul = 201

// RateLimit is the kind that limits requests to the servers.
const RateLimit = "rate-limit"

// Kinds lists every kind of config entry that is read.
var Kinds = []Kind{
	{Name: "api-gateway", Since: 115, HasStatus: true},
	{Name: "control-plane-request-limit", Since: 116, Global: true, Resource: "ControlPlaneRequestLimit", Enterprise: true},
	{Name: "exported-services", Since: 111, Global: true, Resource: "ExportedServices"},
	{Name: "file-system-certificate", Since: 119},
	{Name: "http-route", Since: 115, Routes: true, HasStatus: true},
	{Name: "inference-gateway", Since: 201, Enterprise: true},
	{Name: "ingress-gateway", Since: 108, Resource: "IngressGateway", Routes: true},
	{Name: "inline-certificate", Since: 115},
	{Name: "jwt-provider", Since: 116, Global: true, Resource: "JWTProvider"},
	{Name: "mesh", Since: 110, Global: true, FixedName: "mesh", Resource: "Mesh"},
	{Name: "proxy-defaults", Global: true, FixedName: "global", Resource: "ProxyDefaults"},
	{Name: RateLimit, Since: 200, Global: true, FixedName: "global", Resource: "RateLimit", Enterprise: true, Needs: "operator:read"},
	{Name: "sameness-group", Since: 116, Global: true, Resource: "SamenessGroup"},
	{Name: "service-defaults", Resource: "ServiceDefaults"},
	{Name: "service-intentions", Since: 109, Resource: "ServiceIntentions"},
	{Name: "service-resolver", Resource: "ServiceResolver", Routes: true},
	{Name: "service-router", Resource: "ServiceRouter", Routes: true},
	{Name: "service-splitter", Resource: "ServiceSplitter", Routes: true},
	{Name: "tcp-route", Since: 115, Routes: true, HasStatus: true},
	{Name: "terminating-gateway", Since: 108, Resource: "TerminatingGateway", Routes: true},
}

// KindNamed gives the zero Kind for a name that is not known.
func KindNamed(name string) Kind {
	at := slices.IndexFunc(Kinds, func(k Kind) bool { return k.Name == name })
	if at < 0 {
		return Kind{}
	}
	return Kinds[at]
}

// KindNames lists the names of all kinds, in a new slice.
func KindNames() []string {
	names := make([]string, len(Kinds))
	for at, kind := range Kinds {
		names[at] = kind.Name
	}
	return names
}
