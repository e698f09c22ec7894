package kubetest

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/testkit/testenv"
)

// Plurals names each kind of consul-k8s resource that declares something, as its definition does.
var Plurals = map[string]string{
	"ControlPlaneRequestLimit": "controlplanerequestlimits", "ExportedServices": "exportedservices", "IngressGateway": "ingressgateways",
	"JWTProvider": "jwtproviders", "Mesh": "meshes", "ProxyDefaults": "proxydefaults", "RateLimit": "ratelimits",
	"Registration":  "registrations",
	"SamenessGroup": "samenessgroups", "ServiceDefaults": "servicedefaults", "ServiceIntentions": "serviceintentions",
	"ServiceResolver": "serviceresolvers", "ServiceRouter": "servicerouters", "ServiceSplitter": "servicesplitters",
	"TerminatingGateway": "terminatinggateways",
}

const definition = `{
  "metadata": {"name": "%[2]s.consul.hashicorp.com"},
  "spec": {
    "group": "consul.hashicorp.com", "scope": %[3]q, "names": {"kind": %[1]q, "plural": %[2]q},
    "versions": [{
      "name": "v1alpha1", "served": true, "storage": true, "subresources": {"status": {}},
      "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}
    }]
  }
}`

const consulGroup = "/apis/consul.hashicorp.com/v1alpha1"

// Define adds the definitions of some kinds, with the names and scopes of consul-k8s, and a schema that takes anything.
func (s *Server) Define(t testing.TB, kinds ...string) {
	t.Helper()
	for _, kind := range kinds {
		scope := "Namespaced"
		if kind == "Registration" {
			scope = "Cluster"
		}
		body := fmt.Sprintf(definition, kind, Plurals[kind], scope)
		testenv.Must(t, s.Do(http.MethodPost, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", body))
	}
	for _, kind := range kinds {
		testenv.Eventually(t, kind+" is served", func() bool {
			served, _ := s.Send(http.MethodGet, consulGroup, "")
			return strings.Contains(string(served), `"`+kind+`"`) && s.Do(http.MethodGet, consulGroup+"/"+Plurals[kind], "") == nil
		})
	}
}

// Resource is one of consul-k8s. Its spec is JSON.
type Resource struct{ Kind, Namespace, Name, Spec string }

func (r Resource) collection() string {
	if r.Namespace == "" {
		return consulGroup + "/" + Plurals[r.Kind]
	}
	return consulGroup + "/namespaces/" + r.Namespace + "/" + Plurals[r.Kind]
}

// Path is the resource's in the API.
func (r Resource) Path() string { return r.collection() + "/" + r.Name }

// AddResource makes a resource that no controller has seen.
func (s *Server) AddResource(r Resource) error {
	const body = `{"apiVersion": "consul.hashicorp.com/v1alpha1", "kind": %q, "metadata": {"name": %q}, "spec": %s}`
	return s.Do(http.MethodPost, r.collection(), fmt.Sprintf(body, r.Kind, r.Name, r.Spec))
}

// MarkSynced writes the controller's status after a sync that went well.
func (s *Server) MarkSynced(r Resource) error {
	const status = `{"status": {"conditions": [{"type": "Synced", "status": "True"}], "lastSyncedTime": %q}}`
	return s.Do(http.MethodPatch, r.Path()+"/status", fmt.Sprintf(status, time.Now().UTC().Format(time.RFC3339)))
}

// MarkFailed writes the controller's status after a sync that failed.
func (s *Server) MarkFailed(r Resource, reason, message string) error {
	const status = `{"status": {"conditions": [{"type": "Synced", "status": "False", "reason": %q, "message": %q}]}}`
	return s.Do(http.MethodPatch, r.Path()+"/status", fmt.Sprintf(status, reason, message))
}
