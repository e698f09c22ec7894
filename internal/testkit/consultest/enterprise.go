package consultest

import (
	"cmp"
	"fmt"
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

const defaultName = "default"

// Enterprise is a double of Consul Enterprise's read API, with the documented rules for namespaces and partitions:
// ns=* is refused except on node-services, health/state, health/node and lists of config entries; partitions have
// no wildcard; and a node's own checks are in the default namespace. Its indexes move as Community Edition's do.
type Enterprise struct {
	// Addr is the HTTP API's host and port.
	Addr string

	mu    sync.Mutex
	index uint64
	// written is closed and replaced at each write.
	written    chan struct{}
	unlicensed bool
	partitions map[string]*partition
}

type partition struct {
	name       string
	namespaces []string
	nodes      map[string]*api.Node
	// agents holds the status of the serfHealth check of each node that has one.
	agents    map[string]string
	instances map[instanceKey]registration
	entries   []*api.ServiceConfigEntry

	// These are the indexes of the last write to each.
	nodesIndex, entriesIndex uint64
	// checksIndex is by namespace, and under "*" for all.
	checksIndex               map[string]uint64
	nodeIndex, namespaceIndex map[string]uint64
	serviceIndex              map[serviceKey]uint64
}

type instanceKey struct{ namespace, node, id string }

// serviceKey has the name in lower case.
type serviceKey struct{ namespace, name string }

type registration struct {
	service api.AgentService
	status  string
}

// NewEnterprise starts a double that lasts as long as the test, and holds one server.
func NewEnterprise(t testing.TB) *Enterprise {
	e := &Enterprise{index: 1, written: make(chan struct{}), partitions: map[string]*partition{}}
	e.Put("server", api.AgentService{ID: "consul", Service: "consul", Meta: map[string]string{"version": "1.20.1+ent"}}, "")
	server := httptest.NewServer(e)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	e.Addr = server.Listener.Addr().String()
	return e
}

// write makes one write to a partition, which it creates if need be, as it does the namespace.
func (e *Enterprise) write(partitionName, namespace string, change func(p *partition, index uint64)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	p := e.partitions[partitionName]
	if p == nil {
		p = &partition{
			name: partitionName, namespaces: []string{defaultName},
			nodes: map[string]*api.Node{}, agents: map[string]string{}, instances: map[instanceKey]registration{},
			checksIndex: map[string]uint64{},
			nodeIndex:   map[string]uint64{}, namespaceIndex: map[string]uint64{}, serviceIndex: map[serviceKey]uint64{},
		}
		e.partitions[partitionName] = p
	}
	if !slices.Contains(p.namespaces, namespace) {
		p.namespaces = append(p.namespaces, namespace)
	}
	e.index++
	change(p, e.index)
	close(e.written)
	e.written = make(chan struct{})
}

func (p *partition) touch(key instanceKey, service string, index uint64) {
	p.nodesIndex = index
	p.checksIndex[key.namespace], p.checksIndex["*"] = index, index
	p.nodeIndex[key.node] = index
	p.namespaceIndex[key.namespace] = index
	p.serviceIndex[serviceKey{key.namespace, strings.ToLower(service)}] = index
}

// Put registers an instance, with one check unless the status is empty.
func (e *Enterprise) Put(node string, s api.AgentService, status string) {
	s.Partition = cmp.Or(s.Partition, defaultName)
	s.Namespace = cmp.Or(s.Namespace, defaultName)
	e.write(s.Partition, s.Namespace, func(p *partition, index uint64) {
		if p.nodes[node] == nil {
			p.nodes[node] = &api.Node{Node: node, Address: node + ".test", Partition: s.Partition, CreateIndex: index, ModifyIndex: index}
		}
		key := instanceKey{s.Namespace, node, s.ID}
		s.CreateIndex = cmp.Or(p.instances[key].service.CreateIndex, index)
		s.ModifyIndex = index
		p.instances[key] = registration{s, status}
		p.touch(key, s.Service, index)
	})
}

// Remove deregisters an instance of the default partition, in whichever namespace it is.
func (e *Enterprise) Remove(node, id string) {
	e.write(defaultName, defaultName, func(p *partition, index uint64) {
		for key, r := range p.instances {
			if key.node == node && key.id == id {
				delete(p.instances, key)
				p.touch(key, r.service.Service, index)
			}
		}
	})
}

// SetHealth sets the status of an instance's check in the default partition, and writes nothing else.
func (e *Enterprise) SetHealth(node, namespace, id, status string) {
	e.write(defaultName, namespace, func(p *partition, index uint64) {
		key := instanceKey{namespace: namespace, node: node, id: id}
		r := p.instances[key]
		r.status = status
		p.instances[key] = r
		p.checksIndex[namespace], p.checksIndex["*"] = index, index
		p.serviceIndex[serviceKey{namespace, strings.ToLower(r.service.Service)}] = index
	})
}

// SetAgent sets the status of the serfHealth check of a node in the default partition.
func (e *Enterprise) SetAgent(node, status string) {
	e.write(defaultName, defaultName, func(p *partition, index uint64) {
		p.agents[node] = status
		p.checksIndex[defaultName], p.checksIndex["*"] = index, index
		for key, r := range p.instances {
			if key.node == node {
				p.serviceIndex[serviceKey{key.namespace, strings.ToLower(r.service.Service)}] = index
			}
		}
	})
}

// AddServiceDefaults writes a new config entry to the default partition.
func (e *Enterprise) AddServiceDefaults(namespace, name string) {
	e.write(defaultName, namespace, func(p *partition, index uint64) {
		p.entriesIndex = index
		p.entries = append(p.entries, &api.ServiceConfigEntry{
			Kind: api.ServiceDefaults, Name: name, Namespace: namespace, Partition: p.name, CreateIndex: index, ModifyIndex: index,
		})
	})
}

// Unlicense takes namespaces and partitions out of the licence.
func (e *Enterprise) Unlicense() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.unlicensed = true
}

func (e *Enterprise) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	after, _ := strconv.ParseUint(r.URL.Query().Get("index"), 10, 64)
	wait, _ := time.ParseDuration(r.URL.Query().Get("wait"))
	for timeout := time.After(wait); ; {
		e.mu.Lock()
		body, index, refusal := e.answer(r)
		written := e.written
		e.mu.Unlock()
		if refusal.Code != 0 {
			http.Error(w, refusal.Body, refusal.Code)
			return
		}
		index = max(index, 1)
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
