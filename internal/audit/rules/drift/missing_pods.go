package drift

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
)

// podsField tells a finding on pods from one on a spec. Its instances have the pods' NAMESPACE/NAME for an ID.
const podsField = "pods"

// unregisteredPod is a pod that connect-inject should have registered.
type unregisteredPod struct {
	*spec.Pod
	service string
	// isSelected is false if no Service is known to select it.
	isSelected bool
}

// addUnregisteredPods reports the ready, injected pods that have no instance.
func (a *absences) addUnregisteredPods(absentNames map[string]bool, unseen audit.Unseen) {
	pods := unregisteredPods(a.Facts)
	if len(pods) == 0 {
		return
	}
	sites := a.ClusterSites()
	if len(sites) == 0 || len(sites[0].Namespaces) > 0 {
		a.Note("the registration of "+phrase.Count(len(pods), "pod"),
			"it may be outside the datacenters, partitions and namespaces that were scanned")
		return
	}
	unseenSites := slices.DeleteFunc(slices.Clone(sites), func(site *catalog.Site) bool { return site.Visibility == catalog.Full })
	for _, same := range audit.GroupInOrder(pods, func(p unregisteredPod) string { return p.service }) {
		key := catalog.ServiceKey{Scope: sites[0].Scope(), Name: same[0].service}
		if !sites[0].Enterprise {
			key.Namespace = catalog.Default
		}
		switch {
		case absentNames[key.Name]:
		case len(unseenSites) > 0 && !a.Snapshot.Coverage.SeesService(key):
			unseen.Add(key.Name, unseenSites...)
			a.Verify = append(a.Verify, key)
		default:
			a.Add(aboutPods(key, same))
		}
	}
}

func aboutPods(key catalog.ServiceKey, pods []unregisteredPod) audit.Draft {
	f := audit.Draft{Finding: finding.Finding{
		Scope: key.Scope, Service: key.Name, Field: podsField, Count: len(pods), Writer: catalog.WriterK8sInject,
		Message: fmt.Sprintf("the pod %q is ready and injected, and is not registered", pods[0].Key()),
		Advice:  "Look at the log of the connect injector of consul-k8s. It registers a Service's pods again when one of them changes.",
	}}
	if len(pods) > 1 {
		f.Message = fmt.Sprintf("%s are ready and injected, and are not registered; one is %q",
			phrase.Count(len(pods), "pod"), pods[0].Key())
	}
	if !pods[0].isSelected {
		f.Advice = "See that a Kubernetes Service selects the pod: consul-k8s registers no other pods."
	}
	for _, pod := range pods[:min(len(pods), finding.MaxInstances)] {
		f.Instances = append(f.Instances, finding.Instance{Node: pod.Node + audit.VirtualNodeSuffix, ID: pod.Key()})
	}
	f.Absent = audit.Absence{Service: key, Count: len(pods)}
	for _, pod := range pods {
		f.MustLast(finding.Symptom{Instance: finding.Instance{ID: pod.Key()}, What: pod.UID, MustLast: audit.PodLag}, finding.Awaited)
	}
	f.RestsOn(evidence.Kubernetes)
	return f
}

// registeredPods also holds a pod whose name is taken by the instance of an earlier one, as that is a zombie.
var registeredPods = audit.Shared(func(facts *audit.Facts) map[*spec.Pod]bool {
	registered := map[*spec.Pod]bool{}
	for _, p := range facts.Pods().Instances {
		if p.Ours && catalog.WriterOf(p.Instance, nil) == catalog.WriterK8sInject {
			registered[p.Pod] = true
		}
	}
	return registered
})

// unregisteredPods is sorted by name.
func unregisteredPods(facts *audit.Facts) []unregisteredPod {
	cluster := facts.Specs.Cluster
	if cluster == nil {
		return nil
	}
	var pods []unregisteredPod
	var servicesIn map[string][]*spec.ClusterService
	for _, pod := range cluster.Pods {
		if pod.Injection == nil || !pod.Ready || pod.Terminating || pod.Ended || registeredPods(facts)[pod] {
			continue
		}
		if servicesIn == nil {
			servicesIn = servicesByNamespace(cluster)
		}
		selecting := selectingService(pod.Injection, servicesIn[pod.Namespace])
		name := cmp.Or(pod.Injection.ConsulService, pod.Injection.ClusterService, selecting, workloadOf(pod))
		pods = append(pods, unregisteredPod{pod, name, selecting != ""})
	}
	slices.SortFunc(pods, func(a, b unregisteredPod) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	return pods
}

func servicesByNamespace(cluster *spec.Cluster) map[string][]*spec.ClusterService {
	services := map[string][]*spec.ClusterService{}
	for _, key := range slices.Sorted(maps.Keys(cluster.Services)) {
		s := cluster.Services[key]
		services[s.Namespace] = append(services[s.Namespace], s)
	}
	return services
}

func selectingService(pod *spec.Injection, services []*spec.ClusterService) (name string) {
	lacks := func(label string) bool { return !slices.Contains(pod.Labels, label) }
	for _, s := range services {
		if len(s.Selector) > 0 && !slices.ContainsFunc(s.Selector, lacks) && cmp.Or(pod.ClusterService, s.Name) == s.Name {
			return s.Name
		}
	}
	return ""
}

// workloadOf names a pod's application by the usual labels, so that its replicas are one finding.
func workloadOf(pod *spec.Pod) string {
	for _, label := range pod.Injection.Labels {
		if key, value, _ := strings.Cut(label, "="); (key == "app" || key == "app.kubernetes.io/name") && value != "" {
			return value
		}
	}
	return pod.Name
}

// judgeOpenPods keeps a finding from being called fixed while one of its pods is there and unregistered, or out of sight.
func (a *absences) judgeOpenPods(open *finding.Finding) {
	cluster := a.Specs.Cluster
	if cluster == nil {
		return
	}
	for _, named := range open.Instances {
		if !cluster.SeesPod(named.ID) {
			a.NotChecked(open, "the Kubernetes role cannot list its pods")
			return
		}
		if pod := cluster.Pods[named.ID]; pod != nil && !pod.Terminating && !pod.Ended && !registeredPods(a.Facts)[pod] {
			a.NotChecked(open, "one of its pods is still not registered")
			return
		}
	}
	isRegistered := func(named finding.Instance) bool {
		pod := cluster.Pods[named.ID]
		return pod != nil && registeredPods(a.Facts)[pod]
	}
	hasItsName := func(s *audit.Service) bool { return s.Name == open.Service && open.Admits(s.Scope) }
	if !slices.ContainsFunc(open.Instances, isRegistered) && !slices.ContainsFunc(a.Services, hasItsName) {
		a.Drop(open, "its pods are gone")
	}
}
