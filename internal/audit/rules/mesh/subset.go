package mesh

import (
	"github.com/hashicorp/go-bexpr"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/secret"
)

// maxParserSteps is hundreds of times what a usual filter takes. The parser's work doubles with each nested bracket.
const maxParserSteps = 1_000_000

// healthEntry has the fields of an item of /v1/health/connect that a snapshot holds.
// The library refuses a filter on any other, which is then not judged.
type healthEntry struct {
	Node struct {
		ID, Node, Address, Datacenter string
		Meta                          map[string]string
	}
	Service struct {
		Kind, ID, Service, Address string
		Port                       int
		Tags                       []string
		Meta                       map[string]string
		Weights                    catalog.Weights
		EnableTagOverride          bool
		Proxy                      struct{ DestinationServiceName, DestinationServiceID string }
		Connect                    struct{ Native bool }
	}
}

func healthEntryOf(i *catalog.Instance, node *catalog.Node) *healthEntry {
	e := &healthEntry{}
	e.Node.Node = i.Node
	e.Node.Datacenter = i.Datacenter
	if node != nil {
		e.Node.ID = node.ID
		e.Node.Address = node.Address
		e.Node.Meta = node.Meta
	}
	s := &e.Service
	s.Kind = i.Kind
	s.ID = i.ID
	s.Service = i.Service
	s.Address = i.Address
	s.Port = i.Port
	s.Tags = i.Tags
	s.Meta = i.Meta
	s.Weights = i.Weights
	s.EnableTagOverride = i.TagOverride
	s.Connect.Native = i.Native
	if i.Proxy != nil {
		s.Proxy.DestinationServiceName = i.Proxy.DestinationService
		s.Proxy.DestinationServiceID = i.Proxy.DestinationID
	}
	return e
}

// filters holds each filter by its text. One that cannot be judged is nil.
// The library's version is Consul's own: later ones treat lists and absent keys differently.
type filters map[string]*bexpr.Evaluator

func (known filters) parse(text string) *bexpr.Evaluator {
	filter, parsed := known[text]
	if parsed {
		return filter
	}
	if _, err := bexpr.Parse("", []byte(text), bexpr.MaxExpressions(maxParserSteps)); err == nil && !secret.HoldsMask(text) {
		filter, _ = bexpr.CreateEvaluatorForType(text, nil, (*healthEntry)(nil))
	}
	known[text] = filter
	return filter
}

// apply gives the proxies that a subset's filter selects.
func (known filters) apply(text string, proxies []*catalog.Instance, snapshot *catalog.Snapshot) (selected []*catalog.Instance, ok bool) {
	if text == "" {
		return proxies, true
	}
	filter := known.parse(text)
	if filter == nil {
		return nil, false
	}
	for _, i := range proxies {
		matches, err := filter.Evaluate(healthEntryOf(i, snapshot.Nodes[i.NodeKey()]))
		if err != nil {
			return nil, false
		}
		if matches {
			selected = append(selected, i)
		}
	}
	return selected, true
}
