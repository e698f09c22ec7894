package audit

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

var flappingRule = Rule{
	ID: flappingID, Severity: finding.Error, Basis: OnChanges, Threshold: churnThreshold, Window: churnWindow,
	Summary: "The same instance keeps being removed and registered again",
	Explanation: `Fires when one instance ID has been removed and has come back as many times as the threshold within the window. A removal with its return is one event. Separate scans add up, because a new CreateIndex proves a return that nobody watched. The count is a lower bound.

Where the evidence allows, the finding names the likely cause: two Nomad clients on one agent, two agents with one node name or ID, anti-entropy against a catalog writer, two catalog syncs, a node that keeps leaving, or a restart loop. Instances that flap together are one finding.

It stays silent about batch jobs, anything in maintenance, and an instance that stays away for more than three minutes each time, as scheduled work does. A deploy that keeps its IDs is one event for each instance: if you deploy that way several times an hour, raise the threshold.`,
	whole: findFlapping,
}

// longAbsence tells work that runs on a schedule, or was scaled down for a while, from a flap.
const longAbsence = 3 * time.Minute

// flapper is an instance or a node with its returns in the window.
type flapper struct {
	*trail
	// removals has the removal before each return, or nil where only the new CreateIndex was seen.
	returns, removals []*catalog.Change
}

func (f *flapper) lastReturn() *catalog.Change { return f.returns[len(f.returns)-1] }

// flapGroup is what flaps for one cause, and so is one finding.
type flapGroup struct {
	cause    flapCause
	flappers []*flapper
	// node is set where the finding is about a node. names then holds each name that the node has had.
	node  catalog.NodeKey
	names []string
	// renames are the node's returns to an earlier name, where they alone reach the threshold.
	renames []*catalog.Change
}

func flapsOf(t *trail, start time.Time) *flapper {
	f := &flapper{trail: t}
	var removal *catalog.Change
	for _, c := range t.from(start) {
		if c.Type == catalog.Deregistered {
			removal = c
			continue
		}
		returned := c.Type == catalog.Recreated
		if c.Type == catalog.Registered && removal != nil && removal.Health != catalog.Maintenance {
			returned = earliestTime(c).Sub(removal.Time) <= longAbsence || removal.Mechanism == catalog.AntiEntropy
		}
		if returned && c.Health != catalog.Maintenance {
			f.returns, f.removals = append(f.returns, c), append(f.removals, removal)
		}
		removal = nil
	}
	return f
}

// flapGroups finds what flaps, and why. The rules that name a cause of flapping share it.
func (p *pass) flapGroups() []*flapGroup {
	h := p.history()
	if h.flapping != nil {
		return h.flapping
	}
	set := p.churnSettings(flappingID)
	start, kindOf := p.Now.Add(-set.Window), p.jobKinds()
	var flappers []*flapper
	for _, t := range h.instances {
		if len(t.changes) < set.Threshold {
			continue
		}
		if f := flapsOf(t, start); len(f.returns) >= set.Threshold && kindOf(t) != batchJob && !p.inMaintenance(t) {
			flappers = append(flappers, f)
		}
	}
	groups, flappers := p.renamedNodes(flappers, start, set.Threshold)
	var loose []*flapGroup
	for _, onNode := range groupInOrder(flappers, func(f *flapper) catalog.NodeKey { return f.last().NodeKey() }) {
		for _, g := range p.diagnose(onNode, start) {
			if g.cause.ofNode || p.toldAsNode(flappingID, flapperTrails(g.flappers)) {
				g.node = onNode[0].last().NodeKey()
				g.names = []string{g.node.Name}
				groups = append(groups, g)
			} else {
				loose = append(loose, g)
			}
		}
	}
	groups = append(groups, loose...)
	h.flapping = []*flapGroup{}
	for _, same := range groupInOrder(groups, (*flapGroup).subject) {
		h.flapping = append(h.flapping, joinFlapGroups(same))
	}
	return h.flapping
}

