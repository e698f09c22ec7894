package audit_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/scan"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/nomadtest"
)

// liveAuditor audits a real Consul, by scans or by watching, and remembers what it saw.
type liveAuditor struct {
	*consultest.Agent
	audit.Input
	t       *testing.T
	client  *scan.Client
	view    *scan.View
	sampler *scan.Sampler
}

func startLiveAuditor(t *testing.T) *liveAuditor {
	t.Parallel()
	agent := consultest.Start(t, consultest.Options{})
	client, err := scan.New(scan.Config{Address: agent.Addr})
	if err != nil {
		t.Fatal(err)
	}
	return &liveAuditor{Agent: agent, t: t, client: client}
}

func (l *liveAuditor) must(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

// scan takes a look, as one run from cron does.
func (l *liveAuditor) scan() *finding.Result {
	l.t.Helper()
	now, err := l.client.Snapshot(l.t.Context(), scan.Scope{})
	l.must(err)
	if l.Snapshot != nil {
		for _, c := range catalog.Diff(l.Snapshot, now, configentry.Compare) {
			c.Since = l.Snapshot.Time
			l.Memory.Changes = append(l.Memory.Changes, c)
		}
	}
	l.Snapshot, l.Now, l.Memory.Looks = now, now.Time, append(l.Memory.Looks, finding.Look{From: now.Time, To: now.Time})
	return audit.Run(l.Input)
}

// watch follows the catalog and agents' metrics for the rest of the test.
func (l *liveAuditor) watch(otherAgents ...string) {
	l.view, l.sampler = l.client.NewView(scan.Scope{}), l.client.NewSampler(otherAgents)
	l.must(l.view.Refresh(l.t.Context()))
	l.Memory.Looks = []finding.Look{{From: time.Now()}}
	l.background(l.view.Follow)
	l.background(l.sampler.Run)
}

func (l *liveAuditor) background(run func(context.Context)) {
	var running sync.WaitGroup
	running.Go(func() { run(l.t.Context()) })
	l.t.Cleanup(running.Wait)
}

func (l *liveAuditor) current() *finding.Result {
	if l.view == nil {
		return l.scan()
	}
	now, changes := l.view.Drain()
	l.Snapshot, l.Now, l.Memory.Changes, l.Agents = now, time.Now(), append(l.Memory.Changes, changes...), l.sampler.Agents()
	l.Memory.Looks[0].To = l.Now
	return audit.Run(l.Input)
}

// until audits until the result is as asked, or the time is up, and returns the last result.
func (l *liveAuditor) until(limit time.Duration, done func(*finding.Result) bool) *finding.Result {
	for end := time.Now().Add(limit); ; time.Sleep(50 * time.Millisecond) {
		if result := l.current(); done(result) || time.Now().After(end) {
			return result
		}
	}
}

func (l *liveAuditor) await(limit time.Duration, want string) finding.Finding {
	l.t.Helper()
	return wantVerdict(l.t, l.until(limit, func(r *finding.Result) bool { return verdictOf(r) == want }), want)
}

// step makes a write, and waits until the watcher has seen it.
func (l *liveAuditor) step(write func()) {
	l.current()
	seen := len(l.Memory.Changes)
	write()
	l.until(10*time.Second, func(*finding.Result) bool { return len(l.Memory.Changes) > seen })
}

// firstScanOf registers services by node, and gives a first scan that saw them. An agent's own sync
// may remove one from its node before the scan gets there.
func (l *liveAuditor) firstScanOf(stage map[string][]*api.AgentService) (result *finding.Result) {
	l.t.Helper()
	for tries, seen := 0, false; !seen && tries < 5; tries++ {
		for node, services := range stage {
			for _, s := range services {
				l.Register(l.t, node, s)
			}
		}
		l.Input = audit.Input{}
		result, seen = l.scan(), true
		for node, services := range stage {
			for _, s := range services {
				seen = seen && l.Snapshot.Find(catalog.ServiceKey{Scope: catalogtest.Scope, Name: s.Service}, node, s.ID) != nil
			}
		}
	}
	return result
}

func liveService(name, id string, tags ...string) *api.AgentService {
	return &api.AgentService{Service: name, ID: id, Tags: tags}
}

func TestRealCatalogFaultsAndTheirTwins(t *testing.T) {
	l := startLiveAuditor(t)
	with := func(s *api.AgentService, key, value string) *api.AgentService {
		s.Meta = map[string]string{key: value}
		return s
	}
	at := func(s *api.AgentService, address string) *api.AgentService {
		s.Address, s.Port = address, 8080
		return s
	}
	sidecar := func(name string, tags ...string) *api.AgentService {
		s := liveService(name+"-sidecar-proxy", name+"-sidecar-proxy", tags...)
		s.Kind, s.Port = api.ServiceKindConnectProxy, 21000
		s.Proxy = &api.AgentServiceConnectProxyConfig{DestinationServiceName: name, DestinationServiceID: name}
		return s
	}
	type onNodes map[string][]*api.AgentService
	for _, tc := range []struct {
		twin, fault onNodes
		want        string
	}{
		{onNodes{"n1": {liveService("web", "a", "replacement=/${1}")}}, onNodes{"n1": {liveService("web", "b", "dc=${NOMAD_DC}")}}, "unexpanded-variable web tags"},
		{onNodes{"n1": {with(liveService("web", "a"), "k8s-namespace", "prod"), with(liveService("web", "b"), "k8s-namespace", "prod")}},
			onNodes{"n1": {with(liveService("web", "c"), "k8s-namespace", "staging")}}, "mixed-namespaces web namespace"},
		{onNodes{"n1": {liveService("web", "web"), sidecar("web")}}, onNodes{"n2": {sidecar("web")}}, "orphan-sidecar web-sidecar-proxy"},
		{onNodes{"n1": {at(liveService("web", "a"), "10.0.0.1"), at(liveService("www", "b"), "10.0.0.1")}},
			onNodes{"n2": {at(liveService("api", "c"), "10.0.0.1")}}, "endpoint-conflict api address"},
		{onNodes{"n1": {liveService("Redis", "a")}}, onNodes{"n2": {liveService("redis", "b")}}, "case-collision redis name"},
		{onNodes{"n1": {at(liveService("nomad-client", "_nomad-client-a"), "10.0.0.1")}, "n2": {at(liveService("nomad-client", "_nomad-client-b"), "10.0.0.2")}},
			onNodes{"n1": {at(liveService("nomad-client", "_nomad-client-c"), "10.0.0.3")}}, "shared-nomad-agent node n1 (two Nomad clients on one Consul agent)"},
		{onNodes{"n1": {liveService("web", "web", "urlprefix-/"), sidecar("web", "mesh")}}, onNodes{"n1": {sidecar("web", "urlprefix-/")}}, "routing-conflict web-sidecar-proxy tags"},
		{onNodes{"n1": {liveService("web", "a", "traefik.http.routers.a.rule=x"), liveService("api", "b", "traefik.http.routers.b.rule=y")}},
			onNodes{"n1": {liveService("api", "b", "traefik.http.routers.a.rule=y")}}, "routing-conflict api traefik.http.routers.a"},
		{onNodes{"n1": {liveService("pg", "pg/a", "master", "primary")}, "n2": {liveService("pg", "pg/b", "replica")}},
			onNodes{"n2": {liveService("pg", "pg/b", "primary")}}, "role-count pg roles.primary"},
		{onNodes{"n1": {with(liveService("db", "a"), "external-source", "terraform")}},
			onNodes{"server": {with(liveService("db", "b"), "external-source", "terraform")}}, "doomed-registration db (anti-entropy against a catalog writer)"},
	} {
		for n, stage := range []onNodes{tc.twin, tc.fault} {
			wantVerdict(t, l.firstScanOf(stage), []string{"", tc.want}[n])
		}
		l.Deregister(t, "n1", "")
		l.Deregister(t, "n2", "")
	}
}

func TestRealZombieAndItsTwin(t *testing.T) {
	l := startLiveAuditor(t)
	check := func(id, status string) *api.HealthCheck {
		return &api.HealthCheck{CheckID: id, Name: "http", ServiceID: id, Status: status}
	}
	l.Register(t, "n1", liveService("web", "a"), check("a", api.HealthCritical))
	l.Register(t, "n1", liveService("web", "b"), check("b", api.HealthPassing))
	key := catalog.InstanceKey{Scope: catalog.Scope{Datacenter: "dc1", Partition: catalog.Default, Namespace: catalog.Default}, Node: "n1", ID: "a"}
	l.Memory.CriticalSince = map[catalog.InstanceKey]time.Time{key: time.Now()}
	wantVerdict(t, l.scan(), "")
	l.Memory.CriticalSince[key] = time.Now().Add(-3 * time.Hour)
	wantVerdict(t, l.scan(), "zombie-instance web health")
}

func TestRealFailedNodeAndItsTwin(t *testing.T) {
	l := startLiveAuditor(t)
	client := consultest.Start(t, consultest.Options{Node: "worker", Client: true, Join: l.Agent})
	l.must(client.API.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "web"}))
	l.must(client.API.Agent().EnableNodeMaintenance("patching"))
	l.until(10*time.Second, func(r *finding.Result) bool { return r.Summary.Services == 2 })
	wantVerdict(t, l.scan(), "")
	l.must(client.API.Agent().DisableNodeMaintenance())
	l.until(10*time.Second, func(*finding.Result) bool {
		return l.Snapshot.Nodes[catalog.NodeKey{Datacenter: "dc1", Partition: catalog.Default, Name: "worker"}].Health() == catalog.Passing
	})
	client.Kill()
	wantCountAndWords(t, l.await(time.Minute, "node-failed node worker"), 1, `"web"`)
}

