package audit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

var mixedNamespacesRule = Rule{
	ID: mixedNamespacesID, Severity: finding.Warning, Basis: OnCatalog,
	Summary: "One service holds instances from several Kubernetes or Nomad namespaces",
	Explanation: `A Kubernetes or Nomad namespace is not a Consul namespace. Two teams, or staging and production, that use one service name end up in one pool, and each gets part of the other's traffic.

Kubernetes namespaces are read from the meta that consul-k8s sets. Nomad's are read from a sidecar's Envoy stats tags, or from the allocation with --nomad. The rule stays silent about gateways, and about a service that runs in one Kubernetes namespace and one Nomad namespace, as during a migration.

Give the services different names, or map each namespace to a Consul namespace of its own.`,
	eachService: findMixedNamespaces,
}

func findMixedNamespaces(p *pass, s *service) []finding.Finding {
	if p.Specs.Allocations == nil && !slices.ContainsFunc(s.instances, func(i *catalog.Instance) bool { return i.Proxy != nil || !sameMetaMap(i, s.instances[0]) }) {
		return nil
	}
	f := p.mixedIn(s, "Kubernetes", func(i *catalog.Instance) string { return cmp.Or(i.Meta["k8s-namespace"], i.Meta["external-k8s-ns"]) })
	if f == nil {
		f = p.mixedIn(s, "Nomad", p.nomadNamespaceOf)
	}
	return f
}

func (p *pass) nomadNamespaceOf(i *catalog.Instance) string {
	if i.Proxy != nil && i.Proxy.NomadNamespace != "" {
		return i.Proxy.NomadNamespace
	}
	if live := p.Specs.Allocations; live != nil {
		if a := live.ByID[catalog.AllocationID(i.ID)]; a.Job != nil && !a.Ended {
			return a.Job.Namespace
		}
	}
	return ""
}

func (p *pass) mixedIn(s *service, platform string, namespaceOf func(*catalog.Instance) string) []finding.Finding {
	counts := map[string]int{}
	for _, i := range s.instances {
		if namespace := namespaceOf(i); namespace != "" && (i.Kind == "" || i.Kind == catalog.KindSidecar) {
			counts[namespace]++
		}
	}
	if len(counts) < 2 {
		return nil
	}
	f := p.about(slices.DeleteFunc(slices.Clone(s.instances), func(i *catalog.Instance) bool { return counts[namespaceOf(i)] == 0 })...)
	f.Field, f.Actual = "namespace", catalog.List(slices.Sorted(maps.Keys(counts)))
	f.Message = fmt.Sprintf("its instances come from %d %s namespaces, which get each other's traffic", len(counts), platform)
	f.Advice = "Give the services different names, or map each namespace to a Consul namespace of its own."
	return []finding.Finding{f}
}
