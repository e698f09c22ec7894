package consultest

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/errgroup"
)

// maxTransaction is the most operations that every version takes in one transaction.
const maxTransaction = 64

// Shape is a made-up catalog, in which every instance has one check.
type Shape struct {
	Instances, Services, Nodes int
	// Tags is the number of tags on an instance; 0 means 3.
	Tags int
	// Sidecars makes every second service the sidecar proxy of the one before.
	Sidecars bool
}

// ServiceName names the shape's nth service.
func (s Shape) ServiceName(n int) string {
	if s.Sidecars && n%2 == 1 {
		return s.ServiceName(n-1) + "-sidecar-proxy"
	}
	return fmt.Sprintf("service-%04d", n)
}

func (s Shape) tags(service int) []string {
	if s.Sidecars {
		service -= service % 2
	}
	tags := []string{"http", fmt.Sprintf("v%d", service%7), fmt.Sprintf("tier=%d", service%3)}
	for n := len(tags); n < s.Tags; n++ {
		tags = append(tags, fmt.Sprintf("label-%d=value-%d", n, (service+n)%50))
	}
	return tags
}

// Instance gives the shape's nth instance and its node.
func (s Shape) Instance(n int) (node string, service *api.AgentService) {
	index, replica := n%s.Services, n/s.Services
	pair := index
	if s.Sidecars {
		pair = index / 2
	}
	service = &api.AgentService{
		ID: fmt.Sprintf("%s-%d", s.ServiceName(index), replica), Service: s.ServiceName(index), Port: 1024 + index,
		Tags: s.tags(index), Meta: map[string]string{"team": fmt.Sprintf("team-%d", pair%40)}, Weights: api.AgentWeights{Passing: 1, Warning: 1},
	}
	if sharesNodes := s.Nodes == 1 || s.Instances/s.Services > s.Nodes; sharesNodes {
		service.Address = fmt.Sprintf("2001:db8:1::%x", replica+1)
	}
	if s.Sidecars && index%2 == 1 {
		service.Kind = api.ServiceKindConnectProxy
		service.Proxy = &api.AgentServiceConnectProxyConfig{
			DestinationServiceName: s.ServiceName(index - 1), DestinationServiceID: fmt.Sprintf("%s-%d", s.ServiceName(index-1), replica),
			Upstreams: []api.Upstream{{DestinationName: s.ServiceName((index + 1) % s.Services), LocalBindPort: 9000}},
		}
	}
	return NodeName((pair*(s.Instances/s.Services) + replica) % s.Nodes), service
}

// NodeName names the nth node of a shape.
func NodeName(n int) string { return fmt.Sprintf("node-%04d", n) }

// Check is the check of a shape's instance.
func Check(node string, service *api.AgentService, status string) *api.HealthCheck {
	return &api.HealthCheck{Node: node, CheckID: "service:" + service.ID, Name: "alive", Status: status, ServiceID: service.ID, Output: "HTTP 200 OK"}
}

// WriteSpec writes a spec file that the shape matches, with an entry for every service.
func (s Shape) WriteSpec(w io.Writer) {
	fmt.Fprintln(w, "services:")
	for n := range s.Services {
		_, service := s.Instance(n)
		fmt.Fprintf(w, "  - name: %s\n    count: %d\n    tags: [%s]\n    meta: {team: %s}\n    port: %d\n",
			service.Service, s.Instances/s.Services, strings.Join(service.Tags, ", "), service.Meta["team"], service.Port)
	}
}

// DeployStep replaces the shape's nth instance as a rolling deploy does. The new one's check starts as critical.
// With stopFirst the old one goes before the new one comes, and otherwise once that passes. It calls written after each write
// to an instance.
func (a *Agent) DeployStep(s Shape, n int, stopFirst bool, pause time.Duration, written func(id string)) error {
	node, old := s.Instance(n)
	next := *old
	next.ID += "-next"
	start := func() error {
		defer written(next.ID)
		return a.Put(node, &next, Check(node, &next, api.HealthCritical))
	}
	pass := func() error { return a.Put(node, nil, Check(node, &next, api.HealthPassing)) }
	stop := func() error {
		defer written(old.ID)
		return a.Delete(node, old.ID)
	}
	steps := []func() error{start, pass, stop}
	if stopFirst {
		steps = []func() error{stop, start, pass}
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
		time.Sleep(pause)
	}
	return nil
}

// Seed registers the shape.
func (a *Agent) Seed(s Shape) error {
	var nodes, instances api.TxnOps
	for n := range s.Nodes {
		// The addresses are from the range for documentation, and are never dialled.
		node := api.Node{Node: NodeName(n), Address: fmt.Sprintf("2001:db8::%x", n+1)}
		nodes = append(nodes, &api.TxnOp{Node: &api.NodeTxnOp{Verb: api.NodeSet, Node: node}})
	}
	for n := range s.Instances {
		node, service := s.Instance(n)
		instances = append(instances,
			&api.TxnOp{Service: &api.ServiceTxnOp{Verb: api.ServiceSet, Node: node, Service: *service}},
			&api.TxnOp{Check: &api.CheckTxnOp{Verb: api.CheckSet, Check: *Check(node, service, api.HealthPassing)}})
	}
	for _, ops := range []api.TxnOps{nodes, instances} {
		var writers errgroup.Group
		writers.SetLimit(4)
		for chunk := range slices.Chunk(ops, maxTransaction) {
			writers.Go(func() error {
				ok, response, _, err := a.API.Txn().Txn(chunk, nil)
				if err == nil && !ok {
					err = fmt.Errorf("seed the catalog: %s", response.Errors[0].What)
				}
				return err
			})
		}
		if err := writers.Wait(); err != nil {
			return err
		}
	}
	return nil
}
