package mesh

import (
	"cmp"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
)

// traffic is where everything in a mesh leads.
type traffic struct {
	*audit.Facts
	mesh *configentry.Mesh

	// faults are in the order in which they were found.
	faults  []*fault
	byPlace map[place]*fault
	// unjudged holds the services whose traffic leads out of sight.
	unjudged map[catalog.ServiceKey]bool
	// arrivals holds the traffic for each service that has no instance, by its name.
	arrivals map[string][]arrival
	// dialled holds the services that a chain in use starts at, passes through or ends at.
	dialled map[catalog.ServiceKey]bool

	// linked holds the terminating gateways of each service.
	linked map[catalog.ServiceKey][]catalog.ServiceKey
	// delivered holds the traffic in use that arrives, and stranded that for each peering which is broken.
	delivered []arrival
	stranded  map[peeringKey][]arrival
	// unfollowed holds the traffic for the prepared queries whose service is not known.
	unfollowed  []arrival
	reached     map[configentry.Target]outcome
	filters     filters
	secretNames map[*configentry.Routing]bool
}

var liveTraffic = audit.Shared(func(facts *audit.Facts) *traffic {
	t := follow(facts, facts.Mesh(), filters{})
	if facts.IsPlan() {
		t.noteRefusals()
	}
	return t
})

// follow sends traffic down every upstream and every entry of a mesh.
func follow(facts *audit.Facts, mesh *configentry.Mesh, known filters) *traffic {
	t := &traffic{
		Facts: facts, mesh: mesh, filters: known,
		byPlace: map[place]*fault{}, unjudged: map[catalog.ServiceKey]bool{}, arrivals: map[string][]arrival{},
		dialled: map[catalog.ServiceKey]bool{}, linked: map[catalog.ServiceKey][]catalog.ServiceKey{},
		reached: map[configentry.Target]outcome{}, secretNames: map[*configentry.Routing]bool{},
		stranded: map[peeringKey][]arrival{},
	}
	entries := mesh.Entries()
	for _, entry := range entries {
		if entry.Kind == configentry.TerminatingGateway {
			for _, to := range entry.References {
				service := t.callerFor(entry, to, false).to.ServiceKey
				t.linked[service] = append(t.linked[service], entry.Service())
			}
		}
	}
	for _, c := range t.upstreamCallers() {
		t.followChain(c)
	}
	if len(entries) > 0 {
		t.followEntries(entries)
	}
	return t
}

func (t *traffic) followEntries(entries []*configentry.Routing) {
	transparent := t.transparentSites(entries)
	started := map[catalog.ServiceKey]bool{}
	for _, entry := range entries {
		switch {
		case entry.StartsChain() && !started[entry.Service()]:
			started[entry.Service()] = true
			inUse := transparent[entry.Site()] && registryOf(t.Facts).proxies[entry.Service()] != nil
			t.followChain(t.callerFor(entry, configentry.Reference{}, inUse))
		case entry.Kind == configentry.Intentions:
			t.findServices(entry)
		case entry.Kind == configentry.ExportedServices:
			t.followExports(entry)
		case !entry.StartsChain() && configentry.KindNamed(entry.Kind).Routes:
			t.followGateway(entry)
		}
	}
}

func (t *traffic) followGateway(entry *configentry.Routing) {
	kind, gateways := gatewaysOf(entry)
	inUse := false
	for _, to := range gateways {
		c := t.callerFor(entry, to, false)
		inUse = inUse || registryOf(t.Facts).hasGateway(kind, c.to.ServiceKey)
		find := func(key catalog.ServiceKey) outcome { return t.findGateway(kind, key) }
		t.note(arrival{c, configentry.End{Target: c.to}}, t.anywhere(c.to.ServiceKey, find))
	}
	if entry.Kind == configentry.TerminatingGateway {
		t.findServices(entry)
		return
	}
	t.dialled[entry.Service()] = t.dialled[entry.Service()] || inUse
	for _, to := range entry.References {
		if to.Service != configentry.Wildcard && !to.Idle {
			t.followChain(t.callerFor(entry, to, inUse))
		}
	}
}

