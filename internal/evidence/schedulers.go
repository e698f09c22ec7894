package evidence

import (
	"slices"
	"sync"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/workload"
)

// The live schedulers. Manifests and job files are among the Specs.
var (
	Nomad      = NewSource("nomad", coverageOfNomad)
	Kubernetes = NewSource(kubernetesName, coverageOfKubernetes)
	Schedulers = []*Source[*workload.View]{Nomad, Kubernetes}
)

const kubernetesName = "kubernetes"

// OfScheduler gives a scheduler's source.
func OfScheduler(scheduler workload.Scheduler) *Source[*workload.View] {
	if scheduler == workload.Nomad {
		return Nomad
	}
	return Kubernetes
}

// RestsOnScheduler reports whether a finding would not have been made without live Nomad or live Kubernetes.
func RestsOnScheduler(f *finding.Finding) bool { return RestsOn(f, Nomad) || RestsOn(f, Kubernetes) }

// coverageOfNomad covers a finding unless the token may be kept from the jobs behind it.
func coverageOfNomad(view *workload.View, snapshot *catalog.Snapshot) func(*finding.Finding) string {
	readable := sync.OnceValue(func() map[string]bool { return readableJobs(view) })
	isHidden := func(job string) bool {
		if canRead, isListed := readable()[job]; isListed {
			return !canRead
		}
		return !view.SeesAllReplicas
	}
	return func(f *finding.Finding) string {
		if HasUnreadableJob(view, snapshot.Services[f.ServiceKey()]) || slices.ContainsFunc(f.Jobs, isHidden) {
			return "the Nomad token cannot read its job"
		}
		return ""
	}
}

// readableJobs says of each job that Nomad lists whether all of it could be read.
func readableJobs(view *workload.View) map[string]bool {
	jobs := map[string]bool{}
	for _, g := range view.Groups {
		jobs[g.Job.Key()] = true
	}
	for _, replica := range view.Replicas {
		if replica.Job == nil {
			continue
		}
		if _, isListed := jobs[replica.Job.Key()]; !isListed || replica.Unreadable {
			jobs[replica.Job.Key()] = !replica.Unreadable
		}
	}
	return jobs
}

// HasUnreadableJob reports whether one of the instances belongs to a job that Nomad's token cannot read.
func HasUnreadableJob(view *workload.View, instances []*catalog.Instance) bool {
	return slices.ContainsFunc(instances, func(i *catalog.Instance) bool {
		id := catalog.AllocationID(i.ID)
		if replica := view.Replicas[id]; replica != nil {
			return replica.Unreadable
		}
		return id != "" && !view.SeesAllReplicas
	})
}

// coverageOfKubernetes covers a finding unless RBAC may hide the objects or the pods behind it.
func coverageOfKubernetes(view *workload.View, snapshot *catalog.Snapshot) func(*finding.Finding) string {
	cluster := view.Cluster
	hasHiddenPod := func(i *catalog.Instance) bool { return i.Pod() != "" && !cluster.SeesPod(i.Pod()) }
	return func(f *finding.Finding) string {
		for _, object := range f.Objects {
			if !cluster.Sees(object.Kind, object.Namespace) {
				return "the Kubernetes role cannot list its " + object.Kind
			}
		}
		for _, source := range append([]string{f.Source.File}, f.SpecFiles...) {
			if r := cluster.Resources[source]; r != nil && len(r.Declares.Errors) > 0 {
				return "its spec, " + source + ", could not be read"
			}
		}
		restsOnPods := f.Kind == "" && slices.Contains(f.Evidence, kubernetesName)
		if restsOnPods && slices.ContainsFunc(snapshot.Services[f.ServiceKey()], hasHiddenPod) {
			return "the Kubernetes role cannot list its pods"
		}
		return ""
	}
}
