package match

import (
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// NodeBinding is an expected node, with the node of that name in each site that has one.
type NodeBinding = Binding[*spec.Node, *catalog.Node]

// nodeBinder holds the live nodes by name in lower case, as Consul ignores its case.
type nodeBinder map[string][]*catalog.Node

func (c *Catalog) bindNodes(wanted []*spec.Node) {
	if len(wanted) == 0 {
		return
	}
	live := make(nodeBinder, len(c.snapshot.Nodes))
	for key, node := range c.snapshot.Nodes {
		if c.snapshot.Coverage.Read(key.Scope()) {
			name := strings.ToLower(key.Name)
			live[name] = append(live[name], node)
		}
	}
	c.ExpectedNodes, _ = bind(c.snapshot.Coverage, wanted, binder[*spec.Node, *catalog.Node](live))
}

func (nodeBinder) wantedScope(want *spec.Node) catalog.Scope { return want.Scope.Site() }

func (nodeBinder) liveScope(node *catalog.Node) catalog.Scope { return node.Scope() }

func (live nodeBinder) named(want *spec.Node) []*catalog.Node {
	return live[strings.ToLower(want.Name)]
}

func (nodeBinder) choose(_ *spec.Node, matches []*catalog.Node) []*catalog.Node {
	slices.SortFunc(matches, func(a, b *catalog.Node) int { return a.Compare(b.NodeKey) })
	return matches
}

func (nodeBinder) namespace(*spec.Node, *catalog.Site) string { return "" }

func (nodeBinder) sees(_ *NodeBinding, site *catalog.Site) bool {
	return site.Visibility == catalog.Full
}

// mayBeMisplaced is false, since a node in another partition is another node.
func (nodeBinder) mayBeMisplaced(*spec.Node, *catalog.Node, []*spec.Node) bool { return false }
