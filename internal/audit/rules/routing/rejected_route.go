package routing

import (
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/group"
	"consul-auditor/internal/phrase"
)

// RejectedRoute is the rule rejected-route.
var RejectedRoute = &audit.Rule{
	ID: "rejected-route", Severity: finding.Error, Needs: []evidence.Kind{evidence.Traefik},
	AlsoTells: "the owners of the other services on that route",
	Summary:   "Traefik, Fabio or an API gateway does not serve a route that the catalog asks for",
	Explanation: `Fires when Traefik, Fabio or an API gateway does not serve a route that the catalog asks for, during a deploy too. Every check passes, and users get 404 or 502.

With --traefik, the tags are compared with the routers that Traefik serves, and the finding quotes Traefik's error. Without it, and for Fabio, the rule reports only what is certain from the tags. For an API gateway, it quotes the status that Consul gives. The manual's page on routers lists every case.

Example: a canary of web changes the rule of the router web, so Traefik sees two definitions and drops both. That is an error.

Correct the tags or the entry. A canary that changes a router needs canary_tags with a router of its own.`,
	Check: findRejectedRoutes, Outage: true, Foresees: true, Source: audit.RefersToIt,
}

// rejection is one route that is not served.
type rejection struct {
	// route tells it from others.
	route string
	// instances ask for it. They may be of several services.
	instances   []*catalog.Instance
	why, advice string
	tags        []string
	// mustLast is how long it may be a matter of timing.
	mustLast    time.Duration
	fromTraefik bool
}

func findRejectedRoutes(in *audit.Input) audit.Result {
	var result audit.Result
	rejections := slices.Concat(traefikRejections(in, &result), fabioRejections(in.Facts))
	if in.IsPlan() {
		// Traefik may be serving what the tags alone would not tell.
		known := map[string]int{}
		for _, r := range certainRejections(in.Present()) {
			known[r.route] = len(audit.ServiceNames(r.instances))
		}
		rejections = slices.DeleteFunc(rejections, func(r rejection) bool { return len(audit.ServiceNames(r.instances)) <= known[r.route] })
	}
	for _, same := range group.InOrder(rejections, func(r rejection) catalog.ServiceKey { return r.instances[0].ServiceKey() }) {
		result.Add(aboutRejections(in, same))
	}
	result.Add(gatewayRejections(in)...)
	for _, open := range in.Open {
		// A load balancer drops the routes of a service that is down, so nothing shows whether they are right.
		s := in.Service(open.ServiceKey())
		if open.Kind == "" && !open.Planned && s != nil && !in.IsServed(s) {
			result.NotChecked(open, "no instance of it is in service")
		}
	}
	return result
}

// maxReasons are given in one message.
const maxReasons = 3

func aboutRejections(in *audit.Input, rejections []rejection) audit.Draft {
	var instances []*catalog.Instance
	var reasons, tags []string
	named := map[*catalog.Instance]bool{}
	for _, r := range rejections {
		for _, i := range r.instances {
			if !named[i] {
				instances = append(instances, i)
			}
			named[i] = true
		}
		// A reason quotes tags, which may be sensitive in any of the services.
		why := r.why
		for _, service := range audit.ServiceNames(r.instances) {
			why = in.Masker.Field(service, "tags", why)
		}
		reasons = append(reasons, why)
		tags = append(tags, r.tags...)
	}
	d := in.About(instances...)
	d.Field = "tags"
	d.Count = len(rejections)
	d.Actual = catalog.List(slices.Compact(tags))
	reasons = slices.Compact(reasons)
	d.Message = strings.Join(reasons[:min(len(reasons), maxReasons)], "; ")
	if len(reasons) > maxReasons {
		d.Message += "; and " + phrase.Count(len(reasons)-maxReasons, "more route")
	}
	d.Advice = rejections[0].advice
	for _, i := range instances {
		d.AlsoAbout(i.ServiceKey())
		d.CutsOff(i.ServiceKey())
		if want := in.Plan().SpecOf(i); want != nil {
			d.Instances = []finding.Instance{{Node: i.Node, ID: i.ID}}
		}
	}
	for _, r := range rejections {
		d.MustLast(finding.Symptom{What: r.route, MustLast: r.mustLast}, finding.Awaited)
		if r.fromTraefik {
			d.RestsOn(evidence.Traefik)
		}
	}
	return d
}
