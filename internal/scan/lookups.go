package scan

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/url"
	"slices"
	"sync"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/scan/transport"
)

// lookUpAll makes the lookups that are most due, and gives the latest answer of all.
func (r *LinkReader) lookUpAll(ctx context.Context, snapshot *catalog.Snapshot, links *catalog.Links) []catalog.Answer {
	wanted := slices.DeleteFunc(configentry.Lookups(snapshot), func(l catalog.MeshLookup) bool { return !isWorthAsking(l, snapshot, links) })
	earlier := r.answers
	r.answers = make(map[catalog.MeshLookup]timedAnswer, len(wanted))
	for _, lookup := range wanted {
		r.answers[lookup] = earlier[lookup]
	}
	due := r.mostDue(wanted, links)
	var mu sync.Mutex
	_ = each(ctx, minReaders, due, func(ctx context.Context, lookup catalog.MeshLookup) error {
		answer := r.lookUp(ctx, snapshot.Coverage.Site(lookup.Scope), lookup)
		mu.Lock()
		defer mu.Unlock()
		r.answers[lookup] = timedAnswer{answer, time.Now()}
		return nil
	})
	var answers []catalog.Answer
	for _, answer := range r.answers {
		if answer.Result != "" {
			answers = append(answers, answer.Answer)
		}
	}
	slices.SortFunc(answers, func(a, b catalog.Answer) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), a.Compare(b.Scope), cmp.Compare(a.Peer, b.Peer), cmp.Compare(a.Name, b.Name))
	})
	return answers
}

// isWorthAsking is false where the peering's state settles it, and where ACLs may empty the answer without saying so.
func isWorthAsking(lookup catalog.MeshLookup, snapshot *catalog.Snapshot, links *catalog.Links) bool {
	if lookup.Kind == catalog.LookupDatacenter {
		return snapshot.Coverage.ReadAny()
	}
	if !snapshot.Coverage.SeesAll(lookup.Scope) {
		return false
	}
	if lookup.Kind == catalog.LookupQuery {
		return true
	}
	peering := peeringOf(lookup, links)
	return peering != nil && peering.State == catalog.PeeringActive
}

func peeringOf(lookup catalog.MeshLookup, links *catalog.Links) *catalog.Peering {
	if site := links.Of(lookup.Scope); site != nil {
		return site.Peering(lookup.Peer)
	}
	return nil
}

// mostDue gives half of the turns first to what looks like a fault, so that it is confirmed and resolved soon.
// The rest go to what has waited longest. Each scan starts with no answers, and so picks at random.
func (r *LinkReader) mostDue(wanted []catalog.MeshLookup, links *catalog.Links) []catalog.MeshLookup {
	rand.Shuffle(len(wanted), func(a, b int) { wanted[a], wanted[b] = wanted[b], wanted[a] })
	slices.SortStableFunc(wanted, func(a, b catalog.MeshLookup) int { return r.answers[a].askedAt.Compare(r.answers[b].askedAt) })
	var first, others []catalog.MeshLookup
	for _, lookup := range wanted {
		result, peering := r.answers[lookup].Result, peeringOf(lookup, links)
		wasFaulty := result != "" && result != catalog.Found
		isWithheld := peering != nil && peering.Withholds(lookup.Name)
		isSuspect := wasFaulty || isWithheld || lookup.Kind == catalog.LookupDatacenter
		if isSuspect && len(first) < maxLookups/2 {
			first = append(first, lookup)
		} else {
			others = append(others, lookup)
		}
	}
	return append(first, others...)[:min(len(wanted), maxLookups)]
}

// lookUp takes no site for a datacenter.
func (r *LinkReader) lookUp(ctx context.Context, site *catalog.Site, lookup catalog.MeshLookup) catalog.Answer {
	client, name := r.view.client, transport.Escape(lookup.Name)
	var found int
	var service string
	var err error
	switch lookup.Kind {
	case catalog.LookupDatacenter:
		_, err = askOnce[string](ctx, client, "status/leader", url.Values{"dc": {lookup.Datacenter}})
		found = 1
	case catalog.LookupQuery:
		// Queries are only ever run, and never listed: a list can hold the tokens that they have captured.
		query := queryIn(site, "")
		query.Set("connect", "true")
		query.Set("limit", "1")
		var answer executedQuery
		answer, err = askOnce[executedQuery](ctx, client, "query/"+name+"/execute", query)
		found = len(answer.Nodes)
		service = answer.serviceIn(lookup.Scope)
	case catalog.LookupImport:
		query := queryIn(site, lookup.Namespace)
		query.Set("peer", lookup.Peer)
		var proxies []struct{}
		proxies, err = askOnce[[]struct{}](ctx, client, "health/connect/"+name, query)
		found = len(proxies)
	}
	return catalog.Answer{MeshLookup: lookup, Result: resultOf(lookup, found, err), Service: service}
}

// executedQuery is Consul's answer to a prepared query.
type executedQuery struct {
	Service, Namespace, Datacenter string
	Nodes                          []struct{}
}

// serviceIn gives "" if the query has led out of its scope, as one does that fails over.
func (q executedQuery) serviceIn(scope catalog.Scope) string {
	if q.Datacenter != scope.Datacenter || cmp.Or(q.Namespace, scope.Namespace) != scope.Namespace {
		return ""
	}
	return q.Service
}

func resultOf(lookup catalog.MeshLookup, found int, err error) catalog.LookupResult {
	switch {
	case lookup.Kind == catalog.LookupQuery && transport.Says(err, "query not found"):
		return catalog.NotFound
	case lookup.Kind == catalog.LookupDatacenter && transport.Says(err, "no path to datacenter", "remote dc has no server"):
		return catalog.NotFound
	case err != nil:
		return ""
	case found == 0:
		return catalog.FoundEmpty
	}
	return catalog.Found
}
