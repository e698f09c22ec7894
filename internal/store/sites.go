package store

import (
	"cmp"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
)

const everyNamespace = "*"

// ClockSlack is how far two readings of the clock may disagree before it counts as having stepped.
const ClockSlack = time.Minute

type siteKey struct{ datacenter, partition string }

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
}

// visibilities are stored by name, so that their numbers may change.
var visibilities = [...]string{
	catalog.Full: "full", catalog.Unverifiable: "unverifiable", catalog.Filtered: "filtered", catalog.Partial: "partial",
}

func (z *siteRecord) site() catalog.Site {
	return catalog.Site{
		Datacenter: z.Datacenter, Partition: z.Partition, Enterprise: z.Enterprise, Namespaces: z.Namespaces,
		Visibility: catalog.Visibility(slices.Index(visibilities[:], z.Visibility)), EntryKinds: z.EntryKinds, Index: z.Index, Servers: z.Servers,
	}
}

// lastSeen gives 0 if no run has read such objects there.
func (z *siteRecord) lastSeen(kind, namespace string) instant {
	if z == nil {
		return 0
	}
	return cmp.Or(z.Seen[kind][namespace], z.Seen[kind][everyNamespace])
}

// firstLooks gives a gap for each part of the site that no earlier run has read, or none that can be dated.
func (z *siteRecord) firstLooks(site *catalog.Site, at time.Time) []catalog.Change {
	gap := func(namespace, why string) catalog.Change {
		scope := catalog.Scope{Datacenter: site.Datacenter, Partition: site.Partition, Namespace: namespace}
		return catalog.NewGap(scope, time.Time{}, at, why)
	}
	if z == nil {
		return []catalog.Change{gap("", "first run: history starts here")}
	}
	if z.lastSeen(kindNode, everyNamespace).time().Sub(at) > ClockSlack {
		return []catalog.Change{gap("", "the clock stepped back")}
	}
	if len(site.Namespaces) == 0 && z.lastSeen(kindService, everyNamespace) == 0 {
		return []catalog.Change{gap("", "first look at every namespace")}
	}
	var gaps []catalog.Change
	for _, namespace := range site.Namespaces {
		if z.lastSeen(kindService, namespace) == 0 {
			gaps = append(gaps, gap(namespace, "first look at this namespace"))
		}
	}
	return gaps
}

// replacedBy reports whether indexes have lost their meaning: the cluster was restored, or is another.
func (z *siteRecord) replacedBy(site *catalog.Site) bool {
	known := func(id string) bool { return slices.Contains(z.Servers, id) }
	return site.Index < z.Index ||
		len(site.Servers) > 0 && len(z.Servers) > 0 && !slices.ContainsFunc(site.Servers, known)
}

// note records a look at the site.
func (z *siteRecord) note(site *catalog.Site, at time.Time) {
	*z = siteRecord{
		Datacenter: site.Datacenter, Partition: site.Partition, Enterprise: site.Enterprise, Namespaces: site.Namespaces,
		Visibility: visibilities[site.Visibility], EntryKinds: site.EntryKinds, Index: site.Index, Servers: site.Servers, Seen: z.Seen,
	}
	if z.Seen == nil {
		z.Seen = map[string]map[string]instant{}
	}
	for _, kind := range append([]string{kindNode, kindService}, site.EntryKinds...) {
		if kind == kindNode || everywhere(site) {
			z.Seen[kind] = map[string]instant{everyNamespace: instantOf(at)}
			continue
		}
		if z.Seen[kind] == nil {
			z.Seen[kind] = map[string]instant{}
		}
		for _, namespace := range site.Namespaces {
			z.Seen[kind][namespace] = instantOf(at)
		}
	}
}

// everywhere reports whether the look took in every namespace that the site can have.
func everywhere(site *catalog.Site) bool {
	return len(site.Namespaces) == 0 || !site.Enterprise && slices.Equal(site.Namespaces, []string{catalog.Default})
}

func (c *storedCatalog) saveSites(t *tx, run *Run) error {
	for _, site := range readSites(run.Snapshot) {
		key := siteKey{site.Datacenter, site.Partition}
		record := cmp.Or(c.sites[key], &siteRecord{})
		if record.replacedBy(site) {
			c.distrust(key)
		}
		// What this run did not read belongs to the old baseline, and must not be compared with the new one.
		if record.replacedBy(site) || record.Visibility != visibilities[site.Visibility] || hasGap(run.Changes, key) {
			record.Seen = nil
		}
		record.note(site, run.Snapshot.Time)
		c.sites[key] = record
		if err := t.exec(`INSERT OR REPLACE INTO zones VALUES (?, ?, ?)`, key.datacenter, key.partition, asJSON(record)); err != nil {
			return err
		}
	}
	return nil
}

func hasGap(changes []catalog.Change, key siteKey) bool {
	whole := catalog.Scope{Datacenter: key.datacenter, Partition: key.partition}
	return slices.ContainsFunc(changes, func(c catalog.Change) bool { return c.Type == catalog.Gap && c.Scope == whole })
}

func readSites(snap *catalog.Snapshot) []*catalog.Site {
	var sites []*catalog.Site
	for i := range snap.Coverage.Sites {
		if site := &snap.Coverage.Sites[i]; site.Visibility != catalog.Unread {
			sites = append(sites, site)
		}
	}
	return sites
}