func TestRealScansAddUpToChurn(t *testing.T) {
	l := startLiveAuditor(t)
	l.Register(t, "n1", liveService("web", "web"))
	for range 3 {
		wantVerdict(t, l.scan(), "")
		l.Deregister(t, "n1", "web")
		l.Register(t, "n1", liveService("web", "web"))
	}
	wantCountAndWords(t, wantVerdict(t, l.scan(), "flapping web"), 3, "at least 3 times")
}

func TestRealMassRemovalAndItsTwin(t *testing.T) {
	l := startLiveAuditor(t)
	fill := func(node string) {
		for n := range 12 {
			l.Register(t, node, liveService(fmt.Sprint("svc", n), fmt.Sprint(node, "-", n)))
		}
	}
	fill("blue")
	l.scan()
	fill("green")
	l.Deregister(t, "blue", "")
	wantVerdict(t, l.scan(), "")
	l.Input = audit.Input{}
	l.scan()
	l.Deregister(t, "green", "")
	wantCountAndWords(t, wantVerdict(t, l.scan(), "mass-removal dc1"), 12, "at least 12 of 13")
}

func TestRealWatchedChurnAndItsTwins(t *testing.T) {
	l := startLiveAuditor(t)
	put := func(s *api.AgentService, checks ...*api.HealthCheck) {
		l.step(func() { l.Register(t, "n1", s, checks...) })
	}
	remove := func(id string) { l.step(func() { l.Deregister(t, "n1", id) }) }
	for n := range 4 {
		l.Register(t, "n1", liveService("rolled", fmt.Sprint("old", n), "v1"))
		l.Register(t, "n1", liveService("restarted", fmt.Sprint("same", n), "v1"))
	}
	l.Register(t, "n1", liveService("vault", "vault:a:8200", "active"))
	l.Register(t, "n1", liveService("vault", "vault:b:8200", "standby"))
	l.watch()

	for n := range 4 {
		remove(fmt.Sprint("old", n))
		put(liveService("rolled", fmt.Sprint("new", n), "v2"))
		remove(fmt.Sprint("same", n))
		put(liveService("restarted", fmt.Sprint("same", n), "v2"))
		status := []string{api.HealthCritical, api.HealthPassing}[n%2]
		l.Register(t, "n1", liveService("rolled", "new0", "v2"), &api.HealthCheck{CheckID: "c", Name: "c", ServiceID: "new0", Status: status})
		_, err := l.API.Catalog().Register(&api.CatalogRegistration{Node: "n1", Address: fmt.Sprint("10.0.0.", n%2)}, nil)
		l.must(err)
	}
	put(liveService("vault", "vault:a:8200", "standby"))
	wantVerdict(t, l.current(), "")
	put(liveService("vault", "vault:b:8200", "active"))
	wantVerdict(t, l.current(), "")

	for n := range 5 {
		put(liveService("shuffled", "shuffled", []string{"a", "b"}[n%2], []string{"b", "a"}[n%2]))
		put(liveService("fought", "fought", fmt.Sprint("owner-", n%2)))
		l.step(func() {
			body := map[string]any{"Node": "n1", "SkipNodeUpdate": true, "Service": map[string]any{"Service": "empty", "Tags": [][]string{nil, {}}[n%2]}}
			_, err := l.API.Raw().Write("/v1/catalog/register", body, nil, nil)
			l.must(err)
		})
	}
	for n := range 5 {
		put(liveService("crashing", fmt.Sprint("try", n)), &api.HealthCheck{CheckID: "try", Name: "http", ServiceID: fmt.Sprint("try", n), Status: api.HealthCritical})
		time.Sleep(time.Second)
		l.Deregister(t, "n1", fmt.Sprint("try", n))
	}
	l.await(10*time.Second, "instance-churn crashing (a crash loop); rewrite-churn empty (writes with no real change); "+
		"rewrite-churn fought tags (two writers fighting); rewrite-churn shuffled tags (shuffled tags)")
}

