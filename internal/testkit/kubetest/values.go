package kubetest

import (
	"fmt"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// Web gives the nth pod of the application web, for tests without a server.
func Web(n int) Pod {
	return Pod{
		Namespace: "shop", Name: fmt.Sprint("web-", n), App: "web", UID: fmt.Sprint("uid-", n),
		Node: "worker", NodeAddress: "192.168.0.1", Address: fmt.Sprint("10.244.0.", n),
	}
}

// Cluster gives what is read of a cluster in which the pods are ready, each with its Service.
func Cluster(pods ...Pod) *spec.Cluster {
	c := &spec.Cluster{Pods: map[string]*spec.Pod{}, Services: map[string]*spec.ClusterService{}, Nodes: map[string][]string{}}
	for _, p := range pods {
		labels := []string{"app=" + p.App}
		pod := &spec.Pod{Namespace: p.Namespace, Name: p.Name, UID: p.UID, Node: p.Node, Addresses: []string{p.Address}, Ready: true}
		if !p.Plain {
			pod.Injection = &spec.Injection{Labels: labels}
		}
		c.Pods[pod.Key()] = pod
		c.Services[p.Namespace+"/"+p.App] = &spec.ClusterService{Namespace: p.Namespace, Name: p.App, Selector: labels}
		c.Nodes[p.Node] = []string{p.NodeAddress}
	}
	return c
}

// Instance gives what the catalog holds after the registration of a service that is no proxy.
func Instance(r *api.CatalogRegistration) catalog.Instance {
	s := r.Service
	return catalog.Instance{
		Node: r.Node, ID: s.ID, Service: s.Service, Address: s.Address, Port: s.Port, Tags: s.Tags, Meta: s.Meta,
		Checks: []catalog.Check{{ID: r.Check.CheckID, Name: r.Check.Name, Status: catalog.Health(r.Check.Status)}},
	}
}
