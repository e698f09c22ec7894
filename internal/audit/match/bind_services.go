package match

import (
	"index/suffixarray"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// ServiceBinding is an expected service, and what the catalog holds for it.
type ServiceBinding struct {
	*Binding[*spec.Service, *Service]
	// Slots are its slots, in its matches, that hold an instance which it selects.
	Slots []*Slot
}

// Key names the service for a finding about its absence.
func (b *ServiceBinding) Key() catalog.ServiceKey {
	return catalog.ServiceKey{Scope: b.Scope, Name: b.Want.Name.String()}
}

// Absent reports whether it is required, and the snapshot has no instance of it.
func (b *ServiceBinding) Absent() bool {
	return len(b.Sites) > 0 && len(b.Slots) == 0 && b.Want.Count.Min > 0
}

// bindServices reuses what was worked out for the services that are as they were in an earlier run.
func (c *Catalog) bindServices(wanted []*spec.Service, earlier *Catalog) {
	bindings, owners := bind(c.snapshot.Coverage, wanted, binder[*spec.Service, *Service](&serviceBinder{Catalog: c}))
	bindingOf := make(map[*spec.Service]*ServiceBinding, len(bindings))
	for _, b := range bindings {
		bindingOf[b.Want] = &ServiceBinding{Binding: b}
		c.ExpectedServices = append(c.ExpectedServices, bindingOf[b.Want])
	}
	var changed []*Service
	for _, s := range c.Services {
		s.Expected = owners[s]
		old := earlier.Service(s.ServiceKey)
		if old != nil && catalog.SameList(old.Instances, s.Instances) && slices.Equal(old.Expected, s.Expected) {
			s.Slots = old.Slots
			s.IsAsBefore = true
		} else {
			changed = append(changed, s)
		}
	}
	assignAll(changed)
	for _, s := range c.Services {
		for _, slot := range s.Slots {
			if !slot.Selects {
				continue
			}
			for _, e := range slot.Alternatives {
				bindingOf[e].Slots = append(bindingOf[e].Slots, slot)
			}
		}
	}
}

// serviceBinder builds each of its indexes when it is first needed.
type serviceBinder struct {
	*Catalog
	byName map[string][]*Service
	byID   map[string][]*Service
	// names finds the services whose name holds a text, and starts gives where each one's is in it.
	names  *suffixarray.Index
	starts []int
}

func (*serviceBinder) wantedScope(e *spec.Service) catalog.Scope { return e.Scope }

func (*serviceBinder) liveScope(s *Service) catalog.Scope { return s.Scope }

// choose prefers the exact spelling. Consul ignores the case of a name, so another will do if there is no better.
func (*serviceBinder) choose(e *spec.Service, matches []*Service) []*Service {
	exact := func(s *Service) bool { return e.Name.Match(s.Name) }
	if !slices.ContainsFunc(matches, exact) {
		return matches
	}
	return slices.DeleteFunc(matches, func(s *Service) bool { return !exact(s) })
}

func (*serviceBinder) namespace(e *spec.Service, site *catalog.Site) string {
	switch {
	case e.Scope.Namespace != "":
		return e.Scope.Namespace
	case len(site.Namespaces) > 0:
		return site.Namespaces[0]
	}
	return catalog.Default
}

func (b *serviceBinder) sees(binding *Binding[*spec.Service, *Service], site *catalog.Site) bool {
	if site.Visibility == catalog.Full {
		return true
	}
	// A read by name verifies one namespace, and the service may be in any.
	if site.Enterprise && binding.Want.Scope.Namespace == "" && len(site.Namespaces) != 1 {
		return false
	}
	key := catalog.ServiceKey{Scope: site.Scope(), Name: binding.Want.Name.String()}
	key.Namespace = catalog.Default
	if site.Enterprise {
		key.Namespace = binding.Scope.Namespace
	}
	return b.snapshot.Coverage.SeesService(key)
}

func (*serviceBinder) mayBeMisplaced(e *spec.Service, namesake *Service, owners []*spec.Service) bool {
	return !slices.ContainsFunc(owners, func(owner *spec.Service) bool {
		return owner.Origin == e.Origin && owner.Scope.Admits(namesake.Scope)
	})
}

func (b *serviceBinder) named(e *spec.Service) []*Service {
	if e.Name.Known() {
		return b.withName(e.Name.String())
	}
	candidates := b.Services
	if e.ID != nil && e.ID.Known() {
		candidates = b.withInstance(e.ID.String())
	} else if !e.Name.Vacuous() {
		candidates = b.containing(e.Name.Pieces())
	}
	var named []*Service
	for _, s := range candidates {
		if e.Name.Match(s.Name) && slices.ContainsFunc(s.Instances, func(i *catalog.Instance) bool { return selects(e, i) }) {
			named = append(named, s)
		}
	}
	return named
}

func (b *serviceBinder) withName(name string) []*Service {
	if b.byName == nil {
		b.byName = make(map[string][]*Service, len(b.Services))
		for _, s := range b.Services {
			lower := strings.ToLower(s.Name)
			b.byName[lower] = append(b.byName[lower], s)
		}
	}
	return b.byName[strings.ToLower(name)]
}

// containing gives, in order, the services whose name holds the rarest of some texts.
func (b *serviceBinder) containing(texts []string) []*Service {
	if b.names == nil {
		var all []byte
		for _, s := range b.Services {
			b.starts = append(b.starts, len(all))
			all = append(append(all, s.Name...), 0)
		}
		b.names = suffixarray.New(all)
	}
	// The limit doubles, so that a text which every name holds is not listed in full beside a rare one.
	for limit := 8; ; limit *= 2 {
		for _, text := range texts {
			offsets := b.names.Lookup([]byte(text), limit)
			if text == "" || len(offsets) == limit {
				continue
			}
			slices.Sort(offsets)
			var services []*Service
			for _, offset := range offsets {
				after, _ := slices.BinarySearch(b.starts, offset+1)
				services = append(services, b.Services[after-1])
			}
			return slices.Compact(services)
		}
	}
}

func (b *serviceBinder) withInstance(id string) []*Service {
	if b.byID == nil {
		b.byID = map[string][]*Service{}
		for _, s := range b.Services {
			for _, i := range s.Instances {
				if list := b.byID[i.ID]; len(list) == 0 || list[len(list)-1] != s {
					b.byID[i.ID] = append(list, s)
				}
			}
		}
	}
	return b.byID[id]
}

// selects reports whether an expectation is meant for the instance, whether or not that is as expected.
func selects(e *spec.Service, i *catalog.Instance) bool {
	if e.Node != "" && !strings.EqualFold(e.Node, i.Node) {
		return false
	}
	return e.ID == nil || e.ID.Match(i.ID)
}
