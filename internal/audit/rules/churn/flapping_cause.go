package churn

import (
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/group"
	"consul-auditor/internal/history"
)

// flapCause is a likely cause of flapping.
type flapCause struct {
	name, advice string
	// ofNode marks a fault of the node, whichever services it hits.
	ofNode bool
}

var (
	twoNomadClients = flapCause{"two Nomad clients on one Consul agent",
		"Give each Nomad client a Consul agent of its own, on the same host, and point its consul.address there.", true}
	twoAgentsOneName = flapCause{"two agents with one node name",
		"Find the two hosts, which are often clones of one image. Give one a new node_name, delete the node-id file in its data_dir and restart it.", true}
	twoAgentsOneID = flapCause{"two agents with one node ID",
		"The hosts are often clones of one image. On one of them, delete the node-id file in the data_dir, remove any node_id setting and restart the agent.", true}
	twoWritersOneName = flapCause{"two writers with one node name",
		"Each removes from the node what the other has registered. Give each a node name of its own.", true}
	twoCatalogSyncs = flapCause{name: "two catalog syncs on one node name",
		advice: "Give each Kubernetes cluster its own syncCatalog.consulNodeName and syncCatalog.k8sTag. If there is only one sync, look for pods that keep losing readiness."}
	twoSyncsOneTag = flapCause{name: "two catalog syncs with one tag",
		advice: "Each removes the services that carry its tag and are not its own, whatever their node. Give each Kubernetes cluster its own syncCatalog.k8sTag."}
	againstAntiEntropy = flapCause{name: "anti-entropy against a catalog writer",
		advice: "The node's agent removes whatever was not registered through it. Register through that agent, or on a node name that no agent uses."}
	nodeKeepsLeaving = flapCause{name: "a node that keeps leaving the catalog",
		advice: "Look in the agent's log for restarts, or for a writer that deregisters the whole node."}
	restartLoop = flapCause{name: "a restart loop",
		advice: "Look at the task's restarts, exit codes and failing checks; for Nomad, nomad alloc status shows them."}
	unknownFlapCause = flapCause{
		advice: "Look for a process that keeps restarting, for two writers that disagree, or for a catalog API write on a node that an agent owns. auditor history shows each removal, and the agent's debug log names the caller."}
)

const (
	// nomadSyncPeriod is how often a Nomad client puts its agent's services right.
	nomadSyncPeriod = 30 * time.Second
	// sameSync is how far apart the writes of one sync are. Restarts do not keep that close by chance.
	sameSync = 250 * time.Millisecond
)

// renamedNodes finds node IDs that go back and forth between names. It takes the flappers on those nodes and
// returns the others.
func renamedNodes(in *audit.Input, flappers []*flapper) ([]*flapGroup, []*flapper) {
	var groups []*flapGroup
	byID := func(t *history.Timeline) catalog.NodeKey { return t.Scope.Node(t.Last().NodeID) }
	for _, timelines := range group.InOrder(in.History().Nodes, byID) {
		if len(timelines) < 2 || timelines[0].Last().NodeID == "" {
			continue
		}
		g := &flapGroup{cause: twoAgentsOneID, hasSign: true}
		own := in.ForTimeline(timelines[0])
		var renames repeats
		for _, t := range timelines {
			g.names = append(g.names, t.Node)
			renames = append(renames, flapsOf(t, own.WindowStart()).returns...)
		}
		if len(renames) == 0 {
			continue
		}
		slices.SortFunc(renames, func(a, b *catalog.Change) int { return a.Time.Compare(b.Time) })
		if len(renames) >= own.Threshold && !renames.areOver(own) {
			g.renames = renames
		}
		g.node = timelines[0].Scope.Node(slices.Min(g.names))
		flappers = slices.DeleteFunc(flappers, func(f *flapper) bool {
			taken := f.Scope.Node(g.node.Name) == g.node && slices.Contains(g.names, f.Node)
			if taken {
				g.flappers = append(g.flappers, f)
			}
			return taken
		})
		if len(g.renames)+len(g.flappers) > 0 {
			groups = append(groups, g)
		}
	}
	return groups, flappers
}

