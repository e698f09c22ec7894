package audit

import (
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

func nodeDrift(p *pass, _ RuleSettings) (findings []finding.Finding) {
	if len(p.Specs.Nodes) == 0 {
		return nil
	}
	// Consul ignores the case of a node's name.
	live := make(map[catalog.NodeKey]*catalog.Node, len(p.Snapshot.Nodes))
	for key, node := range p.Snapshot.Nodes {
		key.Name = strings.ToLower(key.Name)
		live[key] = node
	}
	var outside []string
	unseen := doubts{}
	for _, want := range p.Specs.Nodes {
		sites, found := p.sitesFor(want.Scope.Site()), false
		for _, z := range sites {
			if node := live[catalog.NodeKey{Datacenter: z.Datacenter, Partition: z.Partition, Name: strings.ToLower(want.Name)}]; node != nil && z.Visibility != catalog.Unread {
				findings, found = append(findings, compareNode(want, node, z)...), true
			}
		}
		blind := slices.DeleteFunc(slices.Clone(sites), func(z *catalog.Site) bool { return z.Visibility == catalog.Full })
		switch {
		case found:
		case len(sites) == 0:
			outside = append(outside, want.Name)
		case len(blind) > 0:
			for _, z := range blind {
				unseen[z] = append(unseen[z], want.Name)
			}
		default:
			f := aboutNode(want, sharedSite(sites))
			f.Expected, f.Message = catalog.Text(want.Name), "the declared node is not registered"
			findings = append(findings, f)
		}
	}
	p.noteUnjudged("expected node", outside, unseen, func(z *catalog.Site) string { return z.Why })
	return findings
}

func aboutNode(want *spec.Node, scope catalog.Scope) finding.Finding {
	return finding.Finding{
		Scope: scope, Node: want.Name, Count: 1, Source: want.Source, Writer: writerOfOrigin(want.Origin),
		Advice: rewriteAdvice(want.Origin) + ", or update the spec if the catalog is right.",
	}
}

func compareNode(want *spec.Node, node *catalog.Node, z *catalog.Site) (findings []finding.Finding) {
	differences := compareMeta(want.Meta, node.Meta)
	if want.Address != nil && !want.Address.Match(node.Address) {
		differences = append(differences, difference{field: "address", expected: catalog.Text(want.Address.String()), actual: catalog.Text(node.Address)})
	}
	for _, d := range differences {
		f := aboutNode(want, z.Scope())
		f.Field, f.Expected, f.Actual, f.Message = d.field, d.expected, d.actual, "the node's "+describeDifference(d)
		if node.HasAgent() {
			f.Writer, f.Advice = catalog.WriterAgent, "An agent owns this node and overwrites what others register. Set it in the agent's configuration, or use another node name."
		}
		findings = append(findings, f)
	}
	return findings
}
