package realtest_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/scan/agents"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

func withTTL(name, checkID, status string) *api.AgentServiceRegistration {
	return &api.AgentServiceRegistration{Name: name, Check: &api.AgentServiceCheck{CheckID: checkID, TTL: "1h", Status: status}}
}

func (l *liveAuditor) join(options consultest.Options) *consultest.Agent {
	options.Client = true
	options.Join = l.Agent
	return consultest.Start(l.t, options)
}

func (l *liveAuditor) awaitInCatalog(service string) {
	l.t.Helper()
	testenv.Eventually(l.t, "the catalog has "+service, func() bool {
		instances, _, err := l.API.Catalog().Service(service, "", nil)
		return err == nil && len(instances) > 0
	})
}

func TestRealRebuiltHostAndItsTwin(t *testing.T) {
	l := startLiveAuditor(t)
	old := l.join(consultest.Options{Node: "box"})
	l.must(old.API.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "web"}))
	l.awaitInCatalog("web")
	old.Kill()
	l.must(old.Restart())
	audittest.WantVerdict(t, l.scan(), "")

	// The new host comes up on the old one's address before gossip has noticed that it was away.
	old.Kill()
	l.must(old.Rebuild())
	f := l.await(time.Minute, "node-identity node box id")
	l.runFix(f)
	l.until(2*time.Minute, func(r *finding.Result) bool { return r.Summary.Nodes == 2 && !hasRule(r, "node-identity") })
}

func hasRule(r *finding.Result, rule string) bool {
	return slices.ContainsFunc(r.Findings, func(f finding.Finding) bool { return f.Rule == rule })
}

func TestRealDepartedNamesakeAndItsTwin(t *testing.T) {
	l := startLiveAuditor(t)
	l.must(l.join(consultest.Options{Node: "BOX"}).Leave())
	l.join(consultest.Options{Node: "other"})
	audittest.WantVerdict(t, l.scan(), "")

	l.join(consultest.Options{Node: "box", Refused: true})
	l.runFix(l.await(time.Minute, "node-identity node box name"))
	l.await(time.Minute, "")
}

func TestRealRevokedTokenAndItsTwin(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	server := consultest.Start(t, consultest.Options{ACL: true})
	reader := server.Token(t, "auditor", `node_prefix "" { policy = "read" } service_prefix "" { policy = "read" }`)
	box := consultest.Start(t, consultest.Options{Node: "box", Client: true, Join: server, ACL: true})
	l := auditorOf(t, box, reader.SecretID)
	// An agent deregisters with its own token, so that one must be narrow too.
	own := server.Token(t, "box", `node "box" { policy = "write" } service_prefix "" { policy = "read" }`)
	_, err := box.API.Agent().UpdateAgentACLToken(own.SecretID, nil)
	l.must(err)
	writer := server.Token(t, "writer", `service_prefix "" { policy = "write" }`)
	register := func(s *api.AgentServiceRegistration, token string) {
		l.must(box.API.Agent().ServiceRegisterOpts(s, api.ServiceRegisterOpts{Token: token}))
	}
	for _, name := range []string{"web", "api", "retired"} {
		register(withTTL(name, name, api.HealthPassing), writer.SecretID)
		l.awaitInCatalog(name)
	}
	// These stay passing, so that a warning on the others degrades nothing.
	for _, name := range []string{"web", "api"} {
		server.Register(t, "elsewhere", &api.AgentService{Service: name})
	}
	l.watch()
	l.must(box.API.Agent().UpdateTTL("web", "", api.HealthWarning))
	l.until(20*time.Second, func(r *finding.Result) bool { return len(r.HealthChanges) > 0 })
	if result := l.current(); audittest.VerdictOf(result) != "" || audittest.WhyUnchecked(result, "agent-out-of-sync on box") != "" {
		t.Fatalf("found %+v; unchecked: %v", result.Findings, result.Unchecked)
	}

	_, err = server.API.ACL().TokenDelete(writer.AccessorID, nil)
	l.must(err)
	l.must(box.API.Agent().UpdateTTL("api", "", api.HealthCritical))
	f := l.await(30*time.Second, "agent-out-of-sync node box")
	audittest.WantCountAndWords(t, f, 1, `an old status for "api"`)

	register(withTTL("api", "api", api.HealthPassing), consultest.RootToken)
	l.must(box.API.Agent().UpdateTTL("api", "", api.HealthPassing))
	l.must(box.API.Agent().UpdateTTL("api", "", api.HealthWarning))
	l.await(30*time.Second, "")
	if instances, _, err := server.API.Health().Service("api", "", false, nil); err != nil || instances[0].Checks.AggregatedStatus() != api.HealthWarning {
		t.Fatalf("the advice did not repair it: %v", err)
	}

	l.must(box.API.Agent().ServiceDeregister("retired"))
	audittest.WantCountAndWords(t, l.await(30*time.Second, "agent-out-of-sync node box"), 1, `no longer has "retired"`)

	register(withTTL("retired", "retired", api.HealthPassing), consultest.RootToken)
	l.await(30*time.Second, "")
	l.must(box.API.Agent().ServiceDeregister("retired"))
	testenv.Eventually(t, "the service has left the catalog", func() bool {
		instances, _, err := server.API.Catalog().Service("retired", "", nil)
		return err == nil && len(instances) == 0
	})
}

