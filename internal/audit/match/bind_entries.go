package match

import (
	"cmp"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/spec"
)

// EntryBinding is an expected config entry, with its entry in each datacenter that has one.
type EntryBinding = Binding[*spec.Entry, *catalog.Entry]

// allNamespaces is the namespace of the intentions that apply in every one.
const allNamespaces = "*"

type entryName struct{ kind, name string }

type entryBinder struct {
	coverage catalog.Coverage
	byName   map[entryName][]*catalog.Entry
}

func (c *Catalog) bindEntries(wanted []*spec.Entry) {
	if len(wanted) == 0 {
		return
	}
	live := entryBinder{c.snapshot.Coverage, make(map[entryName][]*catalog.Entry, len(c.snapshot.Entries))}
	for key, entry := range c.snapshot.Entries {
		if c.snapshot.Coverage.Read(key.Scope) {
			name := entryName{key.Kind, key.Name}
			live.byName[name] = append(live.byName[name], entry)
		}
	}
	c.ExpectedEntries, _ = bind(c.snapshot.Coverage, wanted, binder[*spec.Entry, *catalog.Entry](live))
	for _, b := range c.ExpectedEntries {
		isNotInPlace := len(b.Matches) == 0 || b.WrongNamespace
		if isNotInPlace && mayBeUnscanned(b) {
			*b = EntryBinding{Want: b.Want}
		}
		// On Community Edition, its one namespace is all of them.
		if b.Want.Namespace == allNamespaces && !slices.ContainsFunc(b.Sites, func(site *catalog.Site) bool { return site.Enterprise }) {
			b.WrongNamespace = false
		}
	}
}

// mayBeUnscanned reports an entry that names no namespace, where the default one was left out of the scan.
func mayBeUnscanned(b *EntryBinding) bool {
	return b.Want.Namespace == "" && slices.ContainsFunc(b.Sites, func(site *catalog.Site) bool {
		return len(site.Namespaces) > 0 && !slices.Contains(site.Namespaces, catalog.Default)
	})
}

func (entryBinder) wantedScope(want *spec.Entry) catalog.Scope { return want.Scope }

func (entryBinder) liveScope(entry *catalog.Entry) catalog.Scope { return entry.Scope }

// named leaves out the intentions for all namespaces, unless those are what is wanted.
func (live entryBinder) named(want *spec.Entry) []*catalog.Entry {
	return slices.DeleteFunc(slices.Clone(live.byName[entryName{want.Kind, want.Name}]), func(entry *catalog.Entry) bool {
		return entry.Namespace == allNamespaces && want.Namespace != allNamespaces
	})
}

// choose takes one entry in each datacenter: an exact match, or that in the default place, or else the nearest.
// Where the default namespace of a partition has one, no other namespace there counts.
func (live entryBinder) choose(want *spec.Entry, matches []*catalog.Entry) []*catalog.Entry {
	if len(matches) < 2 {
		return matches
	}
	inDefault := map[catalog.Scope]bool{}
	for _, entry := range matches {
		inDefault[entry.Site()] = inDefault[entry.Site()] || entry.Namespace == catalog.Default
	}
	matches = slices.DeleteFunc(matches, func(entry *catalog.Entry) bool {
		return inDefault[entry.Site()] && entry.Namespace != catalog.Default
	})
	changes := make(map[*catalog.Entry]int, len(matches))
	for _, entry := range matches {
		changes[entry] = len(CompareEntry(want, entry, live.coverage.Site(entry.Scope)))
	}
	slices.SortFunc(matches, func(a, b *catalog.Entry) int {
		return cmp.Or(
			strings.Compare(a.Datacenter, b.Datacenter),
			min(changes[a], 1)-min(changes[b], 1),
			offDefault(a.Scope)-offDefault(b.Scope),
			changes[a]-changes[b],
			a.Compare(b.EntryKey),
		)
	})
	return slices.CompactFunc(matches, func(a, b *catalog.Entry) bool { return a.Datacenter == b.Datacenter })
}

func offDefault(scope catalog.Scope) int {
	if scope.Partition == catalog.Default && scope.Namespace == catalog.Default {
		return 0
	}
	return 1
}

func (entryBinder) namespace(want *spec.Entry, site *catalog.Site) string {
	return EntryNamespace(want, site)
}

// EntryNamespace is the namespace in which a site would hold the entry.
func EntryNamespace(want *spec.Entry, site *catalog.Site) string {
	if !site.Enterprise {
		return catalog.Default
	}
	return cmp.Or(want.Namespace, catalog.Default)
}

func (entryBinder) sees(b *EntryBinding, site *catalog.Site) bool {
	kindRead := site.Readable() && slices.Contains(site.EntryKinds, b.Want.Kind)
	cannotBeHidden := site.Visibility == catalog.Full || len(b.Matches) > 0
	return kindRead && cannotBeHidden
}

func (entryBinder) mayBeMisplaced(want *spec.Entry, namesake *catalog.Entry, owners []*spec.Entry) bool {
	if want.Namespace == allNamespaces {
		return false
	}
	// Each partition has its own proxy-defaults, and another's is not this one.
	onePerPartition := configentry.KindNamed(want.Kind).FixedName != ""
	isAnothers := onePerPartition && cmp.Or(want.Partition, namesake.Partition) != namesake.Partition
	return len(owners) == 0 && !isAnothers
}

// CompareEntry compares an entry in a site with what a spec expects of it.
func CompareEntry(want *spec.Entry, have *catalog.Entry, site *catalog.Site) []catalog.FieldChange {
	return configentry.Drift(want.Entry, want.Leeway, have, site.Enterprise)
}

// isForAbsentGateway reports the entry of a job's gateway that does not run here. The job may be retired, or not deployed yet.
func (c *Catalog) isForAbsentGateway(want *spec.Entry) bool {
	if want.Job == nil {
		return false
	}
	isGateway := func(i *catalog.Instance) bool { return i.Kind == want.Kind && catalog.AllocationID(i.ID) != "" }
	return !slices.ContainsFunc(c.Services, func(s *Service) bool {
		return strings.EqualFold(s.Name, want.Name) && slices.ContainsFunc(s.Instances, isGateway)
	})
}
