package audit

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// PodLag is how long the catalog may be behind the pods while all is well. By default, catalog sync notices a change within
// 7.5 seconds and writes every 30, and connect-inject looks at a pod that is shutting down again after 36.
const PodLag = 40 * time.Second

// syncTimeEach allows for catalog sync, whose 30 seconds start only when it has written every instance.
const syncTimeEach = 15 * time.Millisecond

// Lag is PodLag for an instance, with the time that its writer takes to go through all of its own.
func (pods *Pods) Lag(i *catalog.Instance) time.Duration {
	if !pods.Of(i).synced {
		return PodLag
	}
	return PodLag + time.Duration(pods.synced)*syncTimeEach
}

// PodFault says, as the end of a sentence, why an instance no longer stands for a running pod.
type PodFault string

// The faults.
const (
	PodGone     PodFault = "is gone"
	PodEnded    PodFault = "has ended"
	PodReplaced PodFault = "was replaced by another of its name"
	PodMoved    PodFault = "has another address"
)

// VirtualNodeSuffix makes the name of connect-inject's Consul node from that of a Kubernetes node.
const VirtualNodeSuffix = "-virtual"

// PodInstance is an instance that consul-k8s registered for a pod, in a namespace that could be read.
type PodInstance struct {
	*catalog.Instance
	// Pod is this cluster's pod of that name, or nil.
	Pod *spec.Pod
	// Fault is empty if the instance agrees with the pod.
	Fault PodFault
	// Ours is false if the instance may be another cluster's.
	Ours bool

	synced bool
	// host is the Kubernetes node that it names, if it is certain to name one.
	host string
}

// Pods ties the catalog to live Kubernetes. It is empty if that was not read.
type Pods struct {
	// Instances are in the order of the services.
	Instances []*PodInstance
	// Sites are those in which the cluster has an instance.
	Sites map[catalog.Scope]bool
	// Hidden lists the services with an instance whose pod is in a namespace that could not be read.
	Hidden []string

	byInstance map[*catalog.Instance]*PodInstance
	// synced counts the instances of catalog sync.
	synced int
}

// Of gives nil for an instance that is not among the Instances.
func (pods *Pods) Of(i *catalog.Instance) *PodInstance { return pods.byInstance[i] }

// Pods is worked out once for each set of facts.
func (facts *Facts) Pods() *Pods { return tiePods(facts) }

var tiePods = Shared(func(facts *Facts) *Pods {
	pods := &Pods{Sites: map[catalog.Scope]bool{}, byInstance: map[*catalog.Instance]*PodInstance{}}
	cluster := facts.Specs.Cluster
	if cluster == nil {
		return pods
	}
	networks := networksOf(cluster)
	for _, s := range facts.Services {
		for _, i := range s.Instances {
			name := podOf(i)
			switch {
			case name == "":
			case !cluster.SeesPod(name):
				pods.Hidden = append(pods.Hidden, s.Name)
			default:
				p := tie(i, cluster.Pods[name], cluster, networks)
				pods.Instances = append(pods.Instances, p)
				pods.byInstance[i] = p
			}
		}
	}
	pods.claimSynced(cluster)
	pods.claimInjected(facts, networks)
	return pods
})

// IsFromKubernetes reports whether consul-k8s registered an instance for a pod or a Service.
func IsFromKubernetes(i *catalog.Instance) bool {
	return i.Pod() != "" || i.Meta["external-k8s-ns"] != ""
}

func podOf(i *catalog.Instance) string {
	writer := catalog.WriterOf(i, nil)
	if writer == catalog.WriterK8sInject || writer == catalog.WriterK8sSync && i.Meta["external-k8s-ref-kind"] == spec.KindPod {
		return i.Pod()
	}
	return ""
}

// tie holds an instance against the pod of its name. It is ours, so far, only if it is certain to be of that very pod.
func tie(i *catalog.Instance, pod *spec.Pod, cluster *spec.Cluster, networks networks) *PodInstance {
	p := &PodInstance{Instance: i, Pod: pod, synced: catalog.WriterOf(i, nil) == catalog.WriterK8sSync}
	if p.synced {
		p.host = i.Meta["external-k8s-node-name"]
	} else if host, isVirtual := strings.CutSuffix(i.Node, VirtualNodeSuffix); isVirtual {
		p.host = host
	}
	if pod == nil {
		p.Fault = PodGone
		return p
	}
	uid := i.Meta["pod-uid"]
	// Catalog sync gives the node's address for a NodePort service, with no check, and may give that of an ingress.
	hasPodAddress := !i.Translated && (!p.synced || len(i.Checks) > 0 && networks.hold(i.Address))
	isAtPod := slices.Contains(pod.Addresses, i.Address)
	switch {
	case uid != "" && uid != pod.UID, p.host != "" && p.host != pod.Node:
		p.Fault = PodReplaced
		return p
	case pod.Ended:
		p.Fault = PodEnded
	case hasPodAddress && !isAtPod && len(pod.Addresses) > 0:
		p.Fault = PodMoved
	}
	p.Ours = uid != "" || isAtPod || p.synced && slices.Contains(cluster.Nodes[pod.Node], i.Address)
	return p
}

func (pods *Pods) claim(instances []*PodInstance) {
	for _, p := range instances {
		p.Ours = true
		pods.Sites[p.Site()] = true
	}
}