func TestRealUnknownTokenInADefinition(t *testing.T) {
	t.Parallel()
	server := consultest.Start(t, consultest.Options{ACL: true})
	box := consultest.Start(t, consultest.Options{Node: "box", Client: true, Join: server, ACL: true,
		HCL: `services { name = "web", token = "0b1c9f52-5d55-4c2f-8a51-5c7e1f0e8c2d" }`})
	l := auditorOf(t, server, consultest.RootToken)
	result := l.scan()
	if audittest.WantVerdict(t, result, ""); audittest.WhyUnchecked(result, "agent-out-of-sync on 1 other agent") == "" {
		t.Errorf("unchecked: %v", result.Unchecked)
	}
	l.watch(box.Addr, "127.0.0.1:1")
	f := l.await(30*time.Second, "agent-out-of-sync node box")
	audittest.WantCountAndWords(t, f, 1, `the catalog lacks "web"`)
	if result := l.current(); !result.Complete || audittest.WhyUnchecked(result, "agent-out-of-sync on http://127.0.0.1:1") == "" {
		t.Errorf("with an agent away: complete %v, unchecked %v", result.Complete, result.Unchecked)
	}
}

func TestRealAgentsBehindALoadBalancerAreNotCompared(t *testing.T) {
	l := startLiveAuditor(t)
	var addresses []string
	for _, name := range []string{"a", "b"} {
		agent := l.join(consultest.Options{Node: name})
		l.must(agent.API.Agent().ServiceRegister(withTTL("on-"+name, name, api.HealthPassing)))
		addresses = append(addresses, agent.Addr)
	}
	reader := agents.List(l.client.Client, []string{consultest.NewProxy(t, addresses...).Addr}).NewStateReader()
	for range 20 {
		states, err := reader.Read(t.Context())
		l.must(err)
		if state := (*states)[1]; state.Unavailable == "" && state.Services["on-"+state.Node.Name].Name == "" {
			t.Fatalf("the answers of two agents were mixed: %+v", state)
		}
	}
}

