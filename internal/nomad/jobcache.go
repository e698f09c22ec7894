package nomad

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"

	"consul-auditor/internal/spec/jobspec"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"
)

// jobCache holds the job of each allocation that is active or has failed lately. Jobs are read through allocations, because Nomad keeps only
// a job's last few versions, and counts them from 0 again after a purge.
type jobCache struct {
	byAllocation map[string]cachedJob
	earlier      map[jobRevision][]*jobspec.RawJob
}

// cachedJob holds for as long as its allocation is not modified.
type cachedJob struct {
	job         *jobspec.RawJob
	modifyIndex uint64
}

// jobRevision names a version of a job for good.
type jobRevision struct {
	jobID
	index uint64
}

func revisionOf(j *jobspec.RawJob) jobRevision {
	return jobRevision{jobID{j.Namespace, j.ID}, j.JobModifyIndex}
}

// of gives nil for any other allocation, and one that could not be read.
func (c *jobCache) of(a *allocation) *jobspec.RawJob { return c.byAllocation[a.ID].job }

// refresh makes one request for each version of a job that has new or modified allocations.
func (c *jobCache) refresh(ctx context.Context, nomad *client, active []*allocation) error {
	type version struct {
		jobID
		number uint64
	}
	kept, stale := make(map[string]cachedJob, len(active)), map[version][]*allocation{}
	for _, a := range active {
		if cached := c.byAllocation[a.ID]; cached.job != nil && cached.modifyIndex == a.ModifyIndex && cached.job.Version == a.JobVersion {
			kept[a.ID] = cached
		} else {
			key := version{a.jobID(), a.JobVersion}
			stale[key] = append(stale[key], a)
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConnections)
	fetched := make(chan map[string]cachedJob, len(stale))
	for _, allocations := range stale {
		group.Go(func() error {
			jobs, err := fetchJobs(ctx, nomad, allocations)
			fetched <- jobs
			return err
		})
	}
	err := group.Wait()
	close(fetched)
	for jobs := range fetched {
		maps.Copy(kept, jobs)
	}
	earlier := map[jobRevision][]*jobspec.RawJob{}
	for _, cached := range kept {
		if versions, ok := c.earlier[revisionOf(cached.job)]; ok {
			earlier[revisionOf(cached.job)] = versions
		}
	}
	c.byAllocation, c.earlier = kept, earlier
	return err
}

// fetchJobs reads the job of allocations that all claim one version of it.
func fetchJobs(ctx context.Context, nomad *client, allocations []*allocation) (map[string]cachedJob, error) {
	slices.SortFunc(allocations, func(a, b *allocation) int { return cmp.Compare(b.CreateIndex, a.CreateIndex) })
	jobs := make(map[string]cachedJob, len(allocations))
	var job *jobspec.RawJob
	for _, a := range allocations {
		// An allocation that is older than the job belongs to a purged one of the same name.
		if job == nil || job.Version != a.JobVersion || a.CreateIndex < job.CreateIndex {
			whole, err := get[struct{ Job *jobspec.RawJob }](ctx, nomad, "/v1/allocation/"+url.PathEscape(a.ID), api.QueryOptions{Namespace: a.Namespace})
			if err != nil && !isRefusal(err) {
				return jobs, err
			}
			job = whole.Job
		}
		if job != nil {
			jobs[a.ID] = cachedJob{job, a.ModifyIndex}
		}
	}
	return jobs, nil
}

// earlierVersions gives those before a job's version that Nomad still has.
func (c *jobCache) earlierVersions(ctx context.Context, nomad *client, job *jobspec.RawJob) ([]*jobspec.RawJob, error) {
	if versions, ok := c.earlier[revisionOf(job)]; ok {
		return versions, nil
	}
	answer, err := get[struct{ Versions []*jobspec.RawJob }](ctx, nomad, "/v1/job/"+url.PathEscape(job.ID)+"/versions", api.QueryOptions{Namespace: job.Namespace})
	if err != nil && !isRefusal(err) {
		return nil, err
	}
	versions := slices.DeleteFunc(answer.Versions, func(v *jobspec.RawJob) bool { return v == nil || v.JobModifyIndex >= job.JobModifyIndex })
	c.earlier[revisionOf(job)] = versions
	return versions, nil
}
