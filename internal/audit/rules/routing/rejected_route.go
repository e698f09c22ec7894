package routing

import (
	"cmp"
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

With --traefik, the tags are compared with the routers that Traefik serves, and the finding quotes Traefik's error. Without it, and for Fabio, the rule reports only what is certain from the tags. For an API gateway, it quotes the status that Consul gives. Each of Traefik's routers has a finding of its own, which is a warning if Traefik leaves out only some of its instances. The manual's page on routers lists every case.

Example: a canary of web changes the rule of the router web, so Traefik sees two definitions and drops both. That is an error.

Correct the tags or the entry. A canary that changes a router needs canary_tags with a router of its own.`,
	Check: findRejectedRoutes, Outage: true, Foresees: true, Source: audit.RefersToIt,
}

// rejection is one route that is not served, or not by all of its instances.
type rejection struct {
	// route tells it from others.
	route string
	// router is nil for a route that has no name.
	router *router
	// instances ask for it. They may be of several services.
	instances []*catalog.Instance
	// rivals have a part in the fault, and need not ask for the route.
	rivals []*catalog.Instance
	// newcomers are those of the instances whose service would only ask for it once the specs are applied.
	newcomers   []*catalog.Instance
	why, advice string
	tags        []string
	// mustLast is how long it may be a matter of timing.
	mustLast    time.Duration
	fromTraefik bool
	// isServed is true if other instances serve the route.
	isServed bool
}

func (r rejection) parties() []*catalog.Instance { return slices.Concat(r.instances, r.rivals) }

// subject is what one finding is about: a router, whichever services ask for it, or else a service's routes.
type subject struct {
	router  scopedName
	service catalog.ServiceKey
}

func (r rejection) subject() subject {
	if r.router != nil {
		return subject{router: r.router.scopedName}
	}
	return subject{service: r.instances[0].ServiceKey()}
}

func findRejectedRoutes(in *audit.Input) audit.Result {
	var result audit.Result
	findInTraefik := traefikRejections
	if in.IsPlan() {
		findInTraefik = plannedRejections
	}
	rejections := slices.Concat(findInTraefik(in, &result), fabioRejections(in.Facts))
	for _, same := range group.InOrder(rejections, rejection.subject) {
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

// aboutRejections takes those of one subject.
func aboutRejections(in *audit.Input, rejections []rejection) audit.Draft {
	var instances, rivals, newcomers []*catalog.Instance
	var tags []string
	for _, r := range rejections {
		instances = append(instances, r.instances...)
		rivals = append(rivals, r.rivals...)
		newcomers = append(newcomers, r.newcomers...)
		tags = append(tags, r.tags...)
	}
	d := aboutRoute(in, rejections[0].router, eachOnce(instances))
	d.Count = len(rejections)
	d.Actual = catalog.List(slices.Compact(tags))
	d.Message = reasonsFor(in, rejections)
	d.Advice = rejections[0].advice
	if isLost := slices.ContainsFunc(rejections, func(r rejection) bool { return !r.isServed }); !isLost {
		d.Severity = cmp.Or(in.For(d.Finding).Severity, finding.Warning)
	}
	for _, i := range instances {
		d.AlsoAbout(i.ServiceKey())
		d.CutsOff(i.ServiceKey())
	}
	for _, i := range rivals {
		d.AlsoAbout(i.ServiceKey())
	}
	if in.IsPlan() {
		in.Plan().NameWritten(&d, slices.Concat(newcomers, instances, rivals))
	}
	for _, r := range rejections {
		d.MustLast(finding.Symptom{What: r.route, MustLast: r.mustLast}, finding.Awaited)
		if r.fromTraefik {
			d.RestsOn(evidence.Traefik)
		}
	}
	return d
}

// aboutRoute starts a finding. That on a router keeps its ID while services come and go, and its service while that asks for it.
// At first that is the service which was written longest ago, as the router is most likely its own.
func aboutRoute(in *audit.Input, r *router, instances []*catalog.Instance) audit.Draft {
	about := finding.Finding{Scope: instances[0].Scope, Service: instances[0].Service, Field: "tags"}
	if r != nil {
		about.Matter = r.label()
	}
	owner := slices.MinFunc(instances, func(a, b *catalog.Instance) int { return cmp.Compare(a.Modify, b.Modify) }).Service
	if earlier := in.Earlier(about); earlier != nil && slices.Contains(audit.ServiceNames(instances), earlier.Service) {
		owner = earlier.Service
	}
	owners := slices.DeleteFunc(slices.Clone(instances), func(i *catalog.Instance) bool { return i.Service != owner })
	d := in.About(eachOnce(append(owners, instances...))...)
	d.Field = about.Field
	d.Matter = about.Matter
	return d
}

func eachOnce(instances []*catalog.Instance) (distinct []*catalog.Instance) {
	seen := map[*catalog.Instance]bool{}
	for _, i := range instances {
		if !seen[i] {
			distinct = append(distinct, i)
		}
		seen[i] = true
	}
	return distinct
}

// maxReasons are given in one message.
const maxReasons = 3

func reasonsFor(in *audit.Input, rejections []rejection) string {
	var reasons []string
	for _, r := range rejections {
		// A reason quotes tags, which may be sensitive in any of the services.
		why := r.why
		for _, service := range audit.ServiceNames(r.parties()) {
			why = in.Masker.Field(service, "tags", why)
		}
		reasons = append(reasons, why)
	}
	reasons = slices.Compact(reasons)
	text := strings.Join(reasons[:min(len(reasons), maxReasons)], "; ")
	if len(reasons) > maxReasons {
		text += "; and " + phrase.Count(len(reasons)-maxReasons, "more route")
	}
	return text
}
