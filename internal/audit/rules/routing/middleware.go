package routing

import (
	"fmt"
	"maps"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/traefik"
)

// middlewareClashes holds the runs that define each middleware of which Traefik has several definitions.
type middlewareClashes map[scopedName][]routed

func clashesAmong(runs []routed) middlewareClashes {
	definers := middlewareClashes{}
	for _, run := range runs {
		if isTaken := !run.labels.Disabled && !run.labels.Unsure && run.labels.Fatal() == nil; !isTaken {
			continue
		}
		for name, definition := range run.labels.Middlewares {
			if !slices.ContainsFunc(slices.Collect(maps.Values(definition)), audit.HoldsUnknown) && !audit.HoldsUnknown(name.Name) {
				key := scopedName{run.instances[0].Scope, name}
				definers[key] = append(definers[key], run)
			}
		}
	}
	maps.DeleteFunc(definers, func(key scopedName, runs []routed) bool {
		first := runs[0].labels.Middlewares[key.RouterName]
		return !slices.ContainsFunc(runs[1:], func(run routed) bool { return first.Differs(run.labels.Middlewares[key.RouterName]) })
	})
	return definers
}

// lostMiddleware finds a router that Traefik disables, as it has dropped a middleware. The runs agree on the router.
func (r *router) lostMiddleware(runs []routed) (rejected rejection, isDisabled bool) {
	if len(runs) == 0 {
		return rejected, false
	}
	definition := r.definitionIn(runs[0])
	for _, name := range definition.Middlewares() {
		definers := instancesOf(r.clashes[scopedName{r.Scope, traefik.RouterName{Protocol: r.Protocol, Name: name}}])
		if len(definers) == 0 {
			continue
		}
		why := fmt.Sprintf("Traefik disables %s, as instances of %s define its middleware %q differently",
			r.label(), phrase.Names(audit.ServiceNames(definers)), name)
		rejected = r.reject("", runs, why, "Give each middleware a name of its own, or make the definitions the same.")
		rejected.rivals = definers
		rejected.tags = definition.Tags
		return rejected, true
	}
	return rejected, false
}
