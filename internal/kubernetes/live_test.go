package kubernetes_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/configentry"
	"consul-auditor/internal/kubernetes"
	"consul-auditor/internal/testkit/kubetest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/workload"
)

const (
	passing        = api.HealthPassing
	controllerMeta = `"Meta": {"external-source": "kubernetes", "consul.hashicorp.com/source-datacenter": "dc1"}`
)

// TestLive follows one cluster. Each part leaves it healthy for the next.
func TestLive(t *testing.T) {
	e := newEstate(t)
	for _, part := range []struct {
		name string
		test func(*testing.T, *estate)
	}{
		{"HealthyWithNoDefinitions", testHealthy}, {"Rollout", testRollout}, {"Zombies", testZombies},
		{"AnotherCluster", testAnotherCluster}, {"UnregisteredPod", testUnregisteredPod}, {"CrashLoop", testCrashLoop},
		{"LoopWithExitCode0", testLoopWithExitCode0}, {"WhatADeploymentWants", testWhatADeploymentWants}, {"TheOlderRole", testTheOlderRole},
		{"Resources", testResources}, {"HiddenNamespace", testHiddenNamespace}, {"Pages", testPages},
		{"Restart", testRestart}, {"ExpiredWatch", testExpiredWatch},
	} {
		if !t.Run(part.name, func(t *testing.T) { part.test(t, e); e.want(t) }) {
			return
		}
	}
}

func testHealthy(t *testing.T, e *estate) {
	const node = `{"metadata": {"name": "idle"}, "status": {"addresses": [{"type": "InternalIP", "address": "192.168.0.2"}]}}`
	testenv.Must(t, e.Do(http.MethodPost, "/api/v1/nodes", node))
	testenv.Must(t, e.AddService("shop", "web"))
	testenv.Must(t, e.AddService("shop", "cache"))
	testenv.Must(t, e.Do(http.MethodPatch, "/api/v1/namespaces/shop/services/cache", `{"metadata": {"annotations": {"consul.hashicorp.com/service-sync": "true"}}}`))
	web := e.start(t, kubetest.Pod{Name: "web-a-1", App: "web"})
	e.register(t, web.Injected(passing)...)
	e.register(t, e.start(t, kubetest.Pod{Name: "cache-a-1", App: "cache", Plain: true}).Synced(""))

	testenv.Same(t, e.audit(t).Findings, nil)
	cluster := e.input.Live.Cluster
	replica := e.input.Live.Replicas["shop/web-a-1"]
	pod := *replica.Pod
	if time.Since(replica.Created).Abs() > time.Hour || !slices.Contains(pod.Labels, "app=web") {
		t.Errorf("created at %s, with the labels %q", replica.Created, pod.Labels)
	}
	testenv.Same(t, pod, workload.Pod{
		Namespace: "shop", Name: "web-a-1", UID: web.UID, Node: "worker", NodeAddress: "192.168.0.1", Addresses: []string{web.Address},
		Ready: true, Labels: pod.Labels, Injection: &workload.Injection{ConsulServices: []string{}},
	})
	testenv.Same(t, cluster.Nodes, map[string][]string{"worker": {"192.168.0.1"}, "idle": {"192.168.0.2"}})
	testenv.Same(t, cluster.Services["shop/web"].Selector, []string{"app=web"})
	testenv.Same(t, cluster.Limited, nil)
}

// testRollout replaces a service's only pod, and audits at each stage at which the controller has caught up.
func testRollout(t *testing.T, e *estate) {
	old := e.start(t, kubetest.Pod{Name: "cart-a-1", App: "cart"})
	e.register(t, old.Injected(passing)...)
	e.want(t)

	testenv.Must(t, e.Do(http.MethodDelete, old.Path(), ""))
	e.register(t, old.Injected(api.HealthCritical)...)
	e.want(t)
	e.deregister(t, old.Injected(passing)...)
	e.want(t)
	testenv.Must(t, e.RemovePod(old))

	next := e.start(t, kubetest.Pod{Name: "cart-b-1", App: "cart"})
	testenv.Must(t, e.SetStatus(next, `{"conditions": [{"type": "Ready", "status": "False"}]}`))
	e.want(t)
	e.register(t, next.Injected(api.HealthCritical)...)
	e.want(t)
	e.register(t, next.Injected(passing)...)
}

