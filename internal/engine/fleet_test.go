package engine_test

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/workload"
)

// A fleet is Nomad jobs on a few nodes, as they really are. It writes to Consul and answers for Nomad, and knows nothing of the rules.
type fleet struct {
	consul *enginetest.Cluster
	nomad  *enginetest.Scheduler
	jobs   []*job
	// nodes holds the health of each agent. One that has been drained is absent.
	nodes       map[string]catalog.Health
	allocations int
	// removedBy says, by instance ID, whether its last removal was part of a deploy or of a failure.
	removedBy map[string]string
	// harmed holds the services and nodes that a fault has ever touched.
	harmed map[string]bool
	// moments holds the truth after each tick.
	moments []moment
	// failingNodes holds those whose own check is critical.
	failingNodes map[string]bool
	// onTick may be nil.
	onTick func()
}

const tick = 5 * time.Second

var fleetNodes = []string{"n1", "n2", "n3", "n4"}

// A job has one group, which registers one service of the same name.
type job struct {
	name              string
	count, version    int
	stopped, unplaced bool
	isRollingOut      bool
	crashes           bool
	changed           time.Time
	tasks             []*task
}

type task struct {
	allocation, slot, version int
	node                      string
	created, changed          time.Time
	// passesAt is when its check will first pass after a start.
	passesAt                       time.Time
	registered, passing, isFailing bool
	ended                          bool
	restarts                       int
	failures                       []time.Time
}

// moment is the truth about each service at one time.
type moment struct {
	time.Time
	// down holds those that are wanted and not served, and starting those of them with a new instance that has not passed yet.
	down, starting map[string]bool
}

func newFleet(a *enginetest.Audit, counts map[string]int) *fleet {
	f := &fleet{
		consul: a.Cluster, nomad: &enginetest.Scheduler{},
		nodes: map[string]catalog.Health{}, removedBy: map[string]string{}, harmed: map[string]bool{},
		failingNodes: map[string]bool{},
	}
	for _, node := range fleetNodes {
		f.setAgent(node, catalog.Passing)
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		j := &job{name: name, count: counts[name], version: 1}
		f.jobs = append(f.jobs, j)
		f.fill(j)
	}
	f.pass(3 * minute)
	return f
}

func (f *fleet) setAgent(node string, health catalog.Health) {
	f.nodes[node] = health
	f.consul.SetAgent(node, health)
}

func (f *fleet) isHealthy(node string) bool {
	return f.nodes[node] == catalog.Passing && !f.failingNodes[node]
}

func (j *job) wanted() int {
	if j.stopped {
		return 0
	}
	return j.count
}

func (j *job) live() []*task {
	return slices.DeleteFunc(slices.Clone(j.tasks), func(t *task) bool { return t.ended })
}

func (j *job) instance(t *task) catalog.Instance {
	i := nomadTask(t.node, j.name, t.allocation)
	i.Meta = map[string]string{"version": fmt.Sprint(t.version)}
	return i
}

// place starts a task on a healthy node, other than one that may be named.
func (f *fleet) place(j *job, slot int, notOn string) *task {
	f.allocations++
	nodes := slices.DeleteFunc(slices.Clone(fleetNodes), func(node string) bool { return !f.isHealthy(node) || node == notOn })
	t := &task{allocation: f.allocations, slot: slot, version: j.version, node: nodes[f.allocations%len(nodes)], created: time.Now()}
	j.tasks = append(j.tasks, t)
	f.start(j, t)
	return t
}

// start registers a task. Its check begins as critical, and passes after 5 to 40 seconds.
func (f *fleet) start(j *job, t *task) {
	t.registered, t.passing = true, false
	t.passesAt = time.Now().Add(time.Duration(1+t.allocation*5%8) * tick)
	i := j.instance(t)
	i.Checks = []catalog.Check{{ID: "service:" + i.ID, Name: "http", Status: catalog.Critical, NeverPassed: true}}
	f.touch(j, t)
	f.consul.Put(i)
}

func (f *fleet) deregister(j *job, t *task, why string) {
	t.registered, t.passing = false, false
	f.removedBy[j.instance(t).ID] = why
	f.touch(j, t)
	f.consul.Remove(j.instance(t))
}

func (f *fleet) end(j *job, t *task, why string) {
	t.ended = true
	f.deregister(j, t, why)
}

// touch tells Nomad first, as it is the one that acts.
func (f *fleet) touch(j *job, t *task) {
	t.changed = time.Now()
	j.changed = time.Now()
	f.nomad.Answer(f.view())
}

