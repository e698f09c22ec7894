package history

import (
	"slices"

	"consul-auditor/internal/catalog"
)

// Sight tells which part of a recorded past one audit may show. Audits with a wider scope or token can share its state file.
type Sight struct {
	Snapshot *catalog.Snapshot
	// Sites are those that the audit has read, in this run or an earlier one.
	Sites     []catalog.Scope
	Intervals []Interval
	// Critical is by IDs that are not masked.
	Critical CriticalSince
}

// ReadsAll reports whether each site can be read now.
func (s Sight) ReadsAll() bool {
	sites := s.Snapshot.Coverage.Sites
	return len(sites) > 0 && !slices.ContainsFunc(sites, func(site catalog.Site) bool { return !site.Readable() })
}

// Shows reports whether a service, or with no name a node, is in the audit's scope and is not hidden from it by ACLs.
func (s Sight) Shows(key catalog.ServiceKey) bool {
	if len(s.Snapshot.Coverage.Sites) == 0 {
		// Only Consul can say which namespaces are meant, so this takes those that every audit of the site has read.
		leftOut := func(i Interval) bool {
			return i.Site == key.Site() && key.Namespace != "" && len(i.Namespaces) > 0 && !slices.Contains(i.Namespaces, key.Namespace)
		}
		return slices.Contains(s.Sites, key.Site()) && !slices.ContainsFunc(s.Intervals, leftOut)
	}
	site := s.Snapshot.Coverage.Site(key.Scope)
	if site == nil {
		return false
	}
	return site.Visibility != catalog.Filtered || s.Snapshot.Services[key] != nil
}

// ShowsSite reports whether a scope, whose empty parts stand for any, may mean one of the audit's sites.
func (s Sight) ShowsSite(scope catalog.Scope) bool {
	return scope.Datacenter == "" || slices.ContainsFunc(s.Sites, scope.Site().Admits)
}

// ShowsChange is Shows for a change or a gap.
func (s Sight) ShowsChange(c *catalog.Change) bool {
	if c.Type == catalog.Gap {
		return s.ShowsSite(c.Scope)
	}
	if c.Kind != "" {
		return s.ShowsEntry(catalog.EntryKey{Scope: c.Scope, Kind: c.Kind, Name: c.Service})
	}
	return s.ShowsNode(c.NodeKey()) && s.Shows(c.ServiceKey())
}

// ShowsNode is false for a node that ACLs may hide.
func (s Sight) ShowsNode(key catalog.NodeKey) bool {
	site := s.Snapshot.Coverage.Site(key.Scope())
	return site == nil || site.Visibility != catalog.Filtered || s.Snapshot.Nodes[key] != nil
}

// ShowsEntry is Shows for a config entry.
func (s Sight) ShowsEntry(key catalog.EntryKey) bool {
	if s.Snapshot.Entries[key] != nil {
		return true
	}
	site := s.Snapshot.Coverage.Site(key.Scope)
	mayBeHidden := site != nil && site.EntriesHidden && !slices.Contains(site.EntryKinds, key.Kind)
	return !mayBeHidden && s.Shows(catalog.ServiceKey{Scope: key.Scope, Name: key.Name})
}
