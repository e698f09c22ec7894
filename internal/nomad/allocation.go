package nomad

import (
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/jobspec"
)

// grace is how long each kind of change may take to show in a reading of the catalog.
type grace struct{ start, end, update time.Duration }

// The last is long because it costs little: it only adds the form that an allocation had before.
var defaultGrace = grace{start: 10 * time.Second, end: 5 * time.Second, update: time.Minute}

type jobID struct{ namespace, id string }

// allocation is the part of an entry in Nomad's allocation list that matters here.
type allocation struct {
	ID, Name, Namespace, NodeID, NodeName string
	JobID, JobType, TaskGroup             string
	DesiredStatus, ClientStatus           string
	JobVersion, CreateIndex, ModifyIndex  uint64
	CreateTime, ModifyTime                int64
	NextAllocation                        string
	DeploymentStatus                      struct{ Canary bool }
	AllocatedResources                    struct {
		Shared struct{ Ports []jobspec.RawPort }
	}
	TaskStates map[string]taskState
}

type taskState struct {
	State                   string
	Failed                  bool
	Restarts                int
	LastRestart, FinishedAt time.Time
	Events                  []taskEvent
}

type taskEvent struct {
	Type, RestartReason string
	Time                int64
}

func (a *allocation) jobID() jobID { return jobID{a.Namespace, a.JobID} }

func (a *allocation) isTerminal() bool {
	return a.ClientStatus == api.AllocClientStatusComplete || a.ClientStatus == api.AllocClientStatusFailed || a.ClientStatus == api.AllocClientStatusLost
}

// mustHaveRegistered reports whether a task's services, or with a nil task the group's, are due now.
func (a *allocation) mustHaveRegistered(group *jobspec.RawGroup, task *jobspec.RawTask) bool {
	switch {
	case a.ClientStatus != api.AllocClientStatusRunning:
		return false
	case task != nil:
		return a.TaskStates[task.Name].isRunning() && !a.TaskStates[task.Name].isStopping()
	}
	// Nomad takes a group's services away when it starts to stop or restart its tasks.
	for _, state := range a.TaskStates {
		if state.isRunning() && state.isStopping() {
			return false
		}
	}
	return slices.ContainsFunc(group.Tasks, func(t jobspec.RawTask) bool { return t.Lifecycle == nil && a.TaskStates[t.Name].isRunning() })
}

func (s taskState) isRunning() bool { return s.State == "running" }

// isStopping reports a task that still runs, during its shutdown delay or kill timeout, without its services.
func (s taskState) isStopping() bool {
	for _, event := range slices.Backward(s.Events) {
		switch event.Type {
		case api.TaskStarted:
			return false
		case api.TaskKilling, api.TaskKilled, api.TaskTerminated, api.TaskRestarting, api.TaskRestartSignal,
			api.TaskLeaderDead, api.TaskSiblingFailed, "Main Tasks Dead":
			return true
		}
		if strings.HasPrefix(event.Type, "Waiting for shut") {
			return true
		}
	}
	return false
}

// appendAlternatives adds the forms that an allocation had before an update. One that differs only in the order
// of its tags is left out: Nomad never applies that update, so there is nothing to wait for.
func appendAlternatives(known, earlier []jobspec.Registration) []jobspec.Registration {
	for _, old := range earlier {
		if !slices.ContainsFunc(known, func(r jobspec.Registration) bool {
			return r.ID.String() == old.ID.String() && reflect.DeepEqual(orderless(r.Service), orderless(old.Service))
		}) {
			known = append(known, old)
		}
	}
	return known
}

func orderless(s *spec.Service) spec.Service {
	plain := *s
	plain.Source, plain.Canary = plain.Job.Source, nil
	if s.Tags != nil {
		byText := func(a, b spec.Pattern) int { return strings.Compare(a.String(), b.String()) }
		plain.Tags = &spec.Tags{Items: slices.SortedFunc(slices.Values(s.Tags.Items), byText)}
	}
	if s.Canary != nil {
		// Its tags may be the service's own, whose order must not count here either.
		plain.Canary = new(*s.Canary)
		if s.Canary.Tags == s.Tags {
			plain.Canary.Tags = plain.Tags
		}
	}
	return plain
}
