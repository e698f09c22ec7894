package routing

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/traefik"
)

// refreshTime is two of Traefik's polls of the catalog, and a little more.
const refreshTime = 35 * time.Second

// router is one that the catalog asks for, with the runs of instances that do.
type router struct {
	catalog.Scope
	traefik.RouterName
	runs []routed
}

func (r *router) label() string {
	if r.Protocol == "http" {
		return fmt.Sprintf("the router %q", r.Name)
	}
	return fmt.Sprintf("the %s router %q", r.Protocol, r.Name)
}

// reject starts a rejection. What tells it from another of the same router.
func (r *router) reject(what string, runs []routed, why, advice string) rejection {
	rejected := rejection{route: fmt.Sprint(r.Scope, r.RouterName, what), why: why, advice: advice}
	for _, run := range runs {
		rejected.instances = append(rejected.instances, run.instances...)
	}
	return rejected
}

// askedRouters includes the one that Traefik makes up for an enabled service that defines none.
var askedRouters = audit.Shared(func(facts *audit.Facts) (routers []*router) {
	type key struct {
		catalog.Scope
		traefik.RouterName
	}
	byKey := map[key]*router{}
	for _, run := range servingRuns(facts) {
		for _, name := range routersOf(run) {
			k := key{run.instances[0].Scope, name}
			if byKey[k] == nil {
				byKey[k] = &router{Scope: k.Scope, RouterName: name}
				routers = append(routers, byKey[k])
			}
			byKey[k].runs = append(byKey[k].runs, run)
		}
	}
	return routers
})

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
var certainRejections = audit.Shared(func(facts *audit.Facts) (rejections []rejection) {
	for _, r := range askedRouters(facts) {
		if dropped, isDropped := r.certainDrop(); isDropped {
			rejections = append(rejections, dropped)
		} else {
			rejections = append(rejections, r.portless()...)
		}
	}
	return rejections
})

func traefikRejections(in *audit.Input, result *audit.Result) (rejections []rejection) {
	routers := askedRouters(in.Facts)
	answer := evidence.Traefik.In(in.Evidence)
	if answer.Value == nil || in.IsPlan() {
		if len(routers) > 0 && !answer.Asked() {
			result.Note("whether Traefik serves "+phrase.Count(len(routers), "router"), "without --traefik, only certain faults in the tags are found")
		}
		return slices.Clone(certainRejections(in.Facts))
	}
	result.Checked = []string{"Traefik's routers"}
	datacenter := cmp.Or(answer.Value.Datacenter, ownDatacenter(in))
	elsewhere := 0
	for _, r := range routers {
		dropped, isDropped := r.certainDrop()
		if r.Datacenter == datacenter {
			dropped, isDropped = r.holdAgainst(answer.Value.Routers[r.RouterName])
		} else {
			elsewhere++
		}
		if isDropped {
			rejections = append(rejections, dropped)
		} else {
			rejections = append(rejections, r.portless()...)
		}
	}
	if elsewhere > 0 {
		result.Note("whether Traefik serves "+phrase.Count(elsewhere, "router"), "they are in another datacenter than traefik.datacenter")
	}
	for _, open := range in.Open {
		if evidence.RestsOn(open, evidence.Traefik) && open.Datacenter != datacenter {
			result.NotChecked(open, "the datacenter that Traefik reads is not known to be this one")
		}
	}
	return append(rejections, legacyRejections(in.Facts, datacenter)...)
}

// ownDatacenter is that of the agent in use, or the only one that is audited.
func ownDatacenter(in *audit.Input) string {
	sites := in.Snapshot.Coverage.Sites
	if len(sites) > 0 && sites[0].Datacenter == sites[len(sites)-1].Datacenter {
		return sites[0].Datacenter
	}
	return cmp.Or(evidence.Members.In(in.Evidence).Value, &catalog.Members{}).Site.Datacenter
}

