package nomad

import (
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"consul-auditor/internal/spec"
)

// recentFailure is how long the job of a failed allocation is still read, to learn which services it had.
const recentFailure = 2 * time.Hour

// account gives what Nomad says of an allocation's restarts and failures.
func (a *allocation) account() spec.Account {
	account := spec.Account{Slot: a.Name, Created: time.Unix(0, a.CreateTime)}
	if a.JobType == api.JobTypeSystem {
		account.Slot += " on " + a.NodeID // Each node's allocation has the same name.
	}
	for _, task := range a.TaskStates {
		account.Restarts += task.Restarts
		if task.LastRestart.After(account.LastRestart) {
			account.LastRestart = task.LastRestart
		}
		// The task that fails most speaks for the allocation, so that one fault is not counted for each of its tasks.
		failures, earlier := task.failures()
		if len(failures)+earlier > len(account.Failures)+account.EarlierFailures {
			account.Failures = failures
			account.EarlierFailures = earlier
			account.AwaitsRetry = task.State == "pending"
		}
	}
	if a.ClientStatus == api.AllocClientStatusFailed {
		account.AwaitsRetry = a.NextAllocation == ""
	}
	account.AwaitsRetry = account.AwaitsRetry && a.DesiredStatus == api.AllocDesiredStatusRun
	return account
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