// rivalSyncs takes the flappers that catalog syncs keep registering on several nodes of a site, and returns the others.
func rivalSyncs(flappers []*flapper) (groups []*flapGroup, others []*flapper) {
	// A sync's node has no agent. Where it has one, anti-entropy is the cause.
	isSynced := func(f *flapper) bool { return f.Last().Writer == catalog.WriterK8sSync && f.Last().NodeID == "" }
	others = slices.DeleteFunc(slices.Clone(flappers), isSynced)
	synced := slices.DeleteFunc(slices.Clone(flappers), func(f *flapper) bool { return !isSynced(f) })
	for _, inSite := range group.InOrder(synced, func(f *flapper) catalog.Scope { return f.Site() }) {
		g := &flapGroup{cause: twoSyncsOneTag, flappers: inSite, hasSign: true}
		for _, onNode := range group.InOrder(inSite, func(f *flapper) string { return f.Node }) {
			g.names = append(g.names, onNode[0].Node)
		}
		if len(g.names) < 2 {
			others = append(others, inSite...)
			continue
		}
		g.node = inSite[0].Scope.Node(slices.Min(g.names))
		groups = append(groups, g)
	}
	return groups, others
}

// nodeEvidence is what else happened on a node whose instances flap.
type nodeEvidence struct {
	key catalog.NodeKey
	// rewrites are the writes to the node's own entry that were watched.
	rewrites []*catalog.Change
	// contested is true if its ID or address went back and forth.
	contested bool
	// returns are the node's own.
	returns []*catalog.Change
	// absences are those of its instances that came back, in order of removal.
	absences []absence
	// flappers counts its instances that flap.
	flappers int
}

type absence struct {
	id       string
	from, to time.Time
}

func evidenceOn(in *audit.Subject, node catalog.NodeKey) *nodeEvidence {
	e := &nodeEvidence{key: node}
	h := in.History()
	if t := h.ByKey[history.NodeKey(node)]; t != nil {
		for _, c := range t.From(in.WindowStart()) {
			if c.Type == catalog.Changed && history.SeenLive(c) {
				e.rewrites = append(e.rewrites, c)
			}
		}
		e.returns = flapsOf(t, in.WindowStart()).returns
		e.contested = slices.ContainsFunc(needlessWrites(t.From(in.WindowStart())), func(c *catalog.Change) bool {
			return slices.ContainsFunc(c.Fields, func(f catalog.FieldChange) bool { return f.Field == "id" || f.Field == "address" })
		})
	}
	for _, t := range h.ByNode[node] {
		f := flapsOf(t, in.WindowStart())
		for n, removal := range f.removals {
			if removal != nil {
				e.absences = append(e.absences, absence{t.ID, removal.Time, f.returns[n].Time})
			}
		}
	}
	slices.SortFunc(e.absences, func(a, b absence) int { return a.from.Compare(b.from) })
	return e
}

// diagnose sorts one node's flappers into groups that each have one cause.
func diagnose(in *audit.Input, flappers []*flapper) []*flapGroup {
	node := flappers[0].Last().NodeKey()
	e := evidenceOn(in.ForTimeline(mostFlapped(flappers).Timeline), node)
	causes := make(map[*flapper]flapCause, len(flappers))
	proven := map[flapCause]bool{}
	e.flappers = len(flappers)
	var ofNode flapCause
	for _, f := range flappers {
		cause, hasSign := causeOf(in, f, e)
		causes[f] = cause
		proven[cause] = proven[cause] || hasSign
		// Two Nomad clients are the last choice: any other fault of the node reaches further.
		isSecondBest := cause == twoNomadClients && ofNode.ofNode
		if cause.ofNode && !isSecondBest {
			ofNode = cause
		}
	}
	// What one instance proves of the node holds for all that the fault can reach.
	for _, f := range flappers {
		isInReach := ofNode != twoNomadClients || audit.IsNomadTask(f.ID)
		if ofNode.ofNode && isInReach {
			causes[f] = ofNode
		}
	}
	var groups []*flapGroup
	for _, same := range group.InOrder(flappers, func(f *flapper) flapCause { return causes[f] }) {
		cause := causes[same[0]]
		if cause != restartLoop && cause != unknownFlapCause {
			groups = append(groups, &flapGroup{cause: cause, flappers: same, hasSign: proven[cause]})
			continue
		}
		for _, g := range groupInStep(same, cause) {
			g.hasSign = slices.ContainsFunc(g.flappers, func(f *flapper) bool { return f.wasMostlyFailing(in) })
			groups = append(groups, g)
		}
	}
	return groups
}

