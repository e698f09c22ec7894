package catalog

import (
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	whyAnotherCluster = "another cluster answers at this address"
	whyRestored       = "the catalog went back in time, as after a snapshot restore"
	whyACLs           = "ACLs changed what the token can see"
	whyPartial        = "part of the catalog could not be read"
)

// ReplaceBreaksWithGaps keeps a broken record from passing for changes. Where a site of the snapshot does not
// continue the earlier read of it (a restore, another cluster, other ACLs), its changes give way to one gap.
func ReplaceBreaksWithGaps(before []Site, after *Snapshot, changes []Change) []Change {
	var kept []Change
	for at := range after.Coverage.Sites {
		site := &after.Coverage.Sites[at]
		earlier := Coverage{Sites: before}.Site(site.Scope())
		own := comparableChanges(earlier, site, changes)
		if earlier == nil || !site.Readable() {
			kept = append(kept, own...)
			continue
		}
		why := discontinuity(earlier, site, after, own)
		if why == "" {
			kept = append(kept, own...)
			continue
		}
		var since time.Time
		if len(own) > 0 {
			since = own[len(own)-1].Since
		}
		kept = append(kept, NewGap(site.Scope(), since, after.Time, why))
	}
	return kept
}

// IsRestore reports whether the change is the gap that a snapshot restore leaves.
func (c *Change) IsRestore() bool { return c.Type == Gap && c.Why == whyRestored }

// comparableChanges picks the site's changes, less those to config entries of a kind that one of the reads lacks.
func comparableChanges(earlier, site *Site, changes []Change) []Change {
	var own []Change
	for _, c := range changes {
		if c.Site() != site.Scope() {
			continue
		}
		bothRead := earlier != nil && slices.Contains(earlier.EntryKinds, c.Kind) && slices.Contains(site.EntryKinds, c.Kind)
		if c.Object() != EntryObject || bothRead {
			own = append(own, c)
		}
	}
	return own
}

// IsAnotherCluster reports whether the site has none of the servers that an earlier read of it showed.
func (site *Site) IsAnotherCluster(earlier *Site) bool {
	known := func(id string) bool { return slices.Contains(earlier.Servers, id) }
	return len(earlier.Servers) > 0 && len(site.Servers) > 0 && !slices.ContainsFunc(site.Servers, known)
}

// IsBehind reports whether the site's index is lower than that of another read of the same namespaces.
func (site *Site) IsBehind(other *Site) bool {
	return slices.Equal(other.Namespaces, site.Namespaces) && site.Index < other.Index
}

// discontinuity says why the site does not follow from the earlier read, or nothing if it does.
func discontinuity(earlier, site *Site, after *Snapshot, changes []Change) string {
	eitherIsPartial := earlier.Visibility == Partial || site.Visibility == Partial
	switch {
	case site.IsAnotherCluster(earlier):
		return whyAnotherCluster
	case (earlier.Visibility == Filtered) != (site.Visibility == Filtered):
		return whyACLs
	case eitherIsPartial && len(changes) > 0:
		return whyPartial
	case site.IsBehind(earlier):
		return whyRestored
	case !hasOldWrite(earlier, site, changes) && !hasUnprovenRemoval(site, after, changes):
		return ""
	case earlier.Visibility != Full || site.Visibility != Full:
		return whyACLs
	}
	return whyRestored
}

// hasOldWrite reports a write that is older than the earlier read, which would have seen it.
func hasOldWrite(earlier, site *Site, changes []Change) bool {
	return slices.Equal(earlier.Namespaces, site.Namespaces) && slices.ContainsFunc(changes, func(c Change) bool {
		return c.isInstanceWrite() && c.Index <= earlier.Index
	})
}

// hasUnprovenRemoval reports an instance that is gone, although nothing shows that it was deregistered.
func hasUnprovenRemoval(site *Site, after *Snapshot, changes []Change) bool {
	renamed := map[InstanceKey]bool{}
	written := sync.OnceValue(after.modifyIndexes)
	for at := range changes {
		c := &changes[at]
		if c.isInstanceWrite() {
			renamed[c.InstanceKey()] = c.Type == Registered
		}
	}
	for at := range changes {
		c := &changes[at]
		if c.Type != Deregistered || c.Object() == EntryObject || renamed[c.InstanceKey()] {
			continue
		}
		service := c.ServiceKey()
		emptied := len(after.Services[service]) == 0
		if emptied && site.Visibility == Filtered && !after.Coverage.Verified[service] {
			return true
		}
		// A real removal raises its service's index. Where no service was ever removed,
		// Consul gives an absent one the index of the last write to any other.
		index, confirmed := after.Coverage.RemovalIndex[service]
		if !confirmed {
			continue
		}
		if index <= c.Index {
			return true
		}
		hasAnothersIndex := emptied && written()[index] && !hasNamesake(after, service)
		if hasAnothersIndex {
			return true
		}
	}
	return false
}

// modifyIndexes gives the index of the last write to each instance.
func (s *Snapshot) modifyIndexes() map[uint64]bool {
	indexes := map[uint64]bool{}
	for _, instances := range s.Services {
		for _, i := range instances {
			indexes[i.Modify] = true
		}
	}
	return indexes
}

// hasNamesake reports a service whose name differs only in case. Consul keeps one index for both.
func hasNamesake(s *Snapshot, service ServiceKey) bool {
	for key := range s.Services {
		if key.Scope == service.Scope && strings.EqualFold(key.Name, service.Name) {
			return true
		}
	}
	return false
}

func (c *Change) isInstanceWrite() bool {
	return c.Object() == InstanceObject && c.Type != Deregistered && c.Type != HealthChanged
}
