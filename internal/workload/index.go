package workload

import "consul-auditor/internal/catalog"

// Index ties the schedulers' views to one catalog. With no view it knows nothing.
type Index struct {
	// Ties are the instances that a scheduler answers for, in the order of their services.
	Ties []*Tie
	// HiddenPods lists the services with an instance whose pod is in a namespace that could not be read.
	HiddenPods []string

	snapshot          *catalog.Snapshot
	nomad, kubernetes *View
	byInstance        map[*catalog.Instance]*Tie
	// podSites are those in which the cluster has an instance, and syncedPods counts the instances of catalog sync.
	podSites   map[catalog.Scope]bool
	syncedPods int
	groups     groupIndex
	// syncs are the catalog syncs of the cluster.
	syncs []*catalogSync
}

// Fault says, as the end of a sentence, why an instance no longer stands for a running replica.
type Fault string

// The faults.
const (
	Gone     Fault = "is gone"
	Ended    Fault = "has ended"
	Replaced Fault = "was replaced by another of its name"
	Moved    Fault = "has another address"
	Unready  Fault = "is not ready"
	// Unlisted is for an instance of catalog sync, whatever became of its pod.
	Unlisted Fault = "has no Service that is synced"
)

// Tie is an instance that a scheduler registered for a replica.
type Tie struct {
	*catalog.Instance
	Scheduler Scheduler
	// Replica is nil if the scheduler has none of that ID, or if catalog sync has registered something else than a pod.
	Replica *Replica
	// Fault is empty if the instance agrees with the replica.
	Fault Fault
	// Ours is false if the instance may be another cluster's.
	Ours bool

	// synced marks an instance of catalog sync. host is the Kubernetes node that it names, if it is certain to name one.
	synced bool
	host   string
	// ignored marks an instance whose Service has opted out. connect-inject makes it critical, and then removes it.
	ignored bool
}

// NewIndex takes the services of the sites that were read, sorted.
func NewIndex(views []*View, snapshot *catalog.Snapshot, services []catalog.ServiceKey) *Index {
	x := &Index{snapshot: snapshot, byInstance: map[*catalog.Instance]*Tie{}, podSites: map[catalog.Scope]bool{}}
	for _, view := range views {
		if view.Scheduler == Nomad {
			x.nomad = view
			x.tieAllocations(services)
		} else {
			x.kubernetes = view
			x.tiePods(services)
		}
	}
	for _, tie := range x.Ties {
		x.byInstance[tie.Instance] = tie
	}
	x.indexGroups(views)
	return x
}

// View gives what a scheduler said, or nil if it was not read.
func (x *Index) View(scheduler Scheduler) *View {
	if scheduler == Nomad {
		return x.nomad
	}
	return x.kubernetes
}

// Cluster is nil unless Kubernetes was read.
func (x *Index) Cluster() *Cluster {
	if x.kubernetes == nil {
		return nil
	}
	return x.kubernetes.Cluster
}

// IsEmpty reports that no scheduler was read.
func (x *Index) IsEmpty() bool { return x.nomad == nil && x.kubernetes == nil }

// Of gives nil for an instance that is not among the Ties.
func (x *Index) Of(i *catalog.Instance) *Tie { return x.byInstance[i] }

// ReplicaBehind gives the replica that an instance's ID names, or nil. The instance may be gone.
func (x *Index) ReplicaBehind(instanceID string) *Replica {
	if x.nomad == nil {
		return nil
	}
	return x.nomad.Replicas[catalog.AllocationID(instanceID)]
}

// Replicas yields those of every scheduler, in no order.
func (x *Index) Replicas(yield func(*Replica) bool) {
	for _, view := range []*View{x.nomad, x.kubernetes} {
		if view == nil {
			continue
		}
		for _, replica := range view.Replicas {
			if !yield(replica) {
				return
			}
		}
	}
}

// AnswersFor reports whether a scheduler that was read registers instances such as this one.
func (x *Index) AnswersFor(i *catalog.Instance) bool {
	if catalog.AllocationID(i.ID) != "" {
		return x.nomad != nil
	}
	isFromKubernetes := i.Pod() != "" || i.Meta["external-k8s-ns"] != ""
	return isFromKubernetes && x.kubernetes != nil
}

// KnowsFailuresOf reports whether a scheduler keeps its own account of the failures behind a change to an instance.
// Its removal then says nothing about them: a container that fails is restarted in its pod, and Nomad lists its tasks' events.
func (x *Index) KnowsFailuresOf(c *catalog.Change) bool {
	if c.Writer == catalog.WriterK8sInject || c.Writer == catalog.WriterK8sSync {
		return x.podSites[c.Site()]
	}
	return x.ReplicaBehind(c.ID) != nil
}

// IsEnding reports whether the replica behind one of the cluster's own instances has been told to stop, or is no more.
func (t *Tie) IsEnding() bool {
	if t == nil || !t.Ours {
		return false
	}
	isStopping := t.Replica != nil && t.Replica.Stopping
	return isStopping || t.ignored || t.Fault != ""
}

// IsStoppedOnPurpose reports whether an instance is ending, and nothing is wanted in its place.
func (x *Index) IsStoppedOnPurpose(i *catalog.Instance) bool {
	tie := x.Of(i)
	if !tie.IsEnding() {
		return false
	}
	if intent := x.IntentOf(i.ServiceKey()); intent.IsKnown() {
		return intent.Wanted() == 0
	}
	// A pod may have a controller of a kind that is not read.
	return tie.Scheduler == Kubernetes || x.nomad.SeesAllGroups
}
