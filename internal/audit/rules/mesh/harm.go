package mesh

import (
	"fmt"
	"slices"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/spec"
)

// This file has the one judgement of whether a fix is harmless. It is, if every route, listener, intention and instance
// that may carry traffic now still does afterwards. Each function says what might be lost, or nothing.

// HarmOfRemoval judges taking instances out of the catalog.
func HarmOfRemoval(facts *audit.Facts, instances []*catalog.Instance) string {
	for _, i := range instances {
		tie := facts.Workload.Of(i)
		hasOutlivedItsReplica := tie != nil && tie.Fault != ""
		if facts.InService(i) && !hasOutlivedItsReplica {
			return "Consul still hands out " + facts.NameInstance(i.ID)
		}
	}
	return ""
}

// CheckWrite judges writing a declared entry by itself, now. It also says why Consul would refuse that, if it would.
// Empty parts of the scope stand for any.
func CheckWrite(facts *audit.Facts, want *spec.Entry, scope catalog.Scope) (refusal *configentry.Refusal, harm string) {
	// Consul copies an entry to every datacenter.
	scope.Datacenter = ""
	coverage := facts.Snapshot.Coverage
	places := audit.PlacesFor(want, coverage.SitesFor(scope))
	if len(places) == 0 || want.HidesRouting() {
		return nil, "where the entry sends traffic is not known"
	}
	refusal, sure := facts.Mesh().CheckWrite(audit.Placed(want, places[0]))
	switch {
	case !sure:
		return refusal, "not all config entries could be read"
	case len(coverage.Unasked) > 0:
		return refusal, "the write also reaches " + coverage.Unasked[0] + ", which was not read"
	}
	for _, place := range places {
		if harm := newWrite(facts, audit.Placed(want, place)).harm(); harm != "" {
			return refusal, harm
		}
	}
	return refusal, ""
}

// write is one entry's change in one datacenter.
type write struct {
	*audit.Facts
	before, after *configentry.Mesh
	// old has no body if Consul lacks the entry.
	old, next *configentry.Routing
}

func newWrite(facts *audit.Facts, entry *catalog.Entry) write {
	old := facts.Snapshot.Entries[entry.EntryKey]
	if old == nil {
		old = &catalog.Entry{EntryKey: entry.EntryKey, Body: []byte("{}")}
	}
	live := facts.Mesh()
	return write{facts, live, live.With(entry), configentry.ReadRouting(old), configentry.ReadRouting(entry)}
}

func (w write) harm() string {
	site := w.Snapshot.Coverage.Site(w.next.Site())
	seesAll := site != nil && len(site.Namespaces) == 0 && w.before.Sees(site.Scope(), configentry.KindNames()...)
	if !seesAll {
		return "not all of " + w.next.Datacenter + " could be read"
	}
	for _, change := range configentry.Compare(w.old.Entry, w.next.Entry) {
		if !w.isFollowed(change) && w.isInUse() {
			return "what a change of " + change.Field + " does to live traffic cannot be told"
		}
	}
	if w.next.Kind == configentry.Intentions {
		return w.lostIntention()
	}
	for _, entry := range append(w.before.DependingOn(w.next.Entry), w.next) {
		if harm := w.lostInChain(entry.Service()); harm != "" {
			return harm
		}
	}
	return ""
}

// isFollowed reports a change that takes nothing away, or whose effect lostIntention or lostInChain sees.
func (w write) isFollowed(change catalog.FieldChange) bool {
	within := func(fields ...string) bool {
		return slices.ContainsFunc(fields, func(field string) bool { return configentry.Within(change.Field, field) })
	}
	isAdded := change.Before.Kind == catalog.AbsentValue
	if within("Meta") {
		return true
	}
	switch w.next.Kind {
	case configentry.Intentions:
		return within("Sources")
	case configentry.Splitter:
		return within("Splits")
	case configentry.Resolver:
		return within("Redirect", "Subsets", "DefaultSubset", "Failover")
	case configentry.Router:
		// A route in front of the others may take their requests.
		var at int
		_, _ = fmt.Sscanf(change.Field, "Routes[%d]", &at)
		return isAdded && within("Routes") && at >= len(w.old.References)
	case configentry.IngressGateway, configentry.TerminatingGateway, configentry.ExportedServices:
		isWholeItem := strings.HasSuffix(change.Field, "]") || slices.Contains([]string{"Listeners", "Services"}, change.Field)
		return isAdded && isWholeItem && within("Listeners", "Services")
	}
	return false
}

