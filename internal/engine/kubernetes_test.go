package engine_test

import (
	"fmt"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/kubetest"
	"consul-auditor/internal/testkit/testenv"
)

// livePods is a cluster that answers as live Nomad's double does.
type livePods struct{ enginetest.Scheduler }

func (l *livePods) run(pods ...kubetest.Pod) { l.Answer(kubetest.Cluster(pods...)) }

func injected(pod kubetest.Pod) []catalog.Instance {
	both := pod.Injected("passing")
	return []catalog.Instance{kubetest.Instance(both[0]), kubetest.Instance(both[1])}
}

func withPods(a *enginetest.Audit, pods ...kubetest.Pod) *livePods {
	live := &livePods{}
	live.run(pods...)
	a.Kubernetes = &live.Scheduler
	for _, pod := range pods {
		a.Cluster.Put(injected(pod)...)
	}
	return live
}

func TestAZombieIsFoundWithinAWatchAndOutlastsAnOutage(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Receiver = nil
		onSpotNode := kubetest.Web(2)
		onSpotNode.Node = "spot"
		live := withPods(a, kubetest.Web(1), onSpotNode)
		live.run(kubetest.Web(1))

		began := time.Now()
		testenv.Same(t, enginetest.Brief(a.Scan(45*time.Second).Findings), []string{"zombie-instance web"})
		testenv.Same(t, time.Since(began), 45*time.Second)

		live.Fail()
		a.Cluster.Remove(injected(onSpotNode)...)
		a.Cluster.Put(catalog.Instance{Service: "db", Tags: []string{"${zone}"}})
		report := a.Scan(0)
		testenv.Same(t, report.Complete, false)
		testenv.Same(t, enginetest.Brief(report.Findings), []string{"unexpanded-variable db", "zombie-instance web (unchecked)"})

		live.run(kubetest.Web(1))
		testenv.Same(t, enginetest.Brief(a.Scan(0).Resolved), []string{"zombie-instance web"})
	})
}

// The catalog is as far behind as a healthy consul-k8s ever leaves it, and the pods come from one template.
func TestPodsThatReplaceEachOtherAreNoFinding(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		live := withPods(a, kubetest.Web(0), kubetest.Web(1))
		server := a.Serve()
		defer server.Stop()
		wantQuiet := func(seconds int) {
			for range seconds {
				if step := server.After(time.Second); step != nil && len(step.Report.Findings)+len(step.Report.Resolved) > 0 {
					t.Fatal(fmt.Sprint(step.Report.Findings, step.Report.Resolved))
				}
			}
		}
		for n := 1; n < 15; n++ {
			live.run(kubetest.Web(0), kubetest.Web(n+1))
			wantQuiet(37)
			a.Cluster.Remove(injected(kubetest.Web(n))...)
			a.Cluster.Put(injected(kubetest.Web(n + 1))...)
			wantQuiet(1)
		}
	})
}
