package catalog

import (
	"slices"
	"time"
)

// Screen keeps a broken record from passing for changes. Where a zone of the snapshot does not continue
// the earlier look at it (a restore, another cluster, other ACLs), its changes give way to one gap.
func Screen(before []Zone, after *Snapshot, changes []Change) []Change {
	var kept []Change
	for i := range after.Coverage.Zones {
		zone := &after.Coverage.Zones[i]
		scope := zone.Scope()
		earlier := Coverage{Zones: before}.Zone(scope)
		var own []Change
		var since time.Time
		for _, c := range changes {
			if c.Datacenter == zone.Datacenter && c.Partition == zone.Partition && (c.Kind == "" || bothRead(earlier, zone, c.Kind)) {
				own, since = append(own, c), c.Since
			}
		}
		if earlier != nil && zone.Visibility != Unread {
			if why := discontinuity(earlier, zone, after, own); why != "" {
				own = []Change{NewGap(scope, since, after.Time, why)}
			}
		}
		kept = append(kept, own...)
	}
	return kept
}

func bothRead(a, b *Zone, kind string) bool {
	return a != nil && slices.Contains(a.EntryKinds, kind) && slices.Contains(b.EntryKinds, kind)
}

const (
	whyRestored = "the catalog went back in time, as after a snapshot restore"
	whyACLs     = "ACLs changed what the token can see"
)

func discontinuity(before, zone *Zone, after *Snapshot, changes []Change) string {
	sameScope := slices.Equal(before.Namespaces, zone.Namespaces)
	switch {
	case len(before.Servers) > 0 && len(zone.Servers) > 0 &&
		!slices.ContainsFunc(before.Servers, func(id string) bool { return slices.Contains(zone.Servers, id) }):
		return "another cluster answers at this address"
	case (before.Visibility == Filtered) != (zone.Visibility == Filtered):
		return whyACLs
	case (before.Visibility == Partial || zone.Visibility == Partial) && len(changes) > 0:
		return "part of the catalog could not be read"
	case sameScope && zone.Index < before.Index:
		return whyRestored
	}
	backwards := whyRestored
	if zone.Visibility != Full {
		backwards = whyACLs
	}
	renamed, written := map[InstanceKey]bool{}, map[uint64]bool{}
	for i := range changes {
		if c := &changes[i]; c.ID != "" && c.Type != Deregistered {
			renamed[c.InstanceKey()], written[c.Index] = c.Type == Registered, true
		}
	}
	for i := range changes {
		c := &changes[i]
		if c.Kind != "" || c.Type == Gap {
			continue
		}
		// A write that is older than the earlier look would have been seen by it.
		if c.ID != "" && c.Type != Deregistered && sameScope && c.Index <= before.Index {
			return backwards
		}
		if c.Type != Deregistered || renamed[c.InstanceKey()] {
			continue
		}
		key := c.ServiceKey()
		if zone.Visibility == Filtered && !after.Coverage.Verified[key] && len(after.Services[key]) == 0 {
			return whyACLs
		}
		// A real removal raises its service's index. Where no service was ever removed,
		// Consul gives an absent one the index of the last write to any other.
		index, confirmed := after.Coverage.RemovalIndex[key]
		if confirmed && (index <= c.Index || written[index] && len(after.Services[key]) == 0) {
			return backwards
		}
	}
	return ""
}
