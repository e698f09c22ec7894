// Package match ties specs to the catalog. It binds each expectation to the services, config entries or nodes that it names,
// assigns each instance to the expectation that fits it best, and compares the two. It is pure.
package match

import (
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// Catalog is the live catalog, with what the specs say of each part.
type Catalog struct {
	// Services holds the services of every site that was read, sorted.
	Services []*Service
	// These hold what became of each expectation, in the order of the specs.
	ExpectedServices []*ServiceBinding
	ExpectedEntries  []*EntryBinding
	ExpectedNodes    []*NodeBinding

	snapshot *catalog.Snapshot
	byKey    map[catalog.ServiceKey]*Service
}

// Service is a live service and what the specs say of it.
type Service struct {
	catalog.ServiceKey
	Instances []*catalog.Instance
	// Expected holds the expectations that name this service.
	Expected []*spec.Service
	Slots    []*Slot
	// IsAsBefore is true if its instances and expectations are those that it had in the earlier audit.
	IsAsBefore bool
}

// ListServices gives the catalog with nothing bound to it yet.
func ListServices(snapshot *catalog.Snapshot) *Catalog {
	c := &Catalog{snapshot: snapshot, byKey: make(map[catalog.ServiceKey]*Service, len(snapshot.Services))}
	for key, instances := range snapshot.Services {
		if snapshot.Coverage.Read(key.Scope) {
			c.byKey[key] = &Service{ServiceKey: key, Instances: instances}
			c.Services = append(c.Services, c.byKey[key])
		}
	}
	slices.SortFunc(c.Services, func(a, b *Service) int { return a.Compare(b.ServiceKey) })
	return c
}

// Bind ties each expectation to what it names. It compares only the services that differ from those of earlier, which may be nil.
func (c *Catalog) Bind(specs *spec.Set, earlier *Catalog) {
	c.bindServices(specs.Services, earlier)
	c.bindEntries(slices.DeleteFunc(slices.Clone(specs.Entries), c.isForAbsentGateway))
	c.bindNodes(specs.Nodes)
}

// Service gives a live service of a site that was read, or nil.
func (c *Catalog) Service(key catalog.ServiceKey) *Service {
	if c == nil {
		return nil
	}
	return c.byKey[key]
}
