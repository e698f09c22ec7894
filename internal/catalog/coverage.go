package catalog

import "slices"

// Visibility says how much of a zone a reader saw.
type Visibility int

// From best to worst.
const (
	// Full means that nothing was hidden.
	Full Visibility = iota
	// Unverifiable means that ACLs are on and Consul would not say if they hid something.
	Unverifiable
	// Filtered means that ACLs hid something, perhaps everything.
	Filtered
	// Partial means that some reads failed. What the snapshot holds of the zone is current.
	Partial
	// Unread means that reading failed. What the snapshot holds of the zone is old.
	Unread
)

// Zone is one partition of one datacenter: the unit that is read, watched and may fail.
type Zone struct {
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
	// Index is a Raft index up to which every write to an instance is in the snapshot.
	// It falls only when the cluster was replaced or restored.
	Index uint64
	// Servers holds the node IDs of the Consul servers, sorted. Another cluster shares none of them.
	Servers []string
}

// EntriesHidden is the EntriesWhy of a zone in which ACLs hid config entries.
const EntriesHidden = "ACLs hide some config entries"

// Scope names the zone. It has no namespace.
func (z *Zone) Scope() Scope { return Scope{Datacenter: z.Datacenter, Partition: z.Partition} }

// Holds reports whether the scope was asked for as part of this zone. An empty namespace stands for nodes.
func (z *Zone) Holds(s Scope) bool {
	return s.Datacenter == z.Datacenter && s.Partition == z.Partition &&
		(s.Namespace == "" || len(z.Namespaces) == 0 || slices.Contains(z.Namespaces, s.Namespace))
}

// Coverage says what a snapshot can vouch for.
type Coverage struct {
	Zones []Zone
	// Unreachable says why there are no zones.
	Unreachable string
	// Verified holds services that were read by name, and of which Consul said that it hid no instance.
	Verified map[ServiceKey]bool
	// RemovalIndex holds the index that Consul gave for a service whose removals were confirmed.
	RemovalIndex map[ServiceKey]uint64
}

// Zone returns the zone that holds the scope, or nil if it was not asked for.
func (c Coverage) Zone(s Scope) *Zone {
	for i := range c.Zones {
		if c.Zones[i].Holds(s) {
			return &c.Zones[i]
		}
	}
	return nil
}

// Read reports whether what the snapshot holds in the scope is current. More may be hidden.
func (c Coverage) Read(s Scope) bool {
	z := c.Zone(s)
	return z != nil && z.Visibility != Unread
}

// SeesAll reports whether what the snapshot lacks in the scope is really absent.
func (c Coverage) SeesAll(s Scope) bool {
	z := c.Zone(s)
	return z != nil && z.Visibility == Full
}

// SeesService reports whether the snapshot holds every instance of the service.
func (c Coverage) SeesService(k ServiceKey) bool {
	return c.SeesAll(k.Scope) || c.Read(k.Scope) && c.Verified[k]
}

// SeesEntries reports whether the snapshot holds every config entry of the kind in the scope.
func (c Coverage) SeesEntries(s Scope, kind string) bool {
	return c.Read(s) && slices.Contains(c.Zone(s).EntryKinds, kind)
}
