package spec

import (
	"slices"
	"strings"
	"time"
)

// The kinds of object that are read of Kubernetes, beside those that declare a config entry.
const (
	KindPod          = "Pod"
	KindService      = "Service"
	KindRegistration = "Registration"
	KindNode         = "Node"
)

// SyncGrace is how long consul-k8s may take to bring a new or edited resource to Consul.
const SyncGrace = time.Minute

// Cluster is what live Kubernetes said. Pods and services are under NAMESPACE/NAME.
type Cluster struct {
	Pods     map[string]*Pod
	Services map[string]*ClusterService
	// Nodes gives the addresses of each node by name. It keeps those that have left lately.
	Nodes map[string][]string
	// Resources holds the resources of consul-k8s by their source.
	Resources map[string]*LiveResource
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

// Pod is what the rules need of a pod.
type Pod struct {
	Namespace, Name, UID string
	Node, NodeAddress    string
	Addresses            []string
	Created              time.Time
	Ready, Terminating   bool
	// Ended is true once it has succeeded or failed. Batch marks the pod of a Job.
	Ended, Batch bool
	// Injection is nil unless connect-inject is to register the pod, and Crashes unless a container has been restarted.
	Injection *Injection
	Crashes   *Crashes
}

// Key names the pod as NAMESPACE/NAME.
func (p *Pod) Key() string { return p.Namespace + "/" + p.Name }

// Injection is what decides the name under which connect-inject registers a pod.
type Injection struct {
	// Labels are KEY=VALUE.
	Labels []string
	// ConsulService and ClusterService are set where the pod's annotations choose them.
	ConsulService, ClusterService string
}

// Crashes is the kubelet's account of one container of a pod: one that is down, or else the last to have failed.
type Crashes struct {
	Container string
	// Count is over the pod's life. InARow counts those of the present loop, where the kubelet's back-off tells.
	Count, InARow int
	// Last is when it last ended, after running for LastRun.
	Last    time.Time
	LastRun time.Duration
	// UpSince is zero while it waits to be started again.
	UpSince time.Time
}

// ClusterService is a Service of Kubernetes.
type ClusterService struct {
	Namespace, Name string
	// Selector holds labels as KEY=VALUE.
	Selector []string
}

// LiveResource is a resource of consul-k8s in a cluster, with what its controller says of it.
type LiveResource struct {
	// Declares holds its expectations, or the error that keeps it from being read.
	Declares *Set
	// Deleting marks one that waits for the controller to clear it from Consul. It expects nothing any more.
	Deleting bool
	// Changed is when it was made or last edited, and Synced when the controller last brought it to Consul.
	Changed, Synced time.Time
	// Failure is the controller's reason, if its last try failed.
	Failure string
}

const resourcePrefix = "Kubernetes "

// ResourceSource stands in the place of a file for what a live resource declares.
func ResourceSource(kind, namespace, name string) string {
	if namespace != "" {
		name = namespace + "/" + name
	}
	return resourcePrefix + kind + " " + name
}

// ParseResourceSource undoes ResourceSource.
func ParseResourceSource(source string) (kind, namespace string, isResource bool) {
	rest, isResource := strings.CutPrefix(source, resourcePrefix)
	kind, name, _ := strings.Cut(rest, " ")
	if namespace, _, hasNamespace := strings.Cut(name, "/"); hasNamespace {
		return kind, namespace, isResource
	}
	return kind, "", isResource
}

// IsUnsynced reports whether the controller has yet to bring the resource, as it is now, to Consul.
func (r *LiveResource) IsUnsynced() bool { return r.Synced.IsZero() || r.Synced.Before(r.Changed) }
