package store

import (
	"cmp"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/history"
)

const everyNamespace = "*"

// siteRecord is a site as it was last read, and when each part of it was.
type siteRecord struct {
	Datacenter string   `json:"datacenter"`
	Partition  string   `json:"partition"`
	Enterprise bool     `json:"enterprise,omitempty"`
	Namespaces []string `json:"namespaces,omitempty"`
	Visibility string   `json:"visibility"`
	EntryKinds []string `json:"entry_kinds,omitempty"`
	Index      uint64   `json:"index"`
	Servers    []string `json:"servers,omitempty"`
	// Seen is by kind of object, then by namespace. A namespace's own time is later than that of everyNamespace.
	Seen map[string]map[string]instant `json:"seen"`
	// These are 0 if an earlier release made the read.
	FirstRead  instant `json:"first_read,omitempty"`
	LatestRead instant `json:"latest_read,omitempty"`
	// ViewSince is when Visibility or EntryKinds last changed.
	ViewSince instant `json:"view_since,omitempty"`

	// savedAt is when the commit was made that last wrote it.
	savedAt instant
}

// viewRecord says how much of a site could be seen.
type viewRecord struct {
	Visibility string   `json:"visibility"`
	EntryKinds []string `json:"entry_kinds,omitempty"`
	stateRecord
}

func (r *viewRecord) SameAs(o *viewRecord) bool {
	return r.Visibility == o.Visibility && slices.Equal(r.EntryKinds, o.EntryKinds)
}

func (r *siteRecord) view() *viewRecord {
	return &viewRecord{Visibility: r.Visibility, EntryKinds: r.EntryKinds, stateRecord: stateRecord{Since: r.ViewSince}}
}

// visibilities are stored by name, so that their numbers may change.
var visibilities = [...]string{
	catalog.Full: "full", catalog.Unverifiable: "unverifiable", catalog.Filtered: "filtered", catalog.Partial: "partial",
}

func (r *siteRecord) site() *catalog.Site {
	return &catalog.Site{
		Datacenter: r.Datacenter, Partition: r.Partition, Enterprise: r.Enterprise, Namespaces: r.Namespaces,
		Visibility: catalog.Visibility(slices.Index(visibilities[:], r.Visibility)),
		EntryKinds: r.EntryKinds, Index: r.Index, Servers: r.Servers,
	}
}

// lastSeen gives 0 if no run has read such objects there.
func (r *siteRecord) lastSeen(kind, namespace string) instant {
	if r == nil {
		return 0
	}
	return cmp.Or(r.Seen[kind][namespace], r.Seen[kind][everyNamespace])
}

// lastRead gives the latest time of any read, or 0. An audit whose read began earlier may have committed later.
func (r *siteRecord) lastRead() instant {
	if r == nil {
		return 0
	}
	return max(r.LatestRead, r.lastSeen(kindNode, everyNamespace))
}

// initialGaps gives a gap for each part of the site that no earlier run has read, or none that can be dated.
func (r *siteRecord) initialGaps(site *catalog.Site, at time.Time) []catalog.Change {
	gap := func(namespace, why string) catalog.Change {
		scope := catalog.Scope{Datacenter: site.Datacenter, Partition: site.Partition, Namespace: namespace}
		return catalog.NewGap(scope, time.Time{}, at, why)
	}
	if r == nil {
		return []catalog.Change{gap("", "first run: history starts here")}
	}
	if r.lastSeen(kindNode, everyNamespace).time().Sub(at) > history.ClockSlack {
		return []catalog.Change{gap("", "the clock stepped back")}
	}
	if len(site.Namespaces) == 0 && r.lastSeen(kindService, everyNamespace) == 0 {
		return []catalog.Change{gap("", "first look at every namespace")}
	}
	var gaps []catalog.Change
	for _, namespace := range site.Namespaces {
		if r.lastSeen(kindService, namespace) == 0 {
			gaps = append(gaps, gap(namespace, "first look at this namespace"))
		}
	}
	return gaps
}

