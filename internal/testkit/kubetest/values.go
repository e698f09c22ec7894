package kubetest

import (
	"fmt"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/workload"
)

// Web gives the nth pod of the application web, for tests without a server.
func Web(n int) Pod {
	return Pod{
		Namespace: "shop", Name: fmt.Sprint("web-", n), App: "web", UID: fmt.Sprint("uid-", n),
		Node: "worker", NodeAddress: "192.168.0.1", Address: fmt.Sprint("10.244.0.", n),
	}
}

// Cluster gives what is read of a cluster in which the pods are ready, each with its Service.
func Cluster(pods ...Pod) *workload.View {
	c := &workload.Cluster{Services: map[string]*workload.ClusterService{}, Nodes: map[string][]string{}}
	view := &workload.View{Scheduler: workload.Kubernetes, Specs: &spec.Set{}, Cluster: c, Replicas: map[string]*workload.Replica{}}
	for _, p := range pods {
		labels := []string{"app=" + p.App}
		pod := &workload.Pod{Namespace: p.Namespace, Name: p.Name, UID: p.UID, Node: p.Node, Addresses: []string{p.Address}, Ready: true, Labels: labels}
		if !p.Plain {
			pod.Injection = &workload.Injection{}
		}
		id := p.Namespace + "/" + p.Name
		view.Replicas[id] = &workload.Replica{ID: id, Slot: id, Pod: pod}
		c.Services[p.Namespace+"/"+p.App] = &workload.ClusterService{Namespace: p.Namespace, Name: p.App, Selector: labels, Type: "ClusterIP"}
		c.Nodes[p.Node] = []string{p.NodeAddress}
	}
	return view
}

// Instance gives what the catalog holds after the registration of a service that is no proxy.
func Instance(r *api.CatalogRegistration) catalog.Instance {
	s := r.Service
	i := catalog.Instance{
		Kind: string(s.Kind), Node: r.Node, ID: s.ID, Service: s.Service, Address: s.Address, Port: s.Port, Tags: s.Tags, Meta: s.Meta,
		Checks: []catalog.Check{{ID: r.Check.CheckID, Name: r.Check.Name, Status: catalog.Health(r.Check.Status)}},
	}
	if s.Proxy != nil {
		i.Proxy = &catalog.Proxy{DestinationService: s.Proxy.DestinationServiceName, DestinationID: s.Proxy.DestinationServiceID}
	}
	return i
}
