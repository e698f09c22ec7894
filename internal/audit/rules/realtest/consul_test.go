package realtest_test

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/audit/rules"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/engine"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/scan"
	"consul-auditor/internal/setup"
	"consul-auditor/internal/store"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/nomadtest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/wait"
)

// liveAuditor runs the engine against a real Consul, by scans or by watching.
type liveAuditor struct {
	*consultest.Agent
	t      *testing.T
	client *scan.Client
	// stateFile is what scans share, and ahead how far the auditor's clock is from the real one.
	stateFile string
	ahead     time.Duration
	// datacenters are those to audit, and further are sources beside Consul's.
	datacenters []string
	further     []engine.Source
	// latest is the last report of a watch.
	latest atomic.Pointer[finding.Result]
}

func startLiveAuditor(t *testing.T) *liveAuditor {
	t.Parallel()
	return auditorOf(t, consultest.Start(t, consultest.Options{}), "")
}

func auditorOf(t *testing.T, agent *consultest.Agent, token string) *liveAuditor {
	client, err := scan.New(scan.Config{Address: agent.Addr, Token: token})
	if err != nil {
		t.Fatal(err)
	}
	l := &liveAuditor{Agent: agent, t: t, client: client}
	l.forget()
	return l
}

func (l *liveAuditor) must(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

// forget makes the next scan the first.
func (l *liveAuditor) forget() { l.stateFile = filepath.Join(l.t.TempDir(), "state.db") }

func (l *liveAuditor) newEngine(otherAgents ...string) *engine.Engine {
	view := l.client.NewView(scan.Scope{Datacenters: l.datacenters})
	return engine.New(engine.Config{
		Rules: rules.All, Settings: engine.Settings{RecheckFrom: finding.Warning},
		Catalog: view, Sources: append(setup.ConsulSources(l.client, view, otherAgents), l.further...),
		OpenStore: func(ctx context.Context) (*store.Store, error) {
			return store.Open(ctx, l.stateFile, store.Options{AuditKeys: []string{"test"}})
		},
		Now: func() time.Time { return time.Now().Add(l.ahead) },
	})
}

// scan is one run from cron.
func (l *liveAuditor) scan() *finding.Result {
	l.t.Helper()
	e := l.newEngine()
	defer e.Close()
	result, err := e.Scan(l.t.Context(), engine.Scan{Publish: func(*finding.Result) error { return nil }})
	l.must(err)
	return result
}

// lasting gives what a first scan would find if all stayed as it is for as long as any rule waits.
func (l *liveAuditor) lasting() *finding.Result {
	l.forget()
	e := l.newEngine()
	defer e.Close()
	e.Read(l.t.Context())
	e.Step(l.t.Context())
	l.ahead += 40 * time.Second
	e.Read(l.t.Context())
	return e.Step(l.t.Context()).Report
}

// comesTo waits for Consul to settle, until a lasting audit gives the verdict.
func (l *liveAuditor) comesTo(want string) finding.Finding {
	l.t.Helper()
	var result *finding.Result
	testenv.Succeeds(l.t, func() error {
		if result = l.lasting(); audittest.VerdictOf(result) != want {
			return fmt.Errorf("want %q, got %q; unchecked: %v", want, audittest.VerdictOf(result), result.Unchecked)
		}
		return nil
	})
	return audittest.WantVerdict(l.t, result, want)
}

func (l *liveAuditor) snapshot() *catalog.Snapshot {
	snapshot, err := l.client.Snapshot(l.t.Context(), scan.Scope{})
	l.must(err)
	return snapshot
}

// watch follows the catalog and agents' metrics for the rest of the test.
func (l *liveAuditor) watch(otherAgents ...string) {
	e := l.newEngine(otherAgents...)
	l.t.Cleanup(e.Close)
	e.Read(l.t.Context())
	l.latest.Store(e.Step(l.t.Context()).Report)
	l.t.Cleanup(wait.Background(l.t.Context(), func(ctx context.Context) {
		e.Follow(ctx, nil, func(step *engine.Step) { l.latest.Store(step.Report) })
	}))
}

func (l *liveAuditor) current() *finding.Result {
	if result := l.latest.Load(); result != nil {
		return result
	}
	return l.scan()
}

// until audits until the result is as asked, and returns it. It fails the test when the time is up.
func (l *liveAuditor) until(limit time.Duration, done func(*finding.Result) bool) *finding.Result {
	l.t.Helper()
	for end := time.Now().Add(limit); ; time.Sleep(50 * time.Millisecond) {
		result := l.current()
		if done(result) {
			return result
		}
		if time.Now().After(end) {
			l.t.Fatalf("not as asked after %s: %+v; unchecked: %v", limit, result.Findings, result.Unchecked)
		}
	}
}

func (l *liveAuditor) await(limit time.Duration, want string) finding.Finding {
	l.t.Helper()
	return audittest.WantVerdict(l.t, l.until(limit, func(r *finding.Result) bool { return audittest.VerdictOf(r) == want }), want)
}

// step makes a write, and waits until a report shows it.
func (l *liveAuditor) step(write func()) {
	l.t.Helper()
	seen := len(l.current().Changes)
	write()
	l.until(20*time.Second, func(r *finding.Result) bool { return len(r.Changes) > seen })
}

// firstScanOf registers services by node, and gives a first scan that saw them. An agent's own sync
// may remove one from its node before the scan gets there.
func (l *liveAuditor) firstScanOf(stage map[string][]*api.AgentService) *finding.Result {
	l.t.Helper()
	for range 5 {
		for node, services := range stage {
			for _, s := range services {
				l.Register(l.t, node, s)
			}
		}
		l.forget()
		result := l.scan()
		afterwards := l.snapshot()
		stayed := true
		for node, services := range stage {
			for _, s := range services {
				stayed = stayed && afterwards.Find(catalog.ServiceKey{Scope: catalogtest.Scope, Name: s.Service}, node, s.ID) != nil
			}
		}
		if stayed {
			return result
		}
	}
	l.t.Fatal("the services never stayed registered for a whole scan")
	return nil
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
		{onNodes{"n1": {at(liveService("web", "web", "traefik.enable=true"), "10.0.0.1"), sidecar("web", "mesh")}},
			onNodes{"n1": {sidecar("web", "traefik.enable=true")}}, "routing-conflict web-sidecar-proxy tags"},
		{onNodes{"n1": {liveService("pg", "pg/a", "master", "primary")}, "n2": {liveService("pg", "pg/b", "replica")}},
			onNodes{"n2": {liveService("pg", "pg/b", "primary")}}, "role-count pg roles.primary"},
		{onNodes{"n1": {with(liveService("db", "a"), "external-source", "terraform")}},
			onNodes{"server": {with(liveService("db", "b"), "external-source", "terraform")}}, "doomed-registration db (anti-entropy against a catalog writer)"},
	} {
		for n, stage := range []onNodes{tc.twin, tc.fault} {
			audittest.WantVerdict(t, l.firstScanOf(stage), []string{"", tc.want}[n])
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
	audittest.WantVerdict(t, l.scan(), "")
	l.ahead = 3 * time.Hour
	audittest.WantVerdict(t, l.scan(), "zombie-instance web health")
}

func TestRealFailedNodeAndItsTwin(t *testing.T) {
	l := startLiveAuditor(t)
	client := consultest.Start(t, consultest.Options{Node: "worker", Client: true, Join: l.Agent})
	l.must(client.API.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "web"}))
	l.must(client.API.Agent().EnableNodeMaintenance("patching"))
	l.until(10*time.Second, func(r *finding.Result) bool { return r.Summary.Services == 2 })
	audittest.WantVerdict(t, l.scan(), "")
	l.must(client.API.Agent().DisableNodeMaintenance())
	l.until(10*time.Second, func(*finding.Result) bool {
		return l.snapshot().Nodes[catalog.NodeKey{Datacenter: "dc1", Partition: catalog.Default, Name: "worker"}].Health() == catalog.Passing
	})
	client.Kill()
	audittest.WantCountAndWords(t, l.await(time.Minute, "node-failed node worker"), 1, `"web"`)
}

