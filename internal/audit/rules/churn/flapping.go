package churn

import (
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules/drift"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
)

// Flapping is the rule flapping.
var Flapping = &audit.Rule{
	ID: flappingID, Severity: finding.Error, Threshold: churnThreshold, Window: churnWindow,
	Summary: "The same instance keeps being removed and registered again",
	Explanation: `Fires when one instance ID has been removed and has come back as many times as the threshold within the window. A removal with its return is one event. Separate scans add up, because a new CreateIndex proves a return that nobody watched. The count is a lower bound.

Where the evidence allows, the finding names the likely cause: two Nomad clients on one agent, two agents with one node name or ID, anti-entropy against a catalog writer, two catalog syncs, a node that keeps leaving, or a restart loop. Instances that flap together are one finding.

It stays silent about batch jobs, anything in maintenance, and an instance that stays away for more than three minutes each time, as scheduled work does. A deploy that keeps its IDs is one event for each instance: if you deploy that way several times an hour, raise the threshold.`,
	Requires: watchOrScans, Needs: []evidence.Kind{evidence.History},
	Check: findFlapping, Topic: topic, CountsEvents: true, ToldByCause: true,
	// What flapped and then stayed away is an outage of its own.
	Explains: audit.Effects{Rules: []*audit.Rule{InstanceChurn, drift.NodeDrift}, Removals: true, RemovalsFor: longAbsence},
}

const flappingID = "flapping"

// longAbsence tells work that runs on a schedule, or was scaled down for a while, from a flap.
const longAbsence = 3 * time.Minute

