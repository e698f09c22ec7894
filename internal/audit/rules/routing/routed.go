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
		if runs := runsOf(s.Instances); len(runs) > 0 {
			services = append(services, runs)
		}
	}
	return services
})

// claimingRuns holds those that ask for routes, whatever their health. Sidecars have a rule of their own.
var claimingRuns = audit.Shared(func(facts *audit.Facts) []routed {
	return slices.DeleteFunc(slices.Concat(routedServices(facts)...), func(run routed) bool { return run.instances[0].Kind == catalog.KindSidecar })
})

// servingRuns holds those of them that a load balancer picks up: it passes over what is critical.
var servingRuns = audit.Shared(func(facts *audit.Facts) (serving []routed) {
	for _, run := range claimingRuns(facts) {
		run.instances = slices.DeleteFunc(slices.Clone(run.instances), func(i *catalog.Instance) bool { return !facts.InService(i) })
		if len(run.instances) > 0 {
			serving = append(serving, run)
		}
	}
	return serving
})

// runsOf parts one service's instances, and leaves out those with no routing tags.
func runsOf(instances []*catalog.Instance) (runs []routed) {
	for alike := range audit.RunsOf(instances, routedAlike) {
		if slices.ContainsFunc(alike[0].Tags, routes) {
			runs = append(runs, routed{alike, traefik.Read(alike[0].Tags)})
		}
	}
	return runs
}

func instancesOf(runs []routed) (instances []*catalog.Instance) {
	for _, run := range runs {
		instances = append(instances, run.instances...)
	}
	return instances
}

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
