// Package workload holds what Nomad and Kubernetes want to run, and what they do run, in one shape.
// The rules ask it, and never a scheduler. It is pure.
package workload

import (
	"fmt"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// Scheduler names Nomad or Kubernetes.
type Scheduler string

// The schedulers.
const (
	Nomad      Scheduler = "Nomad"
	Kubernetes Scheduler = "Kubernetes"
)

// View is what one scheduler said at one time. It does not change afterwards.
type View struct {
	Scheduler Scheduler
	// Specs are what it expects of the catalog: the registrations of allocations, or the resources of consul-k8s.
	Specs *spec.Set
	// Groups leave out batch work. SeesAllGroups is true of Nomad if none can be hidden.
	Groups        []*Group
	SeesAllGroups bool
	// Replicas are by ID. SeesAllReplicas is true of Nomad if none can be hidden, so that one which is absent has ended.
	Replicas        map[string]*Replica
	SeesAllReplicas bool
	// ClientNodes holds the Consul nodes of Nomad's clients. It is nil if the token cannot read nodes.
	ClientNodes map[catalog.NodeKey]bool
	// Cluster is set for Kubernetes.
	Cluster *Cluster
}

// Group is a number of like replicas that are wanted: a task group of a Nomad job, a Deployment, a StatefulSet or a DaemonSet.
type Group struct {
	// Job is set for Nomad, and Name is then the task group's.
	Job  *spec.Job
	Name string
	// Title names it for a person, and Inspect is the command that shows its state.
	Title, Inspect string
	// Datacenters are those of Consul in which it can register. None means that this is not known.
	Datacenters []string
	// Services are what each replica registers. Unattended are those of them that no replica has come far enough to register.
	Services, Unattended []*spec.Service

	// Wanted is 0 if it was stopped or scaled down on purpose. Stopped tells the first from the second.
	Wanted  int
	Stopped bool
	// RollingOut is true while its replicas are being replaced by those of another version.
	RollingOut bool
	// Version is that of its job. Reverted is true if Nomad went back to it because the deploy of the version before failed.
	Version  uint64
	Reverted bool
	// Unplaced is the scheduler's reason for not placing a replica that is wanted, or "".
	Unplaced string
	// Changed is when it, or one of its replicas, last did.
	Changed  time.Time
	Replicas []*Replica
}

// Replica is an allocation of Nomad or a pod of Kubernetes.
type Replica struct {
	// ID is an allocation's, or a pod's NAMESPACE/NAME. Slot is its place, which a replacement takes over.
	ID, Slot string
	// Job is set for an allocation, and Pod for a pod.
	Job     *spec.Job
	Pod     *Pod
	Created time.Time
	// Batch marks work that is meant to end.
	Batch bool
	// Stopping is true from when it is told to stop, and Ended once it is complete, has failed or is lost.
	Stopping, Ended bool
	// Unreadable is true where its job could not be read, so that its services are unchecked.
	Unreadable bool
	// Restarts counts those of all its tasks, whoever asked for them.
	Restarts    int
	LastRestart time.Time
	Failures    Failures
}

// Failures are those of the task or container of a replica that fails most.
type Failures struct {
	// Container is set for a pod.
	Container string
	// Times are oldest first. Untimed counts the earlier failures, whose times are lost.
	Times   []time.Time
	Untimed int
	// InARow counts those of the present loop, where a back-off tells.
	InARow int
	// AwaitsRetry is true while the scheduler waits to start it again, or to replace it.
	AwaitsRetry bool
	// UpSince is when it was started again, where that is known, and LastRun how long it had run before.
	UpSince time.Time
	LastRun time.Duration
}

// IsLive reports whether the replica runs, or is on its way to.
func (r *Replica) IsLive() bool { return !r.Stopping && !r.Ended }

// HasFailed reports whether one of its tasks or containers has.
func (r *Replica) HasFailed() bool { return len(r.Failures.Times) > 0 }

// IsOnItsFirstRun reports a live replica that has been neither restarted nor seen to fail.
func (r *Replica) IsOnItsFirstRun() bool { return r.IsLive() && r.Restarts == 0 && !r.HasFailed() }

// Scheduler tells whose replica it is.
func (r *Replica) Scheduler() Scheduler {
	if r.Pod != nil {
		return Kubernetes
	}
	return Nomad
}

// DescribeFailing names what fails in the replica, and advises how to learn why.
func (r *Replica) DescribeFailing() (what, advice string) {
	if r.Pod == nil {
		return fmt.Sprintf("a task of job %q", r.Job.Name),
			fmt.Sprintf("Look at why it exits or fails its checks: nomad alloc status %.8s shows its events.", r.ID)
	}
	return fmt.Sprintf("the container %q of pod %q", r.Failures.Container, r.ID),
		fmt.Sprintf("Look at why it exits or fails its probes: kubectl logs --previous -n %s %s -c %s shows its last run.",
			r.Pod.Namespace, r.Pod.Name, r.Failures.Container)
}

// LiveReplicas counts those that run, or are on their way to.
func (g *Group) LiveReplicas() (live int) {
	for _, replica := range g.Replicas {
		if replica.IsLive() {
			live++
		}
	}
	return live
}
