package health

import (
	"fmt"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// addPodZombies reports the instances whose pod is no more, and gives them.
func addPodZombies(in *audit.Input, result *audit.Result) (zombies []*catalog.Instance) {
	pods := in.Pods()
	// What was once found to be a zombie stays one after the last sign of whose it was has gone.
	wasZombie := namedByOpen(in, zombiePod)
	var foreignNodes []string
	for _, p := range pods.Instances {
		switch {
		case p.Fault == "":
		case p.Ours || wasZombie[p.Instance]:
			zombies = append(zombies, p.Instance)
		default:
			foreignNodes = append(foreignNodes, p.Node)
		}
	}
	if len(foreignNodes) > 0 {
		result.Note("the pods behind "+phrase.CountAndName(foreignNodes, "node"), "they may be another Kubernetes cluster's")
	}
	if len(pods.Hidden) > 0 {
		result.Note("the pods of "+phrase.CountAndName(pods.Hidden, "service"), "the Kubernetes role cannot list pods in their namespaces")
	}
	for _, same := range audit.GroupInOrder(zombies, (*catalog.Instance).ServiceKey) {
		first := pods.Of(same[0])
		f := aboutZombies(in, same, zombiePod, evidence.Kubernetes)
		for _, i := range same {
			instance := finding.Instance{Node: i.Node, ID: i.ID}
			f.MustLast(finding.Symptom{Instance: instance, MustLast: pods.Lag(i)}, finding.Awaited)
		}
		f.Message = fmt.Sprintf("the pod %q %s, and its instance is still registered", same[0].Pod(), first.Fault)
		if len(same) > 1 {
			f.Message = fmt.Sprintf("%s have outlived their pods; %q %s", phrase.Count(len(same), "instance"), same[0].Pod(), first.Fault)
		}
		if slices.ContainsFunc(same, in.InService) {
			f.Message += "; Consul still sends traffic there"
		}
		if slices.ContainsFunc(same, func(i *catalog.Instance) bool { return pods.Of(i).Pod != nil && !pods.Of(i).Pod.Ended }) {
			f.Fix = "" // The pod that now has the name may be registered under the same ID at any moment.
		}
		f.Advice = "Look at the log of consul-k8s, which should have removed it, and restart its controller. " +
			"If that does not clear it, remove it through /v1/catalog/deregister."
		result.Add(f)
	}
	return zombies
}
