package catalog

import (
	"slices"
	"strings"
)

// Visibility says how much of a site a reader saw.
type Visibility int

// From best to worst.
const (
	// Full means that nothing was hidden.
	Full Visibility = iota
	// Unverifiable means that ACLs are on and Consul would not say if they hid something.
	Unverifiable
	// Filtered means that ACLs hid something, perhaps everything.
	Filtered
	// Partial means that some reads failed. What the snapshot holds of the site is current.
	Partial
	// Unread means that reading failed. What the snapshot holds of the site is old.
	Unread
)

// Site is one partition of one datacenter: the unit that is read, watched and may fail.
type Site struct {
	Datacenter, Partition string
	// Enterprise is false where Consul has no namespaces or partitions.
	Enterprise bool
	// Namespaces were asked for; empty means all.
	Namespaces []string
	Visibility Visibility
	// Why explains any visibility but Full.
	Why string
	// EntryKinds are the config entry kinds that were read in full, or that this server does not have.
	EntryKinds []string
	// EntriesWhy explains why a kind that was asked for is not among them.
	EntriesWhy string
	// EntriesHidden is true if the reason is that ACLs hid some entries.
	EntriesHidden bool
	// UnreadFields are those of instances that the agent in use drops, as it is older than the servers. EntriesWhy says so.
	UnreadFields []string
	// NewerServers is the version of its servers, if that is later than any that the auditor knows.
	NewerServers string
	// Index is a Raft index up to which every write to an instance is in the snapshot.
	// It falls only when the cluster was replaced or restored.
	Index uint64
	// Servers holds the node IDs of the Consul servers, sorted. Another cluster shares none of them.
	Servers []string
}

// Scope names the site. It has no namespace.
func (site *Site) Scope() Scope { return Scope{Datacenter: site.Datacenter, Partition: site.Partition} }

// Label names the site for a person.
func (site *Site) Label() string {
	if site.Partition == Default {
		return site.Datacenter
	}
	return site.Datacenter + ", partition " + site.Partition
}

// DropsField reports whether a field, or one that holds it or that it ends in, is among UnreadFields.
func (site *Site) DropsField(field string) bool {
	return slices.ContainsFunc(site.UnreadFields, func(unread string) bool {
		return field == unread || strings.HasPrefix(field, unread+".") || strings.HasSuffix(field, "."+unread)
	})
}

// Readable reports whether what a snapshot holds of the site is current.
func (site *Site) Readable() bool { return site.Visibility != Unread }

// Holds reports whether the scope was asked for as part of this site. An empty namespace stands for nodes.
func (site *Site) Holds(scope Scope) bool {
	return scope.Datacenter == site.Datacenter && scope.Partition == site.Partition &&
		(scope.Namespace == "" || len(site.Namespaces) == 0 || slices.Contains(site.Namespaces, scope.Namespace))
}

// Coverage says what a snapshot can vouch for.
type Coverage struct {
	Sites []Site
	// Unasked lists the datacenters that Consul knows and that are not audited.
	Unasked []string
	// Unreachable says why there are no sites.
	Unreachable string
	// Verified holds services that were read by name, and of which Consul said that it hid no instance.
	Verified map[ServiceKey]bool
	// RemovalIndex holds the index that Consul gave for a service whose removals were confirmed.
	RemovalIndex map[ServiceKey]uint64
}

// Site returns the site that holds the scope, or nil if it was not asked for.
func (c Coverage) Site(scope Scope) *Site {
	for i := range c.Sites {
		if c.Sites[i].Holds(scope) {
			return &c.Sites[i]
		}
	}
	return nil
}

// Read reports whether what the snapshot holds in the scope is current. More may be hidden.
func (c Coverage) Read(scope Scope) bool {
	site := c.Site(scope)
	return site != nil && site.Visibility != Unread
}

// SeesAll reports whether what the snapshot lacks in the scope is really absent.
func (c Coverage) SeesAll(scope Scope) bool {
	site := c.Site(scope)
	return site != nil && site.Visibility == Full
}

// SeesService reports whether the snapshot holds every instance of the service.
func (c Coverage) SeesService(k ServiceKey) bool {
	if c.SeesAll(k.Scope) {
		return true
	}
	return c.Read(k.Scope) && c.Verified[k]
}

// SeesEntries reports whether the snapshot holds every config entry of the kind in the scope.
func (c Coverage) SeesEntries(scope Scope, kind string) bool {
	return c.Read(scope) && slices.Contains(c.Site(scope).EntryKinds, kind)
}

// ReadAny reports whether any of the catalog could be read.
func (c Coverage) ReadAny() bool {
	return slices.ContainsFunc(c.Sites, func(site Site) bool { return site.Readable() })
}

// SitesFor lists the sites in which something of a scope may live. Empty parts of the scope stand for any.
// Community Edition ignores a partition, so what was meant for one is looked for in its only one.
func (c Coverage) SitesFor(want Scope) []*Site {
	var sites []*Site
	for at := range c.Sites {
		site := &c.Sites[at]
		here := Scope{Datacenter: site.Datacenter, Partition: site.Partition, Namespace: want.Namespace}
		asked := want
		if !site.Enterprise {
			asked.Partition = ""
		}
		if asked.Admits(here) && site.Holds(here) {
			sites = append(sites, site)
		}
	}
	return sites
}
