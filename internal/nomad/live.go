// Package nomad reads a live Nomad region, with GET requests only.
package nomad

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/jobspec"
	"consul-auditor/internal/workload"
)

const loadTimeout = 5 * time.Minute

// Live takes expectations from a running Nomad region. It is safe for concurrent use.
type Live struct {
	client *client
	grace  grace

	mu    sync.Mutex
	jobs  jobCache
	nodes nodeCache
	// current holds the latest version of each job that is no batch work.
	current map[jobID]*jobspec.RawJob
	// recent holds the allocations that had not ended at the last load.
	recent map[string]recentAllocation
}

// NewLive reads NOMAD_ADDR, NOMAD_TOKEN and the other variables of the Nomad CLI. It sends no request.
func NewLive() (*Live, error) {
	c, err := newClient(api.DefaultConfig())
	if err != nil {
		return nil, err
	}
	return &Live{client: c, grace: defaultGrace}, nil
}

// Load says what each job wants, and what each allocation should have registered, by its own version of its job.
// Call it after reading Consul: whatever was registered then belongs to an allocation that Load sees.
func (l *Live) Load(ctx context.Context) (*workload.View, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	view, err := l.load(ctx)
	if err != nil {
		return nil, l.client.explain(err)
	}
	return view, nil
}

// reading is one look at Nomad.
type reading struct {
	*Live
	view *workload.View
	now  time.Time
	// shared holds the one spec.Job of each job.
	shared map[jobID]*spec.Job
	// deployments holds those of each job that Nomad still has.
	deployments map[jobID][]deployment
}

func (l *Live) load(ctx context.Context) (*workload.View, error) {
	// Taken first, so that a slow listing makes nothing look older than it was when it was read.
	start := time.Now()
	all, err := list[*allocation](ctx, l.client, "/v1/allocations", api.QueryOptions{Params: map[string]string{"resources": "true"}})
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(a *allocation) bool { return a == nil })
	r := &reading{
		Live: l, now: l.client.clock.now().Add(-time.Since(start)), shared: map[jobID]*spec.Job{},
		view: &workload.View{
			Scheduler: workload.Nomad, Specs: &spec.Set{Secrets: slices.Clone(l.client.secrets)},
			Replicas: make(map[string]*workload.Replica, len(all)),
		},
	}
	isOfNoUse := func(a *allocation) bool {
		if !a.isTerminal() {
			return false
		}
		return jobspec.IsBatch(a.JobType) || !r.within(recentFailure, a.ModifyTime) || !a.replica().HasFailed()
	}
	if err := l.jobs.refresh(ctx, l.client, slices.DeleteFunc(slices.Clone(all), isOfNoUse)); err != nil {
		return nil, err
	}
	if err := l.nodes.refresh(ctx, l.client); err != nil {
		return nil, err
	}
	if err := r.readDeployments(ctx); err != nil {
		return nil, err
	}
	r.view.ClientNodes = l.nodes.consulNodes()
	for _, a := range all {
		job := l.jobs.of(a)
		replica := a.replica()
		replica.Job = r.specJob(a.jobID(), a.JobType)
		replica.Ended = a.isTerminal() && !r.within(l.grace.end, a.ModifyTime)
		replica.Unreadable = job == nil && !a.isTerminal()
		r.view.Replicas[a.ID] = replica
		if job != nil {
			if err := r.expect(ctx, a, job); err != nil {
				return nil, err
			}
		}
	}
	r.keepPurged()
	if err := r.judgeView(ctx); err != nil {
		return nil, err
	}
	return r.view, r.readGroups(ctx, all)
}

type recentAllocation struct {
	*workload.Replica
	// vanished is when it was first not listed.
	vanished time.Time
}

// keepPurged gives a moment to allocations that a purge took off the list before their clients stopped them.
func (r *reading) keepPurged() {
	listed, recent := r.view.Replicas, map[string]recentAllocation{}
	for id, a := range listed {
		if !a.Ended {
			recent[id] = recentAllocation{Replica: a}
		}
	}
	for id, a := range r.recent {
		if _, ok := listed[id]; ok {
			continue
		}
		if a.vanished = cmp.Or(a.vanished, r.now); r.now.Sub(a.vanished) < r.grace.end {
			listed[id], recent[id] = a.Replica, a
		}
	}
	r.recent = recent
}

