package churn

import (
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// This file makes the comparison of Nomad's periodic sync. That covers a service's kind, name, address, port, tags, meta,
// weights and tagged addresses, and its sidecar's tags and upstreams. A difference that someone has written is drift, which
// the sync repairs. One that Consul itself brings about comes back, and is a loop.

const (
	everySync = "every 30 s"
	// afterAntiEntropy is for what an agent learns from its servers, about once a minute.
	afterAntiEntropy = "every 70 to 100 s"
)

// loopCause is one way in which a registration never stays as Nomad sent it.
type loopCause struct {
	field string
	// describe is called once for each finding, and not for each instance.
	describe func() loopWords
}

type loopWords struct {
	period, why, advice string
	holds               catalog.Value
	source              finding.Source
}

func fixedCause(field string, words loopWords) loopCause {
	return loopCause{field, func() loopWords { return words }}
}

// predictedLoop is a cause, with the instances of one service that it has Nomad register again.
type predictedLoop struct {
	loopCause
	instances []*catalog.Instance
	sidecar   catalog.ServiceKey
}

type loopID struct {
	catalog.ServiceKey
	field string
}

type prediction struct {
	loops []*predictedLoop
	// unjudged lists the services with a sidecar that has upstreams, and for which no job was read.
	unjudged []catalog.ServiceKey
	byID     map[loopID]*predictedLoop
	last     judgedSidecar
}

// judgedSidecar spares the sidecars of one job, which mostly share their upstreams, from being judged one by one.
type judgedSidecar struct {
	slot    *match.Slot
	sidecar *catalog.Instance
	causes  []loopCause
}

func (j judgedSidecar) isAlike(slot *match.Slot, sidecar *catalog.Instance) bool {
	if j.slot != slot {
		return false
	}
	a, b := j.sidecar.Proxy.Upstreams, sidecar.Proxy.Upstreams
	return len(a) > 0 && len(a) == len(b) && &a[0] == &b[0]
}

var predictLoops = audit.Shared(func(facts *audit.Facts) *prediction {
	p := &prediction{byID: map[loopID]*predictedLoop{}}
	for _, s := range facts.Services {
		var jobs map[*catalog.Instance]*match.Slot
		for _, i := range s.Instances {
			switch {
			case i.Proxy == nil && !i.VirtualAddress, !audit.IsNomadTask(i.ID):
			case facts.Snapshot.Nodes[i.NodeKey()].AgentFailed():
			case audit.IsSidecar(i):
				if jobs == nil {
					jobs = jobSlots(s)
				}
				p.addSidecar(facts, s, i, jobs[i])
			case i.VirtualAddress:
				p.add(virtualAddress, i, catalog.ServiceKey{})
			}
		}
	}
	return p
})

var virtualAddress = fixedCause("tagged_addresses", loopWords{
	period: afterAntiEntropy, holds: catalog.List([]string{"consul-virtual"}),
	why:    "Consul adds a virtual IP to its tagged addresses",
	advice: "No edit of the job is known to stop it. It happens to every service with connect.native and to a terminating gateway. Waive it.",
})

// jobSlots gives each instance's slot among the expectations of live Nomad, or else among those of the job files.
func jobSlots(s *match.Service) map[*catalog.Instance]*match.Slot {
	slots := make(map[*catalog.Instance]*match.Slot, len(s.Instances))
	for _, slot := range s.Slots {
		want := slot.Alternatives[0]
		for _, i := range slot.Instances {
			isPreferred := slots[i] == nil || want.Origin == spec.NomadLive
			if want.Job != nil && want.Proxy != nil && want.Origin != spec.Wanted && isPreferred {
				slots[i] = slot
			}
		}
	}
	return slots
}

func (p *prediction) addSidecar(facts *audit.Facts, s *match.Service, sidecar *catalog.Instance, slot *match.Slot) {
	var causes []loopCause
	switch key := audit.DestinationKey(sidecar); {
	case slot != nil && p.last.isAlike(slot, sidecar):
		causes = p.last.causes
	case slot != nil:
		causes = slices.Clip(commonCauses(facts, slot.Alternatives, sidecar))
		p.last = judgedSidecar{slot, sidecar, causes}
	case len(sidecar.Proxy.Upstreams) > 0 && !slices.Contains(p.unjudged[max(len(p.unjudged)-1, 0):], key):
		p.unjudged = append(p.unjudged, key)
	}
	if sidecar.Proxy.CentralUpstreams > 0 {
		causes = append(causes, addedUpstreams)
	}
	if len(causes) == 0 {
		return
	}
	// Nomad registers the service, and its agent derives the sidecar.
	if service := facts.DestinationOf(sidecar); service != nil {
		for _, cause := range causes {
			p.add(cause, service, s.ServiceKey)
		}
	}
}

func (p *prediction) add(cause loopCause, i *catalog.Instance, sidecar catalog.ServiceKey) {
	id := loopID{i.ServiceKey(), cause.field}
	loop := p.byID[id]
	if loop == nil {
		loop = &predictedLoop{loopCause: cause, sidecar: sidecar}
		p.byID[id] = loop
		p.loops = append(p.loops, loop)
	}
	loop.instances = append(loop.instances, i)
}

// countOn counts the instances on a node that are in any loop.
func (p *prediction) countOn(node catalog.NodeKey) int {
	looping := map[*catalog.Instance]bool{}
	for _, loop := range p.loops {
		for _, i := range loop.instances {
			if i.NodeKey() == node {
				looping[i] = true
			}
		}
	}
	return len(looping)
}

var addedUpstreams = fixedCause(catalog.FieldUpstreams, loopWords{
	period: everySync, why: "Consul adds upstreams from config entries to its transparent proxy",
	advice: "No edit of the job stops it. Consul adds them for a mesh gateway mode in proxy-defaults or in the service's " +
		"service-defaults, and for UpstreamConfig there. Take those out if you can do without them, or waive it.",
})

// commonCauses gives those that hold whichever of some versions of a job the sidecar runs.
func commonCauses(facts *audit.Facts, versions []*spec.Service, sidecar *catalog.Instance) []loopCause {
	causes := causesIn(facts, versions[0], sidecar)
	for _, want := range versions[1:] {
		others := causesIn(facts, want, sidecar)
		causes = slices.DeleteFunc(causes, func(c loopCause) bool {
			return !slices.ContainsFunc(others, func(other loopCause) bool { return other.field == c.field })
		})
	}
	return causes
}