func TestRealWatchCountsEachReturn(t *testing.T) {
	l := startLiveAuditor(t)
	l.Register(t, "n1", liveService("web", "web"))
	l.watch()
	const returns = 10
	for range returns {
		time.Sleep(2 * time.Second)
		l.Deregister(t, "n1", "web")
		l.Register(t, "n1", liveService("web", "web"))
	}
	result := l.until(5*time.Second, func(r *finding.Result) bool { return len(r.Findings) > 0 && r.Findings[0].Count >= returns })
	wantCountAndWords(t, wantVerdict(t, result, "flapping web"), returns, "at least 10 times", "about every 2s")
}

func TestRealConfigEntryFight(t *testing.T) {
	l := startLiveAuditor(t)
	for n, want := range []string{"", "", "", "", "rewrite-churn service-defaults/web Protocol (two writers fighting)"} {
		_, _, err := l.API.ConfigEntries().Set(&api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: "web", Protocol: []string{"http", "grpc"}[n%2]}, nil)
		l.must(err)
		wantVerdict(t, l.scan(), want)
	}
}

func TestRealSilentRewritesAndTheirTwin(t *testing.T) {
	l := startLiveAuditor(t)
	deploying := consultest.Start(t, consultest.Options{Node: "deploying", Client: true, Join: l.Agent})
	rounds := 0
	register := func() {
		for n := range 4 {
			s := &api.AgentServiceRegistration{Name: fmt.Sprint("svc", n)}
			l.must(l.API.Agent().ServiceRegister(s))
			s.Meta = map[string]string{"version": fmt.Sprint(rounds)}
			l.must(deploying.API.Agent().ServiceRegister(s))
		}
	}
	register()
	l.until(10*time.Second, func(r *finding.Result) bool { return r.Summary.Instances == 9 })
	l.Input = audit.Input{}
	l.watch(deploying.Addr)
	bothSampled := func(r *finding.Result) bool { return slices.Contains(r.Checked, "silent rewrites on 2 agents") }
	result := l.until(90*time.Second, func(r *finding.Result) bool {
		if !bothSampled(r) {
			rounds++
			register()
			time.Sleep(2 * time.Second)
		}
		return bothSampled(r)
	})
	if f := wantVerdict(t, result, "silent-rewrites node server (identical re-registration)"); f.Count > 4*rounds || !bothSampled(result) {
		t.Errorf("counted %d of %d registrations; unchecked: %v", f.Count, 4*rounds, result.Unchecked)
	}
}