// holdAgainst takes a router for served if any Traefik has it as some instance defines it: each may route a part of the catalog.
func (r *router) holdAgainst(forms []traefik.ServedRouter) (rejected rejection, isRejected bool) {
	isCurrent := func(form traefik.ServedRouter) bool {
		return slices.ContainsFunc(r.runs, func(run routed) bool {
			return cmp.Or(r.definitionIn(run).Options["rule"], form.Rule) == form.Rule
		})
	}
	current := slices.DeleteFunc(slices.Clone(forms), func(form traefik.ServedRouter) bool { return !isCurrent(form) })
	if slices.ContainsFunc(current, func(form traefik.ServedRouter) bool { return !form.Disabled }) {
		return rejected, false
	}
	rejected, isExplained := r.certainDrop()
	switch {
	case len(current) > 0:
		why := fmt.Sprintf("Traefik has disabled %s: %s", r.label(), strings.Join(current[0].Errors, "; "))
		rejected = r.reject("", r.runs, why, "Correct what Traefik's error names.")
		rejected.tags = r.definitionIn(r.runs[0]).Tags
	case !isExplained:
		why := "Traefik does not serve " + r.label()
		if len(forms) > 0 {
			why = "Traefik still serves " + r.label() + " with an earlier rule"
		}
		if !slices.ContainsFunc(r.runs, func(run routed) bool { return run.labels.Enabled }) {
			why += ", whose tags lack traefik.enable=true"
		}
		rejected = r.reject("", r.runs, why, "Look at Traefik's log for the service. If another Traefik serves it, name that with --traefik too.")
		rejected.tags = r.definitionIn(r.runs[0]).Tags
		rejected.mustLast = refreshTime
	}
	rejected.fromTraefik = true
	return rejected, true
}

// definitionIn is empty for the router that Traefik makes up.
func (r *router) definitionIn(run routed) *traefik.Router {
	return cmp.Or(run.labels.Routers[r.RouterName], &traefik.Router{})
}

// certainDrop finds a router that no instance defines in words that Traefik takes, or that two define differently.
func (r *router) certainDrop() (rejected rejection, isDropped bool) {
	taken := slices.DeleteFunc(slices.Clone(r.runs), func(run routed) bool { return r.slipIn(run) != nil })
	if len(taken) == 0 {
		slip := r.slipIn(r.runs[0])
		effect := "ignores the tag"
		if slip.IsFatal {
			effect = "skips the whole instance"
		}
		why := fmt.Sprintf("a tag has %q where Traefik wants %q, so it %s", slip.Word, slip.Meant, effect)
		rejected = r.reject("", r.runs, why, "Correct the tag's key.")
		rejected.tags = []string{slip.Tag}
		return rejected, true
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
	return rejected, false
}

// slipIn gives the misspelt key for which a run does not define the router, or nil.
func (r *router) slipIn(run routed) *traefik.Slip {
	if fatal := run.labels.Fatal(); fatal != nil || !r.definitionIn(run).Ignored {
		return fatal
	}
	at := slices.IndexFunc(run.labels.Slips, func(s traefik.Slip) bool { return s.Tag == r.definitionIn(run).Tags[0] })
	return &run.labels.Slips[at]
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

// legacyRejections finds the services that ask for a route only in the words of Traefik 1. That has no API like the one that was read.
func legacyRejections(facts *audit.Facts, datacenter string) (rejections []rejection) {
	for _, run := range servingRuns(facts) {
		labels := run.labels
		if len(labels.Legacy) > 0 && len(labels.Routers) == 0 && !labels.Disabled && run.instances[0].Datacenter == datacenter {
			rejections = append(rejections, rejection{
				route: "frontend", instances: run.instances, tags: labels.Legacy, fromTraefik: true,
				why:    "its route is in traefik.frontend tags, which Traefik has ignored since version 2",
				advice: "Write the route as traefik.http.routers.NAME.rule.",
			})
		}
	}
	return rejections
}