func TestRealScansAddUpToChurn(t *testing.T) {
	l := startLiveAuditor(t)
	l.Register(t, "n1", liveService("web", "web"))
	for range 3 {
		audittest.WantVerdict(t, l.scan(), "")
		l.Deregister(t, "n1", "web")
		l.Register(t, "n1", liveService("web", "web"))
	}
	audittest.WantCountAndWords(t, audittest.WantVerdict(t, l.scan(), "flapping web [info]"), 3, "at least 3 times")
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
	audittest.WantVerdict(t, l.scan(), "")
	l.forget()
	l.scan()
	l.Deregister(t, "green", "")
	audittest.WantCountAndWords(t, audittest.WantVerdict(t, l.scan(), "mass-removal dc1"), 12, "at least 12 of 13")
}

func TestRealWatchedChurnAndItsTwins(t *testing.T) {
	testenv.Slow(t)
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
	audittest.WantVerdict(t, l.current(), "")
	put(liveService("vault", "vault:b:8200", "active"))
	audittest.WantVerdict(t, l.current(), "")

	for n := range 8 {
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
		l.step(func() { l.Deregister(t, "n1", "web") })
		l.step(func() { l.Register(t, "n1", liveService("web", "web")) })
	}
	audittest.WantCountAndWords(t, audittest.WantVerdict(t, l.current(), "flapping web"), returns, "at least 10 times", "about every")
}

func TestRealConfigEntryFight(t *testing.T) {
	l := startLiveAuditor(t)
	for n, want := range []string{"", "", "", "", "rewrite-churn service-defaults/web Protocol [info]"} {
		_, _, err := l.API.ConfigEntries().Set(&api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: "web", Protocol: []string{"http", "grpc"}[n%2]}, nil)
		l.must(err)
		audittest.WantVerdict(t, l.scan(), want)
	}
}

func TestRealSilentRewritesAndTheirTwin(t *testing.T) {
	testenv.Slow(t)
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
	l.forget()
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
	if f := audittest.WantVerdict(t, result, "silent-rewrites node server (identical re-registration)"); f.Count > 4*rounds || !bothSampled(result) {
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
	if audittest.WantVerdict(t, healthy, ""); healthy.Summary.Services != 4 {
		t.Fatalf("Nomad registered %d services", healthy.Summary.Services)
	}

	nomad.AddClient(t)
	const want = "shared-nomad-agent node server (two Nomad clients on one Consul agent)"
	l.await(time.Minute, want)
	if testing.Short() {
		return
	}
	// A client removes nothing in its first minute, and then does so every 30 s.
	result := l.until(4*time.Minute, func(r *finding.Result) bool {
		return audittest.VerdictOf(r) != want || strings.Contains(r.Findings[0].Message, "about every")
	})
	f := audittest.WantVerdict(t, result, want)
	audittest.WantCountAndWords(t, f, max(f.Count, 3), `"flappy"`, "at least", "about every 30s")
}
