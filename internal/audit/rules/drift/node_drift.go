package drift

import (
	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// NodeDrift is the rule node-drift.
var NodeDrift = &audit.Rule{
	ID: "node-drift", Severity: finding.Warning, Requires: "specs", Needs: allSpecs,
	Summary: "A declared node is absent, or its address or meta differ",
	Explanation: `Fires when a declared node is absent, or has another address or other meta. Terraform's consul_node and consul_catalog_entry, a catalog registration and a consul-k8s Registration declare nodes. There is one finding for each node and field.

A further meta key is drift only for consul_node, which declares all of them. Keys that Consul adds never are.

Example: consul_node gives db-1 the address 10.0.0.5, and the catalog has 10.0.0.9. That is a warning on the field address.

Apply the declaration again. If an agent owns the node, set the value in the agent's configuration.`,
	Check: findNodeDrift,
}

func findNodeDrift(in *audit.Input) audit.Result {
	var result audit.Result
	unseen := audit.Unseen{}
	for _, b := range in.ExpectedNodes {
		switch {
		case len(b.Matches) > 0:
			for _, node := range b.Matches {
				result.Add(compareNode(b.Want, node)...)
			}
		case len(b.Unseen) > 0:
			unseen.Add(b.Want.Name, b.Unseen...)
		case len(b.Sites) > 0:
			f := aboutNode(b.Want, b.Scope)
			f.Expected = catalog.Text(b.Want.Name)
			f.Message = "the declared node is not registered"
			result.Add(f)
		}
	}
	result.Unchecked = unseen.Failures(in.Facts, "expected node")
	result.SpareTranslated(in, "address")
	return result
}

func aboutNode(want *spec.Node, scope catalog.Scope) audit.Draft {
	return audit.Draft{Finding: finding.Finding{
		Scope: scope, Node: want.Name, Count: 1, Source: want.Source, Writer: writerOfOrigin(want.Origin),
		Advice: rewriteAdvice(want.Origin) + orUpdate,
	}}
}

func compareNode(want *spec.Node, node *catalog.Node) []audit.Draft {
	differences := match.CompareMeta(want.Meta, node.Meta)
	if want.Address != nil && !want.Address.Match(node.Address) && !node.Translated {
		differences = append(differences, match.Difference{
			Field: "address", Expected: catalog.Text(want.Address.String()), Actual: catalog.Text(node.Address),
		})
	}
	var found []audit.Draft
	for _, d := range differences {
		f := aboutNode(want, node.Scope())
		f.Field = d.Field
		f.Expected = d.Expected
		f.Actual = d.Actual
		f.Message = "the node's " + describeDifference(&d)
		if node.HasAgent() {
			f.Writer = catalog.WriterAgent
			f.Advice = "An agent owns this node and overwrites what others register. Set it in the agent's configuration, or use another node name."
		}
		found = append(found, f)
	}
	return found
}