// note records a read of the site.
func (r *siteRecord) note(site *catalog.Site, at time.Time) {
	*r = siteRecord{
		Datacenter: site.Datacenter, Partition: site.Partition, Enterprise: site.Enterprise, Namespaces: site.Namespaces,
		Visibility: visibilities[site.Visibility], EntryKinds: site.EntryKinds, Index: site.Index, Servers: site.Servers, Seen: r.Seen,
		FirstRead: min(r.FirstRead, instantOf(at)),
	}
	if r.Seen == nil {
		r.Seen = map[string]map[string]instant{}
	}
	for _, kind := range append([]string{kindNode, kindService}, site.EntryKinds...) {
		if kind == kindNode || everywhere(site) {
			r.Seen[kind] = map[string]instant{everyNamespace: instantOf(at)}
			continue
		}
		if r.Seen[kind] == nil {
			r.Seen[kind] = map[string]instant{}
		}
		for _, namespace := range site.Namespaces {
			r.Seen[kind][namespace] = instantOf(at)
		}
	}
}

// everywhere reports whether the read took in every namespace that the site can have.
func everywhere(site *catalog.Site) bool {
	hasTheOnlyOne := !site.Enterprise && slices.Equal(site.Namespaces, []string{catalog.Default})
	return len(site.Namespaces) == 0 || hasTheOnlyOne
}

// withoutOvertakenSites marks as unread each site of which another audit has since saved a newer read.
// After a restore an index is lower too, but then there is a gap.
func (c *storedCatalog) withoutOvertakenSites(run *Run) *catalog.Snapshot {
	snapshot := *run.Snapshot
	snapshot.Coverage.Sites = slices.Clone(snapshot.Coverage.Sites)
	for _, site := range readSites(&snapshot) {
		stored := c.sites[site.Scope()]
		if stored != nil && site.IsBehind(stored.site()) && !hasGap(run.Changes, site) {
			site.Visibility = catalog.Unread
		}
	}
	return &snapshot
}

func (c *storedCatalog) saveSites(t *tx, snapshot *catalog.Snapshot, run *Run, versions *versionWriter) {
	for _, site := range readSites(snapshot) {
		record := cmp.Or(c.sites[site.Scope()], &siteRecord{FirstRead: instantOf(snapshot.Time)})
		earlierView := record.view()
		// Fingerprints are made of indexes, which a restore or another cluster uses again.
		replaced := site.IsBehind(record.site()) || site.IsAnotherCluster(record.site())
		if replaced {
			c.distrust(site.Scope())
		}
		// What this run did not read belongs to the old baseline, and must not be compared with the new one.
		if replaced || record.Visibility != visibilities[site.Visibility] || hasGap(run.Changes, site) {
			record.Seen = nil
		}
		record.note(site, snapshot.Time)
		record.LatestRead = versions.windows[site.Scope()].to
		view := record.view()
		advance(versions, objectKey{Scope: site.Scope(), kind: kindSite}, earlierView, nil, view)
		record.ViewSince = view.Since
		record.savedAt = instantOf(run.Time)
		c.sites[site.Scope()] = record
		t.exec(`INSERT OR REPLACE INTO sites VALUES (?, ?, ?, ?, $history)`, site.Datacenter, site.Partition, asJSON(record), record.savedAt)
	}
}

func hasGap(changes []catalog.Change, site *catalog.Site) bool {
	return slices.ContainsFunc(changes, func(c catalog.Change) bool { return c.Type == catalog.Gap && c.Scope == site.Scope() })
}

func readSites(snap *catalog.Snapshot) []*catalog.Site {
	var sites []*catalog.Site
	for i := range snap.Coverage.Sites {
		if site := &snap.Coverage.Sites[i]; site.Readable() {
			sites = append(sites, site)
		}
	}
	return sites
}
