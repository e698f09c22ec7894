package audit

import (
	"maps"
	"slices"

	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/group"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/workload"
)

// SpecSource names the source on which it rests that no spec declares something.
func (facts *Facts) SpecSource() evidence.Kind {
	switch {
	case len(facts.Specs.Files) > 0:
		return evidence.Specs
	case facts.Workload.Cluster() != nil:
		return evidence.Kubernetes
	}
	return evidence.Nomad
}

// allowForController adds what consul-k8s says of the live resource behind a draft,
// and gives the controller time to come to a resource that is new or edited.
func (r *run) allowForController(d *Draft) {
	cluster := r.Workload.Cluster()
	if cluster == nil {
		return
	}
	switch resource := cluster.Resources[d.Source.File]; {
	case resource == nil:
	case resource.Failure != "":
		d.Message += "; consul-k8s failed to sync the resource (" + resource.Failure + ")"
	case resource.IsUnsynced():
		d.Message += "; consul-k8s has not synced the resource"
		d.Wait = finding.Wait{Symptoms: []finding.Symptom{{What: "unsynced", MustLast: spec.SyncGrace, Began: resource.Changed}}}
	}
}

// describeCluster says what was read of live Kubernetes, and what was not.
func (r *run) describeCluster() {
	r.describeFailure("live Kubernetes", r.Evidence.Of(evidence.Kubernetes).Err)
	cluster := r.Workload.Cluster()
	if cluster == nil {
		return
	}
	if len(r.Services) > 0 {
		r.noteChecked("drift from live Kubernetes (" + phrase.Count(len(r.Workload.View(workload.Kubernetes).Replicas), "pod") + ", " +
			phrase.Count(len(cluster.Resources), "resource") + ")")
	}
	readIn := func(kind string) string { return phrase.Names(cluster.Limited[kind]) }
	for _, kinds := range group.InOrder(slices.Sorted(maps.Keys(cluster.Limited)), readIn) {
		why := "the Kubernetes role cannot list them"
		if namespaces := readIn(kinds[0]); namespaces != "" {
			why = "the Kubernetes role can list them only in " + namespaces
		}
		if slices.Contains(kinds, workload.KindDeployment) {
			why += ", so a service with no ready pod is not known to be wanted, or to be stopped on purpose"
		}
		r.addUnchecked(finding.Unchecked{What: "objects of " + phrase.CountAndName(kinds, "kind"), Why: why})
	}
}

// InjectorAdvice says how to have a pod's instances registered again.
const InjectorAdvice = "See that the connect injector of consul-k8s runs, and look at its log. " +
	"It registers a Service's pods again when one of them changes, and when it is restarted."
