package routing

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/traefik"
)

// scopedName names a router or a middleware among those of one scope.
type scopedName struct {
	catalog.Scope
	traefik.RouterName
}

// router is one that the catalog asks for, with the runs of instances that do.
type router struct {
	scopedName
	runs []routed
	// clashes holds the middlewares that Traefik drops.
	clashes middlewareClashes
}

func (r *router) label() string {
	if r.Protocol == "http" {
		return fmt.Sprintf("the router %q", r.Name)
	}
	return fmt.Sprintf("the %s router %q", r.Protocol, r.Name)
}

// reject starts a rejection. What tells it from another of the same router.
func (r *router) reject(what string, runs []routed, why, advice string) rejection {
	return rejection{
		route: fmt.Sprint(r.Scope, r.RouterName, what), router: r, instances: instancesOf(runs), why: why, advice: advice,
	}
}

// routersAskedBy includes the one that Traefik makes up for an enabled service that defines none.
func routersAskedBy(runs []routed) (routers []*router) {
	clashes := clashesAmong(runs)
	byName := map[scopedName]*router{}
	for _, run := range runs {
		for _, name := range routersOf(run) {
			key := scopedName{run.instances[0].Scope, name}
			if byName[key] == nil {
				byName[key] = &router{scopedName: key, clashes: clashes}
				routers = append(routers, byName[key])
			}
			byName[key].runs = append(byName[key].runs, run)
		}
	}
	return routers
}

func routersOf(run routed) []traefik.RouterName {
	switch {
	case run.labels.Disabled:
		return nil
	case len(run.labels.Routers) == 0 && run.labels.Enabled && run.labels.DefinesOnlyHTTP():
		return []traefik.RouterName{{Protocol: "http", Name: traefik.DefaultName(run.service())}}
	}
	return slices.SortedFunc(maps.Keys(run.labels.Routers), func(a, b traefik.RouterName) int {
		return cmp.Or(strings.Compare(a.Protocol, b.Protocol), strings.Compare(a.Name, b.Name))
	})
}

// certainRejections are those that the tags alone show.
func certainRejections(routers []*router) (rejections []rejection) {
	for _, r := range routers {
		if dropped, isDropped := r.certainDrop(); isDropped {
			rejections = append(rejections, dropped)
		} else {
			rejections = append(rejections, r.flaws()...)
		}
	}
	return rejections
}

// flaws finds what is wrong with a router that is served.
func (r *router) flaws() []rejection { return append(r.portless(), r.leftOut()...) }

// definitionIn is empty for the router that Traefik makes up.
func (r *router) definitionIn(run routed) *traefik.Router {
	return cmp.Or(run.labels.Routers[r.RouterName], &traefik.Router{})
}

// certainDrop finds a router that no instance defines in words that Traefik takes, that two define differently,
// or whose middleware two define differently.
func (r *router) certainDrop() (rejected rejection, isDropped bool) {
	taken := slices.DeleteFunc(slices.Clone(r.runs), func(run routed) bool { return r.slipIn(run) != nil })
	if len(taken) == 0 {
		return r.rejectSlip("", r.runs), true
	}
	// Traefik may skip an instance with an unknown key, which then conflicts with nothing.
	taken = slices.DeleteFunc(taken, func(run routed) bool { return run.labels.Unsure })
	for _, other := range taken {
		if option := r.difference(taken[0], other); option != "" {
			rejected = r.reject("", taken, "", "Give each router a name of its own, or make the definitions the same.")
			rejected.why = fmt.Sprintf("Traefik drops %s, as instances of %s differ in its %s",
				r.label(), phrase.Names(audit.ServiceNames(rejected.instances)), option)
			rejected.tags = slices.Concat(r.definitionIn(taken[0]).Tags, r.definitionIn(other).Tags)
			return rejected, true
		}
	}
	return r.lostMiddleware(taken)
}

// slipIn gives the tag for which a run does not define the router, or nil.
func (r *router) slipIn(run routed) *traefik.Slip {
	return cmp.Or(run.labels.Fatal(), r.definitionIn(run).Ignored())
}

// rejectSlip tells of the slip in the first of some runs.
func (r *router) rejectSlip(what string, runs []routed) rejection {
	slip := r.slipIn(runs[0])
	effect := "ignores the tag"
	if slip.IsFatal {
		effect = "skips the whole instance"
	}
	rejected := r.reject(what, runs, slip.Fault+", so Traefik "+effect, "Correct the tag.")
	rejected.tags = []string{slip.Tag}
	return rejected
}

// leftOut finds the instances that a slip keeps out of a router which others serve.
func (r *router) leftOut() []rejection {
	slipped := slices.DeleteFunc(slices.Clone(r.runs), func(run routed) bool { return r.slipIn(run) == nil })
	if len(slipped) == 0 || len(slipped) == len(r.runs) {
		return nil
	}
	rejected := r.rejectSlip("slip", slipped)
	rejected.why = fmt.Sprintf("%s is served without %s: %s", r.label(), phrase.Count(len(rejected.instances), "instance"), rejected.why)
	rejected.isServed = true
	return []rejection{rejected}
}

func (r *router) difference(a, b routed) string {
	if option := r.definitionIn(a).Differs(r.definitionIn(b)); option != "" {
		return option
	}
	first, second := a.labels.ServiceOf(r.RouterName, a.service()), b.labels.ServiceOf(r.RouterName, b.service())
	if first != "" && second != "" && first != second {
		return "service"
	}
	return ""
}

// portless finds the instances to which a served router sends traffic at port 0.
func (r *router) portless() []rejection {
	var instances []*catalog.Instance
	for _, run := range r.runs {
		if r.slipIn(run) == nil && !run.labels.Unsure && run.labels.UsesOwnPort(r.RouterName, run.service()) {
			instances = append(instances, withoutPort(run.instances)...)
		}
	}
	if len(instances) == 0 {
		return nil
	}
	why := fmt.Sprintf("%s leads to %s with no port, so its requests fail", r.label(), phrase.Count(len(instances), "instance"))
	return []rejection{r.reject("port", []routed{{instances: instances}}, why, "Register the service with a port. In Nomad, set port in its service block.")}
}
