package drift

import (
	"fmt"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/group"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/workload"
)

// podsField tells a finding on pods from one on a spec. Its instances have the pods' NAMESPACE/NAME for an ID.
const podsField = "pods"

// addUnregisteredPods reports the ready, injected pods that have no instance.
func (a *absences) addUnregisteredPods(absentNames map[string]bool, unseen audit.Unseen) {
	pods := a.Workload.UnregisteredPods()
	if len(pods) == 0 {
		return
	}
	sites := a.Workload.ClusterSites()
	if len(sites) == 0 || len(sites[0].Namespaces) > 0 {
		a.Note("the registration of "+phrase.Count(len(pods), "pod"),
			"it may be outside the datacenters, partitions and namespaces that were scanned")
		return
	}
	unseenSites := slices.DeleteFunc(slices.Clone(sites), func(site *catalog.Site) bool { return site.Visibility == catalog.Full })
	for _, same := range group.InOrder(pods, func(p workload.UnregisteredPod) string { return p.Service }) {
		key := catalog.ServiceKey{Scope: sites[0].Scope(), Name: same[0].Service}
		if !sites[0].Enterprise {
			key.Namespace = catalog.Default
		}
		switch {
		case absentNames[key.Name]:
		case len(unseenSites) > 0 && !a.Snapshot.Coverage.SeesService(key):
			unseen.Add(key.Name, unseenSites...)
			a.Verify = append(a.Verify, key)
		default:
			f := aboutPods(key, same)
			f.Down = a.Service(key) == nil
			a.Add(f)
		}
	}
}

func aboutPods(key catalog.ServiceKey, pods []workload.UnregisteredPod) audit.Draft {
	f := audit.Draft{Finding: finding.Finding{
		Scope: key.Scope, Service: key.Name, Field: podsField, Count: len(pods), Writer: catalog.WriterK8sInject,
		Message: fmt.Sprintf("the pod %q is ready and injected, and is not registered", pods[0].ID),
		Advice:  audit.InjectorAdvice,
	}}
	if len(pods) > 1 {
		f.Message = fmt.Sprintf("%s are ready and injected, and are not registered; one is %q",
			phrase.Count(len(pods), "pod"), pods[0].ID)
	}
	if audit.WithoutSidecar(key.Name) != key.Name {
		f.Message += "; the mesh reaches a pod only through its sidecar"
	}
	if !pods[0].IsSelected {
		f.Advice = "See that a Kubernetes Service selects the pod: consul-k8s registers no other pods."
	}
	for _, pod := range pods[:min(len(pods), finding.MaxInstances)] {
		f.Instances = append(f.Instances, finding.Instance{Node: pod.Pod.Node + workload.VirtualNodeSuffix, ID: pod.ID})
	}
	f.Absent = audit.Absence{Service: key, Count: len(pods)}
	for _, pod := range pods {
		f.MustLast(finding.Symptom{Instance: finding.Instance{ID: pod.ID}, What: pod.Pod.UID, MustLast: workload.PodLag}, finding.Awaited)
	}
	f.RestsOn(evidence.Kubernetes)
	return f
}

// judgeOpenPods keeps a finding from being called fixed while one of its pods is there and unregistered, or out of sight.
func (a *absences) judgeOpenPods(open *finding.Finding) {
	view := a.Workload.View(workload.Kubernetes)
	if view == nil {
		return
	}
	// Only what a ready pod lacks is reported, so one that is not ready shows nothing.
	lacksIt := func(pod *workload.Replica) bool {
		return !pod.Pod.Ready && !slices.ContainsFunc(registeredPods(a.Facts)[pod], func(i *catalog.Instance) bool { return i.Service == open.Service })
	}
	anyIsRegistered := false
	for _, named := range open.Instances {
		pod := view.Replicas[named.ID]
		switch {
		case !view.Cluster.SeesPod(named.ID):
			a.NotChecked(open, "the Kubernetes role cannot list its pods")
			return
		case pod == nil:
		case len(registeredPods(a.Facts)[pod]) > 0 && !lacksIt(pod):
			anyIsRegistered = true
		case pod.IsLive():
			a.NotChecked(open, "one of its pods is still not registered")
			return
		}
	}
	if !anyIsRegistered && !a.isRegistered(open) {
		a.Drop(open, "its pods are gone")
	}
}

var registeredPods = audit.Shared(func(facts *audit.Facts) map[*workload.Replica][]*catalog.Instance { return facts.Workload.Registered() })
