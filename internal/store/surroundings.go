package store

import (
	"context"
	"time"

	"consul-auditor/internal/catalog"
)

// Surroundings names the nodes that a service was on at a time, and the services that it and its sidecars dialled.
func (s *Store) Surroundings(ctx context.Context, service string, at time.Time) (nodes, upstreams []string, err error) {
	then := instantOf(at)
	add := func(o *storedRow) {
		for _, i := range o.instances {
			if i.Since > then {
				continue
			}
			nodes = append(nodes, i.Node)
			for _, u := range i.Upstreams {
				upstreams = append(upstreams, u.Name)
			}
		}
	}
	err = s.read(ctx, func(t *tx) {
		for _, key := range append(keysNamed(t, service), keysNamed(t, service+catalog.SidecarSuffix)...) {
			eachObject(t, whereObject, key.columns(), add)
			eachVersionOf(t, key, then, then, func(v *version) { add(&v.storedRow) })
		}
	})
	return nodes, upstreams, err
}
