package workload

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/group"
)

// PodLag is how long the catalog may be behind the pods while all is well. By default, catalog sync notices a change within
// 7.5 seconds and writes every 30, and connect-inject looks at a pod that is shutting down again after 36.
const PodLag = 40 * time.Second

// syncTimeEach allows for catalog sync, whose 30 seconds start only when it has written every instance.
const syncTimeEach = 15 * time.Millisecond

// VirtualNodeSuffix makes the name of connect-inject's Consul node from that of a Kubernetes node.
const VirtualNodeSuffix = "-virtual"

// Lag is how long the instance may outlive its replica while all is well.
func (x *Index) Lag(tie *Tie) time.Duration {
	switch {
	case tie.Scheduler == Nomad:
		return 0 // An allocation counts as ended only once its client has had time to deregister it.
	case tie.synced:
		return PodLag + time.Duration(x.syncedPods)*syncTimeEach
	}
	return PodLag
}

// tiePods holds each instance of consul-k8s against its pod, where that is in a namespace that could be read.
func (x *Index) tiePods(services []catalog.ServiceKey) {
	cluster := x.Cluster()
	networks := networksOf(x.kubernetes.Replicas)
	for _, key := range services {
		for _, i := range x.snapshot.Services[key] {
			name := podOf(i)
			switch namespace := i.Meta[syncedNamespace]; {
			case name == "" && namespace != "" && cluster.Sees(KindService, namespace):
				x.Ties = append(x.Ties, &Tie{Instance: i, Scheduler: Kubernetes, synced: true})
			case name == "":
			case !cluster.SeesPod(name):
				x.HiddenPods = append(x.HiddenPods, key.Name)
			default:
				x.Ties = append(x.Ties, tiePod(i, x.kubernetes.Replicas[name], cluster, networks))
			}
		}
	}
	x.claimSynced(cluster)
	x.claimInjected(networks)
}

func podOf(i *catalog.Instance) string {
	writer := catalog.WriterOf(i, nil)
	isSyncedPod := writer == catalog.WriterK8sSync && i.Meta["external-k8s-ref-kind"] == KindPod
	if isSyncedPod || writer == catalog.WriterK8sInject {
		return i.Pod()
	}
	return ""
}

// tiePod holds an instance against the pod of its name. It is ours, so far, only if it is certain to be of that very pod.
func tiePod(i *catalog.Instance, replica *Replica, cluster *Cluster, networks networks) *Tie {
	tie := &Tie{Instance: i, Scheduler: Kubernetes, Replica: replica, synced: catalog.WriterOf(i, nil) == catalog.WriterK8sSync}
	if tie.synced {
		tie.host = i.Meta["external-k8s-node-name"]
	} else if host, isVirtual := strings.CutSuffix(i.Node, VirtualNodeSuffix); isVirtual {
		tie.host = host
	}
	if replica == nil {
		tie.Fault = Gone
		return tie
	}
	pod := replica.Pod
	service := cluster.Services[i.Meta["k8s-namespace"]+"/"+i.Meta["k8s-service-name"]]
	tie.ignored = service != nil && service.Ignored
	uid := i.Meta["pod-uid"]
	hasPodAddress := !i.Translated
	if tie.synced {
		// Catalog sync gives the node's address for a NodePort service, with no check, and may give that of an ingress.
		hasPodAddress = hasPodAddress && len(i.Checks) > 0 && networks.hold(i.Address)
	}
	isAtPod := slices.Contains(pod.Addresses, i.Address)
	switch {
	case uid != "" && uid != pod.UID, tie.host != "" && tie.host != pod.Node:
		tie.Fault = Replaced
		return tie
	case replica.Ended:
		tie.Fault = Ended
	case hasPodAddress && !isAtPod && len(pod.Addresses) > 0:
		tie.Fault = Moved
	case !tie.synced && isHandedOutUnready(tie, service):
		tie.Fault = Unready
	}
	isAtItsNode := tie.synced && slices.Contains(cluster.Nodes[pod.Node], i.Address)
	tie.Ours = uid != "" || isAtPod || isAtItsNode
	return tie
}

