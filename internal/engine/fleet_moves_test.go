package engine_test

import (
	"slices"
	"time"

	"consul-auditor/internal/catalog"
)

// fleetMove is something that happens to a job or a node. n is a small random number.
type fleetMove func(f *fleet, j *job, node string, n int)

// operations are what people do on purpose. Those on a job wait until no fault is left in it, as a careful team does.
var operations = map[string]fleetMove{
	"deploy": func(f *fleet, j *job, _ string, _ int) { f.rollOut(j, 0) },
	"canary": func(f *fleet, j *job, _ string, n int) { f.rollOut(j, time.Duration(n)*minute) },
	"restart": func(f *fleet, j *job, _ string, _ int) {
		for _, t := range j.live() {
			if f.isSound(j) {
				f.deregister(j, t, "")
				f.pass(tick)
				f.start(j, t)
				f.awaitPassing(t)
			}
		}
	},
	"scale": func(f *fleet, j *job, _ string, n int) {
		j.count = 1 + n%3
		f.fill(j)
	},
	"drain": func(f *fleet, _ *job, node string, _ int) { f.drain(node) },
	"wait":  func(f *fleet, _ *job, _ string, n int) { f.pass(time.Duration(n) * minute) },
}

// stops are operations that only a live scheduler can tell from a fault.
var stops = map[string]fleetMove{
	"stop or run": func(f *fleet, j *job, _ string, _ int) {
		j.stopped = !j.stopped
		f.fill(j)
	},
	"scale to 0": func(f *fleet, j *job, _ string, _ int) {
		j.count = 0
		f.fill(j)
	},
}

var faults = map[string]fleetMove{
	"crash loop": func(f *fleet, j *job, _ string, _ int) {
		f.harmed[j.name] = true
		j.crashes = true
		for _, t := range j.live() {
			f.failCheck(j, t)
		}
	},
	"failing checks spread": func(f *fleet, j *job, _ string, n int) {
		f.harmed[j.name] = true
		for _, t := range j.live() {
			f.failCheck(j, t)
			f.pass(time.Duration(n) * 3 * tick)
		}
	},
	"cannot be placed": func(f *fleet, j *job, _ string, _ int) {
		f.harmed[j.name] = true
		j.unplaced = true
		for _, t := range j.live() {
			f.end(j, t, "")
		}
	},
	"node fails": func(f *fleet, _ *job, node string, _ int) { f.failNode(node) },
	"node's check fails": func(f *fleet, _ *job, node string, _ int) {
		if f.harmNode(node) {
			f.failingNodes[node] = true
			f.consul.SetNodeCheck(node, catalog.Critical)
		}
	},
	"node fails and is reaped": func(f *fleet, _ *job, node string, n int) {
		f.failNode(node)
		f.pass(time.Duration(n+1) * minute)
		if f.nodes[node] == catalog.Critical {
			f.reap(node)
		}
	},
	"agent freezes now and then": func(f *fleet, _ *job, node string, n int) {
		for range n {
			f.failNode(node)
			f.pass(30 * second)
			f.setAgent(node, catalog.Passing)
			f.pass(40 * second)
		}
	},
	"repair": func(f *fleet, j *job, node string, _ int) {
		j.crashes, j.unplaced = false, false
		for _, t := range j.tasks {
			t.isFailing = false
		}
		f.failingNodes[node] = false
		f.consul.SetNodeCheck(node, catalog.Passing)
		f.setAgent(node, catalog.Passing)
		f.fill(j)
	},
}

func (f *fleet) isSound(j *job) bool {
	isUnsound := func(t *task) bool { return t.isFailing || !t.registered || !f.isHealthy(t.node) }
	return !j.crashes && !j.unplaced && !slices.ContainsFunc(j.live(), isUnsound)
}

func (f *fleet) healthyNodes() (n int) {
	for node := range f.nodes {
		if f.isHealthy(node) {
			n++
		}
	}
	return n
}

func (f *fleet) awaitPassing(t *task) { f.pass(time.Until(t.passesAt) + tick) }

// rollOut replaces one task after another by the next version, and waits with the first as for a canary's promotion.
func (f *fleet) rollOut(j *job, untilPromotion time.Duration) {
	if !f.isSound(j) {
		return
	}
	j.version++
	j.isRollingOut = true
	for _, old := range j.live() {
		f.awaitPassing(f.place(j, old.slot, ""))
		f.pass(untilPromotion)
		untilPromotion = 0
		f.end(j, old, "deploy")
	}
	j.isRollingOut = false
}

func (f *fleet) drain(node string) {
	isUnsound := func(j *job) bool { return !f.isSound(j) }
	if !f.isHealthy(node) || f.healthyNodes() < 3 || slices.ContainsFunc(f.jobs, isUnsound) {
		return
	}
	for _, j := range f.jobs {
		for _, old := range j.live() {
			if old.node == node {
				f.awaitPassing(f.place(j, old.slot, node))
				f.end(j, old, "")
			}
		}
	}
	delete(f.nodes, node)
	f.consul.Leave(node)
	f.pass(minute)
	f.setAgent(node, catalog.Passing)
}

func (f *fleet) failCheck(j *job, t *task) {
	t.isFailing = true
	if t.registered && t.passing {
		f.setPassing(j, t, false)
	}
}

func (f *fleet) failNode(node string) {
	if f.harmNode(node) {
		f.setAgent(node, catalog.Critical)
	}
}

// harmNode is false if the fleet cannot spare the node.
func (f *fleet) harmNode(node string) bool {
	if f.healthyNodes() < 3 {
		return false
	}
	f.harmed[node] = true
	for _, j := range f.jobs {
		if slices.ContainsFunc(j.live(), func(t *task) bool { return t.node == node }) {
			f.harmed[j.name] = true
		}
	}
	return true
}

// reap takes a node out of the catalog. Nomad has lost its tasks, and finds no room for them.
func (f *fleet) reap(node string) {
	for _, j := range f.jobs {
		for _, t := range j.live() {
			if t.node == node {
				t.ended, t.registered, t.passing = true, false, false
				j.unplaced = true
				f.touch(j, t)
			}
		}
	}
	delete(f.nodes, node)
	f.consul.Leave(node)
}
