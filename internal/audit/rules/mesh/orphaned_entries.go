package mesh

import (
	"cmp"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/workload"
)

// judgeControllerEntry reports an undeclared entry of consul-k8s, if its resource would have to be in the live cluster and is not.
func judgeControllerEntry(in *audit.Input, entry *catalog.Entry, result *audit.Result) {
	resourceKind := configentry.KindNamed(entry.Kind).Resource
	resource := namedByResources(in.Facts)[catalog.EntryKey{Kind: entry.Kind, Name: entry.Name}]
	isKept := resource != nil && !resource.CannotBeDeleted()
	if resourceKind == "" || isKept || isNew(in, entry) {
		return
	}
	// Consul copies an entry to every datacenter, and only the controller of this one may remove it.
	if configentry.ControllerDatacenter(entry) != entry.Datacenter {
		return
	}
	f := unexpectedEntry(in, entry)
	f.RestsOn(evidence.Kubernetes)
	atLeastAWarning := cmp.Or(in.For(f.Finding).Severity, max(f.Severity, finding.Warning))
	if resource != nil {
		f.Severity = atLeastAWarning
		f.Message = "its " + resourceKind + " resource is being deleted, and Consul refuses to delete the entry (" + resource.Failure + ")"
		f.Advice = "Change or delete the entries that Consul's reason names. consul-k8s then tries again by itself."
		result.Add(f)
		return
	}
	site := in.Snapshot.Coverage.Site(entry.Scope)
	why := ""
	if _, isLimited := in.Workload.Cluster().Limited[resourceKind]; isLimited {
		why = "the Kubernetes role cannot list their resources in every namespace"
	} else if !ownSites(in.Facts)[site] {
		why = "their resources may be in another Kubernetes cluster"
	}
	if why != "" {
		result.Note("undeclared entries of consul-k8s in "+site.Label(), why)
		result.NotChecked(in.Earlier(f.Finding), why)
		return
	}
	f.Message += "; consul-k8s wrote it, and its " + resourceKind + " resource is gone"
	f.Advice = "Apply the resource again, or delete the entry with consul config delete. " +
		"An entry is left behind when its resource's finalizer is removed by hand."
	if slices.ContainsFunc(configentry.ReadRouting(entry).Decisions, func(d configentry.Decision) bool { return d != configentry.Deny }) {
		f.Severity = atLeastAWarning
		f.Message += "; it still allows traffic"
	}
	result.Add(f)
}

// namedByResources holds the entries, in no scope, of all live resources: those too that the controller is still deleting.
var namedByResources = audit.Shared(func(facts *audit.Facts) map[catalog.EntryKey]*spec.LiveResource {
	named := map[catalog.EntryKey]*spec.LiveResource{}
	for _, resource := range facts.Workload.Cluster().Resources {
		for _, want := range resource.Declares.Entries {
			named[catalog.EntryKey{Kind: want.Kind, Name: want.Name}] = resource
		}
	}
	return named
})

// ownSites holds the sites that the live cluster registers in, and that show no sign of another.
var ownSites = audit.Shared(func(facts *audit.Facts) map[*catalog.Site]bool {
	own := map[*catalog.Site]bool{}
	for _, site := range facts.Workload.ClusterSites() {
		own[site] = !slices.ContainsFunc(facts.Workload.Ties, func(tie *workload.Tie) bool {
			return tie.Scheduler == workload.Kubernetes && !tie.Ours && site.Holds(tie.Scope)
		})
	}
	return own
})

// isNew reports an entry that was just seen to arrive, and so may be newer than what Kubernetes said.
func isNew(in *audit.Input, entry *catalog.Entry) bool {
	t := in.History().ByKey[history.Key{ServiceKey: catalog.ServiceKey{Scope: entry.Scope, Name: entry.Name}, Kind: entry.Kind}]
	return t != nil && t.Last().Type == catalog.Registered && history.SeenLive(t.Last()) && in.Now.Sub(t.Last().Time) < workload.PodLag
}
