package churn

import (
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
	Announced: "one hold after the 6th return, or after the 3rd if there is a sign of a fault",
	Summary:   "The same instance keeps being removed and registered again",
	Explanation: `Fires when the same instance ID has been removed and registered again 3 times (the threshold) within the window. A few restarts by hand look the same, so it is info until there are twice as many. It is an error from the threshold on if there is a sign of a fault: the instance was failing its checks, two writers are seen to fight, or each of four scheduled scans in a row finds a new registration. It resolves after four of its usual periods without a return, and at least a minute.

Where the evidence allows, it names the likely cause: a restart loop, two Nomad clients on one agent, two agents or writers with one node name, two agents with one node ID, two catalog syncs, anti-entropy against a catalog writer, or a node that keeps leaving. It leaves out batch jobs, maintenance, and an absence of more than three minutes. With --nomad, a task's restarts are left to instance-churn.

Example: a healthy instance is removed and comes back every 30 seconds. That is info at the third return, an error at the sixth, and announced 60 seconds later.

Follow the advice for the cause. If none is named, auditor history shows each removal, and the agent's debug log names the caller.`,
	Requires: watchOrScans, Needs: []evidence.Kind{evidence.History, evidence.Nomad},
	Check: findFlapping, Topic: topic, Worsens: finding.ByRepeats,
	// What flapped and then stayed away is an outage of its own.
	Explains: audit.Effects{Rules: []*audit.Rule{InstanceChurn, drift.NodeDrift}, Removals: true, RemovalsFor: longAbsence, Failures: true},
}

const flappingID = "flapping"

func findFlapping(in *audit.Input) audit.Result {
	var result audit.Result
	for _, g := range flapGroups(in.Facts) {
		result.Add(flappingFinding(in, g))
	}
	dropInMaintenance(in, &result)
	counting{counts: history.CameOrWent}.describe(in, &result)
	return result
}

func flappingFinding(in *audit.Input, g *flapGroup) audit.Draft {
	f := audit.Draft{Finding: finding.Finding{Writer: catalog.WriterAgent}}
	returns := g.renames
	own := in.ForNode(g.node)
	if len(g.flappers) > 0 {
		f = audit.AboutTimelines(timelinesOfFlappers(g.flappers))
		own = in.ForTimeline(mostFlapped(g.flappers).Timeline)
	}
	if g.node.Name != "" {
		f.MoveToNode(g.node)
	}
	if len(returns) > 0 {
		f.Message = "the node went back to an earlier name " + returns.say() + ", losing its services each time"
	} else {
		returns = mostFlapped(g.flappers).returns
		f.Message = sayFlapping(g.flappers)
	}
	f.ToldByCause = true
	f.Cause = g.cause.name
	f.Advice = g.cause.advice
	isFault := g.hasSign || slices.ContainsFunc(g.flappers, func(f *flapper) bool { return f.goesOn(in.ForTimeline(f.Timeline)) })
	if !isFault && !wasAFault(in, &f) {
		f.Advice = unknownFlapCause.advice
	}
	rate(own, &f, returns, isFault)
	sayCause(&f)
	if len(g.names) > 1 {
		f.Message += "; the nodes are " + phrase.Names(g.names)
	}
	for _, flapper := range g.flappers {
		f.AccountsFor = append(f.AccountsFor, audit.Target{Node: flapper.Last().NodeKey(), ID: flapper.ID})
		// It may have been reported by itself before the rest were seen.
		f.Replace(in.Earlier(finding.Finding{Scope: flapper.Scope, Service: flapper.Name}))
	}
	if slices.Contains([]flapCause{twoAgentsOneName, twoAgentsOneID, twoWritersOneName, twoCatalogSyncs, twoSyncsOneTag}, g.cause) {
		for _, name := range g.names {
			f.AccountsFor = append(f.AccountsFor, audit.Target{Node: f.Scope.Node(name)})
			f.Replace(in.Earlier(finding.Finding{Scope: f.Site(), Node: name}))
		}
	}
	return f
}

// goesOn reports whether there are too many returns for anybody to have meant them.
func (f *flapper) goesOn(in *audit.Subject) bool {
	// The window of a scan every quarter of an hour is too short to hold four returns for certain.
	return goesOn(in, len(f.returns)) || flapsOf(f.Timeline, time.Time{}).returns.foundByEachScan()
}

func mostFlapped(flappers []*flapper) *flapper {
	return slices.MaxFunc(flappers, func(a, b *flapper) int { return len(a.returns) - len(b.returns) })
}

func sayFlapping(flappers []*flapper) string {
	const what = " removed and registered again"
	return sayOfInstances(timelinesOfFlappers(flappers), "was"+what, "were"+what, mostFlapped(flappers).returns)
}

// sayOfInstances says what some instances did, with the count of the one that did it most often.
func sayOfInstances(timelines []*history.Timeline, oneDid, severalDid string, most repeats) string {
	var services []string
	for _, t := range timelines {
		services = append(services, t.Name)
	}
	subject := phrase.Count(len(timelines), "instance") + " of " + phrase.Names(services)
	if len(timelines) == 1 {
		return subject + " " + oneDid + " " + most.say()
	}
	return subject + " " + severalDid + ", one of them " + most.say()
}

func timelinesOfFlappers(flappers []*flapper) []*history.Timeline {
	timelines := make([]*history.Timeline, len(flappers))
	for n, f := range flappers {
		timelines[n] = f.Timeline
	}
	return timelines
}
