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

type zoneKey struct{ datacenter, partition string }

// zoneRecord is a zone as it was last read, and when each part of it was.
type zoneRecord struct {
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

func (z *zoneRecord) zone() catalog.Zone {
	return catalog.Zone{
		Datacenter: z.Datacenter, Partition: z.Partition, Enterprise: z.Enterprise, Namespaces: z.Namespaces,
		Visibility: catalog.Visibility(slices.Index(visibilities[:], z.Visibility)), EntryKinds: z.EntryKinds, Index: z.Index, Servers: z.Servers,
	}
}

// lastSeen gives 0 if no run has read such objects there.
func (z *zoneRecord) lastSeen(kind, namespace string) instant {
	if z == nil {
		return 0
	}
	return cmp.Or(z.Seen[kind][namespace], z.Seen[kind][everyNamespace])
}

// firstLooks gives a gap for each part of the zone that no earlier run has read, or none that can be dated.
func (z *zoneRecord) firstLooks(zone *catalog.Zone, at time.Time) []catalog.Change {
	gap := func(namespace, why string) catalog.Change {
		scope := catalog.Scope{Datacenter: zone.Datacenter, Partition: zone.Partition, Namespace: namespace}
		return catalog.NewGap(scope, time.Time{}, at, why)
	}
	if z == nil {
		return []catalog.Change{gap("", "first run: history starts here")}
	}
	if z.lastSeen(kindNode, everyNamespace).time().Sub(at) > ClockSlack {
		return []catalog.Change{gap("", "the clock stepped back")}
	}
	if len(zone.Namespaces) == 0 && z.lastSeen(kindService, everyNamespace) == 0 {
		return []catalog.Change{gap("", "first look at every namespace")}
	}
	var gaps []catalog.Change
	for _, namespace := range zone.Namespaces {
		if z.lastSeen(kindService, namespace) == 0 {
			gaps = append(gaps, gap(namespace, "first look at this namespace"))
		}
	}
	return gaps
}

// replacedBy reports whether indexes have lost their meaning: the cluster was restored, or is another.
func (z *zoneRecord) replacedBy(zone *catalog.Zone) bool {
	known := func(id string) bool { return slices.Contains(z.Servers, id) }
	return zone.Index < z.Index ||
		len(zone.Servers) > 0 && len(z.Servers) > 0 && !slices.ContainsFunc(zone.Servers, known)
}

// note records a look at the zone.
func (z *zoneRecord) note(zone *catalog.Zone, at time.Time) {
	*z = zoneRecord{
		Datacenter: zone.Datacenter, Partition: zone.Partition, Enterprise: zone.Enterprise, Namespaces: zone.Namespaces,
		Visibility: visibilities[zone.Visibility], EntryKinds: zone.EntryKinds, Index: zone.Index, Servers: zone.Servers, Seen: z.Seen,
	}
	if z.Seen == nil {
		z.Seen = map[string]map[string]instant{}
	}
	for _, kind := range append([]string{kindNode, kindService}, zone.EntryKinds...) {
		if kind == kindNode || everywhere(zone) {
			z.Seen[kind] = map[string]instant{everyNamespace: instantOf(at)}
			continue
		}
		if z.Seen[kind] == nil {
			z.Seen[kind] = map[string]instant{}
		}
		for _, namespace := range zone.Namespaces {
			z.Seen[kind][namespace] = instantOf(at)
		}
	}
}

// everywhere reports whether the look took in every namespace that the zone can have.
func everywhere(zone *catalog.Zone) bool {
	return len(zone.Namespaces) == 0 || !zone.Enterprise && slices.Equal(zone.Namespaces, []string{catalog.Default})
}

func (c *storedCatalog) saveZones(t *tx, run *Run) error {
	for _, zone := range readZones(run.Snapshot) {
		key := zoneKey{zone.Datacenter, zone.Partition}
		record := cmp.Or(c.zones[key], &zoneRecord{})
		if record.replacedBy(zone) {
			c.distrust(key)
		}
		// What this run did not read belongs to the old baseline, and must not be compared with the new one.
		if record.replacedBy(zone) || record.Visibility != visibilities[zone.Visibility] || hasGap(run.Changes, key) {
			record.Seen = nil
		}
		record.note(zone, run.Snapshot.Time)
		c.zones[key] = record
		if err := t.exec(`INSERT OR REPLACE INTO zones VALUES (?, ?, ?)`, key.datacenter, key.partition, asJSON(record)); err != nil {
			return err
		}
	}
	return nil
}

func hasGap(changes []catalog.Change, key zoneKey) bool {
	whole := catalog.Scope{Datacenter: key.datacenter, Partition: key.partition}
	return slices.ContainsFunc(changes, func(c catalog.Change) bool { return c.Type == catalog.Gap && c.Scope == whole })
}

func readZones(snap *catalog.Snapshot) []*catalog.Zone {
	var zones []*catalog.Zone
	for i := range snap.Coverage.Zones {
		if zone := &snap.Coverage.Zones[i]; zone.Visibility != catalog.Unread {
			zones = append(zones, zone)
		}
	}
	return zones
}
