package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/history"
)

// A history belongs to one cluster. The audits whose tokens see all of it share one, and each other audit has its own.
const (
	everyFullReader = ""
	unclaimed       = "?"
	// noHistory stands for one that a reader cannot make.
	noHistory = -1
)

// Join picks the history that a snapshot continues, or begins one. The token is the one that it was read with.
// It reports whether that is another history than before, and whether it is that of another cluster.
func (s *Store) Join(ctx context.Context, snap *catalog.Snapshot, token string) (moved, anotherCluster bool, err error) {
	view := describeView(snap)
	if !snap.Coverage.ReadAny() || view == s.joined {
		return false, false, nil
	}
	transact := s.write
	if s.lock == nil {
		transact = s.read
	}
	before, chosen := s.history.Load(), int64(noHistory)
	err = transact(ctx, func(t *tx) {
		var isKnown bool
		t.get(`SELECT true FROM audits WHERE audit = ?`, list(s.audit), &isKnown)
		anotherCluster = isKnown && !isSameCluster(t, snap)
		c := choice{t: t, snap: snap, audit: s.audit, address: s.options.Address, token: digestOf(s.key, "token", token)}
		var reader string
		chosen, reader = c.pick()
		if s.lock != nil {
			t.get(`INSERT INTO histories (id, reader, token, address) VALUES (nullif(?, ?), ?, ?, ?)
				ON CONFLICT DO UPDATE SET reader = excluded.reader, token = excluded.token, address = excluded.address RETURNING id`,
				list(chosen, noHistory, reader, c.token, s.options.Address), &chosen)
		}
		if chosen != before {
			s.cache = cache{}
		}
	})
	if err != nil {
		return false, false, err
	}
	s.joined = view
	s.history.Store(chosen)
	return chosen != before, anotherCluster && chosen != before, nil
}

// describeView changes whenever the choice of a history may.
func describeView(snap *catalog.Snapshot) (text string) {
	for _, site := range readSites(snap) {
		text += fmt.Sprintln(site.Scope(), site.Visibility, site.EntriesHidden, site.Servers)
	}
	return text
}

type choice struct {
	t              *tx
	snap           *catalog.Snapshot
	audit, address string
	token          int
}

// candidate is a history of the snapshot's cluster.
type candidate struct {
	id     int64
	reader string
	// isOwn is true if only this audit uses it, and has done so with the same token.
	isOwn bool
	// sharesNoSite is true if it has sites, and none of the snapshot's. Only its address then tells whose it is.
	sharesNoSite bool
	address      string
}

func (c choice) pick() (id int64, reader string) {
	candidates := c.candidates()
	reader = c.reader(candidates)
	for _, fits := range []func(candidate) bool{
		func(h candidate) bool { return h.reader == reader },
		func(h candidate) bool { return h.isOwn }, // Its token's rights have changed.
		func(h candidate) bool { return h.reader == unclaimed },
	} {
		if at := slices.IndexFunc(candidates, fits); at >= 0 {
			return candidates[at].id, reader
		}
	}
	return noHistory, reader
}

// candidates gives the audit's last one first, and then the latest.
func (c choice) candidates() (all []candidate) {
	var datacenters []string
	for _, site := range readSites(c.snap) {
		datacenters = append(datacenters, site.Datacenter)
	}
	var h candidate
	c.t.each(`SELECT id, reader, address, token = ?1 AND (SELECT json_group_array(audit) FROM audits WHERE history = id) = json_array(?2),
			coalesce((SELECT NOT max(datacenter IN (SELECT value FROM json_each(?3))) FROM sites WHERE history = id), false)
		FROM histories ORDER BY id IN (SELECT history FROM audits WHERE audit = ?2) DESC, used_at DESC`,
		list(c.token, c.audit, asJSON(&datacenters)), list(&h.id, &h.reader, &h.address, &h.isOwn, &h.sharesNoSite),
		func() { all = append(all, h) })
	current := c.t.history
	defer func() { c.t.history = current }()
	return slices.DeleteFunc(all, func(h candidate) bool {
		c.t.history = h.id
		isElsewhere := h.sharesNoSite && h.address != c.address
		// What an earlier release recorded goes on whoever reads it next, as it would have.
		return h.reader != unclaimed && (isElsewhere || !isSameCluster(c.t, c.snap))
	})
}

func (c choice) reader(candidates []candidate) string {
	wasNarrow := slices.ContainsFunc(candidates, func(h candidate) bool { return h.id == c.t.history && h.reader == c.audit })
	for _, site := range c.snap.Coverage.Sites {
		// A read that failed does not show what ACLs hide.
		isNarrow := wasNarrow
		if site.Visibility < catalog.Partial {
			isNarrow = site.Visibility != catalog.Full || site.EntriesHidden
		}
		if isNarrow {
			return c.audit
		}
	}
	return everyFullReader
}

// isSameCluster is false if a site of the snapshot has other servers than in the history, and none of its nodes either.
func isSameCluster(t *tx, snap *catalog.Snapshot) bool {
	for _, site := range readSites(snap) {
		var stored siteRecord
		t.get(`SELECT body FROM sites WHERE history = $history AND datacenter = ? AND partition = ?`, list(site.Datacenter, site.Partition), asJSON(&stored))
		if !site.IsAnotherCluster(stored.site()) {
			continue
		}
		keepsANode := false
		const nodes = ` WHERE history = $history AND datacenter = ? AND partition = ? AND kind = ?`
		eachObject(t, nodes, list(site.Datacenter, site.Partition, kindNode), func(o *storedRow) {
			live := snap.Nodes[o.objectKey.node()]
			isTheSame := live != nil && live.ID != "" && live.ID == o.node.ID && live.Create == o.node.Create
			keepsANode = keepsANode || isTheSame
		})
		if !keepsANode {
			return false
		}
	}
	return true
}

// farAhead is further than any time zone that was taken for UTC.
const farAhead = 24 * time.Hour

// AheadOf gives the end of the history if that lies after now, and otherwise zero. Nothing can be added to it until then.
// One run that is far ahead of both this one and those before it had the wrong clock, and does not count.
func (s *Store) AheadOf(ctx context.Context, now time.Time) (end time.Time, err error) {
	err = s.read(ctx, func(t *tx) {
		var lastRead instant
		for _, site := range s.storedCatalog(t).sites {
			lastRead = max(lastRead, site.lastRead())
		}
		if lastRead.time().Sub(now) <= history.ClockSlack {
			return
		}
		var earlierRuns, laterRuns int
		t.get(`SELECT count(*) FILTER (WHERE began <= ?1), count(DISTINCT began) FILTER (WHERE began > ?1) FROM intervals WHERE history = $history`,
			list(instantOf(now)), &earlierRuns, &laterRuns)
		if isOutvoted := earlierRuns > 0 && laterRuns == 1 && lastRead.time().Sub(now) > farAhead; !isOutvoted {
			end = lastRead.time()
		}
	})
	return end, err
}