const liveSystemJob = `job "flappy" {
  type = "system"
  group "g" {
    service { name = "flappy" }
` + nomadtest.SleepTask + `
  }
}`

func TestRealNomadClientsSharingAnAgent(t *testing.T) {
	l := startLiveAuditor(t)
	nomad := nomadtest.Start(t, nomadtest.Options{Consul: l.Agent})
	nomad.Run(t, liveSystemJob)
	l.watch()
	healthy := l.until(30*time.Second, func(r *finding.Result) bool { return r.Summary.Services == 4 })
	if wantVerdict(t, healthy, ""); healthy.Summary.Services != 4 {
		t.Fatalf("Nomad registered %d services", healthy.Summary.Services)
	}

	nomad.AddClient(t)
	const want = "shared-nomad-agent node server (two Nomad clients on one Consul agent)"
	l.await(time.Minute, want)
	if testing.Short() {
		return
	}
	// A client removes nothing in its first minute, and then does so every 30 s.
	flapping := finding.Finding{Rule: "flapping", Scope: catalog.Scope{Datacenter: "dc1", Partition: catalog.Default}, Node: "server"}
	result := l.until(4*time.Minute, func(r *finding.Result) bool {
		return r.Coverage.Held[flapping.Identify()] || slices.ContainsFunc(r.Findings, func(f finding.Finding) bool { return f.Rule != "shared-nomad-agent" })
	})
	f := wantVerdict(t, result, want)
	wantCountAndWords(t, f, max(f.Count, 3), `"flappy"`, "at least", "about every 30s")
}