// findServices looks for the sources of intentions, or the services behind a terminating gateway.
func (t *traffic) findServices(entry *configentry.Routing) {
	for _, to := range entry.References {
		c := t.callerFor(entry, to, false)
		if c.to.Name == configentry.Wildcard || c.to.Namespace == configentry.Wildcard || c.to.Peer != "" {
			continue
		}
		a := arrival{c, configentry.End{Target: c.to}}
		t.note(a, t.anywhere(c.to.ServiceKey, t.findService))
		if entry.Kind == configentry.TerminatingGateway {
			t.noteArrival(a, c.to.ServiceKey)
		}
	}
}

func (t *traffic) followChain(c *caller) {
	if c.to.IsQuery {
		t.followQuery(c)
		return
	}
	chain := t.mesh.Follow(c.from.Datacenter, c.to, c.protocol)
	if c.inUse {
		t.dialled[inDatacenter(c.to.ServiceKey, c.from.Datacenter)] = true
	}
	for _, end := range chain.Ends {
		if end.Idle {
			continue
		}
		a := arrival{c, end}
		o := t.reachFor(a)
		if end.Peer == "" {
			t.noteArrival(a, end.ServiceKey)
		}
		// A router may stand for a service that does not exist, and turn away what it has no route for.
		if !end.Unmatched || o.flaw != noService {
			t.note(a, o)
		}
		if !c.inUse {
			continue
		}
		t.noteCrossing(a, o)
		if chain.Refusal == nil {
			t.note(a, t.compareProtocols(cmp.Or(c.protocol, chain.Protocol), o))
		}
		if o.flaw == noGateway {
			t.noteArrival(a, o.subject)
		}
		t.dialled[end.ServiceKey] = true
		for _, entry := range end.Via {
			t.dialled[entry.Service()] = true
		}
	}
}

func (t *traffic) reachFor(a arrival) outcome {
	if a.inUse || a.Datacenter != a.from.Datacenter {
		return t.reach(a.End)
	}
	return t.anywhere(a.ServiceKey, func(key catalog.ServiceKey) outcome {
		end := a.End
		end.ServiceKey = key
		return t.reach(end)
	})
}

// noteArrival passes over an entry that only names its own service: it is left over, unless something dials that.
func (t *traffic) noteArrival(a arrival, at catalog.ServiceKey) {
	r := registryOf(t.Facts)
	isLeftOver := !a.inUse && a.namer() != nil && a.namer().Service() == at
	isWhole := r.services[at] != nil && r.proxies[at] != nil
	if !isLeftOver && !isWhole {
		a.ServiceKey = at
		t.arrivals[at.Name] = append(t.arrivals[at.Name], a)
	}
}

func (t *traffic) note(a arrival, o outcome) {
	if o.flaw == none || o.flaw == brokenPeering {
		return
	}
	if sender, isSecret := t.secretSender(a); isSecret {
		o = outcome{flaw: unknown, subject: sender}
	}
	if o.flaw == noDatacenter {
		// No finding can be about a datacenter that is not read.
		o.subject.Scope = a.from
	}
	if o.flaw == unknown {
		t.unjudged[o.subject] = true
		return
	}
	f := t.byPlace[o.place()]
	if f == nil {
		f = &fault{outcome: o}
		t.byPlace[o.place()] = f
		t.faults = append(t.faults, f)
	}
	if o.flaw == protocolClash {
		f.outcome = o
	}
	f.arrivals = append(f.arrivals, a)
	f.inUse = f.inUse || a.inUse
}

// noteRefusals finds what Consul would refuse of this mesh, and has not taken already.
func (t *traffic) noteRefusals() {
	live := t.Present().Mesh()
	for _, entry := range t.mesh.Entries() {
		refusal, _ := t.mesh.Check(entry)
		if refusal == nil {
			continue
		}
		if applied := live.Entry(entry.Kind, entry.Service()); applied != nil {
			if earlier, _ := live.Check(applied); earlier != nil {
				continue
			}
		}
		c := t.callerFor(entry, configentry.Reference{}, t.dialled[entry.Service()])
		end := configentry.End{Target: configentry.Target{ServiceKey: refusal.Service}, Via: refusal.Via}
		t.note(arrival{c, end}, outcome{flaw: refused, subject: refusal.Service, detail: refusal.Why})
	}
}