func isOurs(p *PodInstance) bool { return p.Ours }

func (pods *Pods) whichAre(synced bool) []*PodInstance {
	return slices.DeleteFunc(slices.Clone(pods.Instances), func(p *PodInstance) bool { return p.synced != synced })
}

// claimSynced goes by what catalog sync itself takes for its own: everything with its tag on its Consul node.
func (pods *Pods) claimSynced(cluster *spec.Cluster) {
	type writer struct {
		node catalog.NodeKey
		tag  string
	}
	synced := pods.whichAre(true)
	pods.synced = len(synced)
	noneIsCertain := !slices.ContainsFunc(synced, isOurs)
	isElsewhere := func(p *PodInstance) bool {
		_, known := cluster.Nodes[p.host]
		return !known
	}
	// A synced service is named after its Service, by default with the namespace at the end.
	isOfOwnService := func(p *PodInstance) bool {
		namespace := p.Meta["external-k8s-ns"]
		return cluster.Services[namespace+"/"+strings.TrimSuffix(p.Service, "-"+namespace)] != nil
	}
	writerOf := func(p *PodInstance) writer {
		return writer{p.NodeKey(), strings.Join(p.Tags[:min(1, len(p.Tags))], "")}
	}
	for _, same := range GroupInOrder(synced, writerOf) {
		fitsCluster := !slices.ContainsFunc(same, isElsewhere) && slices.ContainsFunc(same, isOfOwnService)
		if slices.ContainsFunc(same, isOurs) || noneIsCertain && fitsCluster {
			pods.claim(same)
		}
	}
}

// claimInjected goes node by node, as a node is in one cluster.
func (pods *Pods) claimInjected(facts *Facts, networks networks) {
	cluster := facts.Specs.Cluster
	var unknownNodes [][]*PodInstance
	ownServices := map[string]bool{}
	serviceOf := func(p *PodInstance) string { return p.Meta["k8s-namespace"] + "/" + p.Meta["k8s-service-name"] }
	for _, same := range GroupInOrder(pods.whichAre(false), (*PodInstance).NodeKey) {
		// Clusters may give their nodes the same names.
		addresses, isKnown := cluster.Nodes[strings.TrimSuffix(same[0].Node, VirtualNodeSuffix)]
		node := facts.Snapshot.Nodes[same[0].NodeKey()]
		isOwnNode := isKnown && (len(addresses) == 0 || node != nil && slices.Contains(addresses, node.Address))
		if !isOwnNode && !slices.ContainsFunc(same, isOurs) {
			unknownNodes = append(unknownNodes, same)
			continue
		}
		pods.claim(same)
		for _, p := range same {
			ownServices[serviceOf(p)] = true
		}
	}
	// The controller removes, from every node of its site, the instances that name one of its Services. So a node that holds
	// only such instances is no other cluster's: it has vanished from this one. Older controllers keep to their own nodes,
	// which is why the addresses must fit too.
	mayBeForeign := func(p *PodInstance) bool {
		isOfOwnService := ownServices[serviceOf(p)] || cluster.Services[serviceOf(p)] != nil
		return !isOfOwnService || !pods.Sites[p.Site()] || !networks.hold(p.Address)
	}
	for _, same := range unknownNodes {
		if !slices.ContainsFunc(same, mayBeForeign) {
			pods.claim(same)
		}
	}
}

// networks are those that the addresses of a cluster's pods are in, at the size that a cluster usually has.
type networks map[netip.Prefix]bool

func networksOf(cluster *spec.Cluster) networks {
	n := networks{}
	for _, pod := range cluster.Pods {
		for _, address := range pod.Addresses {
			n[networkOf(address)] = true
		}
	}
	return n
}

func (n networks) hold(address string) bool { return n[networkOf(address)] }

// networkOf gives the zero prefix, which no pod is in, for what is no IP address.
func networkOf(address string) netip.Prefix {
	ip, _ := netip.ParseAddr(address)
	bits := 16
	if ip.Is6() {
		bits = 48
	}
	network, _ := ip.Prefix(bits)
	return network
}

// ClusterSites lists the sites that live Kubernetes registers in. With no instance to tell by, that is known only if Consul has one site.
func (facts *Facts) ClusterSites() []*catalog.Site {
	coverage := facts.Snapshot.Coverage
	isOnlySite := facts.Specs.Cluster != nil && len(coverage.Sites) == 1 && len(coverage.Unasked) == 0 && !coverage.Sites[0].Enterprise
	var sites []*catalog.Site
	for at := range coverage.Sites {
		if site := &coverage.Sites[at]; isOnlySite || facts.Pods().Sites[site.Scope()] {
			sites = append(sites, site)
		}
	}
	return sites
}

// PodIsEnding reports whether live Kubernetes says that an instance's pod is ending.
func (facts *Facts) PodIsEnding(i *catalog.Instance) bool {
	p := facts.Pods().Of(i)
	return p != nil && p.Ours && (p.Fault != "" || p.Pod.Terminating)
}

// PodIsNew reports whether it says that the pod is new and has had no crash.
func (facts *Facts) PodIsNew(i *catalog.Instance, startUp time.Duration) bool {
	p := facts.Pods().Of(i)
	return p != nil && p.Ours && p.Pod != nil && p.Pod.Crashes == nil && facts.Now.Sub(p.Pod.Created) < startUp
}
