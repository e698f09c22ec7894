package audit

import (
	"math"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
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
	twoCatalogSyncs = flapCause{name: "two catalog syncs on one node name",
		advice: "Give each Kubernetes cluster its own syncCatalog.consulNodeName and syncCatalog.k8sTag. If there is only one sync, look for pods that keep losing readiness."}
	againstAntiEntropy = flapCause{name: "anti-entropy against a catalog writer",
		advice: "The node's agent removes whatever was not registered through it. Register through that agent, or on a node name that no agent uses."}
	nodeKeepsLeaving = flapCause{name: "a node that keeps leaving the catalog",
		advice: "Look in the agent's log for restarts, or for a writer that deregisters the whole node."}
	restartLoop = flapCause{name: "a restart loop",
		advice: "Look at the task's restarts, exit codes and failing checks; for Nomad, nomad alloc status shows them."}
	unknownFlapCause = flapCause{
		advice: "Look for a process that keeps restarting, or for two writers that disagree. auditor history shows each removal, and the agent's debug log names the caller."}
)

const (
	// nomadSyncPeriod is how often a Nomad client puts its agent's services right.
	nomadSyncPeriod = 30 * time.Second
	// sameMoment is how far apart a watcher may see two writes that were made together.
	sameMoment = 2 * time.Second
)

