package churn

import (
	"cmp"
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/group"
	"consul-auditor/internal/history"
)

// longAbsence tells work that runs on a schedule, or was scaled down for a while, from a flap.
const longAbsence = 3 * time.Minute

// flapper is an instance or a node with its returns in the window.
type flapper struct {
	*history.Timeline
	// removals has the removal before each return, or nil where only the new CreateIndex was seen.
	returns  repeats
	removals []*catalog.Change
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
	renames repeats
	// hasSign is true if more than their number says that the returns are a fault.
	hasSign bool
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

// ofOneKind keeps the returns that came with those of the node, or else the others, whichever are more.
// A restart of the agent and one of the instance are different operations, and do not add up.
func (f *flapper) ofOneKind(in *audit.Subject) *flapper {
	var ofNode repeats
	if t := in.History().ByKey[history.NodeKey(f.Last().NodeKey())]; t != nil {
		ofNode = flapsOf(t, in.WindowStart()).returns
	}
	own, withNode := &flapper{Timeline: f.Timeline}, &flapper{Timeline: f.Timeline}
	for n, c := range f.returns {
		removal := f.removals[n]
		leftWithNode := removal != nil && removal.Mechanism == catalog.NodeLeft
		kind := own
		if leftWithNode || len(changesNear(ofNode, c.Time, catalog.WithItsNode)) > 0 {
			kind = withNode
		}
		kind.returns = append(kind.returns, c)
		kind.removals = append(kind.removals, removal)
	}
	if len(withNode.returns) > len(own.returns) {
		return withNode
	}
	return own
}

// flapperOf gives nil unless the instance is flapping now.
func flapperOf(in *audit.Subject, t *history.Timeline) *flapper {
	if len(t.Changes) < in.Threshold {
		return nil
	}
	f := flapsOf(t, in.WindowStart()).ofOneKind(in)
	f.returns = f.returns.latestRun(in, earlierOn(in.Input, t))
	f.removals = f.removals[len(f.removals)-len(f.returns):]
	if len(f.returns) < in.Threshold || f.returns.areOver(in) {
		return nil
	}
	if in.JobKind(t.Name, t.ID) == audit.BatchJob || inMaintenance(in.Input, t) || f.wasRestarted(in.Input) {
		return nil
	}
	return f
}

// wasRestarted reports whether the scheduler's own count of restarts explains the returns. It may not have the last yet.
func (f *flapper) wasRestarted(in *audit.Input) bool {
	replica := in.Workload.ReplicaBehind(f.ID)
	if replica == nil || replica.Restarts == 0 {
		return false
	}
	return replica.Restarts+1 >= len(f.returns) && replica.LastRestart.After(history.Earliest(f.returns[0]).Add(-longAbsence))
}

// earlierOn gives the rule's open finding on the service of an instance or else on its node, or nil.
func earlierOn(in *audit.Input, t *history.Timeline) *finding.Finding {
	ofService := in.Earlier(finding.Finding{Scope: t.Scope, Service: audit.WithoutSidecar(t.Name)})
	return cmp.Or(ofService, in.Earlier(finding.Finding{Scope: t.Site(), Node: t.Node}))
}

// flapGroups finds what flaps, and why. The rules that name a cause of flapping share it.
var flapGroups = audit.Shared(func(facts *audit.Facts) []*flapGroup {
	in := facts.InputOf(flappingID)
	var flappers []*flapper
	for _, t := range in.History().Instances {
		if f := flapperOf(in.ForTimeline(t), t); f != nil {
			flappers = append(flappers, f)
		}
	}
	ofNodes, flappers := renamedNodes(in, flappers)
	ofSyncs, flappers := rivalSyncs(flappers)
	var ofServices []*flapGroup
	for _, onNode := range group.InOrder(flappers, func(f *flapper) catalog.NodeKey { return f.Last().NodeKey() }) {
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
	for _, same := range group.InOrder(slices.Concat(ofNodes, ofSyncs, ofServices), (*flapGroup).subject) {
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
		joined.hasSign = joined.hasSign || g.hasSign
	}
	slices.SortStableFunc(joined.flappers, func(a, b *flapper) int { return a.Compare(b.ServiceKey) })
	return &joined
}
