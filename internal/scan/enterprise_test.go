package scan_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
)

// enterprise is a double of Consul Enterprise's read API, with the documented rules for namespaces and partitions:
// ns=* is refused except on node-services, health/state and health/node, and partitions have no wildcard.
type enterprise struct {
	address string
	mu      sync.Mutex
	index   uint64
	// written is closed and replaced at each write.
	written    chan struct{}
	namespaces map[string][]string
	nodes      map[[2]string]*api.Node
	instances  map[[4]string]registration
	// serviceIndex is by partition, namespace and name in lower case.
	serviceIndex map[[3]string]uint64
	unlicensed   bool
}

type registration struct {
	node    string
	service api.AgentService
	status  string
}

func newEnterprise(t *testing.T) *enterprise {
	e := &enterprise{
		index: 1, written: make(chan struct{}), namespaces: map[string][]string{"default": {"default"}},
		nodes: map[[2]string]*api.Node{}, instances: map[[4]string]registration{}, serviceIndex: map[[3]string]uint64{},
	}
	e.put("server", api.AgentService{ID: "consul", Service: "consul", Meta: map[string]string{"version": "1.20.1+ent"}}, "")
	server := httptest.NewServer(e)
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	e.address = server.URL
	return e
}

func (e *enterprise) write(partition, namespace, name string) {
	e.index++
	e.serviceIndex[[3]string{partition, namespace, strings.ToLower(name)}] = e.index
	close(e.written)
	e.written = make(chan struct{})
}

func (e *enterprise) put(node string, s api.AgentService, status string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	s.Partition, s.Namespace = cmp.Or(s.Partition, "default"), cmp.Or(s.Namespace, "default")
	e.write(s.Partition, s.Namespace, s.Service)
	for _, namespace := range []string{"default", s.Namespace} {
		if !slices.Contains(e.namespaces[s.Partition], namespace) {
			e.namespaces[s.Partition] = append(e.namespaces[s.Partition], namespace)
		}
	}
	if key := [2]string{s.Partition, node}; e.nodes[key] == nil {
		e.nodes[key] = &api.Node{Node: node, Address: node + ".test", Partition: s.Partition, CreateIndex: e.index, ModifyIndex: e.index}
	}
	key := [4]string{s.Partition, s.Namespace, node, s.ID}
	s.CreateIndex, s.ModifyIndex = cmp.Or(e.instances[key].service.CreateIndex, e.index), e.index
	e.instances[key] = registration{node, s, status}
}

func (e *enterprise) remove(node, id string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for key, r := range e.instances {
		if r.node == node && r.service.ID == id {
			delete(e.instances, key)
			e.write(key[0], key[1], r.service.Service)
		}
	}
}

func (e *enterprise) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	after, _ := strconv.ParseUint(r.URL.Query().Get("index"), 10, 64)
	wait, _ := time.ParseDuration(r.URL.Query().Get("wait"))
	for timeout := time.After(wait); ; {
		e.mu.Lock()
		body, index, err := e.answer(r)
		written := e.written
		e.mu.Unlock()
		if err.Code != 0 {
			http.Error(w, err.Body, err.Code)
			return
		}
		if index <= after {
			select {
			case <-written:
				continue
			case <-timeout:
			case <-r.Context().Done():
			}
		}
		w.Header().Set("X-Consul-Index", fmt.Sprint(index))
		w.Header().Set("X-Consul-KnownLeader", "true")
		w.Header().Set("X-Consul-Default-Acl-Policy", "allow")
		_, _ = w.Write(body)
		return
	}
}

func (e *enterprise) answer(r *http.Request) (body []byte, index uint64, refusal api.StatusError) {
	query := r.URL.Query()
	partition, namespace := cmp.Or(query.Get("partition"), "default"), cmp.Or(query.Get("ns"), "default")
	parts := append(strings.SplitN(strings.TrimPrefix(r.URL.Path, "/v1/"), "/", 3), "", "")
	endpoint, name := strings.TrimSuffix(parts[0]+"/"+parts[1], "/"), parts[2]
	takesWildcard := slices.Contains([]string{"catalog/node-services", "health/state", "health/node"}, endpoint)
	switch {
	case r.Method != http.MethodGet:
		return nil, 0, api.StatusError{Code: 405, Body: "method not allowed"}
	case e.unlicensed && (endpoint == "namespaces" || endpoint == "partitions"):
		return nil, 0, api.StatusError{Code: 500, Body: `Feature "Namespaces" is unlicensed`}
	case namespace == "*" && !takesWildcard, partition == "*":
		return nil, 0, api.StatusError{Code: 400, Body: "Invalid value: wildcard not allowed"}
	case e.namespaces[partition] == nil:
		return nil, 0, api.StatusError{Code: 400, Body: "partition " + partition + " does not exist"}
	}
	services, checks, entries := []*api.AgentService{}, api.HealthChecks{}, []api.ServiceEntry{}
	names := map[string][]string{}
	for _, i := range e.instances {
		s := i.service
		if s.Partition != partition || namespace != "*" && s.Namespace != namespace {
			continue
		}
		var own api.HealthChecks
		if i.status != "" {
			own = api.HealthChecks{{Node: i.node, CheckID: "service:" + s.ID, Name: "alive", Status: i.status, ServiceID: s.ID, Namespace: s.Namespace}}
		}
		if names[s.Service] = s.Tags; i.node == name {
			services = append(services, &s)
		}
		if endpoint == "health/state" && (name == "any" || name == i.status) || endpoint == "health/node" && name == i.node {
			checks = append(checks, own...)
		}
		if strings.EqualFold(s.Service, name) {
			entries = append(entries, api.ServiceEntry{Node: e.nodes[[2]string{partition, i.node}], Service: &s, Checks: own})
		}
	}
	index = e.index
	switch endpoint {
	case "catalog/datacenters":
		body = []byte(`["dc1"]`)
	case "partitions":
		var list []api.Partition
		for _, name := range slices.Sorted(maps.Keys(e.namespaces)) {
			list = append(list, api.Partition{Name: name})
		}
		body, _ = json.Marshal(list)
	case "namespaces":
		var list []api.Namespace
		for _, name := range e.namespaces[partition] {
			list = append(list, api.Namespace{Name: name, Partition: partition})
		}
		body, _ = json.Marshal(list)
	case "catalog/nodes":
		body, _ = json.Marshal(slices.DeleteFunc(slices.Collect(maps.Values(e.nodes)), func(n *api.Node) bool { return n.Partition != partition }))
	case "catalog/services":
		body, _ = json.Marshal(names)
	case "catalog/node-services":
		body, _ = json.Marshal(api.CatalogNodeServiceList{Node: e.nodes[[2]string{partition, name}], Services: services})
	case "health/state", "health/node":
		body, _ = json.Marshal(checks)
	case "catalog/service", "health/service":
		if index = max(1, e.serviceIndex[[3]string{partition, namespace, strings.ToLower(name)}]); query.Has("tag") {
			entries = entries[:0]
		}
		body, _ = json.Marshal(entries)
	case "acl/token":
		refusal = api.StatusError{Code: 401, Body: "ACL support disabled"}
	default:
		if body, index = []byte("[]"), 1; parts[0] != "config" {
			refusal = api.StatusError{Code: 404, Body: "not found"}
		}
	}
	return body, index, refusal
}
