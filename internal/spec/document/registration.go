package document

import (
	"cmp"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/tree"
)

// AddRegistration expects what a request to /v1/catalog/register writes: a node, and perhaps one instance on it.
// The service's name must be under "name".
func (b *Builder) AddRegistration(def, service *tree.Node) {
	node := b.AddNode(def, b.Text(def.Get("node")), def.Get("nodeMeta"))
	// Other registrations may share the node.
	node.Meta.Closed = false
	if def.Get("skipNodeUpdate").True() {
		node.Address, node.Meta = nil, spec.Meta{}
	}
	if len(b.Fields(service)) == 0 {
		return
	}
	s := b.AddService(service, service.Get("id"))
	s.Node = node.Name
	s.Count = spec.Range{Min: 1, Max: 1}
	s.Scope.Datacenter = node.Scope.Datacenter
	s.Scope.Partition = cmp.Or(s.Scope.Partition, node.Scope.Partition)
	// A weight that is left out is 0, and Consul replaces weights that pass nothing.
	weights := service.Get("weights")
	s.Weights = new(catalog.NewWeights(b.Number(weights.Get("passing"), 0), b.Number(weights.Get("warning"), 0)))
	if s.Weights.Passing < 1 {
		s.Weights = &catalog.Weights{Passing: 1, Warning: 1}
	}
	b.AddPorts(s, service.Get("ports"))
	if *s.Kind == catalog.KindSidecar {
		b.AddProxy(s, service.Get("proxy"))
		// No agent stands between, to fill the mode in.
		s.Proxy.Mode = cmp.Or(s.Proxy.Mode, new(""))
	}
	for _, check := range slices.Concat(Blocks(def.Get("check")), b.List(def.Get("checks"))) {
		id := cmp.Or(b.Text(check.Get("checkId")), b.Text(check.Get("name")))
		if id != "" && s.ID != nil && b.Text(check.Get("serviceId")) == s.ID.String() {
			s.Checks = append(s.Checks, spec.Check{ID: new(spec.Literal(id))})
		}
	}
}
