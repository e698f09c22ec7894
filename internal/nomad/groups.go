package nomad

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/jobspec"
	"consul-auditor/internal/workload"
)

// listedJob is the part of an entry in Nomad's job list that matters here.
type listedJob struct {
	ID, Namespace, Type string
	JobModifyIndex      uint64
	SubmitTime          int64
}

type groupID struct {
	jobID
	name string
}

// readGroups adds what each job wants. A token that may not list jobs leaves that unknown.
func (r *reading) readGroups(ctx context.Context, allocations []*allocation) error {
	listed, err := list[listedJob](ctx, r.client, "/v1/jobs", api.QueryOptions{})
	if isRefusal(err) {
		r.view.SeesAllGroups = false
		return nil
	}
	if err != nil {
		return err
	}
	listed = slices.DeleteFunc(listed, func(job listedJob) bool { return jobspec.IsBatch(job.Type) })
	if err := r.refreshCurrentJobs(ctx, listed); err != nil {
		return err
	}
	byGroup := map[groupID][]*allocation{}
	for _, a := range allocations {
		id := groupID{a.jobID(), a.TaskGroup}
		byGroup[id] = append(byGroup[id], a)
	}
	var short []*workload.Group
	for _, entry := range listed {
		id := jobID{entry.Namespace, entry.ID}
		job := r.current[id]
		if job == nil {
			r.view.SeesAllGroups = false
			continue
		}
		for at := range job.TaskGroups {
			raw := &job.TaskGroups[at]
			g := r.groupOf(job, raw, byGroup[groupID{id, raw.Name}], entry.SubmitTime)
			r.view.Groups = append(r.view.Groups, g)
			if len(g.Services) > 0 && g.LiveReplicas() < g.Wanted {
				short = append(short, g)
			}
		}
	}
	return r.askWhyUnplaced(ctx, short)
}

// refreshCurrentJobs reads only the jobs whose latest version is known neither from before nor from an allocation.
func (r *reading) refreshCurrentJobs(ctx context.Context, listed []listedJob) error {
	known := map[jobRevision]*jobspec.RawJob{}
	for _, cached := range r.jobs.byAllocation {
		known[revisionOf(cached.job)] = cached.job
	}
	for _, job := range r.current {
		known[revisionOf(job)] = job
	}
	jobs := make([]*jobspec.RawJob, len(listed))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(maxConnections)
	for at, entry := range listed {
		jobs[at] = known[jobRevision{jobID{entry.Namespace, entry.ID}, entry.JobModifyIndex}]
		if jobs[at] != nil {
			continue
		}
		reads.Go(func() (err error) {
			jobs[at], err = get[*jobspec.RawJob](ctx, r.client, "/v1/job/"+url.PathEscape(entry.ID), api.QueryOptions{Namespace: entry.Namespace})
			if isRefusal(err) {
				return nil
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	r.current = make(map[jobID]*jobspec.RawJob, len(jobs))
	for _, job := range jobs {
		if job != nil {
			r.current[jobID{job.Namespace, job.ID}] = job
		}
	}
	return nil
}

func (r *reading) groupOf(job *jobspec.RawJob, raw *jobspec.RawGroup, allocations []*allocation, submitted int64) *workload.Group {
	latest := r.deploymentOf(job, job.Version)
	g := &workload.Group{
		Job: r.specJob(jobID{job.Namespace, job.ID}, job.Type), Name: raw.Name,
		Title:   fmt.Sprintf("group %q of job %q", raw.Name, job.ID),
		Inspect: "nomad job status -namespace " + phrase.ShellWord(job.Namespace) + " " + phrase.ShellWord(job.ID),
		Wanted:  wantedOf(job, raw, allocations), Stopped: job.Stop, Datacenters: r.nodes.consulDatacenters(job.Datacenters),
		Version: job.Version, RollingOut: latest.isUnderWay(),
		Reverted: job.Version > 0 && r.deploymentOf(job, job.Version-1).wasRolledBack(),
	}
	// Nomad keeps no evaluation waiting for a system job, and so gives no reason of its own.
	if job.Type == api.JobTypeSystem && !job.Stop && g.Wanted == 0 && *cmp.Or(raw.Count, new(1)) > 0 {
		g.Wanted = 1
		g.Unplaced = "no eligible node meets its constraints and has room"
	}
	changed := submitted
	for _, a := range allocations {
		replica := r.view.Replicas[a.ID]
		g.Replicas = append(g.Replicas, replica)
		changed = max(changed, a.ModifyTime)
		// A system job, and one without an update block, are rolled out with no deployment.
		isBehind := replica.IsLive() && a.JobVersion != job.Version
		if isBehind && latest.Status == "" {
			g.RollingOut = true
		}
	}
	g.Changed = r.onOwnClock(changed)
	r.addServices(g, job, raw, allocations)
	return g
}

func wantedOf(job *jobspec.RawJob, raw *jobspec.RawGroup, allocations []*allocation) (wanted int) {
	switch {
	case job.Stop:
		return 0
	case job.Type != api.JobTypeSystem:
		return *cmp.Or(raw.Count, new(1))
	}
	// A system job is wanted on the nodes that Nomad has chosen for it.
	for _, a := range allocations {
		if a.DesiredStatus == api.AllocDesiredStatusRun && a.NextAllocation == "" {
			wanted++
		}
	}
	return wanted
}

// addServices says what any allocation of the group's latest version registers.
func (r *reading) addServices(g *workload.Group, job *jobspec.RawJob, raw *jobspec.RawGroup, allocations []*allocation) {
	all, fits := job.Registrations(raw, jobspec.Placement{})
	if !fits {
		return
	}
	for _, s := range all {
		s.Origin = spec.Wanted
		s.Job = g.Job
		s.Source = g.Job.Source
		g.Services = append(g.Services, s.Service)
		if !job.Stop {
			r.expectEntry(s)
		}
		// An allocation of an earlier version answers for itself, whatever the latest would register.
		attends := func(a *allocation) bool {
			task := s.RawTask
			if a.JobVersion != job.Version {
				task = nil
			}
			return a.DesiredStatus == api.AllocDesiredStatusRun && a.mustHaveRegistered(groupRunBy(a, r.jobs.of(a), raw), task)
		}
		if s.IsLasting() && !s.Name.Vacuous() && !slices.ContainsFunc(allocations, attends) {
			g.Unattended = append(g.Unattended, s.Service)
		}
	}
}

// expectEntry adds a gateway's config entry. Nomad writes that when a job is run, so only the latest version counts.
func (r *reading) expectEntry(s jobspec.Registration) {
	live := *s.Service
	live.Origin = spec.NomadLive
	s.Service = &live
	s.AddEntryTo(r.view.Specs)
}

// groupRunBy gives the allocation's group in its own version of the job, or else the latest.
func groupRunBy(a *allocation, job *jobspec.RawJob, latest *jobspec.RawGroup) *jobspec.RawGroup {
	if job == nil {
		return latest
	}
	at := slices.IndexFunc(job.TaskGroups, func(g jobspec.RawGroup) bool { return g.Name == a.TaskGroup })
	if at < 0 {
		return latest
	}
	return &job.TaskGroups[at]
}

// onOwnClock converts one of Nomad's times, so that it can be held against the audit's.
func (r *reading) onOwnClock(unixNano int64) time.Time {
	return time.Unix(0, unixNano).Add(-time.Duration(r.client.clock.ahead.Load()))
}