// isInUse is false only for an entry of a service or gateway through which no traffic can pass.
func (w write) isInUse() bool {
	service, t := w.next.Service(), liveTraffic(w.Facts)
	r := registryOf(w.Facts)
	switch w.next.Kind {
	case configentry.IngressGateway, configentry.TerminatingGateway:
		return r.services[service] != nil
	case configentry.ServiceDefaults, configentry.Intentions, configentry.Router, configentry.Splitter, configentry.Resolver:
		return service.Name == configentry.Wildcard || t.dialled[service] || r.services[service] != nil || len(t.flowsTo(service, "")) > 0
	case configentry.ProxyDefaults, "mesh":
		return r.hasMesh
	}
	return true
}

// lostInChain takes every name that leads somewhere for one that is dialled: transparent proxies and peers name no upstream.
func (w write) lostInChain(service catalog.ServiceKey) string {
	live := liveTraffic(w.Facts)
	planned := live.through(w.after)
	for _, protocol := range []string{"", configentry.TCP} {
		before, after := live.flowsTo(service, protocol), planned.flowsTo(service, protocol)
		if len(before) == 0 {
			continue
		}
		for _, f := range before {
			if !slices.Contains(after, f) {
				return fmt.Sprintf("traffic for %q would no longer reach all that it reaches of %q", service.Name, f.to.Name)
			}
		}
		if end := planned.deadEnd(service, protocol); end != "" && end != live.deadEnd(service, protocol) {
			return fmt.Sprintf("some traffic for %q would go to %q, where nothing takes it", service.Name, end)
		}
		for _, f := range after {
			if !slices.Contains(before, f) && !w.takesTheSameCallers(f, before) {
				return fmt.Sprintf("some traffic for %q would go to %q, which may turn it away", service.Name, f.to.Name)
			}
		}
	}
	return ""
}

// takesTheSameCallers reports whether whoever may use one of the present flows may use a new one.
func (w write) takesTheSameCallers(added flow, present []flow) bool {
	return added.proxy != nil && !slices.ContainsFunc(present, func(f flow) bool {
		return slices.ContainsFunc(w.sourcesOf(f.to.ServiceKey, added.to.ServiceKey), func(source configentry.Target) bool {
			before, _ := w.before.Decide(source, f.to.ServiceKey)
			after, _ := w.after.Decide(source, added.to.ServiceKey)
			return takesAway(before, after)
		})
	})
}

// takesAway goes by the default policy being either.
func takesAway(before, after configentry.Decision) bool {
	return before != configentry.Deny && after != configentry.Allow && after != before
}

func (w write) lostIntention() string {
	destination := w.next.Service()
	if w.next.Name == configentry.Wildcard {
		// The entry is all that decides for a service with none of its own, and is the last resort for the others.
		destination.Name = anyOther
	} else if !w.isInUse() {
		return ""
	}
	for _, source := range w.sourcesOf(destination) {
		before, _ := w.before.Decide(source, destination)
		after, _ := w.after.Decide(source, destination)
		if takesAway(before, after) {
			return fmt.Sprintf("%q might no longer be let through", source.Name)
		}
	}
	return ""
}

// anyOther stands for the services that no intention names.
const anyOther = "any other service"

// sourcesOf lists one source of each kind that the intentions of some services tell apart, less those that cannot be running.
func (w write) sourcesOf(destinations ...catalog.ServiceKey) (sources []configentry.Target) {
	for _, destination := range destinations {
		sources = append(sources, configentry.Target{ServiceKey: catalog.ServiceKey{Scope: destination.Scope, Name: anyOther}})
		for _, entry := range slices.Concat(w.before.IntentionsFor(destination), w.after.IntentionsFor(destination)) {
			for _, from := range entry.References {
				if source := w.before.SourceOf(entry, from); w.mayRun(source) {
					sources = append(sources, source)
				}
			}
		}
	}
	return sources
}

func (w write) mayRun(source configentry.Target) bool {
	if source.Peer != "" || source.Name == configentry.Wildcard {
		return true
	}
	t := liveTraffic(w.Facts)
	return t.anywhere(source.ServiceKey, t.findService).flaw != noService
}
