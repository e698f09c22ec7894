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

// UnregisteredPod is a pod that connect-inject should have registered.
type UnregisteredPod struct {
	*Replica
	Service string
	// IsSelected is false if no Service is known to select it.
	IsSelected bool
}

// RegisteredPods also holds a pod whose name is taken by the instance of an earlier one, as that is a zombie.
func (x *Index) RegisteredPods() map[*Replica]bool {
	registered := map[*Replica]bool{}
	for _, tie := range x.Ties {
		if tie.Scheduler == Kubernetes && tie.Ours && !tie.synced {
			registered[tie.Replica] = true
		}
	}
	return registered
}

// UnregisteredPods lists, by name, the ready and injected pods that have no instance.
func (x *Index) UnregisteredPods() []UnregisteredPod {
	if x.kubernetes == nil {
		return nil
	}
	registered := x.RegisteredPods()
	servicesIn := sync.OnceValue(x.Cluster().ServicesByNamespace)
	var pods []UnregisteredPod
	for _, replica := range x.kubernetes.Replicas {
		pod := replica.Pod
		if pod.Injection == nil || !pod.Ready || !replica.IsLive() || registered[replica] {
			continue
		}
		name, isSelected := pod.Injection.ServiceName(servicesIn()[pod.Namespace])
		pods = append(pods, UnregisteredPod{replica, cmp.Or(name, applicationOf(pod)), isSelected})
	}
	slices.SortFunc(pods, func(a, b UnregisteredPod) int { return strings.Compare(a.ID, b.ID) })
	return pods
}

// applicationOf names a pod's application by the usual labels, so that its replicas are one finding.
func applicationOf(pod *Pod) string {
	for _, label := range pod.Injection.Labels {
		key, value, _ := strings.Cut(label, "=")
		namesApplication := key == "app" || key == "app.kubernetes.io/name"
		if namesApplication && value != "" {
			return value
		}
	}
	return pod.Name
}
