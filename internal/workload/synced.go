package workload

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/group"
)

// syncedNamespace is the meta key in which catalog sync names the namespace of a Service.
const syncedNamespace = "external-k8s-ns"

// catalogSync is what the instances of one catalog sync show of its settings.
type catalogSync struct {
	site   catalog.Scope
	naming naming
	// synced holds the Services that have an instance.
	synced map[*ClusterService]bool
}

// naming is how catalog sync makes a name in Consul from that of a Service.
type naming struct {
	prefix        string
	addsNamespace bool
}

func (n naming) of(s *ClusterService) string {
	name := n.prefix + s.Name
	if n.addsNamespace {
		name += "-" + s.Namespace
	}
	return cmp.Or(s.SyncName, name)
}

func (s *ClusterService) optsOut() bool { return s.Sync != nil && !*s.Sync }

// tieServices holds the instances of one catalog sync against the cluster's Services.
func tieServices(ties []*Tie, cluster *Cluster) *catalogSync {
	type name struct{ namespace, inConsul string }
	ties = slices.DeleteFunc(slices.Clone(ties), func(tie *Tie) bool { return !cluster.Sees(KindService, tie.Meta[syncedNamespace]) })
	services := group.InOrder(ties, func(tie *Tie) name { return name{tie.Meta[syncedNamespace], tie.Service} })
	c := &catalogSync{naming: likeliestNaming(services, cluster), synced: map[*ClusterService]bool{}}
	byName := map[name][]*ClusterService{}
	for _, s := range cluster.Services {
		if key := (name{s.Namespace, c.naming.of(s)}); !s.optsOut() {
			byName[key] = append(byName[key], s)
		}
	}
	for _, same := range services {
		c.site = same[0].Site()
		behind := byName[name{same[0].Meta[syncedNamespace], same[0].Service}]
		for _, s := range behind {
			c.synced[s] = true
		}
		for _, tie := range same {
			switch {
			case tie.Fault != "":
			case len(behind) == 0:
				tie.Fault = Unlisted
			case len(behind) == 1 && tie.Replica != nil && isHandedOutUnready(tie, behind[0]):
				tie.Fault = Unready
			}
		}
	}
	return c
}

// likeliestNaming gives the one that accounts for most of the services.
func likeliestNaming(services [][]*Tie, cluster *Cluster) naming {
	best := naming{addsNamespace: true}
	fits := map[naming]int{}
	for _, same := range services {
		namespace := same[0].Meta[syncedNamespace]
		bare, hasNamespace := strings.CutSuffix(same[0].Service, "-"+namespace)
		for at := range bare {
			if s := cluster.Services[namespace+"/"+bare[at:]]; s != nil && s.SyncName == "" {
				n := naming{bare[:at], hasNamespace}
				fits[n]++
				if fits[n] > fits[best] {
					best = n
				}
			}
		}
	}
	return best
}

// UnsyncedService is a Service that catalog sync should have registered.
type UnsyncedService struct {
	*ClusterService
	// Key has no namespace, as that in Consul is not known.
	Key catalog.ServiceKey
	// Lag is how long that may take.
	Lag time.Duration
}

// UnsyncedServices lists those that have an address and no instance, although others like them in their namespace are synced.
func (x *Index) UnsyncedServices() (unsynced []UnsyncedService) {
	if len(x.syncs) == 0 {
		return nil
	}
	readyPods := sync.OnceValue(x.readyPodsByNamespace)
	servicesIn := x.Cluster().ServicesByNamespace()
	for _, namespace := range slices.Sorted(maps.Keys(servicesIn)) {
		for _, s := range servicesIn[namespace] {
			if s.optsOut() || slices.ContainsFunc(x.syncs, func(c *catalogSync) bool { return c.synced[s] }) {
				continue
			}
			at := slices.IndexFunc(x.syncs, func(c *catalogSync) bool { return c.takesSuch(s, servicesIn[namespace]) })
			if at >= 0 && s.hasAddress(readyPods()[namespace]) {
				key := catalog.ServiceKey{Scope: x.syncs[at].site, Name: x.syncs[at].naming.of(s)}
				unsynced = append(unsynced, UnsyncedService{s, key, x.Lag(&Tie{Scheduler: Kubernetes, synced: true})})
			}
		}
	}
	return unsynced
}

// takesSuch reports whether a neighbour shows that neither the namespace, nor the type, nor the lack of an annotation rules a Service out.
func (c *catalogSync) takesSuch(s *ClusterService, neighbours []*ClusterService) bool {
	return slices.ContainsFunc(neighbours, func(other *ClusterService) bool {
		needsNoMoreConsent := s.Sync != nil || other.Sync == nil
		return c.synced[other] && other.Type == s.Type && needsNoMoreConsent
	})
}

func (s *ClusterService) hasAddress(readyPods []*Pod) bool {
	if s.HasExternalIPs {
		return true
	}
	// Catalog sync registers a load balancer's ingress or its pods, as its settings say.
	if s.Type == "LoadBalancer" && !s.HasIngress {
		return false
	}
	return slices.ContainsFunc(readyPods, func(pod *Pod) bool { return Selects(s.Selector, pod.Labels) })
}

func (x *Index) readyPodsByNamespace() map[string][]*Pod {
	pods := map[string][]*Pod{}
	for _, replica := range x.kubernetes.Replicas {
		if replica.IsLive() && replica.Pod.Ready {
			pods[replica.Pod.Namespace] = append(pods[replica.Pod.Namespace], replica.Pod)
		}
	}
	return pods
}
