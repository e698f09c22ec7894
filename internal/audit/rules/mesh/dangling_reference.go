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
)

// DanglingReference is the rule dangling-reference.
var DanglingReference = &audit.Rule{
	ID: "dangling-reference", Severity: finding.Warning, Needs: []evidence.Kind{evidence.Specs, evidence.Kubernetes, evidence.Links},
	Summary: "An upstream, a route or a gateway entry leads nowhere",
	Explanation: `Each upstream and each gateway's service is followed through routers, splitters and resolvers, as in Consul's discovery chain. The rule fires where that ends in a service that is not registered or has no sidecar, in a subset that matches no proxy, or in a terminating gateway that is not registered. It also fires where one side of an upstream is set to HTTP and the other to TCP, or one to http and the other to grpc. The finding is about the place where the traffic ends. It names what sends traffic there, and suggests the nearest name.

Consul itself is asked about what lies beyond the catalog. The rule fires for a datacenter with no path to it, a peer that does not exist or offers nothing of the service, a prepared query that does not exist or finds nothing, and a mesh gateway that the mode needs and that is not in service. The exporting side hears of an exported name that is not registered, and of a consumer that is no peer.

What the specs declare, and is not applied yet, is also judged as if it were. The finding then points at its line, and also says if Consul would refuse the entry for its subsets or protocols.

It is info for an entry that nothing dials, for the source of an intention, and for HTTP that is sent to a service with no declared protocol. It stays silent about virtual services, a failover that works or is idle, splits of weight 0, and the first 30 seconds after a removal that was watched. A sameness group, a Lambda, and a datacenter or namespace that was not read, are listed as not checked. A service that is missing or has vanished stays one finding, which names what still points at it.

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
		return t.unjudged[inDatacenter(open.ServiceKey(), datacenter)] && lookupResults(t.Facts)[lookup] == ""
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
		names[strings.ToLower(want.Name.String())] = true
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