// flapper is an instance or a node with its returns in the window.
type flapper struct {
	*history.Timeline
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

func flapsOf(t *history.Timeline, start time.Time) *flapper {
	f := &flapper{Timeline: t}
	var removal *catalog.Change
	for _, c := range t.From(start) {
		if c.Type == catalog.Deregistered {
			removal = c
			continue
		}
		returned := c.Type == catalog.Recreated
		if c.Type == catalog.Registered && removal != nil && removal.Health != catalog.Maintenance {
			returned = history.Earliest(c).Sub(removal.Time) <= longAbsence || removal.Mechanism == catalog.AntiEntropy
		}
		if returned && c.Health != catalog.Maintenance {
			f.returns = append(f.returns, c)
			f.removals = append(f.removals, removal)
		}
		removal = nil
	}
	return f
}

// flapGroups finds what flaps, and why. The rules that name a cause of flapping share it.
var flapGroups = audit.Shared(func(facts *audit.Facts) []*flapGroup {
	in := facts.InputOf(flappingID)
	var flappers []*flapper
	for _, t := range in.History().Instances {
		if len(t.Changes) < in.Threshold {
			continue
		}
		f := flapsOf(t, in.WindowStart())
		if len(f.returns) >= in.Threshold && jobKindOf(facts, t) != batchJob && !inMaintenance(in, t) {
			flappers = append(flappers, f)
		}
	}
	ofNodes, flappers := renamedNodes(in, flappers)
	var ofServices []*flapGroup
	for _, onNode := range audit.GroupInOrder(flappers, func(f *flapper) catalog.NodeKey { return f.Last().NodeKey() }) {
		for _, g := range diagnose(in, onNode) {
			if !g.cause.ofNode && !toldAsNode(in, timelinesOfFlappers(g.flappers)) {
				ofServices = append(ofServices, g)
				continue
			}
			g.node = onNode[0].Last().NodeKey()
			g.names = []string{g.node.Name}
			ofNodes = append(ofNodes, g)
		}
	}
	var groups []*flapGroup
	for _, same := range audit.GroupInOrder(slices.Concat(ofNodes, ofServices), (*flapGroup).subject) {
		groups = append(groups, joinFlapGroups(same))
	}
	return groups
})

// toldAsNode reports whether a finding on some instances of one node is best made the node's: they are of several
// services, or were when it was opened.
func toldAsNode(in *audit.Input, timelines []*history.Timeline) bool {
	first := timelines[0]
	earlier := in.Earlier(finding.Finding{Scope: first.Site(), Node: first.Node})
	if earlier != nil && slices.Contains(earlier.Instances, finding.Instance{Node: first.Node, ID: first.ID}) {
		return true
	}
	return slices.ContainsFunc(timelines, func(t *history.Timeline) bool {
		return audit.WithoutSidecar(t.Name) != audit.WithoutSidecar(first.Name) || t.Scope != first.Scope
	})
}

// subject names the node, or else the service, that the group's finding is about. A sidecar goes with its service.
func (g *flapGroup) subject() history.Key {
	if g.node.Name != "" {
		return history.NodeKey(g.node)
	}
	return history.Key{ServiceKey: catalog.ServiceKey{Scope: g.flappers[0].Scope, Name: audit.WithoutSidecar(g.flappers[0].Name)}}
}

// joinFlapGroups makes one group of several with one subject, under the cause of the largest that has one.
func joinFlapGroups(groups []*flapGroup) *flapGroup {
	joined := *slices.MaxFunc(groups, func(a, b *flapGroup) int {
		switch {
		case a.cause != unknownFlapCause && b.cause == unknownFlapCause:
			return 1
		case a.cause == unknownFlapCause && b.cause != unknownFlapCause:
			return -1
		}
		return len(a.flappers) - len(b.flappers)
	})
	joined.flappers = nil
	for _, g := range groups {
		joined.flappers = append(joined.flappers, g.flappers...)
	}
	slices.SortStableFunc(joined.flappers, func(a, b *flapper) int { return a.Compare(b.ServiceKey) })
	return &joined
}

func findFlapping(in *audit.Input) audit.Result {
	var result audit.Result
	for _, g := range flapGroups(in.Facts) {
		result.Add(flappingFinding(in, g))
	}
	counting{counts: cameOrWent}.describe(in, &result)
	return result
}

func flappingFinding(in *audit.Input, g *flapGroup) audit.Draft {
	f := audit.Draft{Finding: finding.Finding{Writer: catalog.WriterAgent}}
	if len(g.flappers) > 0 {
		f = audit.AboutTimelines(timelinesOfFlappers(g.flappers))
	}
	if g.node.Name != "" {
		f.MoveToNode(g.node)
	}
	f.Count, f.Message = sayFlapping(in, g.flappers)
	if len(g.renames) > 0 {
		var renames tally
		renames.add(g.renames)
		f.Count = renames.count
		f.Message = "the node went back to an earlier name " + renames.say(in.Now) + ", losing its services each time"
	}
	f.Cause = g.cause.name
	f.Advice = g.cause.advice
	if f.Cause != "" {
		f.Message += "; likely cause: " + f.Cause
	}
	if len(g.names) > 1 {
		f.Message += "; the names are " + phrase.Names(g.names)
	}
	for _, flapper := range g.flappers {
		f.AccountsFor = append(f.AccountsFor, audit.Target{Node: flapper.Last().NodeKey(), ID: flapper.ID})
		// It may have been reported by itself before the rest were seen.
		f.Replace(in.Earlier(finding.Finding{Scope: flapper.Scope, Service: flapper.Name}))
	}
	if slices.Contains([]flapCause{twoAgentsOneName, twoAgentsOneID, twoWritersOneName, twoCatalogSyncs}, g.cause) {
		for _, name := range g.names {
			f.AccountsFor = append(f.AccountsFor, audit.Target{Node: f.Scope.Node(name)})
		}
	}
	return f
}

// sayFlapping counts the flappers' returns and puts them in a sentence.
func sayFlapping(in *audit.Input, flappers []*flapper) (int, string) {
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
		phrase.Count(len(flappers), "instance"), phrase.Names(services), verb, returns.say(in.Now))
}

func timelinesOfFlappers(flappers []*flapper) []*history.Timeline {
	timelines := make([]*history.Timeline, len(flappers))
	for n, f := range flappers {
		timelines[n] = f.Timeline
	}
	return timelines
}
