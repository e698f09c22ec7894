package workload

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"consul-auditor/internal/catalog"
)

// ClusterSites lists the sites that Kubernetes registers in. With no instance to tell by, that is known only if Consul has one site.
func (x *Index) ClusterSites() []*catalog.Site {
	coverage := x.snapshot.Coverage
	isOnlySite := x.kubernetes != nil && len(coverage.Sites) == 1 && len(coverage.Unasked) == 0 && !coverage.Sites[0].Enterprise
	var sites []*catalog.Site
	for at := range coverage.Sites {
		if site := &coverage.Sites[at]; isOnlySite || x.podSites[site.Scope()] {
			sites = append(sites, site)
		}
	}
	return sites
}

// UnregisteredPod is a service or a sidecar that connect-inject should have registered for a pod.
type UnregisteredPod struct {
	*Replica
	Service string
	// IsSelected is false if no Service is known to select it.
	IsSelected bool
}

// Registered gives the instances that connect-inject has registered under each pod's name.
// They may be those of an earlier pod of that name, and are then zombies.
func (x *Index) Registered() map[*Replica][]*catalog.Instance {
	registered := map[*Replica][]*catalog.Instance{}
	for _, tie := range x.Ties {
		if tie.Scheduler == Kubernetes && tie.Ours && !tie.synced && tie.Replica != nil {
			registered[tie.Replica] = append(registered[tie.Replica], tie.Instance)
		}
	}
	return registered
}

// UnregisteredPods lists, by name, what the ready and injected pods lack.
func (x *Index) UnregisteredPods() []UnregisteredPod {
	if x.kubernetes == nil {
		return nil
	}
	registered := x.Registered()
	servicesIn := sync.OnceValue(x.Cluster().ServicesByNamespace)
	var pods []UnregisteredPod
	for _, replica := range x.kubernetes.Replicas {
		pod, has := replica.Pod, registered[replica]
		if pod.Injection == nil || !pod.Ready || !replica.IsLive() {
			continue
		}
		for _, name := range x.sidecarsLacking(has) {
			pods = append(pods, UnregisteredPod{replica, name, true})
		}
		if len(has) > 0 && len(pod.Injection.ConsulServices) <= 1 {
			continue
		}
		selection := pod.Injection.Select(pod.Labels, servicesIn()[pod.Namespace])
		if len(has)+len(selection.Names) == 0 && !selection.IsIgnored {
			name := cmp.Or(cmp.Or(pod.Injection.ConsulServices...), pod.Injection.ClusterService, applicationOf(pod))
			pods = append(pods, UnregisteredPod{replica, name, false})
		}
		for _, name := range selection.Names {
			// A sidecar that has lost its service is an orphan, and is reported as that.
			isOfIt := func(i *catalog.Instance) bool { return strings.TrimSuffix(i.Service, catalog.SidecarSuffix) == name }
			if !slices.ContainsFunc(has, isOfIt) {
				pods = append(pods, UnregisteredPod{replica, name, true})
			}
		}
	}
	slices.SortFunc(pods, func(a, b UnregisteredPod) int {
		return cmp.Or(strings.Compare(a.ID, b.ID), strings.Compare(a.Service, b.Service))
	})
	return pods
}

// sidecarsLacking names those that some of a pod's instances should have beside them.
func (x *Index) sidecarsLacking(instances []*catalog.Instance) (names []string) {
	for _, i := range instances {
		name := i.Service + catalog.SidecarSuffix
		needsOne := i.Kind == "" && x.Of(i).Fault == ""
		if needsOne && !slices.ContainsFunc(instances, func(other *catalog.Instance) bool { return other.Service == name }) {
			names = append(names, name)
		}
	}
	return names
}

// applicationOf names a pod's application by the usual labels, so that its replicas are one finding.
func applicationOf(pod *Pod) string {
	for _, label := range pod.Labels {
		key, value, _ := strings.Cut(label, "=")
		namesApplication := key == "app" || key == "app.kubernetes.io/name"
		if namesApplication && value != "" {
			return value
		}
	}
	return pod.Name
}
