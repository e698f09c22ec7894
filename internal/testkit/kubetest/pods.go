package kubetest

import (
	"cmp"
	"crypto/sha1"
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"
)

// injectedPod is a pod of a Deployment as the injector of consul-k8s leaves it, and runningStatus what its kubelet then says.
var (
	//go:embed pod.json
	injectedPod string
	//go:embed status.json
	runningStatus string
)

// Pod is a pod of an application that a Service of the same name selects.
type Pod struct {
	Namespace, Name, App string
	Node, NodeAddress    string
	Address              string
	// UID is set by AddPod.
	UID string
	// Plain marks a pod that is not injected.
	Plain bool
}

// Path is the pod's in the API.
func (p *Pod) Path() string { return "/api/v1/namespaces/" + p.Namespace + "/pods/" + p.Name }

func (p *Pod) fill(template string) string {
	prefix := "consul.hashicorp.com/"
	if p.Plain {
		prefix = "example.com/"
	}
	return strings.NewReplacer(
		"$PREFIX/", prefix, "$NAME", p.Name, "$APP", p.App, "$NODE", p.Node, "$HOST_IP", p.NodeAddress, "$POD_IP", p.Address,
	).Replace(template)
}

// AddPod makes a pod that runs and is ready.
func (s *Server) AddPod(p *Pod) error {
	manifest := p.fill(injectedPod)
	// The injector keeps the pod as it came, in an annotation.
	original := strconv.Quote(strings.Join(strings.Fields(manifest[:len(manifest)/2]), ""))
	answer, err := s.Send(http.MethodPost, "/api/v1/namespaces/"+p.Namespace+"/pods", strings.Replace(manifest, `"$ORIGINAL"`, original, 1))
	if err != nil {
		return err
	}
	var created struct{ Metadata struct{ UID string } }
	if err := json.Unmarshal(answer, &created); err != nil {
		return err
	}
	p.UID = created.Metadata.UID
	return s.SetStatus(p, p.fill(runningStatus))
}

// SetStatus lays fields over the pod's status.
func (s *Server) SetStatus(p *Pod, status string) error {
	return s.Do(http.MethodPatch, p.Path()+"/status", `{"status": `+status+`}`)
}

// RemovePod deletes a pod at once. Without the grace period of 0 it would stay terminating.
func (s *Server) RemovePod(p *Pod) error {
	return s.Do(http.MethodDelete, p.Path()+"?gracePeriodSeconds=0", "")
}

// AddService makes the Service that selects an application's pods.
func (s *Server) AddService(namespace, app string) error {
	const service = `{"metadata": {"name": %[1]q}, "spec": {"clusterIP": "None", "selector": {"app": %[1]q}, "ports": [{"port": 8080}]}}`
	return s.Do(http.MethodPost, "/api/v1/namespaces/"+namespace+"/services", fmt.Sprintf(service, app))
}

// Injected gives what the endpoints controller of consul-k8s registers for the pod: its service and its sidecar.
func (p *Pod) Injected(status string) []*api.CatalogRegistration {
	meta := map[string]string{
		"pod-name": p.Name, "pod-uid": p.UID, "k8s-service-name": p.App, "k8s-namespace": p.Namespace,
		"managed-by": "consul-k8s-endpoints-controller", "synthetic-node": "true",
	}
	service := &api.AgentService{ID: p.Name + "-" + p.App, Service: p.App, Address: p.Address, Port: 8080, Meta: meta}
	sidecar := &api.AgentService{
		Kind: api.ServiceKindConnectProxy, ID: service.ID + "-sidecar-proxy", Service: p.App + "-sidecar-proxy",
		Address: p.Address, Port: 20000, Meta: maps.Clone(meta),
		Proxy: &api.AgentServiceConnectProxyConfig{
			DestinationServiceName: p.App, DestinationServiceID: service.ID, LocalServiceAddress: "127.0.0.1", LocalServicePort: 8080,
		},
	}
	var registrations []*api.CatalogRegistration
	for _, s := range []*api.AgentService{service, sidecar} {
		registrations = append(registrations, &api.CatalogRegistration{
			Node: p.Node + "-virtual", Address: p.NodeAddress, NodeMeta: map[string]string{"synthetic-node": "true"}, SkipNodeUpdate: true,
			Service: s, Check: p.readiness(s, status),
		})
	}
	return registrations
}

// Synced gives what catalog sync registers for the pod of a ClusterIP Service, on its default node unless another is given.
func (p *Pod) Synced(syncNode string) *api.CatalogRegistration {
	name := p.App + "-" + p.Namespace
	digest := sha1.Sum([]byte(name + "-" + p.Address))
	service := &api.AgentService{
		ID: fmt.Sprintf("%s-%x", name, digest[:6]), Service: name, Address: p.Address, Port: 8080, Tags: []string{"k8s"},
		Meta: map[string]string{
			"external-source": "kubernetes", "external-k8s-ns": p.Namespace, "external-k8s-node-name": p.Node,
			"external-k8s-ref-kind": "Pod", "external-k8s-ref-name": p.Name,
		},
	}
	return &api.CatalogRegistration{
		Node: cmp.Or(syncNode, "k8s-sync"), Address: "127.0.0.1", NodeMeta: map[string]string{"external-source": "kubernetes"},
		SkipNodeUpdate: true, Service: service, Check: p.readiness(service, api.HealthPassing),
	}
}

func (p *Pod) readiness(service *api.AgentService, status string) *api.AgentCheck {
	return &api.AgentCheck{
		CheckID: p.Namespace + "/" + service.ID, Name: "Kubernetes Readiness Check", Type: "kubernetes-readiness",
		ServiceID: service.ID, Status: status,
	}
}
