package audit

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

type entryName struct{ kind, name string }

// entryBinder holds the live entries by kind and name.
type entryBinder map[entryName][]*catalog.Entry

func (facts *Facts) bindEntries() {
	if len(facts.Specs.Entries) == 0 {
		return
	}
	live := make(entryBinder, len(facts.Snapshot.Entries))
	for key, entry := range facts.Snapshot.Entries {
		if facts.Snapshot.Coverage.Read(key.Scope) {
			name := entryName{key.Kind, key.Name}
			live[name] = append(live[name], entry)
		}
	}
	facts.ExpectedEntries, _ = bind(facts.Snapshot.Coverage, facts.Specs.Entries, binder[*spec.Entry, *catalog.Entry](live))
	for _, b := range facts.ExpectedEntries {
		if (len(b.Matches) == 0 || b.WrongNamespace) && mayBeUnscanned(b) {
			*b = EntryBinding{Want: b.Want}
		}
	}
}

// mayBeUnscanned reports an entry that names no namespace, where the default one was left out of the scan, and
// intentions for all namespaces, which are listed in none.
func mayBeUnscanned(b *EntryBinding) bool {
	return slices.ContainsFunc(b.Sites, func(site *catalog.Site) bool {
		lacksDefault := len(site.Namespaces) > 0 && !slices.Contains(site.Namespaces, catalog.Default)
		return site.Enterprise && b.Want.Namespace == "*" || b.Want.Namespace == "" && lacksDefault
	})
}

func (entryBinder) wantedScope(want *spec.Entry) catalog.Scope { return want.Scope }

func (entryBinder) liveScope(entry *catalog.Entry) catalog.Scope { return entry.Scope }

func (live entryBinder) named(want *spec.Entry) []*catalog.Entry {
	return live[entryName{want.Kind, want.Name}]
}

// choose takes one entry in each datacenter: that in the default place, or else the nearest match.
func (entryBinder) choose(want *spec.Entry, matches []*catalog.Entry) []*catalog.Entry {
	slices.SortFunc(matches, func(a, b *catalog.Entry) int {
		if order := cmp.Or(strings.Compare(a.Datacenter, b.Datacenter), offDefault(a.Scope)-offDefault(b.Scope)); order != 0 {
			return order
		}
		return cmp.Or(len(CompareEntry(want, a))-len(CompareEntry(want, b)), a.Compare(b.EntryKey))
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
	return kindRead && (site.Visibility == catalog.Full || len(b.Matches) > 0)
}

func (entryBinder) mayBeMisplaced(want *spec.Entry, namesake *catalog.Entry, owners []*spec.Entry) bool {
	// Each partition has its own proxy-defaults, and another's is not this one.
	onePerPartition := configentry.KindNamed(want.Kind).FixedName != ""
	return len(owners) == 0 && (!onePerPartition || cmp.Or(want.Partition, namesake.Partition) == namesake.Partition)
}

// CompareEntry compares an entry with what a spec expects of it.
func CompareEntry(want *spec.Entry, have *catalog.Entry) []catalog.FieldChange {
	return WithoutPaths(configentry.Compare(want.Entry, have), want.Ignore)
}

// WithoutPaths drops the changes at or below some paths.
func WithoutPaths(changes []catalog.FieldChange, paths []string) []catalog.FieldChange {
	return slices.DeleteFunc(changes, func(change catalog.FieldChange) bool {
		return slices.ContainsFunc(paths, func(path string) bool { return configentry.Within(change.Field, path) })
	})
}
