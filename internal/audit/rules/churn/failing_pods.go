package churn

import (
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/spec"
)

// kubeletForgives is how long a container must run for the kubelet to forget that it has failed.
const kubeletForgives = 10 * time.Minute

// failingPods finds, in the kubelets' own account, the pods in which a container keeps failing.
func failingPods(in *audit.Input) []audit.Draft {
	var crashing []*audit.PodInstance
	for _, p := range in.Pods().Instances {
		if p.Ours && p.Fault == "" && p.Pod.Crashes != nil && !p.Pod.Batch && !p.Pod.Terminating {
			crashing = append(crashing, p)
		}
	}
	var drafts []audit.Draft
	for _, same := range audit.GroupInOrder(crashing, func(p *audit.PodInstance) *spec.Pod { return p.Pod }) {
		var services []catalog.ServiceKey
		for _, p := range same {
			services = append(services, p.ServiceKey())
		}
		// The instances are sorted by service, so a sidecar comes after its own.
		drafts = append(drafts, failingPod(in.ForService(services[0]), same[0], slices.Compact(services))...)
	}
	return drafts
}

func failingPod(in *audit.Input, p *audit.PodInstance, services []catalog.ServiceKey) []audit.Draft {
	crashes := p.Pod.Crashes
	loop := newLoop(in, services, evidence.Kubernetes, in.Snapshot.Writer(p.Instance))
	loop.failures = repeats{{Time: crashes.Last}}
	// Only the last failure has a time. The others count if the pod is younger than the window, or the kubelet's back-off shows them.
	loop.count = crashes.Count
	if p.Pod.Created.Before(in.WindowStart()) {
		loop.count = crashes.InARow
		if loop.open != nil {
			loop.count = max(crashes.InARow, min(crashes.Count, loop.open.Count))
		}
	}
	quietTime := min(max(leastQuiet, 2*crashes.LastRun), kubeletForgives)
	loop.isOver = !crashes.UpSince.IsZero() && in.Now.Sub(crashes.UpSince) >= quietTime
	loop.what = fmt.Sprintf("the container %q of pod %q", crashes.Container, p.Pod.Key())
	loop.Advice = fmt.Sprintf("Look at why it exits or fails its probes: kubectl logs --previous -n %s %s -c %s shows its last run.",
		p.Pod.Namespace, p.Pod.Name, crashes.Container)
	return loop.finding(in)
}

// isReplacedOnPurpose reports an instance of a pod of the live cluster. A container that fails is restarted in its pod,
// so such an instance only ever gives way to another in a deploy, an eviction or scaling.
func isReplacedOnPurpose(in *audit.Input, last *catalog.Change) bool {
	return (last.Writer == catalog.WriterK8sInject || last.Writer == catalog.WriterK8sSync) && in.Pods().Sites[last.Site()]
}
