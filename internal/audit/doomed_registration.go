package audit

import (
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

var doomedRegistrationRule = Rule{
	ID: doomedRegistrationID, Severity: finding.Error, Basis: OnCatalog,
	Summary: "A catalog-API registration sits on a node whose agent will remove it",
	Explanation: `An agent owns its node. Every minute or two, anti-entropy removes whatever is on the node and was not registered through the agent. Terraform's consul_service and the consul-k8s catalog sync write straight to the catalog, so what they put on an agent's node vanishes, and comes back when they next run.

The rule knows those writers by their meta. The flapping and the missing service that follow are folded into this finding. It stays silent about nodes without an agent, a node whose agent has failed, and an instance that has been seen to last 20 minutes, which only carries the same meta.

Register through the agent, or on a node name that no agent uses.`,
	whole: findDoomedRegistrations,
}

// outlivesAntiEntropy is longer than the time between an agent's full syncs, even in the largest cluster.
const outlivesAntiEntropy = 20 * time.Minute

func findDoomedRegistrations(p *pass, _ RuleSettings) []finding.Finding {
	// An instance that flaps is doomed also while it is away.
	flapping := map[trailKey]*flapper{}
	var doomed []*trail
	for _, g := range p.flapGroups() {
		for _, f := range g.flappers {
			if last := f.last(); g.cause == againstAntiEntropy && last.Writer.ViaCatalogAPI() && p.Snapshot.Nodes[last.NodeKey()].HasAgent() {
				flapping[f.trailKey], doomed = f, append(doomed, f.trail)
			}
		}
	}
	for _, t := range p.history().instances {
		if t.last().Mechanism == catalog.AntiEntropy && flapping[t.trailKey] == nil && p.stillExpected(t) {
			doomed = append(doomed, t)
		}
	}
	for _, s := range p.services {
		for _, i := range p.pastTheirAgents(s) {
			if key := (trailKey{ServiceKey: s.ServiceKey, node: i.Node, id: i.ID}); flapping[key] == nil && !p.hasLasted(key) {
				sighting := &catalog.Change{Scope: i.Scope, Node: i.Node, Writer: p.Snapshot.Writer(i)}
				doomed = append(doomed, &trail{key, []*catalog.Change{sighting}})
			}
		}
	}

	var found []finding.Finding
	crowded := p.crowdedNodes(doomed)
	for _, same := range groupInOrder(doomed, func(t *trail) trailKey {
		if crowded[t] {
			return nodeTrailKey(t.last().NodeKey())
		}
		return trailKey{ServiceKey: t.ServiceKey}
	}) {
		f := aboutTrails(same)
		if crowded[same[0]] {
			moveToNode(&f, same[0].last().NodeKey())
		}
		id := idUnder(doomedRegistrationID, f)
		var nodes, services []string
		var flappers []*flapper
		for _, t := range same {
			p.blame(doomedRegistrationID, id, t.last().NodeKey(), t.id)
			if crowded[t] {
				p.hold(idUnder(doomedRegistrationID, finding.Finding{Scope: t.Scope, Service: t.Name}))
			}
			if nodes, services = append(nodes, t.node), append(services, t.Name); flapping[t.trailKey] != nil {
				flappers = append(flappers, flapping[t.trailKey])
			}
		}
		f.Count, f.Cause, f.Advice = len(same), againstAntiEntropy.name, againstAntiEntropy.advice
		f.Message = fmt.Sprintf("the catalog API put %s on %s, whose agent removes such registrations by anti-entropy",
			firstNames(services), firstNames(nodes))
		if len(flappers) > 0 {
			count, seen := p.sayFlapping(flappers)
			f.Count, f.Message = count, f.Message+"; "+seen
		}
		found = append(found, f)
	}
	return found
}

// stillExpected reports whether a spec asks for a removed instance, which was then not removed on purpose.
func (p *pass) stillExpected(t *trail) bool {
	return p.Snapshot.Coverage.SeesService(t.ServiceKey) && p.Snapshot.Find(t.ServiceKey, t.node, t.id) == nil &&
		slices.ContainsFunc(p.Specs.Services, func(e *spec.Service) bool {
			return e.Count.Min > 0 && e.Name.Match(t.Name) && (e.Node == t.node || e.Node == "" && p.byKey[t.ServiceKey] == nil)
		})
}

// crowdedNodes marks the instances that one writer put on one node under several names. That is one mistake.
func (p *pass) crowdedNodes(doomed []*trail) map[*trail]bool {
	type origin struct {
		node   catalog.NodeKey
		writer catalog.Writer
	}
	crowded := map[*trail]bool{}
	for _, same := range groupInOrder(doomed, func(t *trail) origin { return origin{t.last().NodeKey(), t.last().Writer} }) {
		if p.toldAsNode(doomedRegistrationID, same) {
			for _, t := range same {
				crowded[t] = true
			}
		}
	}
	return crowded
}

// pastTheirAgents lists the instances that bear the marks of a catalog writer, on nodes with a running agent.
func (p *pass) pastTheirAgents(s *service) []*catalog.Instance {
	var past []*catalog.Instance
	for alike := range runsOf(s.instances, sameMetaMap) {
		if writer := catalog.WriterOf(alike[0], nil); writer != catalog.WriterTerraform && (writer != catalog.WriterK8sSync || alike[0].Meta["external-k8s-ns"] == "") {
			continue
		}
		for _, i := range alike {
			if node := p.Snapshot.Nodes[i.NodeKey()]; node.HasAgent() && !node.AgentFailed() {
				past = append(past, i)
			}
		}
	}
	return past
}

// hasLasted reports whether a live instance is known to have been there, unbroken, since a look long enough ago.
func (p *pass) hasLasted(key trailKey) bool {
	since := p.Now.Add(-outlivesAntiEntropy)
	for _, look := range slices.Backward(p.Memory.Looks) {
		if look.From.After(since) {
			continue
		}
		if look.To.Before(since) {
			since = look.To
		}
		t := p.history().byKey[key]
		return !p.history().gapSince(key.Scope, since.Add(sameMoment)) &&
			(t == nil || !slices.ContainsFunc(t.changes, func(c *catalog.Change) bool { return c.Type != catalog.Changed && c.Time.After(since) }))
	}
	return false
}
