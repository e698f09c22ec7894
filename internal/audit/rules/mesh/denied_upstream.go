package mesh

import (
	"fmt"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// DeniedUpstream is the rule denied-upstream.
var DeniedUpstream = &audit.Rule{
	ID: "denied-upstream", Severity: finding.Warning, Needs: []evidence.Kind{evidence.Links},
	AlsoTells: "the destination's owner",
	Summary:   "Intentions deny an upstream of a live proxy or gateway",
	Explanation: `Fires when a live proxy or gateway has an upstream that intentions deny: either the most exact intention is a deny, or none applies and Consul's default is to deny. An upstream to a prepared query is judged by the service that the query leads to. Every check passes, and every connection is dropped.

It does not judge permissions at layer 7, a peer's intentions, or what a transparent proxy dials without an upstream.

Example: web has the upstream db, the default is to deny, and no intention names the two. That is a warning on web, and both teams hear of it.

Allow the source in the destination's service-intentions, or remove the upstream.`,
	Check: findDeniedUpstreams, Recheck: recheckChain, Source: audit.RefersToIt, Foresees: true,
}

// connection is from a service to one that its traffic arrives at.
type connection struct{ source, destination catalog.ServiceKey }

func (c connection) subject() finding.Finding {
	return finding.Finding{Scope: c.source.Scope, Service: c.source.Name, Field: catalog.FieldUpstreams + "." + c.destination.Name}
}

func findDeniedUpstreams(in *audit.Input) audit.Result {
	var result audit.Result
	t := liveTraffic(in.Facts)
	var unjudged []string
	done := map[connection]bool{}
	for _, a := range t.delivered {
		for _, source := range a.sources() {
			c := connection{source, a.ServiceKey}
			if done[c] || a.External || !t.takesTraffic(a) {
				continue
			}
			done[c] = true
			_, isSecret := t.secretSender(a)
			switch decision, entry := t.decide(c); {
			case decision == configentry.ByDefault, isSecret, audit.HoldsUnknown(source.Name):
				unjudged = append(unjudged, source.Name)
				result.NotChecked(in.Earlier(c.subject()), "the intentions or their default are not known")
			case decision == configentry.Deny:
				result.Add(aboutDenial(in, c, a, entry))
			}
		}
	}
	noteUnfollowedQueries(in, t, &result)
	for _, open := range in.Open {
		isUnjudged := func(key catalog.ServiceKey) bool {
			return t.unjudged[key] || !t.mesh.Sees(key.Scope, configentry.Intentions)
		}
		if !seesCallers(t.mesh, open) || slices.ContainsFunc(open.Services, isUnjudged) {
			result.NotChecked(open, "its traffic cannot be followed to its end")
		}
	}
	if len(done) > len(unjudged) {
		result.Checked = []string{"intentions"}
	}
	if len(unjudged) > 0 {
		result.Note("the intentions for the upstreams of "+phrase.CountAndName(unjudged, "service"), "they, or their default, are not known")
	}
	return result
}

// noteUnfollowedQueries owns up to the upstreams that end at a prepared query, behind which any service may stand.
func noteUnfollowedQueries(in *audit.Input, t *traffic, result *audit.Result) {
	var names []string
	for _, a := range t.unfollowed {
		for _, source := range a.sources() {
			names = append(names, source.Name)
		}
	}
	if len(names) == 0 {
		return
	}
	const why = "the service that a prepared query leads to is not known"
	result.Note("the intentions for the prepared queries that are dialled by "+phrase.CountAndName(names, "service"), why)
	for _, open := range in.Open {
		if evidence.RestsOn(open, evidence.Links) && slices.Contains(names, open.Service) {
			result.NotChecked(open, why)
		}
	}
}

// takesTraffic is false where only a failover does.
func (t *traffic) takesTraffic(a arrival) bool { return t.reachTarget(a.End).flaw == none }

// decide gives ByDefault if the decision is not known. The entry is nil where the default decides.
func (t *traffic) decide(c connection) (configentry.Decision, *configentry.Routing) {
	mayBeInGroup := c.source.Partition != c.destination.Partition && t.mesh.HasGroupSource(c.destination)
	if mayBeInGroup || !t.mesh.Sees(c.destination.Scope, configentry.Intentions) {
		return configentry.ByDefault, nil
	}
	if decision, entry := t.mesh.Decide(configentry.Target{ServiceKey: folded(c.source)}, c.destination); entry != nil {
		return decision, entry
	}
	links := linksOf(t.Facts).Of(c.destination.Scope)
	// Consul's answer is that of an intention from * to *, while there is one.
	nobody := catalog.ServiceKey{Scope: c.destination.Scope, Name: anyOther}
	if _, wildcard := t.Present().Mesh().Decide(configentry.Target{ServiceKey: nobody}, nobody); links == nil || wildcard != nil {
		return configentry.ByDefault, nil
	}
	return configentry.Decision(links.DefaultIntention), nil
}

func aboutDenial(in *audit.Input, c connection, a arrival, entry *configentry.Routing) audit.Draft {
	own := *a.caller
	own.proxies = slices.DeleteFunc(slices.Clone(a.proxies), func(i *catalog.Instance) bool { return audit.DestinationKey(i) != c.source })
	arrivals := []arrival{{&own, configentry.End{Target: a.Target}}}
	d := audit.Draft{Finding: c.subject()}
	w := wording{traffic: liveTraffic(in.Facts)}
	w.addCallers(&d, arrivals)
	d.AlsoAbout(c.destination)
	d.CutsOff(c.destination)
	d.EntryKinds = append(d.EntryKinds, configentry.Intentions)
	// An intention that is taken out of an entry denies as well as one that is put in.
	behind := slices.Concat([]*configentry.Routing{a.entry}, a.Via, w.mesh.IntentionsFor(c.destination))
	pointAtSpec(in.Facts, &d, slices.DeleteFunc(behind, func(e *configentry.Routing) bool { return e == nil }), arrivals)
	d.Message = fmt.Sprintf("its connections to %q are dropped: no intention allows them, and the default is to deny", c.destination.Name)
	if entry != nil {
		d.Message = fmt.Sprintf("its connections to %q are dropped: %s denies them", c.destination.Name, entry.Label())
	}
	if entry == nil || a.to.IsQuery {
		d.RestsOn(evidence.Links)
	}
	if a.to.Name != c.destination.Name {
		d.Message += fmt.Sprintf("; it dials %q, which leads there", a.to.Name)
	}
	d.Advice = "Allow it as a source in the destination's service-intentions, or remove the upstream."
	return d
}
