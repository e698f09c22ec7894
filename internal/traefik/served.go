// Package traefik says what a list of tags asks of Traefik's Consul catalog provider, and holds what a Traefik serves. It is pure.
package traefik

// Served is what some Traefiks have made of the catalog.
type Served struct {
	// Datacenter is the one that they read, or "" for that of the agent in use.
	Datacenter string
	// Routers holds each Traefik's form of a router, for those that have it.
	Routers map[RouterName][]ServedRouter
}

// RouterName names a router, or a service or middleware, without its provider.
type RouterName struct{ Protocol, Name string }

// ServedRouter is a router as one Traefik has it.
type ServedRouter struct {
	Rule     string
	Disabled bool
	// Errors are Traefik's own words.
	Errors []string
}
