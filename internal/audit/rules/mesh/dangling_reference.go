package mesh

import (
	"cmp"
	"slices"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
)

// DanglingReference is the rule dangling-reference.
var DanglingReference = &audit.Rule{
	ID: "dangling-reference", Severity: finding.Warning, Needs: []evidence.Kind{evidence.Specs, evidence.Kubernetes, evidence.Links},
	AlsoTells: "the callers' owners where it leads to an unknown name, a peer, a query, a mesh gateway or another datacenter",
	Summary:   "An upstream, a route or a gateway entry leads nowhere",
	Explanation: `Fires when an upstream or a gateway's service, followed through routers, splitters and resolvers, leads nowhere. It may end at a service that is not registered or has no sidecar, at a subset with no proxy, at a protocol that does not fit, or at a datacenter, peer, query or gateway that is not there. The finding is about the place where the traffic ends, and names what sends traffic there.

It is a warning if traffic takes that way, and info for an entry that nothing dials. It waits 30 seconds after a removal that was watched. The manual's page on the service mesh lists every case.

Example: a router sends /pay to biling, and the service is named billing. That is a warning on biling, which suggests the right name. No team owns biling, so it goes to the default destination, and to the callers' teams.

Correct the name, or register what it stands for.`,
	Check: findDanglingReferences, Recheck: recheckChain, Source: audit.RefersToIt, Foresees: true,
}

func findDanglingReferences(in *audit.Input) audit.Result {
	var result audit.Result
	t := liveTraffic(in.Facts)
	w := wording{traffic: t}
	for _, f := range slices.SortedFunc(slices.Values(t.faults), func(a, b *fault) int { return a.place().compare(b.place()) }) {
		// What a spec declares and does not run is left to missing-service.
		if in.IsPlan() && declaredNames(in.Facts)[f.lacks()] {
			continue
		}
		if d := w.draft(in, f); in.Earlier(d.Finding) != nil || !isRedeploying(in.Facts, f.subject) {
			result.Add(d)
		}
	}
	for _, open := range in.Open {
		isAbsent := t.byPlace[place{service: open.ServiceKey()}] != nil && !open.Planned
		if isAbsent || t.isUnjudged(open) || !seesCallers(t.mesh, open) {
			result.NotChecked(open, "its traffic cannot be followed to its end")
		}
	}
	describeCoverage(t, &result)
	return result
}

func (t *traffic) isUnjudged(open *finding.Finding) bool {
	if datacenter, isOnOne := strings.CutPrefix(open.Field, "datacenter."); isOnOne {
		lookup := catalog.MeshLookup{Kind: catalog.LookupDatacenter, Scope: catalog.Scope{Datacenter: datacenter}}
		return t.unjudged[inDatacenter(open.ServiceKey(), datacenter)] && lookupAnswers(t.Facts)[lookup].Result == ""
	}
	if peer, isOnOne := strings.CutPrefix(open.Field, "peer."); isOnOne {
		isBroken := len(t.stranded[peeringKey{open.Site(), peer}]) > 0
		return isBroken || t.unjudged[open.ServiceKey()] || !linksOf(t.Facts).Of(open.Scope).KnowsPeerings()
	}
	return t.unjudged[open.ServiceKey()]
}

func (p place) compare(other place) int {
	return cmp.Or(p.service.Compare(other.service), strings.Compare(p.field, other.field))
}

// lacks names the service whose registration would mend a fault, if there is one.
func (f *fault) lacks() string {
	switch f.flaw {
	case noService, noGateway, idleExport:
		return f.subject.Name
	case noProxy:
		return f.subject.Name + catalog.SidecarSuffix
	default:
		return ""
	}
}

// declaredNames holds the services that applying the specs would register along with their entries.
var declaredNames = audit.Shared(func(facts *audit.Facts) map[string]bool {
	names := map[string]bool{}
	for _, want := range facts.Specs.Services {
		name := want.Name.String()
		onlyDescribes := want.Origin == spec.Native
		isTakenAway := want.Count.Max == 0 || onlyDescribes && facts.Plan().Removes(name)
		if !isTakenAway {
			names[strings.ToLower(name)] = true
		}
	}
	return names
})

// isRedeploying reports whether an instance or a sidecar of the service was seen to leave just now.
func isRedeploying(facts *audit.Facts, service catalog.ServiceKey) bool {
	timelines := slices.Concat(facts.History().ByService[service], facts.History().ByService[sidecarOf(service)])
	return slices.ContainsFunc(timelines, func(t *history.Timeline) bool {
		last := t.Last()
		return last.Type == catalog.Deregistered && history.SeenLive(last) && facts.Now.Sub(last.Time) < audit.RedeployTime
	})
}

func sidecarOf(service catalog.ServiceKey) catalog.ServiceKey {
	service.Name += catalog.SidecarSuffix
	return service
}

// seesCallers reports whether all that led to an open finding was read, wherever it is.
func seesCallers(mesh *configentry.Mesh, open *finding.Finding) bool {
	kinds := slices.Concat(configentry.ChainKinds, open.EntryKinds)
	return !slices.ContainsFunc(evidence.ServicesOf(open), func(key catalog.ServiceKey) bool { return !mesh.Sees(key.Scope, kinds...) })
}

func describeCoverage(live *traffic, result *audit.Result) {
	if len(live.reached) > 0 {
		result.Checked = []string{"the mesh's routes"}
	}
	var names []string
	for key := range live.unjudged {
		names = append(names, key.Name)
	}
	if len(names) > 0 {
		result.Note("the references to "+phrase.CountAndName(names, "service"),
			"they depend on a peer or query that was not asked about, a sameness group, a Lambda, a newer kind of service, something that was not read, "+
				"a sensitive name, or a filter that cannot be judged")
	}
}

func recheckChain(f *finding.Finding) catalog.Recheck {
	return catalog.Recheck{Services: append(evidence.ServicesOf(f), sidecarOf(f.ServiceKey())), Entries: true}
}
