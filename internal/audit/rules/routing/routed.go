package routing

import (
	"slices"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/traefik"
)

const fabioPrefix = "urlprefix-"

// routed is a run of one service's instances that have the same routing tags.
type routed struct {
	instances []*catalog.Instance
	labels    *traefik.Labels
}

// routedServices holds the runs of each service that has routing tags.
var routedServices = audit.Shared(func(facts *audit.Facts) (services [][]routed) {
	for _, s := range facts.Services {
		var runs []routed
		for alike := range audit.RunsOf(s.Instances, routedAlike) {
			if slices.ContainsFunc(alike[0].Tags, routes) {
				runs = append(runs, routed{alike, traefik.Read(alike[0].Tags)})
			}
		}
		if len(runs) > 0 {
			services = append(services, runs)
		}
	}
	return services
})

// servingRuns holds those that a load balancer picks up: it passes over what is critical. Sidecars have a rule of their own.
var servingRuns = audit.Shared(func(facts *audit.Facts) (serving []routed) {
	for _, runs := range routedServices(facts) {
		for _, run := range runs {
			run.instances = slices.DeleteFunc(slices.Clone(run.instances), func(i *catalog.Instance) bool { return !facts.InService(i) })
			if len(run.instances) > 0 && run.instances[0].Kind != catalog.KindSidecar {
				serving = append(serving, run)
			}
		}
	}
	return serving
})

func routes(tag string) bool {
	return strings.HasPrefix(tag, traefik.Prefix) || strings.HasPrefix(tag, fabioPrefix)
}

// routedAlike reports whether two instances have the same routing tags in the same places.
func routedAlike(a, b *catalog.Instance) bool {
	alike := func(x, y string) bool {
		if x == y {
			return true
		}
		return !routes(x) && !routes(y)
	}
	if a.Kind != b.Kind {
		return false
	}
	return audit.SameTags(a, b) || slices.EqualFunc(a.Tags, b.Tags, alike)
}

func (r routed) service() string { return r.instances[0].Service }

func withoutPort(instances []*catalog.Instance) []*catalog.Instance {
	return slices.DeleteFunc(slices.Clone(instances), func(i *catalog.Instance) bool { return i.Port != 0 || i.MaskedPort != "" })
}
