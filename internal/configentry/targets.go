package configentry

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"consul-auditor/internal/catalog"
)

// target is a place in an entry that names a service. Entries call the name one thing or the other.
type target struct {
	Service, Name                          string
	Namespace, Partition, Datacenter, Peer string
}

// routes holds the fields of every kind that sends traffic somewhere.
type routes struct {
	Routes    []struct{ Destination target }
	Splits    []target
	Redirect  *target
	Services  []target
	Listeners []struct{ Services []target }
	Rules     []struct{ Services []target }
}

// Targets lists the services of its own datacenter that an entry sends traffic to. Failover targets are idle,
// and so not among them.
func Targets(e *catalog.Entry) []catalog.ServiceKey {
	var r routes
	if !KindNamed(e.Kind).Routes || json.Unmarshal(e.Body, &r) != nil {
		return nil
	}
	targets := slices.Concat(r.Splits, r.Services)
	for _, route := range r.Routes {
		targets = append(targets, route.Destination)
	}
	for _, list := range slices.Concat(r.Listeners, r.Rules) {
		targets = append(targets, list.Services...)
	}
	if r.Redirect != nil {
		targets = append(targets, *r.Redirect)
	}
	keys := map[catalog.ServiceKey]bool{}
	for _, t := range targets {
		scope := catalog.Scope{Datacenter: e.Datacenter, Partition: cmp.Or(t.Partition, e.Partition), Namespace: cmp.Or(t.Namespace, e.Namespace)}
		if t.Peer == "" && cmp.Or(t.Datacenter, e.Datacenter) == e.Datacenter {
			keys[catalog.ServiceKey{Scope: scope, Name: cmp.Or(t.Service, t.Name, e.Name)}] = true
		}
	}
	return slices.SortedFunc(maps.Keys(keys), catalog.ServiceKey.Compare)
}

// Diverts reports whether an entry takes all the traffic for its name, and so may stand for a service that has no instance.
func Diverts(e *catalog.Entry) bool {
	var r routes
	return KindNamed(e.Kind).Routes && json.Unmarshal(e.Body, &r) == nil && (r.Redirect != nil || len(r.Splits) > 0)
}
