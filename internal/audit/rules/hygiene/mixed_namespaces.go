package hygiene

import (
	"cmp"
	"fmt"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/workload"
)

// MixedNamespaces is the rule mixed-namespaces.
var MixedNamespaces = &audit.Rule{
	ID: "mixed-namespaces", Severity: finding.Warning,
	Summary: "One service holds instances from several Kubernetes or Nomad namespaces",
	Explanation: `Fires when the instances of one Consul service come from several Kubernetes namespaces, or from several Nomad namespaces. Those are not Consul namespaces, so the instances share one pool and get each other's traffic.

The namespace is read from the meta of consul-k8s, from a Nomad sidecar's Envoy stats tags, or from the allocation with --nomad. It leaves out gateways, and a service that runs in one namespace of each scheduler, as during a migration.

Example: staging and prod both run api in one cluster, and catalog sync registers both as api. That is a warning.

Give the services different names, or map each namespace to a Consul namespace of its own.`,
	Needs: []evidence.Kind{evidence.Nomad}, Check: findMixedNamespaces, SidecarFollows: true,
}

func findMixedNamespaces(in *audit.Input) audit.Result {
	var result audit.Result
	for _, s := range in.Services {
		mayDiffer := func(i *catalog.Instance) bool {
			return i.Proxy != nil || !audit.SameMeta(i, s.Instances[0]) || in.Workload.ReplicaBehind(i.ID) != nil
		}
		if !slices.ContainsFunc(s.Instances, mayDiffer) {
			continue
		}
		if f, mixed := mixedIn(in, s, "Kubernetes", kubernetesNamespace); mixed {
			result.Add(f)
			continue
		}
		f, mixed := mixedIn(in, s, "Nomad", func(i *catalog.Instance) string { return nomadNamespace(in, i) })
		if !mixed {
			continue
		}
		if in.Workload.View(workload.Nomad) != nil {
			f.RestsOn(evidence.Nomad)
		}
		result.Add(f)
	}
	return result
}

func kubernetesNamespace(i *catalog.Instance) string {
	return cmp.Or(i.Meta["k8s-namespace"], i.Meta["external-k8s-ns"])
}

func nomadNamespace(in *audit.Input, i *catalog.Instance) string {
	if i.Proxy != nil && i.Proxy.NomadNamespace != "" {
		return i.Proxy.NomadNamespace
	}
	if replica := in.Workload.ReplicaBehind(i.ID); replica != nil && replica.Job != nil && !replica.Ended {
		return replica.Job.Namespace
	}
	return ""
}

func mixedIn(in *audit.Input, s *match.Service, platform string, namespaceOf func(*catalog.Instance) string) (f audit.Draft, mixed bool) {
	var namespaces []string
	for _, i := range s.Instances {
		namespace := namespaceOf(i)
		isGateway := i.Kind != "" && i.Kind != catalog.KindSidecar
		if namespace != "" && !isGateway && !slices.Contains(namespaces, namespace) {
			namespaces = append(namespaces, namespace)
		}
	}
	if len(namespaces) < 2 {
		return f, false
	}
	slices.Sort(namespaces)
	f = in.About(slices.DeleteFunc(slices.Clone(s.Instances), func(i *catalog.Instance) bool { return namespaceOf(i) == "" })...)
	f.Field = "namespace"
	f.Actual = catalog.List(namespaces)
	f.Message = fmt.Sprintf("its instances come from %d %s namespaces, which get each other's traffic", len(namespaces), platform)
	f.Advice = "Give the services different names, or map each namespace to a Consul namespace of its own."
	return f, true
}