func testZombies(t *testing.T, e *estate) {
	remove := func(t *testing.T, pod *kubetest.Pod) { testenv.Must(t, e.RemovePod(pod)) }
	for at, c := range []struct {
		name, says string
		pod        kubetest.Pod
		change     func(*testing.T, *kubetest.Pod)
	}{
		{"deleted", "is gone", kubetest.Pod{}, remove},
		{"the only one of its node", "is gone", kubetest.Pod{Node: "idle", NodeAddress: "192.168.0.2"}, remove},
		{"on a node that has vanished", "is gone", kubetest.Pod{Node: "spot", NodeAddress: "192.168.0.3"}, remove},
		{"synced and deleted", "is gone", kubetest.Pod{Plain: true}, remove},
		{"evicted", "has ended", kubetest.Pod{}, func(t *testing.T, pod *kubetest.Pod) {
			testenv.Must(t, e.SetStatus(pod, `{"phase": "Failed"}`))
		}},
		{"readdressed", "has another address", kubetest.Pod{}, func(t *testing.T, pod *kubetest.Pod) {
			testenv.Must(t, e.SetStatus(pod, `{"podIP": "10.244.9.9", "podIPs": [{"ip": "10.244.9.9"}]}`))
		}},
		{"name reused", "was replaced", kubetest.Pod{}, func(t *testing.T, pod *kubetest.Pod) {
			remove(t, pod)
			testenv.Must(t, e.AddPod(new(*pod)))
		}},
		{"synced and name reused", "has another address", kubetest.Pod{Plain: true}, func(t *testing.T, pod *kubetest.Pod) {
			remove(t, pod)
			e.start(t, *pod)
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.pod.Name = fmt.Sprint("web-", at)
			c.pod.App = "web"
			pod := e.start(t, c.pod)
			registrations := pod.Injected(passing)
			if pod.Plain {
				registrations = []*api.CatalogRegistration{pod.Synced("")}
			}
			e.register(t, registrations...)
			c.change(t, pod)
			testenv.Contains(t, e.want(t, "zombie-instance "+registrations[0].Service.Service), c.says, "shop/"+pod.Name)

			_ = e.RemovePod(pod) // It may be gone already.
			e.deregister(t, registrations...)
			if report := e.audit(t); len(report.Resolved) != 1 {
				t.Errorf("resolved: %+v", report.Resolved)
			}
		})
	}
}

func testAnotherCluster(t *testing.T, e *estate) {
	var foreign []*api.CatalogRegistration
	for _, pod := range []kubetest.Pod{
		{Namespace: "bank", Name: "ledger-a-1", App: "ledger", Node: "other-1", Address: "10.244.7.1"},
		{Namespace: "shop", Name: "web-a-1", App: "web", Node: "other-2", Address: "10.100.7.2"},
	} {
		pod.UID = "elsewhere"
		pod.NodeAddress = "192.168.7.1"
		foreign = append(append(foreign, pod.Injected(passing)...), pod.Synced("k8s-sync-other"))
	}
	e.register(t, foreign...)
	testenv.Contains(t, e.want(t), "3 nodes (k8s-sync-other, other-1-virtual, other-2-virtual)", "another Kubernetes cluster's")
	e.deregister(t, foreign...)
}

func testUnregisteredPod(t *testing.T, e *estate) {
	const service = `{"metadata": {"name": "payments"}, "spec": {"selector": {"app": "pay"}, "ports": [{"port": 80}]}}`
	testenv.Must(t, e.Do(http.MethodPost, "/api/v1/namespaces/shop/services", service))
	pod := e.start(t, kubetest.Pod{Name: "pay-a-1", App: "pay"})
	testenv.Contains(t, e.want(t, "missing-service payments"), `"shop/pay-a-1" is ready and injected`)

	pod.App = "payments"
	e.register(t, pod.Injected(passing)...)
	testenv.Same(t, len(e.audit(t).Resolved), 1)
}

func testCrashLoop(t *testing.T, e *estate) {
	pod := e.start(t, kubetest.Pod{Name: "mailer-a-1", App: "mailer"})
	e.register(t, pod.Injected(api.HealthCritical)...)
	ago := func(d time.Duration) string { return time.Now().Add(-d).UTC().Format(time.RFC3339) }
	setState := func(state string, ended time.Duration) {
		const status = `{"containerStatuses": [{"name": "app", "restartCount": 4, "state": %s,
			"lastState": {"terminated": {"exitCode": 1, "startedAt": %q, "finishedAt": %q}}}]}`
		testenv.Must(t, e.SetStatus(pod, fmt.Sprintf(status, state, ago(ended+5*time.Second), ago(ended))))
	}
	setState(`{"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 40s restarting failed container=app"}}`, 0)
	testenv.Contains(t, e.want(t, "instance-churn mailer"),
		`"app" of pod "shop/mailer-a-1" failed at least 5 times, the last at`, "a crash loop")
	testenv.Same(t, e.input.Live.Replicas["shop/mailer-a-1"].Failures.InARow, 4)

	setState(fmt.Sprintf(`{"running": {"startedAt": %q}}`, ago(2*time.Minute)), 3*time.Minute)
	e.register(t, pod.Injected(passing)...)
	e.input.State.Open = nil // Resolving it takes a history, which these audits lack.
}

