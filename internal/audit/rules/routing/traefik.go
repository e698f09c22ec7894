package routing

import (
	"cmp"
	"fmt"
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

func traefikRejections(in *audit.Input, result *audit.Result) (rejections []rejection) {
	routers := routersAskedBy(servingRuns(in.Facts))
	answer := evidence.Traefik.In(in.Evidence)
	if answer.Value == nil {
		if len(routers) > 0 && !answer.Asked() {
			result.Note("whether Traefik serves "+phrase.Count(len(routers), "router"), "without --traefik, only certain faults in the tags are found")
		}
		return certainRejections(routers)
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
			rejections = append(rejections, r.flaws()...)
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
			// In place of a rule that it ignores, Traefik makes one up, and may give that router the same name.
			definition := r.definitionIn(run)
			return definition.Ignored() == nil && cmp.Or(definition.Options["rule"], form.Rule) == form.Rule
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
