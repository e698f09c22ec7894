package routing

import (
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/phrase"
)

// plannedRejections finds the routers that Traefik would lose once the specs are applied.
// A service that is down keeps its claim to a router, as it will be back.
func plannedRejections(in *audit.Input, result *audit.Result) []rejection {
	present := routersAskedBy(claimingRuns(in.Present()))
	planned := slices.DeleteFunc(routersAskedBy(claimingRuns(in.Facts)), func(r *router) bool { return audit.HoldsUnknown(r.Name) })
	noteChangedRouters(in, result)
	rejections := append(certainRejections(planned), canaryRejections(in, planned)...)

	// What the same services suffer from already is not the doing of the specs, and Traefik may be serving it all the same.
	suffering := map[string][]*catalog.Instance{}
	for _, r := range certainRejections(present) {
		suffering[r.route] = r.parties()
	}
	rejections = slices.DeleteFunc(rejections, func(r rejection) bool { return len(ofOtherServices(r.parties(), suffering[r.route])) == 0 })

	claimants := map[scopedName][]*catalog.Instance{}
	for _, r := range present {
		claimants[r.scopedName] = instancesOf(r.runs)
	}
	for at := range rejections {
		r := &rejections[at]
		r.newcomers = ofOtherServices(r.instances, claimants[r.router.scopedName])
	}
	return rejections
}

// ofOtherServices gives the instances whose service has none among the known ones.
func ofOtherServices(instances, known []*catalog.Instance) []*catalog.Instance {
	isKnown := map[string]bool{}
	for _, i := range known {
		isKnown[i.Service] = true
	}
	return slices.DeleteFunc(slices.Clone(instances), func(i *catalog.Instance) bool { return isKnown[i.Service] })
}

// canaryRejections finds the routers that are lost while a canary runs beside the instances that it is to replace.
func canaryRejections(in *audit.Input, planned []*router) (rejections []rejection) {
	byName := map[scopedName]*router{}
	for _, r := range planned {
		byName[r.scopedName] = r
	}
	for _, canary := range in.Plan().Canaries() {
		if canary.Kind == catalog.KindSidecar {
			continue
		}
		isPromoted := func(run routed) bool { return in.Plan().SpecOf(run.instances[0]) == canary.Want }
		for _, r := range routersAskedBy(runsOf(append([]*catalog.Instance{canary.Instance}, canary.Beside...))) {
			if later := byName[r.scopedName]; later != nil {
				if _, isLostAnyway := later.certainDrop(); isLostAnyway {
					continue
				}
				r.runs = append(r.runs, slices.DeleteFunc(slices.Clone(later.runs), isPromoted)...)
			}
			dropped, isDropped := r.certainDrop()
			if isDropped && slices.Contains(dropped.parties(), canary.Instance) && !audit.HoldsUnknown(r.Name) {
				dropped.why = "for as long as a canary runs, " + dropped.why
				dropped.advice = "Give the canary a router of its own in canary_tags, or deploy this change without a canary."
				rejections = append(rejections, dropped)
			}
		}
	}
	return rejections
}

// noteChangedRouters owns up to the faults that only a Traefik can find, in tags that none has seen yet.
func noteChangedRouters(in *audit.Input, result *audit.Result) {
	var names []string
	for _, run := range claimingRuns(in.Facts) {
		if in.Plan().SpecOf(run.instances[0]) != nil && len(routersOf(run)) > 0 {
			names = append(names, run.service())
		}
	}
	if len(names) > 0 {
		result.Note("whether Traefik serves the routers of "+phrase.CountAndName(names, "service"), "only certain faults in the tags are found")
	}
}