// renamedNodes finds node IDs that go back and forth between names. It takes the flappers on those nodes and
// returns the others.
func (p *pass) renamedNodes(flappers []*flapper, start time.Time, threshold int) ([]*flapGroup, []*flapper) {
	var groups []*flapGroup
	for _, trails := range groupInOrder(p.history().nodes, func(t *trail) catalog.NodeKey { return nodeIn(t.Scope, t.last().NodeID) }) {
		if len(trails) < 2 || trails[0].last().NodeID == "" {
			continue
		}
		g := &flapGroup{cause: twoAgentsOneID}
		var renames []*catalog.Change
		for _, t := range trails {
			g.names, renames = append(g.names, t.node), append(renames, flapsOf(t, start).returns...)
		}
		if len(renames) == 0 {
			continue
		}
		if len(renames) >= threshold {
			g.renames = slices.SortedFunc(slices.Values(renames), func(a, b *catalog.Change) int { return a.Time.Compare(b.Time) })
		}
		g.node = nodeIn(trails[0].Scope, slices.Min(g.names))
		flappers = slices.DeleteFunc(flappers, func(f *flapper) bool {
			taken := nodeIn(f.Scope, g.node.Name) == g.node && slices.Contains(g.names, f.node)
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

// nodeEvidence is what else happened on a node whose instances flap.
type nodeEvidence struct {
	key catalog.NodeKey
	// rewrites are the times at which the node's own entry was written.
	rewrites []time.Time
	// contested is true if its ID or address went back and forth.
	contested bool
	// absences are those of its instances that came back, in order of removal.
	absences []absence
}

type absence struct {
	id       string
	from, to time.Time
}

func (p *pass) evidenceOn(node catalog.NodeKey, start time.Time) *nodeEvidence {
	e, h := &nodeEvidence{key: node}, p.history()
	if t := h.byKey[nodeTrailKey(node)]; t != nil {
		for _, c := range t.from(start) {
			if c.Type == catalog.Changed && seenLive(c) {
				e.rewrites = append(e.rewrites, c.Time)
			}
		}
		e.contested = slices.ContainsFunc(needlessWrites(t.from(start)), func(c *catalog.Change) bool {
			return slices.ContainsFunc(c.Fields, func(f catalog.FieldChange) bool { return f.Field == "id" || f.Field == "address" })
		})
	}
	for _, t := range h.byNode[node] {
		f := flapsOf(t, start)
		for n, removal := range f.removals {
			if removal != nil {
				e.absences = append(e.absences, absence{t.id, removal.Time, f.returns[n].Time})
			}
		}
	}
	slices.SortFunc(e.absences, func(a, b absence) int { return a.from.Compare(b.from) })
	return e
}

// diagnose sorts one node's flappers into groups that each have one cause.
func (p *pass) diagnose(flappers []*flapper, start time.Time) []*flapGroup {
	node := flappers[0].last().NodeKey()
	e := p.evidenceOn(node, start)
	causes := make(map[*flapper]flapCause, len(flappers))
	var ofNode flapCause
	for _, f := range flappers {
		causes[f] = p.causeOf(f, e)
		if c := causes[f]; c == twoAgentsOneName || c == twoAgentsOneID || c == twoNomadClients && !ofNode.ofNode {
			ofNode = c
		}
	}
	// What one instance proves of the node holds for all that the fault can reach.
	for _, f := range flappers {
		if ofNode.ofNode && (ofNode != twoNomadClients || isNomadTask(f.id)) {
			causes[f] = ofNode
		}
	}
	var groups []*flapGroup
	for _, same := range groupInOrder(flappers, func(f *flapper) flapCause { return causes[f] }) {
		cause := causes[same[0]]
		if cause != restartLoop && cause != unknownFlapCause {
			groups = append(groups, &flapGroup{cause: cause, flappers: same})
			continue
		}
		first := len(groups)
		for _, f := range same {
			at := slices.IndexFunc(groups[first:], func(g *flapGroup) bool { return inStep(g.flappers[0], f) })
			if at < 0 {
				at, groups = len(groups)-first, append(groups, &flapGroup{cause: cause})
			}
			groups[first+at].flappers = append(groups[first+at].flappers, f)
		}
	}
	return groups
}

func (p *pass) causeOf(f *flapper, e *nodeEvidence) flapCause {
	last := f.returns[len(f.returns)-1]
	hasAgent, takesTurns := last.NodeID != "", e.takesTurns(f)
	switch {
	case hasAgent && e.contested:
		return twoAgentsOneName
	case f.mostRemovals(func(c *catalog.Change) bool { return c.Mechanism == catalog.NodeLeft }):
		return nodeKeepsLeaving
	case isNomadTask(f.id):
		return p.nomadCause(f, e, takesTurns)
	case hasAgent && last.Writer.ViaCatalogAPI():
		return againstAntiEntropy
	case last.Writer == catalog.WriterK8sSync:
		return twoCatalogSyncs
	case hasAgent && takesTurns:
		return twoAgentsOneName
	case hasAgent && f.mostRemovals(func(c *catalog.Change) bool { return anyTimeNear(e.rewrites, c.Time, sameMoment) }):
		// The leader renames the node and back within milliseconds, which shows only as a write to it.
		return twoAgentsOneID
	case f.mostRemovals(func(c *catalog.Change) bool { return c.Health == catalog.Critical }):
		return restartLoop
	case hasAgent && f.keepsAntiEntropyTime(len(p.Snapshot.Nodes)):
		return againstAntiEntropy
	}
	return unknownFlapCause
}

func isNomadTask(id string) bool { return catalog.AllocationID(id) != "" }

// nomadCause tells a task's restarts from another client's interference. A client brings its services back
// every 30 s on the dot, and a restart has a random delay.
func (p *pass) nomadCause(f *flapper, e *nodeEvidence, takesTurns bool) flapCause {
	clients := p.nomadClientsByNode()[e.key]
	if len(liveNomadClients(clients)) > 1 {
		return twoNomadClients
	}
	var returns tally
	returns.add(f.returns)
	onTheDot := mostOf(returns.watched, func(d time.Duration) bool {
		return d > nomadSyncPeriod/2 && (d-d.Round(nomadSyncPeriod)).Abs() < time.Second
	})
	lingers := false
	for n, removal := range f.removals {
		lingers = lingers || removal != nil && f.returns[n].Time.Sub(removal.Time) > sameMoment
	}
	switch {
	case onTheDot && (!lingers || takesTurns || len(clients) > 1):
		return twoNomadClients
	case len(returns.watched) == 0 && len(clients) > 1:
		return unknownFlapCause
	}
	return restartLoop
}

// takesTurns reports whether the flapper mostly returns just as another instance is removed, which then stays away.
func (e *nodeEvidence) takesTurns(f *flapper) bool {
	slack := f.slack()
	// The other's last absence has not ended, so the last return cannot be matched.
	return mostOf(f.returns[:len(f.returns)-1], func(c *catalog.Change) bool {
		at, _ := slices.BinarySearchFunc(e.absences, c.Time.Add(-slack), func(a absence, t time.Time) int { return a.from.Compare(t) })
		for _, a := range e.absences[at:] {
			if a.from.Sub(c.Time) > slack {
				break
			}
			if a.id != f.id && a.to.Sub(c.Time) > slack && f.removedNear(a.to, slack) {
				return true
			}
		}
		return false
	})
}

func (f *flapper) removedNear(t time.Time, slack time.Duration) bool {
	at, _ := slices.BinarySearchFunc(f.changes, t.Add(-slack), func(c *catalog.Change, t time.Time) int { return c.Time.Compare(t) })
	for _, c := range f.changes[at:] {
		if c.Type == catalog.Deregistered {
			return c.Time.Sub(t) <= slack
		}
	}
	return false
}

// slack is how close another event must be to one of the flapper's to be no coincidence.
func (f *flapper) slack() time.Duration {
	span := f.returns[len(f.returns)-1].Time.Sub(f.returns[0].Time)
	return min(sameMoment, span/time.Duration(8*len(f.returns)))
}

// inStep reports whether two flappers on one node go together: as parts of one allocation, or by their timing.
func inStep(a, b *flapper) bool {
	if isNomadTask(a.id) && catalog.AllocationID(a.id) == catalog.AllocationID(b.id) {
		return true
	}
	follows := func(a, b *flapper) bool {
		slack := a.slack()
		return mostOf(a.returns, func(c *catalog.Change) bool {
			at, _ := slices.BinarySearchFunc(b.returns, c.Time.Add(-slack), func(c *catalog.Change, t time.Time) int { return c.Time.Compare(t) })
			return at < len(b.returns) && b.returns[at].Time.Sub(c.Time) <= slack
		})
	}
	return follows(a, b) && follows(b, a)
}

// keepsAntiEntropyTime reports whether the removals come as an agent's full syncs do: at random, one to two
// minutes apart, and a minute more for each doubling of the cluster past 128 nodes. Timers and restart loops
// keep steadier time.
func (f *flapper) keepsAntiEntropyTime(nodes int) bool {
	var removals tally
	removals.add(slices.DeleteFunc(slices.Clone(f.removals), func(c *catalog.Change) bool { return c == nil }))
	apart := removals.watched
	if len(apart) < 2 {
		return false
	}
	scale := time.Duration(math.Ceil(math.Log2(max(float64(nodes)/128, 1)))) + 1
	shortest := slices.Min(apart)
	return shortest > time.Minute-sameMoment && shortest < time.Minute+scale*time.Minute+sameMoment && slices.Max(apart)-shortest > 2*sameMoment
}

func (f *flapper) mostRemovals(test func(*catalog.Change) bool) bool {
	return mostOf(f.removals, func(c *catalog.Change) bool { return c != nil && test(c) })
}

// mostOf reports whether there are items, and two thirds or more of them pass the test.
func mostOf[T any](items []T, test func(T) bool) bool {
	passed := 0
	for _, item := range items {
		if test(item) {
			passed++
		}
	}
	return passed > 0 && 3*passed >= 2*len(items)
}

func anyTimeNear(sorted []time.Time, t time.Time, slack time.Duration) bool {
	at, _ := slices.BinarySearchFunc(sorted, t.Add(-slack), time.Time.Compare)
	return at < len(sorted) && sorted[at].Sub(t) <= slack
}
