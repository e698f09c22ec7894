package nomad

import (
	"slices"
	"time"

	"consul-auditor/internal/spec/jobspec"
	"consul-auditor/internal/workload"

	"github.com/hashicorp/nomad/api"
)

// recentFailure is how long the job of a failed allocation is still read, to learn which services it had.
const recentFailure = 2 * time.Hour

// replica gives what Nomad says of an allocation, with its restarts and failures.
func (a *allocation) replica() *workload.Replica {
	replica := &workload.Replica{
		ID: a.ID, Slot: a.Namespace + "/" + a.Name, Created: time.Unix(0, a.CreateTime), Batch: jobspec.IsBatch(a.JobType),
		Stopping: a.DesiredStatus != api.AllocDesiredStatusRun || a.isTerminal(),
	}
	if a.JobType == api.JobTypeSystem {
		replica.Slot += " on " + a.NodeID // Each node's allocation has the same name.
	}
	failures := &replica.Failures
	for _, task := range a.TaskStates {
		replica.Restarts += task.Restarts
		if task.LastRestart.After(replica.LastRestart) {
			replica.LastRestart = task.LastRestart
		}
		// The task that fails most speaks for the allocation, so that one fault is not counted for each of its tasks.
		times, untimed := task.failures()
		if len(times)+untimed > len(failures.Times)+failures.Untimed {
			*failures = workload.Failures{Times: times, Untimed: untimed, AwaitsRetry: task.State == "pending"}
		}
	}
	if a.ClientStatus == api.AllocClientStatusFailed {
		failures.AwaitsRetry = a.NextAllocation == ""
	}
	failures.AwaitsRetry = failures.AwaitsRetry && a.DesiredStatus == api.AllocDesiredStatusRun
	return replica
}

// failures lists when a task failed. Nomad keeps only its last ten events, so it also counts the restarts before those.
// They were failures too, as far as can be told, if none of the later ones was asked for.
func (s taskState) failures() (times []time.Time, earlier int) {
	earlier = s.Restarts
	askedFor := false
	for _, event := range s.Events {
		switch event.Type {
		case api.TaskRestarting:
			earlier--
			// Only the restart policy gives a reason. A user's or a template's restart bypasses it.
			if event.RestartReason == "" {
				askedFor = true
				continue
			}
			times = append(times, time.Unix(0, event.Time))
		case api.TaskNotRestarting:
			times = append(times, time.Unix(0, event.Time))
		}
	}
	gaveUp := slices.ContainsFunc(s.Events, func(e taskEvent) bool { return e.Type == api.TaskNotRestarting })
	if s.Failed && !gaveUp && !s.FinishedAt.IsZero() {
		times = append(times, s.FinishedAt)
	}
	if askedFor || len(times) == 0 {
		return times, 0
	}
	return times, max(earlier, 0)
}
