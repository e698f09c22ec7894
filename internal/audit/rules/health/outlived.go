package health

import (
	"cmp"
	"fmt"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules/mesh"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/group"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/workload"
)

// wording is how a finding speaks of one scheduler's replicas.
type wording struct {
	// replica is also the finding's field.
	replica, advice, whyForeign string
}

var wordings = map[workload.Scheduler]wording{
	workload.Nomad: {
		replica:    zombieAllocation,
		advice:     "Deregister it with consul services deregister -id on its node, and check that the Nomad client there is running and can reach Consul.",
		whyForeign: "no client of this Nomad is known to use their Consul agents",
	},
	workload.Kubernetes: {
		replica: zombiePod,
		advice: "See that the connect injector of consul-k8s runs, and look at its log. Restart it if it has missed the change. " +
			"If that does not clear it, remove it through /v1/catalog/deregister.",
		whyForeign: "they may be another Kubernetes cluster's",
	},
}

// reportOutlived reports the instances whose allocation or pod is no more, and gives them.
func reportOutlived(in *audit.Input, result *audit.Result) map[*catalog.Instance]bool {
	// What was once found to be a zombie stays one after the last sign of whose it was has gone.
	wasZombie := map[*catalog.Instance]bool{}
	for _, open := range in.Open {
		for _, i := range namedBy(in, open) {
			wasZombie[i] = wasZombie[i] || open.Field != zombieHealth
		}
	}
	var outlived, foreign []*workload.Tie
	isOutlived := map[*catalog.Instance]bool{}
	for _, tie := range in.Workload.Ties {
		switch {
		case tie.Fault == "", isNewerThanItsScheduler(in, tie):
		case tie.Ours || wasZombie[tie.Instance]:
			outlived = append(outlived, tie)
			isOutlived[tie.Instance] = true
		default:
			foreign = append(foreign, tie)
		}
	}
	noteForeign(foreign, result)
	if hidden := in.Workload.HiddenPods; len(hidden) > 0 {
		result.Note("the pods of "+phrase.CountAndName(hidden, "service"), "the Kubernetes role cannot list pods in their namespaces")
	}
	type subject struct {
		catalog.ServiceKey
		workload.Scheduler
	}
	for _, same := range group.InOrder(outlived, func(tie *workload.Tie) subject { return subject{tie.ServiceKey(), tie.Scheduler} }) {
		result.Add(outlivedFinding(in, same))
	}
	return isOutlived
}

// isNewerThanItsScheduler reports an instance that was seen to arrive after the scheduler, which does not know it, was read.
func isNewerThanItsScheduler(in *audit.Input, tie *workload.Tie) bool {
	t := in.History().ByKey[history.InstanceKey(tie.Instance)]
	isUnknown := tie.Fault == workload.Gone || tie.Fault == workload.Unlisted
	if !isUnknown || t == nil {
		return false
	}
	readAt := in.Evidence.Of(evidence.OfScheduler(tie.Scheduler)).ReadAt
	first := t.Changes[0]
	return first.Type == catalog.Registered && history.SeenLive(first) && readAt.Sub(first.Time) < audit.SameMoment
}

func noteForeign(foreign []*workload.Tie, result *audit.Result) {
	for _, same := range group.InOrder(foreign, func(tie *workload.Tie) workload.Scheduler { return tie.Scheduler }) {
		var nodes []string
		for _, tie := range same {
			nodes = append(nodes, tie.Node)
		}
		words := wordings[same[0].Scheduler]
		result.Note("the "+words.replica+"s on "+phrase.CountAndName(nodes, "node"), words.whyForeign)
	}
}

// outlivedFinding is about instances of one service and one scheduler.
func outlivedFinding(in *audit.Input, ties []*workload.Tie) audit.Draft {
	instances := make([]*catalog.Instance, len(ties))
	for at, tie := range ties {
		instances[at] = tie.Instance
	}
	first, words := ties[0], wordings[ties[0].Scheduler]
	f := in.About(instances...)
	f.Field = words.replica
	f.Advice = words.advice
	if mesh.HarmOfRemoval(in.Facts, instances) == "" {
		f.Fix = in.Deregistration(instances)
	}
	f.RestsOn(evidence.OfScheduler(first.Scheduler))
	for _, tie := range ties {
		f.AccountsFor = append(f.AccountsFor, audit.Target{Node: tie.NodeKey(), ID: tie.ID})
		f.MustLast(finding.Symptom{Instance: finding.Instance{Node: tie.Node, ID: tie.ID}, MustLast: in.Workload.Lag(tie)}, finding.Awaited)
		if tie.Replica != nil && !tie.Replica.Ended {
			f.Fix = "" // The pod that now has the name may be registered under the same ID at any moment.
		}
	}
	name := cmp.Or(first.Pod(), fmt.Sprintf("%.8s", catalog.AllocationID(first.ID)))
	f.Message = fmt.Sprintf("the %s %q %s, and its instance is still registered", words.replica, name, first.Fault)
	if len(ties) > 1 {
		f.Message = fmt.Sprintf("%s have outlived their %ss; %q %s", phrase.Count(len(ties), "instance"), words.replica, name, first.Fault)
	}
	if first.Scheduler == workload.Kubernetes {
		rewordForKubernetes(&f, ties)
	}
	if slices.ContainsFunc(instances, in.InService) {
		f.Message += "; Consul still sends traffic there"
	}
	return f
}

// rewordForKubernetes is for the faults that a restart of the connect injector does not mend, or that are no leftover.
func rewordForKubernetes(f *audit.Draft, ties []*workload.Tie) {
	all := func(fault workload.Fault) bool {
		return !slices.ContainsFunc(ties, func(tie *workload.Tie) bool { return tie.Fault != fault })
	}
	first := ties[0]
	if f.Writer == catalog.WriterK8sSync {
		f.Advice = "See that the catalog sync of consul-k8s runs, and look at its log. It removes what is left over within a minute."
	}
	switch {
	case first.Fault == workload.Unlisted:
		f.Message = fmt.Sprintf("catalog sync registered it for a Service in the namespace %q that is gone, or is not synced any more",
			first.Meta["external-k8s-ns"])
	case all(workload.Unready):
		f.Message = fmt.Sprintf("the pod %q is not ready, and passes in Consul", first.Pod())
		f.Advice = "See that consul-k8s runs, and look at its log: it should have marked the instance critical."
		if len(ties) > 1 {
			f.Message = fmt.Sprintf("%d pods are not ready, and pass in Consul; one is %q", len(ties), first.Pod())
		}
	case all(workload.Ended) && first.Health() == catalog.Critical:
		f.Advice = "consul-k8s keeps a finished pod registered for as long as the pod exists. Delete the pod, or set ttlSecondsAfterFinished on its Job."
		f.Fix = ""
	}
}