func ofWeb(kind, spec string) kubetest.Resource {
	return kubetest.Resource{Kind: kind, Namespace: "shop", Name: "web", Spec: spec}
}

func testResources(t *testing.T, e *estate) {
	e.Define(t, slices.Collect(maps.Keys(kubetest.Plurals))...)
	for _, kind := range configentry.Kinds {
		if kind.Resource != "" && kubetest.Plurals[kind.Resource] == "" {
			t.Errorf("the role is not tested for %s", kind.Resource)
		}
	}
	// The controller's webhook writes the empty objects and zero durations.
	defaults := ofWeb("ServiceDefaults", `{"protocol": "http", "expose": {}, "meshGateway": {}}`)
	resolver := ofWeb("ServiceResolver", `{"connectTimeout": "0s", "requestTimeout": "0s"}`)
	for _, r := range []kubetest.Resource{defaults, resolver} {
		testenv.Must(t, e.AddResource(r))
	}
	testenv.Contains(t, e.want(t), "pending: the config entry does not exist; consul-k8s has not synced the resource Kubernetes ServiceDefaults shop/web")
	testenv.Same(t, e.input.Live.Cluster.Limited, nil)

	entry := `{"Kind": "service-defaults", "Name": "web", "Protocol": "http", ` + controllerMeta + `}`
	e.writeEntry(t, entry)
	e.writeEntry(t, `{"Kind": "service-resolver", "Name": "web", `+controllerMeta+`}`)
	testenv.Must(t, e.MarkSynced(defaults))
	testenv.Must(t, e.MarkSynced(resolver))
	e.want(t)

	e.writeEntry(t, strings.Replace(entry, "http", "grpc", 1))
	testenv.Contains(t, e.want(t, "config-entry-drift web"), "Protocol differs Kubernetes ServiceDefaults shop/web\n")
	e.writeEntry(t, entry)

	testenv.Must(t, e.Do(http.MethodPatch, resolver.Path(), `{"metadata": {"finalizers": ["finalizers.consul.hashicorp.com"]}}`))
	testenv.Must(t, e.Do(http.MethodDelete, resolver.Path(), ""))
	e.writeEntry(t, `{"Kind": "service-defaults", "Name": "of-dc2", `+strings.Replace(controllerMeta, "dc1", "dc2", 1)+`}`)
	testenv.Same(t, e.audit(t).Findings, nil)
	testenv.Must(t, e.Do(http.MethodPatch, resolver.Path(), `{"metadata": {"finalizers": null}}`))
	e.input.Settings.Exhaustive = true
	testenv.Contains(t, e.want(t, "unexpected-config-entry web"), "its ServiceResolver resource is gone")
	e.input.Settings.Exhaustive = false
	_, err := e.consul.API.ConfigEntries().Delete("service-resolver", "web", nil)
	testenv.Must(t, err)

	splitter := ofWeb("ServiceSplitter", `{"splits": [{"weight": 120}]}`)
	testenv.Must(t, e.AddResource(splitter))
	testenv.Must(t, e.MarkFailed(splitter, "ConsulAgentError", "the sum of all split weights must be 100"))
	testenv.Contains(t, e.want(t, "config-entry-missing web"), "failed to sync the resource (ConsulAgentError: the sum of all")
	testenv.Must(t, e.Do(http.MethodDelete, splitter.Path(), ""))
	testenv.Same(t, len(e.audit(t).Dropped), 1)

	registration := kubetest.Resource{
		Kind: "Registration", Name: "db", Spec: `{"node": "rds", "address": "rds.test", "service": {"name": "db", "port": 5432}}`,
	}
	testenv.Must(t, e.AddResource(registration))
	testenv.Must(t, e.MarkSynced(registration))
	e.consul.Register(t, "rds", &api.AgentService{ID: "db", Service: "db", Port: 3306})
	testenv.Contains(t, e.want(t, "field-drift db"), "Kubernetes Registration db")
	e.consul.Register(t, "rds", &api.AgentService{ID: "db", Service: "db", Port: 5432})
}

