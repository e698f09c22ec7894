package owner

import (
	"slices"

	"consul-auditor/internal/catalog"
)

// index holds records by the service's name first, as a spec or a finding may leave part of its scope open.
// Each list is in the order of its scopes. It mostly has one item, for which a map would take a kilobyte.
type index map[string][]scoped

type scoped struct {
	catalog.Scope
	Record
}

func (x index) find(key catalog.ServiceKey) (at int, found bool) {
	return slices.BinarySearchFunc(x[key.Name], key.Scope, scoped.Compare)
}

func (x index) get(key catalog.ServiceKey) Record {
	if at, found := x.find(key); found {
		return x[key.Name][at].Record
	}
	return Record{}
}

// put removes the service if the record has no owner.
func (x index) put(key catalog.ServiceKey, record Record) {
	list := x[key.Name]
	at, found := x.find(key)
	switch {
	case found && record.Owner != "":
		list[at].Record = record
	case record.Owner != "":
		x[key.Name] = slices.Insert(list, at, scoped{key.Scope, record})
	case found && len(list) > 1:
		x[key.Name] = slices.Delete(list, at, at+1)
	case found:
		delete(x, key.Name)
	}
}

// ownerOf takes the service's own scope, or else the first that may be meant.
func (x index) ownerOf(key catalog.ServiceKey) string {
	if record := x.get(key); record.Owner != "" {
		return record.Owner
	}
	for _, s := range x[key.Name] {
		if key.Admits(s.Scope) || s.Admits(key.Scope) {
			return s.Owner
		}
	}
	return ""
}

// isNamedNow reports whether a service that is there has the owner.
func (x index) isNamedNow(owner string) bool {
	for _, scopes := range x {
		if slices.ContainsFunc(scopes, func(s scoped) bool { return s.Owner == owner && s.GoneAt.IsZero() }) {
			return true
		}
	}
	return false
}