// fill starts or stops tasks until as many run as are wanted.
func (f *fleet) fill(j *job) {
	j.changed = time.Now()
	f.nomad.Answer(f.view())
	for at, t := range j.live() {
		if at >= j.wanted() {
			f.end(j, t, "")
		}
	}
	for slot := len(j.live()); slot < j.wanted() && !j.unplaced; slot++ {
		f.place(j, slot, "")
	}
}

// pass lets time go by, in which checks come good and tasks crash.
func (f *fleet) pass(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); {
		f.moments = append(f.moments, f.truth())
		time.Sleep(tick)
		if f.onTick != nil {
			f.onTick()
		}
		for _, j := range f.jobs {
			for _, t := range j.live() {
				f.run(j, t)
			}
		}
		f.nomad.Answer(f.view())
	}
}

func (f *fleet) run(j *job, t *task) {
	age := time.Since(t.changed)
	awaitsRestart := !t.registered && len(t.failures) > t.restarts
	switch {
	case f.nodes[t.node] != catalog.Passing:
	case awaitsRestart && age >= 15*second && t.restarts < 2:
		t.restarts++
		f.start(j, t)
	case awaitsRestart && age >= 30*second:
		t.ended = true
		f.place(j, t.slot, "")
	case !t.registered:
	case j.crashes && age >= 20*second:
		t.failures = append(t.failures, time.Now())
		f.deregister(j, t, "failure")
	case j.crashes, t.isFailing:
	case !t.passing && !time.Now().Before(t.passesAt):
		f.setPassing(j, t, true)
	}
}

func (f *fleet) setPassing(j *job, t *task, passing bool) {
	t.passing = passing
	f.consul.SetHealth(j.instance(t), map[bool]catalog.Health{true: catalog.Passing, false: catalog.Critical}[passing])
}

func (f *fleet) truth() moment {
	m := moment{Time: time.Now(), down: map[string]bool{}, starting: map[string]bool{}}
	for _, j := range f.jobs {
		serves := func(t *task) bool { return t.passing && f.nodes[t.node] == catalog.Passing && !f.failingNodes[t.node] }
		m.down[j.name] = j.wanted() > 0 && !slices.ContainsFunc(j.live(), serves)
		// The manual gives a new instance two minutes.
		m.starting[j.name] = slices.ContainsFunc(j.live(), func(t *task) bool { return !t.passing && time.Since(t.changed) < 2*minute })
	}
	return m
}

// view is what the package nomad would make of the fleet.
func (f *fleet) view() *workload.View {
	view := allocations(nil)
	view.SeesAllGroups = true
	for _, j := range f.jobs {
		declared := &spec.Job{Namespace: "default", Name: j.name, Source: finding.Source{File: "Nomad job default/" + j.name}}
		service := spec.Service{Origin: spec.Wanted, Source: declared.Source, Job: declared, Group: "g", Name: spec.Literal(j.name)}
		g := &workload.Group{
			Job: declared, Name: "g", Title: fmt.Sprintf("job %q", j.name), Services: []*spec.Service{&service}, Unattended: []*spec.Service{&service},
			Wanted: j.wanted(), Stopped: j.stopped, RollingOut: j.isRollingOut, Version: uint64(j.version), Changed: j.changed,
		}
		if j.unplaced {
			g.Unplaced = "no node meets its constraint"
		}
		for _, t := range j.tasks {
			replica := &workload.Replica{
				ID: allocationID(t.allocation), Slot: fmt.Sprint(j.name, t.slot), Job: declared, Created: t.created,
				Stopping: t.ended, Ended: t.ended && time.Since(t.changed) >= 5*second, Restarts: t.restarts,
				Failures: workload.Failures{Times: slices.Clone(t.failures), AwaitsRetry: !t.ended && len(t.failures) > t.restarts},
			}
			if t.restarts > 0 {
				replica.LastRestart = t.changed
			}
			view.Replicas[replica.ID] = replica
			g.Replicas = append(g.Replicas, replica)
			if t.ended {
				continue
			}
			own := service
			own.Origin, own.ID, own.Count = spec.NomadLive, new(spec.Literal(j.instance(t).ID)), spec.Range{Max: 1}
			if t.registered {
				g.Unattended = nil
			}
			if t.registered && time.Since(t.changed) >= 10*second {
				own.Count.Min = 1
			}
			view.Specs.Services = append(view.Specs.Services, &own)
		}
		view.Groups = append(view.Groups, g)
	}
	return view
}