// isHandedOutUnready reports a passing instance of a pod that is not ready. Its Service is nil if that is not known.
func isHandedOutUnready(tie *Tie, service *ClusterService) bool {
	followsReadiness := service != nil && !service.PublishesUnready && len(tie.Checks) > 0
	return followsReadiness && tie.Replica.IsLive() && !tie.Replica.Pod.Ready && tie.Health() == catalog.Passing
}

func (x *Index) claim(ties []*Tie) {
	for _, tie := range ties {
		tie.Ours = true
		x.podSites[tie.Site()] = true
	}
}

// podTies gives those of catalog sync, or those of connect-inject.
func (x *Index) podTies(synced bool) []*Tie {
	return slices.DeleteFunc(slices.Clone(x.Ties), func(tie *Tie) bool { return tie.Scheduler != Kubernetes || tie.synced != synced })
}

func isOurs(p *Tie) bool { return p.Ours }

// claimSynced goes by what catalog sync itself takes for its own: everything with its tag on its Consul node.
func (x *Index) claimSynced(cluster *Cluster) {
	type writer struct {
		node catalog.NodeKey
		tag  string
	}
	synced := x.podTies(true)
	x.syncedPods = len(synced)
	noneIsCertain := !slices.ContainsFunc(synced, isOurs)
	isElsewhere := func(p *Tie) bool {
		_, known := cluster.Nodes[p.host]
		return p.host != "" && !known
	}
	// A synced service is named after its Service, by default with the namespace at the end.
	isOfOwnService := func(p *Tie) bool {
		namespace := p.Meta[syncedNamespace]
		return cluster.Services[namespace+"/"+strings.TrimSuffix(p.Service, "-"+namespace)] != nil
	}
	writerOf := func(p *Tie) writer {
		return writer{p.NodeKey(), strings.Join(p.Tags[:min(1, len(p.Tags))], "")}
	}
	for _, same := range group.InOrder(synced, writerOf) {
		fitsCluster := !slices.ContainsFunc(same, isElsewhere) && slices.ContainsFunc(same, isOfOwnService)
		isLikely := noneIsCertain && fitsCluster
		if isLikely || slices.ContainsFunc(same, isOurs) {
			x.claim(same)
			x.syncs = append(x.syncs, tieServices(same, cluster))
		}
	}
}

// claimInjected goes node by node, as a node is in one cluster.
func (x *Index) claimInjected(networks networks) {
	cluster := x.Cluster()
	var unknownNodes [][]*Tie
	ownServices := map[string]bool{}
	serviceOf := func(p *Tie) string { return p.Meta["k8s-namespace"] + "/" + p.Meta["k8s-service-name"] }
	for _, same := range group.InOrder(x.podTies(false), (*Tie).NodeKey) {
		// Clusters may give their nodes the same names.
		addresses, isKnown := cluster.Nodes[strings.TrimSuffix(same[0].Node, VirtualNodeSuffix)]
		node := x.snapshot.Nodes[same[0].NodeKey()]
		hasOwnAddress := node != nil && slices.Contains(addresses, node.Address)
		addressFits := hasOwnAddress || len(addresses) == 0
		isOwnNode := isKnown && addressFits
		if !isOwnNode && !slices.ContainsFunc(same, isOurs) {
			unknownNodes = append(unknownNodes, same)
			continue
		}
		x.claim(same)
		for _, p := range same {
			ownServices[serviceOf(p)] = true
		}
	}
	// The controller removes, from every node of its site, the instances that name one of its Services. So a node that holds
	// only such instances is no other cluster's: it has vanished from this one. Older controllers keep to their own nodes,
	// which is why the addresses must fit too.
	mayBeForeign := func(p *Tie) bool {
		isOfOwnService := ownServices[serviceOf(p)] || cluster.Services[serviceOf(p)] != nil
		return !isOfOwnService || !x.podSites[p.Site()] || !networks.hold(p.Address)
	}
	for _, same := range unknownNodes {
		if !slices.ContainsFunc(same, mayBeForeign) {
			x.claim(same)
		}
	}
}

// networks are those that the addresses of a cluster's pods are in, at the size that a cluster usually has.
type networks map[netip.Prefix]bool

func networksOf(pods map[string]*Replica) networks {
	n := networks{}
	for _, pod := range pods {
		for _, address := range pod.Pod.Addresses {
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
