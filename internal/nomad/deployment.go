package nomad

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"consul-auditor/internal/spec/jobspec"
)

type deployment struct {
	Namespace, JobID           string
	JobVersion, JobCreateIndex uint64
	Status, StatusDescription  string
	ModifyTime                 int64
	TaskGroups                 map[string]groupDeployment
}

type groupDeployment struct{ Promoted bool }

func (r *reading) readDeployments(ctx context.Context) error {
	all, err := list[deployment](ctx, r.client, "/v1/deployments", api.QueryOptions{})
	if err != nil && !isRefusal(err) {
		return err
	}
	r.deployments = map[jobID][]deployment{}
	for _, d := range all {
		id := jobID{d.Namespace, d.JobID}
		r.deployments[id] = append(r.deployments[id], d)
	}
	return nil
}

// wasJustPromoted goes by the deployment, as a promotion leaves no time on the allocation.
func (r *reading) wasJustPromoted(job jobID) bool {
	return slices.ContainsFunc(r.deployments[job], func(d deployment) bool {
		wasPromoted := slices.Contains(slices.Collect(maps.Values(d.TaskGroups)), groupDeployment{Promoted: true})
		isRecent := d.ModifyTime == 0 || r.within(r.grace.update, d.ModifyTime)
		return wasPromoted && isRecent
	})
}

// deploymentOf gives that of one version of a job, or the zero value. Versions count from 0 again after a purge.
func (r *reading) deploymentOf(job *jobspec.RawJob, version uint64) deployment {
	for _, d := range r.deployments[jobID{job.Namespace, job.ID}] {
		if d.JobCreateIndex == job.CreateIndex && d.JobVersion == version {
			return d
		}
	}
	return deployment{}
}

func (d deployment) isUnderWay() bool {
	over := []string{"", api.DeploymentStatusSuccessful, api.DeploymentStatusFailed, api.DeploymentStatusCancelled}
	return !slices.Contains(over, d.Status)
}

// wasRolledBack reads Nomad's description, which is the only place that says so.
func (d deployment) wasRolledBack() bool {
	return d.Status == api.DeploymentStatusFailed && strings.Contains(d.StatusDescription, " - rolling back to job version")
}
