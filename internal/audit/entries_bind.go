package audit

import (
	"cmp"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// entryClaim is an expected config entry, and what the catalog holds for it.
type entryClaim struct {
	*spec.Entry
	// sites are those in which it may live. With none, it is outside the scan.
	sites []*catalog.Site
	// homes holds its entry in each datacenter that has one, and strayed is true if that is in another namespace or partition.
	homes   []*catalog.Entry
	strayed bool
}

type entryName struct{ kind, name string }

func (p *pass) entryClaims() []*entryClaim {
	if len(p.Specs.Entries) == 0 {
		return nil
	}
	live := make(map[entryName][]*catalog.Entry, len(p.Snapshot.Entries))
	for key, entry := range p.Snapshot.Entries {
		if name := (entryName{key.Kind, key.Name}); p.Snapshot.Coverage.Read(key.Scope) {
			live[name] = append(live[name], entry)
		}
	}
	claims, owned := make([]*entryClaim, len(p.Specs.Entries)), map[*catalog.Entry]bool{}
	for at, e := range p.Specs.Entries {
		c := &entryClaim{Entry: e, sites: p.sitesFor(e.Scope)}
		c.settle(live[entryName{e.Kind, e.Name}], func(entry *catalog.Entry) bool { return livesIn(e.Scope, entry.Scope) })
		for _, home := range c.homes {
			owned[home] = true
		}
		claims[at] = c
	}
	for _, c := range claims {
		if len(c.homes) > 0 || len(c.sites) == 0 || c.mayBeUnscanned() {
			continue
		}
		c.settle(live[entryName{c.Kind, c.Name}], func(entry *catalog.Entry) bool {
			// Each partition has its own proxy-defaults, and another's is no stray.
			return fits(c.Datacenter, entry.Datacenter) && (!p.Snapshot.Coverage.Site(entry.Scope).Enterprise ||
				!owned[entry] && c.surelySeen() && (!(configentry.KindNamed(c.Kind).FixedName != "") || fits(c.Partition, entry.Partition)))
		})
		c.strayed = len(c.homes) > 0
	}
	p.noteUnreadEntries(claims)
	return claims
}

// settle takes one of the accepted entries in each datacenter: that in the default place, or else the nearest match.
func (c *entryClaim) settle(named []*catalog.Entry, accepts func(*catalog.Entry) bool) {
	for _, entry := range named {
		if accepts(entry) {
			c.homes = append(c.homes, entry)
		}
	}
	slices.SortFunc(c.homes, func(a, b *catalog.Entry) int {
		if order := cmp.Or(strings.Compare(a.Datacenter, b.Datacenter), offDefault(a.Scope)-offDefault(b.Scope)); order != 0 {
			return order
		}
		return cmp.Or(len(entryChanges(c.Entry, a))-len(entryChanges(c.Entry, b)), a.Compare(b.EntryKey))
	})
	c.homes = slices.CompactFunc(c.homes, func(a, b *catalog.Entry) bool { return a.Datacenter == b.Datacenter })
}

func offDefault(s catalog.Scope) int {
	if s.Partition == catalog.Default && s.Namespace == catalog.Default {
		return 0
	}
	return 1
}

// entryChanges compares an entry with what a spec expects of it.
func entryChanges(want *spec.Entry, have *catalog.Entry) []catalog.FieldChange {
	return withoutPaths(configentry.Compare(want.Entry, have), want.Ignore)
}

func withoutPaths(changes []catalog.FieldChange, paths []string) []catalog.FieldChange {
	return slices.DeleteFunc(changes, func(change catalog.FieldChange) bool {
		return slices.ContainsFunc(paths, func(path string) bool {
			rest, below := strings.CutPrefix(change.Field, path)
			return path == "" || below && (rest == "" || rest[0] == '.' || rest[0] == '[')
		})
	})
}

func readsKind(z *catalog.Site, kind string) bool {
	return z.Visibility != catalog.Unread && slices.Contains(z.EntryKinds, kind)
}

func (c *entryClaim) surelySeen() bool {
	return !slices.ContainsFunc(c.sites, func(z *catalog.Site) bool { return z.Visibility != catalog.Full || !readsKind(z, c.Kind) })
}

// mayBeUnscanned reports a claim that names no namespace, where the default one was left out of the scan, and
// intentions for all namespaces, which are listed in none.
func (c *entryClaim) mayBeUnscanned() bool {
	return slices.ContainsFunc(c.sites, func(z *catalog.Site) bool {
		return z.Enterprise && c.Namespace == "*" || c.Namespace == "" && len(z.Namespaces) > 0 && !slices.Contains(z.Namespaces, catalog.Default)
	})
}

func (c *entryClaim) label() string { return c.Kind + "/" + c.Name }

// place is where a finding about the claim as a whole belongs.
func (c *entryClaim) place() catalog.Scope {
	scope := sharedSite(c.sites)
	scope.Namespace = c.namespaceIn(c.sites[0])
	return scope
}

func (c *entryClaim) namespaceIn(z *catalog.Site) string {
	if !z.Enterprise {
		return catalog.Default
	}
	return cmp.Or(c.Namespace, catalog.Default)
}

// sharedSite gives the datacenter and partition that the sites have in common.
func sharedSite(sites []*catalog.Site) catalog.Scope {
	scope := catalog.Scope{Datacenter: sites[0].Datacenter, Partition: sites[0].Partition}
	for _, z := range sites {
		if z.Datacenter != scope.Datacenter {
			scope.Datacenter = ""
		}
		if z.Partition != scope.Partition {
			scope.Partition = ""
		}
	}
	return scope
}

func (p *pass) noteUnreadEntries(claims []*entryClaim) {
	var outside []string
	unseen := doubts{}
	for _, c := range claims {
		if len(c.sites) == 0 || len(c.homes) == 0 && c.mayBeUnscanned() {
			outside = append(outside, c.label())
			continue
		}
		for _, z := range c.sites {
			mayBeHidden := len(c.homes) == 0 && z.Visibility != catalog.Full
			if mayBeHidden {
				p.result.Coverage.Unknown[catalog.ServiceKey{Scope: c.place(), Name: c.Name}] = true
			}
			if mayBeHidden || !readsKind(z, c.Kind) {
				unseen[z] = append(unseen[z], c.label())
			}
		}
	}
	p.noteUnjudged("config entry spec", outside, unseen, func(z *catalog.Site) string { return cmp.Or(z.EntriesWhy, z.Why) })
}

// noteUnjudged lists what lies outside the scan, and fails for what may be out of sight. However many rules ask,
// it says each thing once.
func (p *pass) noteUnjudged(noun string, outside []string, unseen doubts, why func(*catalog.Site) string) {
	isNew := func(what string) bool {
		return !slices.ContainsFunc(p.result.Unchecked, func(u finding.Unchecked) bool { return u.What == what })
	}
	if what := namesOrCount(outside, noun); len(outside) > 0 && len(p.Snapshot.Coverage.Sites) > 0 && isNew(what) {
		p.unchecked(what, "outside the datacenters, partitions and namespaces that were scanned")
	}
	for at := range p.Snapshot.Coverage.Sites {
		site := &p.Snapshot.Coverage.Sites[at]
		switch what := namesOrCount(unseen[site], noun) + " in " + siteLabel(site); {
		case len(unseen[site]) == 0 || !isNew(what):
		case site.Visibility == catalog.Unread:
			// The site's own failure says so.
		case site.Visibility == catalog.Filtered || site.Visibility == catalog.Unverifiable || site.EntriesHidden:
			p.hidden(site, what, why(site))
		default:
			p.result.Fail(what, cmp.Or(why(site), "they were not read"))
		}
	}
}
