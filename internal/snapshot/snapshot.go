// Package snapshot holds the catalog of one time, live, recorded or saved in a file, and the net difference between two.
package snapshot

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/secret"
)

// Catalog is a masked catalog, with what is uncertain about it.
type Catalog struct {
	*catalog.Snapshot
	// Service is set if it holds only what has that name, and those instances' nodes.
	Service string
	// Recorded is true if it comes from the state file, which keeps only the worst status of checks.
	Recorded bool
	// Detailed is true if it has named ports and the further settings of proxies. The state file and older snapshots have not.
	Detailed bool
	// ReadAt is when the catalog was read, if that was before the time that it stands for.
	ReadAt time.Time
	// MaskKey is the masker's KeyID. Masks under different keys cannot be compared.
	MaskKey string
	Doubts  []Doubt
	// Pending are changes that a later read found, and that may have happened already.
	Pending []catalog.Change
	// Links is nil unless they were read with the catalog.
	Links *catalog.Links
}

// Doubt is a reason why the catalog may have been otherwise, in a stretch of time of which either end may be open.
type Doubt struct {
	catalog.Scope
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to,omitzero"`
	Why  string    `json:"why"`
	// Unknown is false where the pending changes are all that is known to have happened meanwhile.
	Unknown bool `json:"unknown,omitempty"`
}

// String is one sentence.
func (d Doubt) String() string {
	const layout = "2006-01-02 15:04:05Z"
	var parts []string
	if d.Datacenter != "" {
		parts = append(parts, "in "+(&catalog.Site{Datacenter: d.Datacenter, Partition: cmp.Or(d.Partition, catalog.Default)}).Label())
	}
	if d.Namespace != "" {
		parts = append(parts, "namespace "+d.Namespace)
	}
	switch from, to := d.From.UTC().Format(layout), d.To.UTC().Format(layout); {
	case !d.From.IsZero() && !d.To.IsZero():
		parts = append(parts, "from "+from+" to "+to)
	case !d.From.IsZero():
		parts = append(parts, "after "+from)
	case !d.To.IsZero():
		parts = append(parts, "before "+to)
	}
	sentence := strings.Join(append(parts, d.Why), ", ") + "."
	return strings.ToUpper(sentence[:1]) + sentence[1:]
}

// Live masks a catalog that has just been read.
func Live(raw *catalog.Snapshot, masker *secret.Masker) *Catalog {
	masked := masker.Snapshot(raw)
	masked.Time = masked.Time.UTC()
	return &Catalog{Snapshot: masked, Detailed: true, MaskKey: masker.KeyID(), Doubts: DoubtsOf(masked.Coverage)}
}

// DoubtsOf says what a reader did not see.
func DoubtsOf(coverage catalog.Coverage) []Doubt {
	var doubts []Doubt
	for _, site := range coverage.Sites {
		doubt := Doubt{Scope: site.Scope(), Unknown: true}
		switch unread := unreadKinds(&site); {
		case site.Visibility == catalog.Filtered:
			doubt.Why = cmp.Or(site.Why, "ACLs hid part of the catalog")
		case site.Visibility > catalog.Filtered:
			doubt.Why = cmp.Or(site.Why, "part of the catalog could not be read")
		case len(unread) > 0:
			doubt.Why = cmp.Or(site.EntriesWhy, "the config entries of "+phrase.CountAndName(unread, "kind")+" were not all read")
		default:
			continue
		}
		doubts = append(doubts, doubt)
	}
	return doubts
}

func unreadKinds(site *catalog.Site) []string {
	return slices.DeleteFunc(configentry.KindNames(), func(kind string) bool { return slices.Contains(site.EntryKinds, kind) })
}

// Instances lists them in order of service, node and ID.
func (c *Catalog) Instances() []*catalog.Instance {
	var instances []*catalog.Instance
	for _, key := range slices.SortedFunc(maps.Keys(c.Services), catalog.ServiceKey.Compare) {
		instances = append(instances, c.Services[key]...)
	}
	return instances
}

// KeepService narrows the catalog to a name, in any case. The empty name keeps everything.
func (c *Catalog) KeepService(name string) {
	if name == "" {
		return
	}
	c.Service = name
	c.Links = nil
	maps.DeleteFunc(c.Services, func(key catalog.ServiceKey, _ []*catalog.Instance) bool { return !strings.EqualFold(key.Name, name) })
	maps.DeleteFunc(c.Entries, func(key catalog.EntryKey, _ *catalog.Entry) bool { return !strings.EqualFold(key.Name, name) })
	used := map[catalog.NodeKey]bool{}
	for _, i := range c.Instances() {
		used[i.NodeKey()] = true
	}
	maps.DeleteFunc(c.Nodes, func(key catalog.NodeKey, _ *catalog.Node) bool { return !used[key] })
	c.Pending = slices.DeleteFunc(c.Pending, func(change catalog.Change) bool { return !strings.EqualFold(change.Service, name) })
}

// KeepScopes narrows the catalog to some datacenters, partitions and namespaces. An empty list, or one with "*", keeps all.
func (c *Catalog) KeepScopes(datacenters, partitions, namespaces []string) {
	all := func(names []string) bool { return len(names) == 0 || slices.Contains(names, "*") }
	admits := func(names []string, name string) bool {
		return name == "" || all(names) || slices.Contains(names, name)
	}
	outside := func(s catalog.Scope) bool {
		return !admits(datacenters, s.Datacenter) || !admits(partitions, s.Partition) || !admits(namespaces, s.Namespace)
	}
	maps.DeleteFunc(c.Services, func(key catalog.ServiceKey, _ []*catalog.Instance) bool { return outside(key.Scope) })
	maps.DeleteFunc(c.Entries, func(key catalog.EntryKey, _ *catalog.Entry) bool { return outside(key.Scope) })
	maps.DeleteFunc(c.Nodes, func(key catalog.NodeKey, _ *catalog.Node) bool { return outside(key.Scope()) })
	c.Doubts = slices.DeleteFunc(c.Doubts, func(d Doubt) bool { return outside(d.Scope) })
	c.Pending = slices.DeleteFunc(c.Pending, func(change catalog.Change) bool { return outside(change.Scope) })
	var sites []catalog.Site
	for _, site := range c.Coverage.Sites {
		held := site
		if !all(namespaces) {
			site.Namespaces = slices.DeleteFunc(slices.Clone(namespaces), func(name string) bool { return !admits(held.Namespaces, name) })
		}
		hasNamespaceLeft := all(namespaces) || len(site.Namespaces) > 0
		if !outside(site.Scope()) && hasNamespaceLeft {
			sites = append(sites, site)
		}
	}
	c.Coverage.Sites = sites
}
