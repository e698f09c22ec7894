package mesh

import (
	"cmp"
	"fmt"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// PeeringBroken is the rule peering-broken.
var PeeringBroken = &audit.Rule{
	ID: "peering-broken", Severity: finding.Warning, Needs: []evidence.Kind{evidence.Links},
	Requires:  "peering:read",
	AlsoTells: "the owners of the services that dial the peer",
	Summary:   "A cluster peering is failing, or the peer has ended it",
	Explanation: `Fires when Consul says that a peering was ended by the peer, or has been failing for 20 seconds. In a snapshot, one that was failing counts at once. The peer's services stay in the catalog as they last were, and go on passing. It is an error while a live upstream depends on the peer.

A peering that was never established is left to dangling-reference.

Example: the servers of the peer west are down, and web dials a service there. That is an error, and the team of web hears of it.

Bring the peer's servers back, and see that their gRPC port can be reached. If the peer has deleted the peering, establish it again or delete it here too.`,
	Check: findBrokenPeerings, Recheck: recheckChain, Foresees: true,
}

// reconnectTime outlasts an election on either side.
const reconnectTime = 20 * time.Second

func findBrokenPeerings(in *audit.Input) audit.Result {
	var result audit.Result
	links := linksOf(in.Facts)
	for _, site := range in.Snapshot.Coverage.Sites {
		own := links.Of(site.Scope())
		if own == nil {
			continue
		}
		if !own.KnowsPeerings() {
			result.Note("the peerings of "+site.Label()+", and the upstreams to peers", own.PeeringsUnread)
		}
		for _, peering := range own.Peerings {
			result.Checked = []string{"peerings"}
			if peering.IsBroken() {
				result.Add(aboutPeering(in, site.Scope(), peering))
			}
		}
	}
	for _, open := range in.Open {
		if !links.Of(open.Scope).KnowsPeerings() {
			result.NotChecked(open, "the peerings were not read")
		}
	}
	return result
}

func aboutPeering(in *audit.Input, site catalog.Scope, peering catalog.Peering) audit.Draft {
	d := audit.Draft{Finding: finding.Finding{Scope: site, Field: "peer." + peering.Name, Count: 1, Writer: catalog.WriterUnknown}}
	d.RestsOn(evidence.Links)
	d.Message = fmt.Sprintf("the peer %q has ended the peering", peering.Name)
	d.Advice = "Establish the peering again with a new token, or delete it here too."
	if peering.State == catalog.PeeringFailing {
		d.Message = fmt.Sprintf("the peering with %q is failing, so what was imported from it is out of date", peering.Name)
		d.Advice = "Bring the peer's servers back, and see that their gRPC port can be reached."
		if !in.FromSnapshot {
			d.Wait = finding.Wait{For: reconnectTime, Meanwhile: finding.Awaited}
		}
	}
	t := liveTraffic(in.Facts)
	stranded := t.stranded[peeringKey{site, peering.Name}]
	if len(stranded) > 0 {
		d.Severity = cmp.Or(in.For(d.Finding).Severity, finding.Error)
		d.Message += "; traffic is sent to it by " + phrase.Names(senders(stranded))
		cutOffSources(&d, stranded)
	}
	if in.IsPlan() {
		pointAtSpec(in.Facts, &d, t.entriesBehind(&fault{arrivals: stranded}), stranded)
	}
	return d
}
