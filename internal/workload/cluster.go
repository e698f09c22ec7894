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
	// Labels are KEY=VALUE.
	Labels []string
	// Unscheduled is the scheduler's reason for not giving it a node, or "".
	Unscheduled string
	// Injection is nil unless connect-inject is to register the pod.
	Injection *Injection
}

// Injection is what decides the name under which connect-inject registers a pod.
type Injection struct {
	// ConsulServices and ClusterService are set where the pod's annotations choose them. A pod with several ports has several services.
	ConsulServices []string
	ClusterService string
	// IsAPIGateway marks a pod that is registered with no Service.
	IsAPIGateway bool
}

// ClusterService is a Service of Kubernetes.
type ClusterService struct {
	Namespace, Name string
	// Selector holds labels as KEY=VALUE.
	Selector []string
	// Type is ClusterIP, NodePort, LoadBalancer or ExternalName.
	Type string
	// HasExternalIPs and HasIngress tell whether it has addresses beside those of its pods.
	HasExternalIPs, HasIngress bool
	// PublishesUnready is true if its pods count as ready whatever their state.
	PublishesUnready bool
	// Ignored is true if a label tells connect-inject to leave it alone.
	Ignored bool
	// Sync is nil unless an annotation tells catalog sync whether to register it. SyncName is the name that one chooses.
	Sync     *bool
	SyncName string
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

// Selection is what the Services of a pod's namespace make of it.
type Selection struct {
	// Names are those of the services that connect-inject registers for it.
	Names []string
	// IsIgnored is true if it has none because its Services opt out.
	IsIgnored bool
}

// Select goes by a pod's labels. connect-inject registers a pod only for a Service that selects it.
func (pod *Injection) Select(labels []string, services []*ClusterService) Selection {
	if pod.IsAPIGateway {
		return Selection{Names: pod.ConsulServices}
	}
	var selection Selection
	for _, s := range services {
		switch {
		case !Selects(s.Selector, labels), cmp.Or(pod.ClusterService, s.Name) != s.Name:
		case s.Ignored:
			selection.IsIgnored = len(selection.Names) == 0
		case len(pod.ConsulServices) <= 1:
			return Selection{Names: []string{cmp.Or(cmp.Or(pod.ConsulServices...), s.Name)}}
		case slices.Contains(pod.ConsulServices, s.Name):
			selection = Selection{Names: append(selection.Names, s.Name)}
		}
	}
	return selection
}

// Selects reports whether there is a selector, and the labels have all of it.
func Selects(selector, labels []string) bool {
	lacks := func(label string) bool { return !slices.Contains(labels, label) }
	return len(selector) > 0 && !slices.ContainsFunc(selector, lacks)
}
