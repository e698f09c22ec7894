package rules_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/kubetest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/workload"
)

func auditCluster(cluster *workload.View, instances ...catalog.Instance) *audittest.Input {
	var pointers []*catalog.Instance
	for _, i := range instances {
		pointers = append(pointers, &i)
	}
	return &audittest.Input{Snapshot: catalogtest.New(pointers...), Live: cluster, Now: catalogtest.Time}
}

// livePods registers some of the pods of web, which the cluster need not have.
func livePods(cluster *workload.View, registered ...int) opening {
	return playing(func(c *simCluster) {
		c.Live = cluster
		for _, n := range registered {
			c.put(kubetest.Instance(new(kubetest.Web(n)).Injected("passing")[0]))
		}
	})
}

func crashingPod(t *testing.T, c *simCluster) {
	cluster := kubetest.Cluster(kubetest.Web(1))
	cluster.Replicas["shop/web-1"].Failures = workload.Failures{Times: []time.Time{c.Now}, Untimed: 4, InARow: 5, AwaitsRetry: true}
	livePods(cluster, 1)(t, c)
}

func ofRule(report *finding.Result, rule string) []finding.Finding {
	return slices.DeleteFunc(slices.Clone(report.Findings), func(f finding.Finding) bool { return f.Rule != rule })
}

// Both clusters name their pods alike, as StatefulSets do. They differ in at least one of the ways in which clusters on one Consul must.
func TestZombiesAreTheClustersOwnInstancesWithoutAPod(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		isSynced := rapid.Bool().Draw(t, "catalog sync")
		difference := rapid.SampledFrom([]string{"datacenter", "network", "services"}).Draw(t, "difference")
		register := func(pod kubetest.Pod, syncNode string) catalog.Instance {
			if isSynced {
				return kubetest.Instance(pod.Synced(syncNode))
			}
			return kubetest.Instance(pod.Injected("passing")[0])
		}
		var running []kubetest.Pod
		var instances []catalog.Instance
		var want []string
		for n := range rapid.IntRange(1, 8).Draw(t, "pods") {
			own := kubetest.Web(n)
			own.Node = fmt.Sprint("node-", rapid.IntRange(0, 3).Draw(t, "node"))
			i := register(own, "")
			instances = append(instances, i)
			if n == 0 || rapid.Bool().Draw(t, "runs") {
				running = append(running, own)
			} else {
				want = append(want, i.Node+" "+i.ID)
			}

			other := own
			other.UID = "other"
			other.Address = fmt.Sprint("10.244.200.", n)
			switch difference {
			case "network":
				other.Node = "other-" + own.Node
				other.Address = fmt.Sprint("10.100.0.", n)
			case "services":
				other.Node = "other-" + own.Node
				other.App = "ledger"
			}
			foreign := register(other, "k8s-sync-other")
			if difference == "datacenter" {
				foreign.Datacenter = "dc2"
			}
			instances = append(instances, foreign)
		}
		var got []string
		for _, f := range ofRule(auditCluster(kubetest.Cluster(running...), instances...).Advance(), "zombie-instance") {
			for _, i := range f.Instances {
				got = append(got, i.Node+" "+i.ID)
			}
		}
		testenv.Same(t, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
	})
}

func TestCatalogSyncMayGiveAnAddressThatIsNotThePods(t *testing.T) {
	pod := kubetest.Web(1)
	for name, change := range map[string]func(*catalog.Instance){
		"a NodePort service": func(i *catalog.Instance) { i.Address = "10.244.255.1"; i.Checks = nil },
		"an ingress":         func(i *catalog.Instance) { i.Address = "shop.example.com" },
		"a load balancer":    func(i *catalog.Instance) { i.Address = "203.0.113.7" },
	} {
		other := kubetest.Web(2)
		changed := kubetest.Instance(other.Synced(""))
		change(&changed)
		report := auditCluster(kubetest.Cluster(pod, other), kubetest.Instance(pod.Synced("")), changed).Advance()
		if found := ofRule(report, "zombie-instance"); len(found) > 0 {
			t.Errorf("%s: %s", name, found[0].Message)
		}
	}
}