func testHiddenNamespace(t *testing.T, e *estate) {
	e.AddNamespace(t, "bank")
	zombie := e.start(t, kubetest.Pod{Namespace: "bank", Name: "vault-0", App: "safe"})
	e.register(t, zombie.Injected(passing)...)
	testenv.Must(t, e.RemovePod(zombie))
	defaults := kubetest.Resource{Kind: "ServiceDefaults", Namespace: "bank", Name: "safe", Spec: `{"protocol": "http"}`}
	testenv.Must(t, e.AddResource(defaults))
	testenv.Must(t, e.MarkSynced(defaults))
	e.want(t, "config-entry-missing safe", "zombie-instance safe")

	whole := e.live
	defer func() { e.live = whole }()
	e.live = kubernetes.NewLive(kubernetes.Options{Kubeconfig: e.Kubeconfig(e.Run(t, "create", "token", "default", "-n", "shop"), "shop")})
	_, err := e.live.Load(t.Context())
	testenv.Contains(t, fmt.Sprint(err), "permission denied")

	e.Run(t, "create", "rolebinding", "auditor", "-n", "shop", "--clusterrole", "consul-catalog-auditor", "--serviceaccount=shop:default")
	loadUntil(t, e.live, "the binding counts", func(*workload.View) bool { return true })
	testenv.Contains(t, e.want(t, "config-entry-missing safe (unchecked)", "zombie-instance safe (unchecked)"),
		`the Kubernetes role can list them only in "shop"`)
	testenv.Same(t, len(e.audit(t).Findings), 2) // The service of the hidden Registration is not unexpected.
	cluster := e.input.Live.Cluster
	if e.input.Live.Replicas["shop/web-a-1"] == nil || cluster.Resources["Kubernetes ServiceDefaults shop/web"] == nil {
		t.Error("its own namespace was not read")
	}
	e.deregister(t, zombie.Injected(passing)...)
	testenv.Must(t, e.Do(http.MethodDelete, defaults.Path(), ""))
}

func testPages(t *testing.T, e *estate) {
	const count = 510
	for n := range count {
		pod := fmt.Sprintf(`{"metadata": {"name": "filler-%d"}, "spec": {"containers": [{"name": "a", "image": "a"}]}}`, n)
		testenv.Must(t, e.Do(http.MethodPost, "/api/v1/namespaces/bank/pods", pod))
	}
	before := len(e.input.Live.Replicas)
	p := newProxy(t, e)
	set, err := kubernetes.NewLive(kubernetes.Options{Kubeconfig: p.kubeconfig}).Load(t.Context())
	testenv.Must(t, err)
	testenv.Same(t, len(set.Replicas), before+count)
	testenv.Same(t, p.count("GET list pods"), 2)

	want := []string{"GET list nodes", "GET list pods", "GET list services", "GET list v1alpha1",
		"GET list deployments", "GET list statefulsets", "GET list daemonsets"}
	for _, plural := range kubetest.Plurals {
		want = append(want, "GET list "+plural)
	}
	testenv.Same(t, slices.Compact(slices.Sorted(slices.Values(p.requests))), slices.Sorted(slices.Values(want)))
}

func has(pod *kubetest.Pod) func(*workload.View) bool {
	return func(c *workload.View) bool { return c.Replicas["shop/"+pod.Name] != nil }
}

func testExpiredWatch(t *testing.T, e *estate) {
	p := newProxy(t, e)
	live := follow(t, p.kubeconfig)
	loadUntil(t, live, "pods are watched", func(*workload.View) bool { return p.count("GET watch pods") > 0 })
	lists := p.count("GET list pods")

	first := e.start(t, kubetest.Pod{Name: "first", App: "job", Plain: true})
	loadUntil(t, live, "the watch gives a new pod", has(first))
	resource := kubetest.Resource{Kind: "ServiceDefaults", Namespace: "shop", Name: "job", Spec: "{}"}
	testenv.Must(t, e.AddResource(resource))
	loadUntil(t, live, "the watch gives a new resource", func(c *workload.View) bool {
		return c.Cluster.Resources["Kubernetes ServiceDefaults shop/job"] != nil
	})
	testenv.Must(t, e.Do(http.MethodDelete, resource.Path(), ""))

	p.cut(false)
	second := e.start(t, kubetest.Pod{Name: "second", App: "job", Plain: true})
	loadUntil(t, live, "the next watch goes on from there", has(second))
	testenv.Same(t, p.count("GET list pods"), lists)

	p.cut(true)
	testenv.Must(t, e.RemovePod(first))
	loadUntil(t, live, "a list makes up for the expired watch", func(c *workload.View) bool { return !has(first)(c) })
	testenv.Same(t, p.count("GET list pods"), lists+2)

	testenv.Must(t, e.RemovePod(second))
	loadUntil(t, live, "pods are watched again", func(c *workload.View) bool { return !has(second)(c) })
	testenv.Same(t, p.count("GET list pods"), lists+2)
}

func testRestart(t *testing.T, e *estate) {
	live := follow(t, e.Kubeconfig(e.token, "auditor"))
	before := e.start(t, kubetest.Pod{Name: "before", App: "job", Plain: true})
	loadUntil(t, live, "it is read", has(before))

	e.Kill()
	_, err := live.Load(t.Context())
	testenv.Contains(t, fmt.Sprint(err), "read Kubernetes: ")
	e.Restart()
	testenv.Must(t, e.RemovePod(before))
	after := e.start(t, kubetest.Pod{Name: "after", App: "job", Plain: true})
	loadUntil(t, live, "both changes show", func(c *workload.View) bool { return has(after)(c) && !has(before)(c) })
}
