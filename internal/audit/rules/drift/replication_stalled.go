package drift

import (
	"fmt"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// ReplicationStalled is the rule replication-stalled.
var ReplicationStalled = &audit.Rule{
	ID: "replication-stalled", Severity: finding.Warning, Needs: []evidence.Kind{evidence.Links},
	Summary: "A secondary datacenter's config entries stay behind the primary's",
	Explanation: `Fires when a config entry in an audited secondary datacenter has differed from the primary's for 30 seconds. The secondary then routes by old entries. This finding explains the drift of those entries there.

It needs ACLs to be on, since only then does Consul name the primary to every token.

Example: the replication token of dc2 is revoked, and a new intention is written in dc1. That is one warning on dc2.

Give the secondary's servers a replication token that may read all config entries, and look at their leader's log.`,
	Check:    findStalledReplication,
	Recheck:  func(*finding.Finding) catalog.Recheck { return catalog.Recheck{Entries: true} },
	Explains: audit.Effects{Rules: []*audit.Rule{ConfigEntryDrift, ConfigEntryMissing}},
}

// replicationTime is many times what a working secondary takes.
const replicationTime = 30 * time.Second

func findStalledReplication(in *audit.Input) audit.Result {
	var result audit.Result
	links := evidence.Links.In(in.Evidence).Value
	for _, site := range in.Snapshot.Coverage.Sites {
		own := links.Of(site.Scope())
		switch {
		case own == nil:
		case len(own.Behind) > 0:
			result.Add(aboutSecondary(own))
		case own.BehindUnread != "":
			result.Note("whether "+site.Label()+" replicates config entries", own.BehindUnread)
		}
	}
	for _, open := range in.Open {
		own, site := links.Of(open.Scope), in.Snapshot.Coverage.Site(open.Scope)
		if own == nil || own.BehindUnread != "" || site == nil || site.EntriesWhy != "" {
			result.NotChecked(open, "the entries of both datacenters could not all be read")
		}
	}
	return result
}

func aboutSecondary(links *catalog.SiteLinks) audit.Draft {
	d := audit.Draft{Finding: finding.Finding{Scope: links.Site, Field: "config_entries", Count: len(links.Behind), Writer: catalog.WriterUnknown}}
	d.RestsOn(evidence.Links)
	d.Message = fmt.Sprintf("it has not copied %s from the primary, %s", phrase.CountAndName(links.Behind, "change"), links.Primary)
	d.Advice = "Give its servers a replication token that may read all config entries. Writing the entries again does not help: that lands in the primary."
	for _, label := range links.Behind {
		d.AccountsFor = append(d.AccountsFor, audit.EntryTarget(links.Site, label))
		d.MustLast(finding.Symptom{What: label, MustLast: replicationTime}, finding.Awaited)
	}
	return d
}
