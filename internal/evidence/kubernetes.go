package evidence

import (
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// OfKubernetes covers a finding unless RBAC may hide the resources or the pods behind it. The set is nil with an error.
func OfKubernetes(set *spec.Set, snapshot *catalog.Snapshot, readAt time.Time, err error) Evidence[*spec.Set] {
	hasHiddenPod := func(i *catalog.Instance) bool { return i.Pod() != "" && !set.Cluster.SeesPod(i.Pod()) }
	omits := func(f *finding.Finding) string {
		for _, source := range append([]string{f.Source.File}, f.SpecFiles...) {
			kind, namespace, isResource := spec.ParseResourceSource(source)
			if isResource && !set.Cluster.Sees(kind, namespace) {
				return "the Kubernetes role cannot list its " + kind
			}
			if r := set.Cluster.Resources[source]; r != nil && len(r.Declares.Errors) > 0 {
				return "its spec, " + source + ", could not be read"
			}
		}
		if RestsOn(f, Kubernetes) && f.Kind == "" && slices.ContainsFunc(snapshot.Services[f.ServiceKey()], hasHiddenPod) {
			return "the Kubernetes role cannot list its pods"
		}
		return ""
	}
	return Evidence[*spec.Set]{set, Reading{ReadAt: readAt, Err: err, Omits: omits}}
}

// RestsOnScheduler reports whether a finding would not have been made without live Nomad or live Kubernetes.
func RestsOnScheduler(f *finding.Finding) bool { return RestsOn(f, Nomad) || RestsOn(f, Kubernetes) }