func (r *reading) within(span time.Duration, unixNano int64) bool {
	return r.now.Sub(time.Unix(0, unixNano)) < span
}

func (r *reading) specJob(id jobID, jobType string) *spec.Job {
	if r.shared[id] == nil {
		r.shared[id] = &spec.Job{
			Namespace: id.namespace, Name: id.id, Transient: jobspec.IsBatch(jobType),
			Source: finding.Source{File: "Nomad job " + id.namespace + "/" + id.id},
		}
	}
	return r.shared[id]
}

// registrations gives what an allocation registers under one version of its job.
func (r *reading) registrations(a *allocation, job *jobspec.RawJob) []jobspec.Registration {
	at := slices.IndexFunc(job.TaskGroups, func(g jobspec.RawGroup) bool { return g.Name == a.TaskGroup })
	if at < 0 {
		return nil
	}
	placement := jobspec.Placement{ID: a.ID, Name: a.Name, NodeID: a.NodeID, NodeName: a.NodeName, Ports: a.AllocatedResources.Shared.Ports}
	all, fits := job.Registrations(&job.TaskGroups[at], placement)
	shared, home := r.specJob(a.jobID(), a.JobType), r.nodes.byID[a.NodeID].consul
	source := finding.Source{File: fmt.Sprintf("%s, version %d", shared.Source.File, job.Version)}
	if !fits {
		r.view.Specs.Unchecked = append(r.view.Specs.Unchecked, finding.Unchecked{What: source.File, Why: "its services come to too much text"})
		return nil
	}
	for _, s := range all {
		s.Origin, s.Job, s.Source, s.Count = spec.NomadLive, shared, source, spec.Range{Max: 1}
		s.Scope.Datacenter, s.Scope.Partition = home.Datacenter, cmp.Or(s.Scope.Partition, home.Partition)
	}
	return all
}

func (r *reading) expect(ctx context.Context, a *allocation, job *jobspec.RawJob) error {
	current := r.registrations(a, job)
	if len(current) == 0 {
		return nil
	}
	// A client that is cut off hears of no update, and one that is stopping applies none.
	judged := job.Version == a.JobVersion && a.DesiredStatus == api.AllocDesiredStatusRun &&
		a.ClientStatus != api.AllocClientStatusUnknown && !a.isTerminal()
	// An allocation that is older than its version of the job was updated in place.
	if judged && a.CreateIndex < job.JobModifyIndex && r.within(r.grace.update, a.ModifyTime) {
		earlier, err := r.jobs.earlierVersions(ctx, r.client, job)
		if err != nil {
			return err
		}
		judged = len(earlier) > 0
		for _, version := range earlier {
			current = appendAlternatives(current, r.registrations(a, version))
		}
	} else if judged && !r.within(r.grace.start, a.ModifyTime) {
		for _, s := range current {
			if s.Optional || !a.mustHaveRegistered(s.RawGroup, s.RawTask) {
				continue
			}
			s.Count.Min = 1
			// A restart takes a group's services away for the whole delay, and Nomad shows no sign of it
			// until the client has told the servers that the tasks are stopping.
			if s.RawTask == nil && s.RawGroup.ShutdownDelay > 0 {
				s.MayPause = time.Duration(s.RawGroup.ShutdownDelay) + r.grace.end
			}
		}
	}
	for _, s := range current {
		if !judged {
			jobspec.ClaimOnly(s.Service)
		} else {
			r.settleCanary(a, s.Service)
		}
		r.view.Specs.Services = append(r.view.Specs.Services, s.Service)
	}
	return nil
}

// settleCanary keeps both forms of a service only while a promotion may be on its way to Consul.
func (r *reading) settleCanary(a *allocation, s *spec.Service) {
	switch {
	case s.Canary == nil:
	case a.DeploymentStatus.Canary:
		s.Tags, s.Meta, s.Canary = s.Canary.Tags, s.Canary.Meta, nil
	case !r.wasJustPromoted(a.jobID()):
		s.Canary = nil
	}
}
