package workload

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// The built-in kinds of Kubernetes that are read.
const (
	KindPod         = "Pod"
	KindService     = "Service"
	KindNode        = "Node"
	KindDeployment  = "Deployment"
	KindStatefulSet = "StatefulSet"
	KindDaemonSet   = "DaemonSet"
)

// Cluster is what Kubernetes has beside groups and replicas.
type Cluster struct {
	// Services are under NAMESPACE/NAME.
	Services map[string]*ClusterService
	// Nodes gives the addresses of each node by name. It keeps those that have left lately.
	Nodes map[string][]string
	// Resources holds the resources of consul-k8s by their source. Objects says, by source too, what each resource and group is.
	Resources map[string]*spec.LiveResource
	Objects   map[string]finding.Object
	// Limited gives, for each kind that may not be listed everywhere, the namespaces in which it may.
	Limited map[string][]string
}

// Sees reports whether an object of the kind would show in the namespace.
func (c *Cluster) Sees(kind, namespace string) bool {
	namespaces, isLimited := c.Limited[kind]
	return !isLimited || slices.Contains(namespaces, namespace)
}

// SeesPod is Sees for the pod that is named NAMESPACE/NAME.
func (c *Cluster) SeesPod(pod string) bool {
	namespace, _, _ := strings.Cut(pod, "/")
	return c.Sees(KindPod, namespace)
}

// Pod is what a replica has only on Kubernetes.
type Pod struct {
	Namespace, Name, UID string
	Node, NodeAddress    string
	Addresses            []string
	Ready                bool
	// Unscheduled is the scheduler's reason for not giving it a node, or "".
	Unscheduled string
	// Injection is nil unless connect-inject is to register the pod.
	Injection *Injection
}

// Injection is what decides the name under which connect-inject registers a pod.
type Injection struct {
	// Labels are KEY=VALUE.
	Labels []string
	// ConsulService and ClusterService are set where the pod's annotations choose them.
	ConsulService, ClusterService string
}

// ClusterService is a Service of Kubernetes.
type ClusterService struct {
	Namespace, Name string
	// Selector holds labels as KEY=VALUE.
	Selector []string
}

// ServicesByNamespace sorts each namespace's by name.
func (c *Cluster) ServicesByNamespace() map[string][]*ClusterService {
	services := map[string][]*ClusterService{}
	for _, key := range slices.Sorted(maps.Keys(c.Services)) {
		s := c.Services[key]
		services[s.Namespace] = append(services[s.Namespace], s)
	}
	return services
}

// ServiceName gives the name in Consul, or "" if nothing tells it. It also reports whether one of the Services of the pod's
// namespace selects the pod: connect-inject registers no other.
func (pod *Injection) ServiceName(services []*ClusterService) (name string, isSelected bool) {
	selecting := ""
	for _, s := range services {
		if Selects(s.Selector, pod.Labels) && cmp.Or(pod.ClusterService, s.Name) == s.Name {
			selecting = s.Name
			break
		}
	}
	return cmp.Or(pod.ConsulService, pod.ClusterService, selecting), selecting != ""
}

// Selects reports whether there is a selector, and the labels have all of it.
func Selects(selector, labels []string) bool {
	lacks := func(label string) bool { return !slices.Contains(labels, label) }
	return len(selector) > 0 && !slices.ContainsFunc(selector, lacks)
}
