package consultest

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
)

// question is a request to the double, taken apart.
type question struct {
	endpoint, name, namespace string
	query                     url.Values
}

func (q question) covers(namespace string) bool {
	return q.namespace == "*" || q.namespace == namespace
}

func (q question) takesWildcard() bool {
	isEntryList := strings.HasPrefix(q.endpoint, "config/") && q.name == ""
	return isEntryList || slices.Contains([]string{"catalog/node-services", "health/state", "health/node"}, q.endpoint)
}

// filters are the only ones that the double understands.
var filters = map[string]string{"catalog/node-services": "Port==1", "health/state": `ServiceID == ""`, "health/node": `ServiceID == ""`}

func refuse(code int, why string) ([]byte, uint64, api.StatusError) {
	return nil, 0, api.StatusError{Code: code, Body: why}
}

func reply[T any](value T, index uint64) ([]byte, uint64, api.StatusError) {
	body, err := json.Marshal(value)
	if err != nil {
		return refuse(http.StatusInternalServerError, err.Error())
	}
	return body, index, api.StatusError{}
}

// answer needs e.mu.
func (e *Enterprise) answer(r *http.Request) (body []byte, index uint64, refusal api.StatusError) {
	parts := append(strings.SplitN(strings.TrimPrefix(r.URL.Path, "/v1/"), "/", 3), "", "")
	q := question{endpoint: strings.TrimSuffix(parts[0]+"/"+parts[1], "/"), name: parts[2], query: r.URL.Query()}
	q.namespace = cmp.Or(q.query.Get("ns"), defaultName)
	partitionName := cmp.Or(q.query.Get("partition"), defaultName)
	p := e.partitions[partitionName]
	switch {
	case r.Method != http.MethodGet:
		return refuse(http.StatusMethodNotAllowed, "method not allowed")
	case e.unlicensed && (q.endpoint == "namespaces" || q.endpoint == "partitions"):
		return refuse(http.StatusInternalServerError, `Feature "Namespaces" is unlicensed`)
	case q.namespace == "*" && !q.takesWildcard(), partitionName == "*":
		return refuse(http.StatusBadRequest, "Invalid value: wildcard not allowed")
	case q.query.Has("stale") && q.query.Has("consistent"):
		return refuse(http.StatusBadRequest, "Cannot specify ?stale with ?consistent, conflicting semantics.")
	case q.query.Has("filter") && q.query.Get("filter") != filters[q.endpoint]:
		return refuse(http.StatusInternalServerError, "the double does not know this filter")
	case p == nil:
		return refuse(http.StatusBadRequest, "partition "+partitionName+" does not exist")
	case q.endpoint == "catalog/datacenters":
		return reply([]string{"dc1"}, 1)
	case q.endpoint == "acl/token":
		return refuse(http.StatusUnauthorized, "ACL support disabled")
	case q.endpoint == "partitions":
		var list []api.Partition
		for _, name := range slices.Sorted(maps.Keys(e.partitions)) {
			list = append(list, api.Partition{Name: name})
		}
		return reply(list, e.index)
	}
	return p.answer(q)
}

func (p *partition) answer(q question) (body []byte, index uint64, refusal api.StatusError) {
	switch q.endpoint {
	case "namespaces":
		var list []api.Namespace
		for _, name := range p.namespaces {
			list = append(list, api.Namespace{Name: name, Partition: p.name})
		}
		return reply(list, p.nodesIndex)
	case "catalog/nodes":
		return reply(slices.Collect(maps.Values(p.nodes)), p.nodesIndex)
	case "catalog/services":
		if q.query.Has("node-meta") {
			return reply(map[string][]string{}, max(p.namespaceIndex[q.namespace], p.nodesIndex))
		}
		return reply(p.serviceNames(q), p.namespaceIndex[q.namespace])
	case "catalog/node-services":
		return reply(p.nodeServices(q), p.nodeIndex[q.name])
	case "health/state", "health/node":
		return reply(p.checks(q), max(p.checksIndex[q.namespace], 1))
	case "catalog/service", "health/service":
		return reply(p.serviceEntries(q), p.serviceIndex[serviceKey{q.namespace, strings.ToLower(q.name)}])
	}
	if kind, isConfig := strings.CutPrefix(q.endpoint, "config/"); isConfig {
		unasked := func(entry *api.ServiceConfigEntry) bool { return entry.Kind != kind || !q.covers(entry.Namespace) }
		return reply(slices.DeleteFunc(slices.Clone(p.entries), unasked), p.entriesIndex)
	}
	return refuse(http.StatusNotFound, "not found")
}

func (p *partition) serviceNames(q question) map[string][]string {
	names := map[string][]string{}
	for key, r := range p.instances {
		if q.covers(key.namespace) {
			union := slices.Concat(names[r.service.Service], r.service.Tags)
			slices.Sort(union)
			names[r.service.Service] = slices.Compact(union)
		}
	}
	return names
}

func (p *partition) nodeServices(q question) api.CatalogNodeServiceList {
	list := api.CatalogNodeServiceList{Node: p.nodes[q.name]}
	for key, r := range p.instances {
		if key.node == q.name && q.covers(key.namespace) && (!q.query.Has("filter") || r.service.Port == 1) {
			list.Services = append(list.Services, &r.service)
		}
	}
	return list
}

func (p *partition) checks(q question) api.HealthChecks {
	var all api.HealthChecks
	for node := range p.agents {
		all = append(all, p.agentChecks(node)...)
	}
	for key, r := range p.instances {
		if !q.query.Has("filter") {
			all = append(all, r.checks(key.node)...)
		}
	}
	return slices.DeleteFunc(all, func(c *api.HealthCheck) bool {
		asked := c.Node == q.name
		if q.endpoint == "health/state" {
			asked = q.name == api.HealthAny || q.name == c.Status
		}
		return !asked || !q.covers(c.Namespace)
	})
}

func (p *partition) agentChecks(node string) api.HealthChecks {
	if p.agents[node] == "" {
		return nil
	}
	return api.HealthChecks{{Node: node, CheckID: "serfHealth", Name: "Serf Health Status", Status: p.agents[node], Namespace: defaultName}}
}

func (r registration) checks(node string) api.HealthChecks {
	if r.status == "" {
		return nil
	}
	s := r.service
	return api.HealthChecks{{
		Node: node, CheckID: "service:" + s.ID, Name: "alive", Status: r.status,
		ServiceID: s.ID, ServiceName: s.Service, Namespace: s.Namespace,
	}}
}

func (p *partition) serviceEntries(q question) []api.ServiceEntry {
	entries := []api.ServiceEntry{}
	for key, r := range p.instances {
		tagged := !q.query.Has("tag") || slices.Contains(r.service.Tags, q.query.Get("tag"))
		if q.covers(key.namespace) && strings.EqualFold(r.service.Service, q.name) && tagged {
			checks := append(p.agentChecks(key.node), r.checks(key.node)...)
			entries = append(entries, api.ServiceEntry{Node: p.nodes[key.node], Service: &r.service, Checks: checks})
		}
	}
	return entries
}