func TestUnregisteredPodsAreJudgedOnlyWhereTheClusterRegisters(t *testing.T) {
	registered, absent := kubetest.Web(1), kubetest.Web(2)
	one := []catalog.Instance{kubetest.Instance(registered.Injected("passing")[0])}
	for name, c := range map[string]struct {
		instances []catalog.Instance
		change    func(*catalog.Coverage)
		count     int
		complete  bool
	}{
		"beside a registered pod":       {one, func(c *catalog.Coverage) { c.Unasked = []string{"dc2"} }, 1, true},
		"the only datacenter is empty":  {nil, func(*catalog.Coverage) {}, 2, true},
		"another datacenter is unread":  {nil, func(c *catalog.Coverage) { c.Unasked = []string{"dc2"} }, 0, true},
		"only some namespaces are read": {one, func(c *catalog.Coverage) { c.Sites[0].Namespaces = []string{"default"} }, 0, true},
		"ACLs may hide it":              {one, func(c *catalog.Coverage) { c.Sites[0].Visibility = catalog.Unverifiable }, 0, false},
	} {
		in := auditCluster(kubetest.Cluster(registered, absent), c.instances...)
		c.change(&in.Snapshot.Coverage)
		report := in.Advance()
		count := 0
		for _, f := range ofRule(report, "missing-service") {
			if f.Service == "web" {
				count += f.Count
			}
		}
		if count != c.count || report.Complete != c.complete {
			t.Errorf("%s: %d pods are missing, and complete is %t", name, count, report.Complete)
		}
	}
}

func TestAnUnregisteredPodThatGetsWorseResolvesNothing(t *testing.T) {
	cluster := kubetest.Cluster(kubetest.Web(1))
	in := auditCluster(cluster)
	testenv.Same(t, enginetest.Brief(in.Advance().Findings), []string{"missing-service web"})
	cluster.Replicas["shop/web-1"].Pod.Ready = false
	testenv.Same(t, enginetest.Brief(in.Advance().Findings), []string{"missing-service web (unchecked)"})
	clear(cluster.Replicas)
	testenv.Same(t, len(in.Advance().Dropped), 1)
}

func TestContainerRestartsTellACrashLoop(t *testing.T) {
	ago := func(d time.Duration) time.Time { return catalogtest.Time.Add(-d) }
	const day = 24 * time.Hour
	for name, c := range map[string]struct {
		age     time.Duration
		crashes workload.Failures
		want    bool
	}{
		"a new pod backs off":           {time.Minute, workload.Failures{Untimed: 2, InARow: 3}, true},
		"a new pod is up for a moment":  {time.Minute, workload.Failures{Untimed: 2, UpSince: ago(time.Second)}, true},
		"a new pod waited for its peer": {10 * time.Minute, workload.Failures{Untimed: 3, UpSince: ago(8 * time.Minute)}, false},
		"two failures":                  {time.Minute, workload.Failures{Untimed: 1, InARow: 2}, false},
		"an old pod backs off":          {day, workload.Failures{Untimed: 199, InARow: 6}, true},
		"an old pod fails now and then": {day, workload.Failures{Untimed: 8, UpSince: ago(time.Second)}, false},
	} {
		pod := kubetest.Web(1)
		cluster := kubetest.Cluster(pod)
		c.crashes.Times = []time.Time{ago(5 * time.Second)}
		c.crashes.AwaitsRetry = c.crashes.UpSince.IsZero()
		cluster.Replicas["shop/web-1"].Created = ago(c.age)
		cluster.Replicas["shop/web-1"].Failures = c.crashes
		found := ofRule(auditCluster(cluster, kubetest.Instance(pod.Injected("passing")[0])).Advance(), "instance-churn")
		if len(found) > 0 != c.want {
			t.Errorf("%s: %+v", name, found)
		}
	}
}

func TestAResourceThatIsNeverSyncedIsReportedAfterItsGrace(t *testing.T) {
	source := spec.ResourceSource("ServiceDefaults", "shop", "web")
	in := auditCluster(kubetest.Cluster())
	in.Live.Cluster.Resources = map[string]*spec.LiveResource{source: {Changed: catalogtest.Time, Declares: &spec.Set{}}}
	in.Live.Specs.Entries = audittest.EntrySpecs(t, webDefaults("")).Entries
	in.Live.Specs.Entries[0].Source = finding.Source{File: source}
	testenv.Same(t, in.Advance().Findings, nil)
	in.Now = in.Now.Add(spec.SyncGrace)
	testenv.Contains(t, ofRule(in.Advance(), "config-entry-missing")[0].Message, "consul-k8s has not synced the resource")
}