// groupInStep parts flappers whose cause need not be a shared one. Those that go together last returned at about
// the same time, so each is held against only the few groups before it.
func groupInStep(flappers []*flapper, cause flapCause) []*flapGroup {
	const nearby = 16
	slices.SortStableFunc(flappers, func(a, b *flapper) int { return a.lastReturn().Time.Compare(b.lastReturn().Time) })
	var groups []*flapGroup
	for _, f := range flappers {
		recent := groups[max(0, len(groups)-nearby):]
		if at := slices.IndexFunc(recent, func(g *flapGroup) bool { return inStep(g.flappers[0], f) }); at >= 0 {
			recent[at].flappers = append(recent[at].flappers, f)
		} else {
			groups = append(groups, &flapGroup{cause: cause, flappers: []*flapper{f}})
		}
	}
	return groups
}

// causeOf gives the likely cause, and reports whether what shows it is a sign of a fault in itself.
// Timing alone is none: an operator's restarts can have it by chance.
func causeOf(in *audit.Input, f *flapper, e *nodeEvidence) (cause flapCause, hasSign bool) {
	last := f.lastReturn()
	hasAgent := last.NodeID != ""
	takesTurns := e.takesTurns(f, audit.SameMoment)
	switch {
	case hasAgent && e.contested:
		return twoAgentsOneName, true
	case f.mostRemovals(func(c *catalog.Change) bool { return c.Mechanism == catalog.NodeLeft }),
		mostOf(f.returns, func(c *catalog.Change) bool { return len(changesNear(e.returns, c.Time, audit.SameMoment)) > 0 }):
		return nodeKeepsLeaving, false
	case audit.IsNomadTask(f.ID):
		return nomadCause(in, f, e, takesTurns)
	case hasAgent && last.Writer.ViaCatalogAPI():
		return againstAntiEntropy, true
	case last.Writer == catalog.WriterK8sSync && e.flappers > 1:
		return twoCatalogSyncs, true
	case hasAgent && takesTurns:
		return twoAgentsOneName, true
	case e.takesTurns(f, sameSync):
		return twoWritersOneName, true
	case hasAgent && f.mostRemovals(func(c *catalog.Change) bool { return len(changesNear(e.rewrites, c.Time, audit.SameMoment)) > 0 }):
		// The leader renames the node and back within milliseconds, which shows only as a write to it.
		return twoAgentsOneID, true
	case f.wasMostlyFailing(in):
		return restartLoop, true
	case hasAgent && e.flappers == 1 && f.keepsAntiEntropyTime(len(in.Snapshot.Nodes)):
		return againstAntiEntropy, false
	}
	return unknownFlapCause, false
}

func (f *flapper) wasMostlyFailing(in *audit.Input) bool {
	return f.mostRemovals(in.History().WasFailing)
}

// nomadCause tells a task's restarts from another client's interference. A client brings its services back
// every 30 s on the dot, and a restart has a random delay.
func nomadCause(in *audit.Input, f *flapper, e *nodeEvidence, takesTurns bool) (cause flapCause, hasSign bool) {
	clients := audit.NomadClients(in.Facts)[e.key]
	if len(audit.RunningClients(clients)) > 1 || e.takesTurns(f, sameSync) {
		return twoNomadClients, true
	}
	pauses := f.returns.watchedPauses()
	onTheDot := mostOf(pauses, func(d time.Duration) bool {
		return d > nomadSyncPeriod/2 && (d-d.Round(nomadSyncPeriod)).Abs() < time.Second
	})
	lingers := false
	for n, removal := range f.removals {
		if removal != nil && f.returns[n].Time.Sub(removal.Time) > audit.SameMoment {
			lingers = true
		}
	}
	nomadKnows := in.Workload.KnowsFailuresOf(f.Last())
	hasRival := takesTurns || len(clients) > 1
	switch {
	case onTheDot && hasRival, onTheDot && !lingers:
		return twoNomadClients, hasRival || nomadKnows
	case nomadKnows, len(pauses) == 0 && len(clients) > 1:
		// Nomad has not restarted it so often.
		return unknownFlapCause, false
	}
	return restartLoop, false
}
