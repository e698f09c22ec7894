package audit

import (
	"index/suffixarray"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// claim is an expected service, and what the catalog holds for it.
type claim struct {
	*spec.Service
	// sites are those in which it may live. With none, it is outside the scan.
	sites []*catalog.Site
	// homes are the live services that it names, and strayed is true if they are in another namespace or partition.
	homes   []*service
	strayed bool
	// slots are its slots in those homes that hold an instance which it claims.
	slots []*slot
}

// binder finds the live services that expectations name.
type binder struct {
	*pass
	byName map[string][]*service
	byID   map[string][]*service
	// names finds the services whose name holds a text, and starts gives where each one's is in it.
	names  *suffixarray.Index
	starts []int
}

// bind ties each expectation to its services, and reuses what was worked out for services that are as they were.
func (p *pass) bind(earlier map[catalog.ServiceKey]*service) {
	b := binder{pass: p, byName: make(map[string][]*service, len(p.Snapshot.Services))}
	p.byKey = make(map[catalog.ServiceKey]*service, len(p.Snapshot.Services))
	for key, instances := range p.Snapshot.Services {
		if p.Snapshot.Coverage.Read(key.Scope) {
			p.services = append(p.services, &service{ServiceKey: key, instances: instances})
		}
	}
	slices.SortFunc(p.services, func(a, b *service) int { return a.Compare(b.ServiceKey) })
	for _, s := range p.services {
		name := strings.ToLower(s.Name)
		p.byKey[s.ServiceKey], b.byName[name] = s, append(b.byName[name], s)
	}
	claims := make(map[*spec.Service]*claim, len(p.Specs.Services))
	for _, e := range p.Specs.Services {
		c := &claim{Service: e, sites: p.sitesFor(e.Scope)}
		p.claims, claims[e] = append(p.claims, c), c
		b.settle(c, func(s *service) bool { return livesIn(e.Scope, s.Scope) })
	}
	for _, c := range p.claims {
		if len(c.homes) == 0 && len(c.sites) > 0 && (c.Scope.Namespace != "" || c.Scope.Partition != "") {
			b.settle(c, func(s *service) bool { return b.strayedTo(c, s) })
			c.strayed = len(c.homes) > 0
		}
	}
	for _, s := range p.services {
		if old := earlier[s.ServiceKey]; old != nil && catalog.SameList(old.instances, s.instances) && slices.Equal(old.expected, s.expected) {
			*s = *old
		} else {
			s.slots = assign(s)
		}
		for _, slot := range s.slots {
			for _, e := range slot.alternatives {
				if slot.claimed {
					claims[e].slots = append(claims[e].slots, slot)
				}
			}
		}
	}
}

func (p *pass) sitesFor(want catalog.Scope) (sites []*catalog.Site) {
	for at := range p.Snapshot.Coverage.Sites {
		z := &p.Snapshot.Coverage.Sites[at]
		// Community Edition ignores a partition, so what was meant for one is looked for in its only one.
		if fits(want.Datacenter, z.Datacenter) && (fits(want.Partition, z.Partition) || !z.Enterprise) &&
			z.Holds(catalog.Scope{Datacenter: z.Datacenter, Partition: z.Partition, Namespace: want.Namespace}) {
			sites = append(sites, z)
		}
	}
	return sites
}

func fits(want, have string) bool { return want == "" || want == have }

func livesIn(want, have catalog.Scope) bool {
	return fits(want.Datacenter, have.Datacenter) && fits(want.Partition, have.Partition) && fits(want.Namespace, have.Namespace)
}

// strayedTo reports whether a service elsewhere is the one that is absent from where the claim wants it.
func (b *binder) strayedTo(c *claim, s *service) bool {
	if !fits(c.Scope.Datacenter, s.Datacenter) {
		return false
	}
	if !b.Snapshot.Coverage.Site(s.Scope).Enterprise {
		return true
	}
	ownedThere := slices.ContainsFunc(s.expected, func(e *spec.Service) bool { return e.Origin == c.Origin && livesIn(e.Scope, s.Scope) })
	return !ownedThere && b.surelySeen(c)
}

func (b *binder) settle(c *claim, accepts func(*service) bool) {
	for _, s := range b.named(c.Service) {
		if accepts(s) {
			c.homes = append(c.homes, s)
		}
	}
	// Consul ignores the case of a name, so another spelling will do if there is no better.
	exact := func(s *service) bool { return c.Name.Match(s.Name) }
	if slices.ContainsFunc(c.homes, exact) {
		c.homes = slices.DeleteFunc(c.homes, func(s *service) bool { return !exact(s) })
	}
	for _, s := range c.homes {
		s.expected = append(s.expected, c.Service)
	}
}

func (b *binder) named(e *spec.Service) (named []*service) {
	if e.Name.Known() {
		return b.byName[strings.ToLower(e.Name.String())]
	}
	candidates := b.services
	if e.ID != nil && e.ID.Known() {
		candidates = b.holding(e.ID.String())
	} else if !e.Name.Vacuous() {
		candidates = b.containing(e.Name.Pieces())
	}
	for _, s := range candidates {
		if e.Name.Match(s.Name) && slices.ContainsFunc(s.instances, func(i *catalog.Instance) bool { return claims(e, i) }) {
			named = append(named, s)
		}
	}
	return named
}

// containing gives, in order, the services whose name holds the rarest of some texts.
func (b *binder) containing(texts []string) (services []*service) {
	if b.names == nil {
		var all []byte
		for _, s := range b.services {
			b.starts = append(b.starts, len(all))
			all = append(append(all, s.Name...), 0)
		}
		b.names = suffixarray.New(all)
	}
	// The limit doubles, so that a text which every name holds is not listed in full beside a rare one.
	for limit := 8; ; limit *= 2 {
		for _, text := range texts {
			if offsets := b.names.Lookup([]byte(text), limit); text != "" && len(offsets) < limit {
				slices.Sort(offsets)
				for _, offset := range offsets {
					after, _ := slices.BinarySearch(b.starts, offset+1)
					services = append(services, b.services[after-1])
				}
				return slices.Compact(services)
			}
		}
	}
}

func (b *binder) holding(id string) []*service {
	if b.byID == nil {
		b.byID = map[string][]*service{}
		for _, s := range b.services {
			for _, i := range s.instances {
				if list := b.byID[i.ID]; len(list) == 0 || list[len(list)-1] != s {
					b.byID[i.ID] = append(list, s)
				}
			}
		}
	}
	return b.byID[id]
}

func claims(e *spec.Service, i *catalog.Instance) bool {
	return (e.Node == "" || strings.EqualFold(e.Node, i.Node)) && (e.ID == nil || e.ID.Match(i.ID))
}

// place is where a finding about the claim's absence belongs. Parts that could be several stay empty.
func (c *claim) place() catalog.ServiceKey {
	first := c.sites[0]
	key := catalog.ServiceKey{Scope: catalog.Scope{Datacenter: first.Datacenter, Partition: first.Partition, Namespace: c.Scope.Namespace}, Name: c.Name.String()}
	for _, z := range c.sites {
		if z.Datacenter != first.Datacenter {
			key.Datacenter = ""
		}
		if z.Partition != first.Partition {
			key.Partition = ""
		}
	}
	if key.Namespace == "" {
		key.Namespace = catalog.Default
		if len(first.Namespaces) > 0 {
			key.Namespace = first.Namespaces[0]
		}
	}
	return key
}

// unsure lists the sites in which instances of the claim may be out of sight.
func (p *pass) unsure(c *claim) (sites []*catalog.Site) {
	for _, z := range c.sites {
		key := c.place()
		key.Datacenter, key.Partition = z.Datacenter, z.Partition
		if !z.Enterprise {
			key.Namespace = catalog.Default
		}
		// Only the one namespace was verified, and the claim may be in any.
		anywhere := z.Enterprise && c.Scope.Namespace == "" && len(z.Namespaces) != 1
		if z.Visibility != catalog.Full && (anywhere || !p.Snapshot.Coverage.SeesService(key)) {
			sites = append(sites, z)
		}
	}
	return sites
}

func (p *pass) surelySeen(c *claim) bool { return len(p.unsure(c)) == 0 }
