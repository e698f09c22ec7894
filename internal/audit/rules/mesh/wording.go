package mesh

import (
	"cmp"
	"fmt"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// maxSuggestions bounds the work when much is absent, as each one is held against every name.
const maxSuggestions = 200

// wording turns faults into findings.
type wording struct {
	*traffic
	suggestions int
}

func (w *wording) draft(in *audit.Input, f *fault) audit.Draft {
	// While there is real traffic, an entry that nothing dials is beside the point.
	arrivals := slices.DeleteFunc(slices.Clone(f.arrivals), func(a arrival) bool {
		return f.inUse && !a.inUse && a.namer().Service() == f.subject
	})
	d := audit.Draft{Finding: finding.Finding{Scope: f.subject.Scope, Service: f.subject.Name, Field: f.place().field}}
	w.addCallers(&d, arrivals)
	pointAtSpec(in.Facts, &d, w.entriesBehind(f), arrivals)
	if f.restsOnLinks() {
		d.RestsOn(evidence.Links)
	}
	if f.flaw == unknownConsumer {
		d.Kind = configentry.ExportedServices
	}
	d.Severity = finding.Info
	if f.losesTraffic() {
		d.Severity = cmp.Or(in.For(d.Finding).Severity, finding.Warning)
	}
	if d.Field == "" {
		d.Absent = audit.Absence{Service: f.subject, Count: 1}
	}
	d.Message, d.Advice = describe(f)
	if f.inUse && f.flaw != refused {
		d.Message += "; traffic is sent to it by " + phrase.Names(senders(arrivals))
	} else {
		d.Message += "; it is named by " + phrase.Names(senders(arrivals))
	}
	d.Message += w.suggest(f)
	// A misspelt name, a mesh gateway, a query or a peer's service has no team here that would hear for the callers.
	hasOwnTeam := f.flaw.isLocal() && f.flaw != noService
	if f.losesTraffic() && !hasOwnTeam {
		cutOffSources(&d, arrivals)
	}
	return d
}

// addCallers counts the proxies and entries that lead to a fault, and notes what the finding rests on.
func (w *wording) addCallers(d *audit.Draft, arrivals []arrival) {
	namers := map[*configentry.Routing]bool{}
	proxies := map[*catalog.Instance]bool{}
	for _, a := range arrivals {
		if a.entry != nil {
			restOn(d, a.entry.Service())
			if !slices.Contains(d.EntryKinds, a.entry.Kind) {
				d.EntryKinds = append(d.EntryKinds, a.entry.Kind)
			}
		}
		for _, i := range a.proxies {
			restOn(d, i.ServiceKey())
		}
		if namer := a.namer(); namer != nil {
			namers[namer] = true
			d.Writer = cmp.Or(d.Writer, namer.Writer)
			continue
		}
		for _, i := range a.proxies {
			if !proxies[i] && len(d.Instances) < finding.MaxInstances {
				d.Instances = append(d.Instances, finding.Instance{Node: i.Node, ID: i.ID})
				d.Writer = cmp.Or(d.Writer, w.Snapshot.Writer(i))
			}
			proxies[i] = true
		}
	}
	d.Count = len(namers) + len(proxies)
}

// pointAtSpec gives a finding the line that leads to it. What is still to be applied comes first, and of entries the last.
func pointAtSpec(facts *audit.Facts, d *audit.Draft, entries []*configentry.Routing, arrivals []arrival) {
	plan := facts.Plan()
	for _, entry := range slices.Backward(entries) {
		source, isPending := plan.EntrySource(entry.EntryKey)
		if isPending && facts.IsPlan() {
			d.Source, d.Planned = source, true
			d.Source.Line = cmp.Or(plan.LineNaming(entry.EntryKey, d.Service), source.Line)
			return
		}
		d.Source = cmp.Or(d.Source, source)
	}
	if !facts.IsPlan() {
		return
	}
	var proxies []*catalog.Instance
	for _, a := range arrivals {
		proxies = append(proxies, a.proxies...)
		if slices.ContainsFunc(a.proxies, func(proxy *catalog.Instance) bool { return plan.SpecOf(proxy) != nil }) {
			d.SpecField = cmp.Or(d.SpecField, catalog.FieldUpstreams+"."+a.to.Name)
		}
	}
	plan.NameWritten(d, proxies)
}

func cutOffSources(d *audit.Draft, arrivals []arrival) {
	for _, a := range arrivals {
		for _, source := range a.sources() {
			d.CutsOff(source)
		}
	}
}

func restOn(d *audit.Draft, service catalog.ServiceKey) {
	if len(d.Services) < finding.MaxInstances && service.Name != configentry.Wildcard && service.Namespace != configentry.Wildcard {
		d.AlsoAbout(service)
	}
}

func describe(f *fault) (message, advice string) {
	switch f.flaw {
	case noService:
		return "no service of this name is registered", "Correct the name, register the service, or remove what points at it."
	case noProxy:
		return "the service has no sidecar, and no terminating gateway serves it",
			"Give the service a sidecar, or add it to a terminating gateway's entry."
	case noGateway:
		return fmt.Sprintf("no %s of this name is registered", f.detail), "Start the gateway, or correct its name in the config entry."
	case emptySubset:
		return fmt.Sprintf("no proxy matches the subset %q", f.detail),
			"Correct the subset's filter, or send its traffic elsewhere. A filter sees the sidecar's tags and meta, not the service's."
	case refused:
		return "Consul would refuse the config entries, as " + f.detail, "Correct the entries before they are applied."
	case noDatacenter:
		return fmt.Sprintf("Consul has no path to the datacenter %q", f.detail), "Correct the datacenter's name, or bring its servers back."
	case noMeshGateway:
		return fmt.Sprintf("no mesh gateway is in service in %s, and the mesh gateway mode needs one", f.detail),
			"Start a mesh gateway there, or set the mode to none."
	case noQuery:
		return "no prepared query has this name", "Create the query, or correct the upstream's name."
	case emptyQuery:
		return "the prepared query finds no healthy instance in the mesh", "See that the query's service runs and has a sidecar."
	case noPeer:
		return fmt.Sprintf("no peering is named %q", f.peer), "Correct the peer's name, or establish the peering."
	case notImported:
		return fmt.Sprintf("nothing of it is imported from %q: %s", f.peer, f.detail),
			"Look at the peer's exported-services entry, and see that the service has a sidecar and the peer a mesh gateway."
	case idleExport:
		return "it is exported, and no service of this name is registered", "Correct the name in exported-services, or register the service."
	case unknownConsumer:
		return fmt.Sprintf("services are exported to %q, and no peering has that name", f.peer), "Correct the peer's name, or establish the peering."
	default:
		return f.detail, "Set the protocol once, in the service's service-defaults, and take it out of the proxies' and upstreams' config."
	}
}

func (w *wording) suggest(f *fault) string {
	w.suggestions++
	switch {
	case w.suggestions > maxSuggestions:
		return ""
	case f.flaw == noService, f.flaw == noGateway, f.flaw == idleExport:
		return registryOf(w.Facts).suggest(f.detail, f.subject)
	case f.flaw == noPeer, f.flaw == unknownConsumer:
		var names []string
		for _, peering := range linksOf(w.Facts).Of(f.subject.Scope).Peerings {
			names = append(names, peering.Name)
		}
		return configentry.Suggest("peer", f.peer, names)
	case f.flaw == emptySubset:
		return w.suggestSubset(f.subject, f.detail)
	}
	return ""
}