// toldAsNode reports whether a finding on some instances of one node is best made the node's: they are of several
// services, or were when it was opened.
func (p *pass) toldAsNode(rule string, trails []*trail) bool {
	first := trails[0]
	var f finding.Finding
	moveToNode(&f, first.last().NodeKey())
	return slices.Contains(p.Memory.Open[idUnder(rule, f)].Instances, finding.Instance{Node: first.node, ID: first.id}) ||
		slices.ContainsFunc(trails, func(t *trail) bool {
			return withoutSidecar(t.Name) != withoutSidecar(first.Name) || t.Scope != first.Scope
		})
}

// subject names the node, or else the service, that the group's finding is about. A sidecar goes with its service.
func (g *flapGroup) subject() trailKey {
	if g.node.Name != "" {
		return nodeTrailKey(g.node)
	}
	return trailKey{ServiceKey: catalog.ServiceKey{Scope: g.flappers[0].Scope, Name: withoutSidecar(g.flappers[0].Name)}}
}

// joinFlapGroups makes one group of several with one subject, under the cause of the largest that has one.
func joinFlapGroups(groups []*flapGroup) *flapGroup {
	joined := *slices.MaxFunc(groups, func(a, b *flapGroup) int {
		return cmp.Or(min(len(a.cause.name), 1)-min(len(b.cause.name), 1), len(a.flappers)-len(b.flappers))
	})
	joined.flappers = nil
	for _, g := range groups {
		joined.flappers = append(joined.flappers, g.flappers...)
	}
	slices.SortStableFunc(joined.flappers, func(a, b *flapper) int { return a.Compare(b.ServiceKey) })
	return &joined
}

func findFlapping(p *pass, _ RuleSettings) []finding.Finding {
	var found []finding.Finding
	for _, g := range p.flapGroups() {
		f := finding.Finding{Writer: catalog.WriterAgent}
		if len(g.flappers) > 0 {
			f = aboutTrails(flapperTrails(g.flappers))
		}
		if g.node.Name != "" {
			moveToNode(&f, g.node)
		}
		f.Count, f.Message = p.sayFlapping(g.flappers)
		if len(g.renames) > 0 {
			var renames tally
			renames.add(g.renames)
			f.Count, f.Message = renames.count, "the node went back to an earlier name "+renames.say(p.Now)+", losing its services each time"
		}
		f.Cause, f.Advice = g.cause.name, g.cause.advice
		if f.Cause != "" {
			f.Message += "; likely cause: " + f.Cause
		}
		if len(g.names) > 1 {
			f.Message += "; the names are " + firstNames(g.names)
		}

		id := idUnder(flappingID, f)
		for _, o := range g.flappers {
			p.blame(flappingID, id, o.last().NodeKey(), o.id)
			// It may have been reported by itself before the rest were seen.
			if alone := idUnder(flappingID, finding.Finding{Scope: o.Scope, Service: o.Name}); alone != id {
				p.hold(alone)
			}
		}
		if g.cause == twoAgentsOneName || g.cause == twoAgentsOneID || g.cause == twoWritersOneName || g.cause == twoCatalogSyncs {
			for _, name := range g.names {
				p.blame(flappingID, id, nodeIn(f.Scope, name), "")
			}
		}
		found = append(found, f)
	}
	return found
}

// sayFlapping counts the flappers' returns and puts them in a sentence.
func (p *pass) sayFlapping(flappers []*flapper) (int, string) {
	var returns tally
	var services []string
	for _, f := range flappers {
		returns.add(f.returns)
		services = append(services, f.Name)
	}
	verb := "were"
	if len(flappers) == 1 {
		verb = "was"
	}
	return returns.count, fmt.Sprintf("%s of %s %s removed and registered again %s",
		counted(len(flappers), "instance"), firstNames(services), verb, returns.say(p.Now))
}

func flapperTrails(flappers []*flapper) []*trail {
	trails := make([]*trail, len(flappers))
	for n, f := range flappers {
		trails[n] = f.trail
	}
	return trails
}