func TestRealOutagesAndTheirTwins(t *testing.T) {
	l := startLiveAuditor(t)
	agent := l.API.Agent()
	l.must(errors.Join(agent.ServiceRegister(withTTL("web", "web", "")), agent.ServiceRegister(withTTL("api", "api", api.HealthPassing))))
	l.awaitInCatalog("api")
	l.awaitInCatalog("web")
	audittest.WantVerdict(t, l.scan(), "")
	l.must(agent.UpdateTTL("web", "", api.HealthPassing))
	l.until(10*time.Second, func(r *finding.Result) bool { return len(r.HealthChanges) == 1 })
	l.watch()

	l.must(agent.UpdateTTL("web", "password=hunter2", api.HealthCritical))
	l.await(10*time.Second, "unhealthy-service web")
	if last := l.current().HealthChanges[1]; last.HealthBefore() != catalog.Passing || last.Health != catalog.Critical || last.ID != "web" {
		t.Errorf("the change is %+v", last)
	}
	l.must(agent.UpdateTTL("web", "", api.HealthPassing))
	l.await(10*time.Second, "")

	l.must(agent.EnableNodeMaintenance("patching"))
	l.until(10*time.Second, func(r *finding.Result) bool { return len(r.HealthChanges) == 6 })
	audittest.WantVerdict(t, l.current(), "")
	l.must(agent.DisableNodeMaintenance())
	l.must(agent.CheckRegister(&api.AgentCheckRegistration{Name: "disk", AgentServiceCheck: api.AgentServiceCheck{TTL: "1h"}}))
	l.await(10*time.Second, "unhealthy-service node server")
	l.must(agent.CheckDeregister("disk"))
	l.await(10*time.Second, "")

	for n := range 8 {
		seen := len(l.current().HealthChanges)
		l.must(agent.UpdateTTL("api", "", []string{api.HealthCritical, api.HealthPassing}[n%2]))
		l.until(20*time.Second, func(r *finding.Result) bool { return len(r.HealthChanges) > seen })
	}
	l.await(10*time.Second, "check-flapping api")
}

func TestRealCheckTakeoverAndItsTwin(t *testing.T) {
	l := startLiveAuditor(t)
	register := func(s *api.AgentServiceRegistration) {
		l.must(l.API.Agent().ServiceRegister(s))
		l.awaitInCatalog(s.Name)
	}
	register(&api.AgentServiceRegistration{Name: "unchecked"})
	register(withTTL("web", "alive", api.HealthPassing))
	register(withTTL("db", "db", api.HealthPassing))
	audittest.WantVerdict(t, l.scan(), "")
	register(withTTL("api", "alive", api.HealthPassing))
	l.await(10*time.Second, "check-takeover web")
	register(withTTL("web", "web", api.HealthPassing))
	l.await(10*time.Second, "")
}

func TestRealUnmonitoredCheckAndItsTwin(t *testing.T) {
	l := startLiveAuditor(t)
	check := &api.HealthCheck{CheckID: "db", Name: "tcp", ServiceID: "db", Status: api.HealthPassing}
	l.Register(t, "external", liveService("db", "db"), check)
	audittest.WantVerdict(t, l.scan(), "")
	check.Definition.TCP = "db.example.com:5432"
	l.Register(t, "external", liveService("db", "db"), check)
	audittest.WantVerdict(t, l.scan(), "unmonitored-check db")
}

func TestRealNoisyOutputAndItsTwin(t *testing.T) {
	l := startLiveAuditor(t)
	write := func(name, output string) {
		l.Register(t, name, liveService(name, name), &api.HealthCheck{CheckID: name, Name: "http", ServiceID: name, Status: api.HealthPassing, Output: output})
	}
	write("noisy", "")
	write("calm", "")
	l.watch()
	write("calm", "once")
	result := l.until(time.Minute, func(r *finding.Result) bool {
		write("noisy", time.Now().String())
		time.Sleep(time.Second)
		return len(r.Findings) > 0
	})
	audittest.WantVerdict(t, result, "check-flapping noisy output [info]")
}

func TestRealReapedService(t *testing.T) {
	t.Parallel()
	testenv.Slow(t) // Consul reaps nothing within a minute.
	l := auditorOf(t, consultest.Start(t, consultest.Options{}), "")
	db := withTTL("db", "db", api.HealthPassing)
	db.Check.DeregisterCriticalServiceAfter = "1m"
	l.must(l.API.Agent().ServiceRegister(db))
	l.awaitInCatalog("db")
	l.watch()
	l.must(l.API.Agent().UpdateTTL("db", "", api.HealthCritical))
	l.await(2*time.Minute, "unhealthy-service db (DeregisterCriticalServiceAfter)")
}
