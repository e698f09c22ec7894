package scan_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

func seeded(t *testing.T, shape consultest.Shape) (*consultest.Agent, *consultest.Proxy) {
	t.Helper()
	agent := consultest.Start(t, consultest.Options{})
	if err := agent.Seed(shape); err != nil {
		t.Fatal(err)
	}
	return agent, consultest.NewProxy(t, agent.Addr)
}

func TestThinNodesAreReadByService(t *testing.T) {
	t.Parallel()
	agent, proxy := seeded(t, consultest.Shape{Instances: 600, Services: 3, Nodes: 600})
	agent.Register(t, "empty", nil, &api.HealthCheck{CheckID: "disk", Name: "disk", Status: api.HealthCritical})
	snapshot := read(t, scan.Config{Address: proxy.Addr}, scan.Scope{})
	equal(t, "instances", len(snapshot.Services[service("service-0002")]), 200)
	equal(t, "checks", len(snapshot.Services[service("service-0002")][0].Checks), 1)
	if server := snapshot.Nodes[catalog.NodeKey{Datacenter: "dc1", Partition: "default", Name: "server"}]; !server.HasAgent() {
		t.Errorf("the server's node is %+v", server)
	}
	equal(t, "an empty node's health", snapshot.Nodes[catalog.NodeKey{Datacenter: "dc1",
		Partition: "default", Name: "empty"}].Health(), catalog.Critical)
	if requests := proxy.Requests.Load(); requests > 100 {
		t.Errorf("it took %d requests", requests)
	}
}

func TestEveryServiceChangesWithinTheConnectionBudget(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	shape := consultest.Shape{Instances: 300, Services: 300, Nodes: 20}
	agent, proxy := seeded(t, shape)
	f := follow(t, scan.Config{Address: proxy.Addr})
	for round := range 3 {
		for n := range shape.Instances {
			node, s := shape.Instance(n)
			s.Port = round + 1
			agent.Register(t, node, s)
		}
		testenv.Eventually(t, "every change is seen", func() bool { return len(f.events()) == (round+1)*shape.Instances })
	}
	if peak := proxy.PeakConnections.Load(); peak > 32 {
		t.Errorf("%d connections were open at once", peak)
	}
	equal(t, "writes", proxy.Writes.Load(), 0)
}

func TestHealthIsFollowedWithoutSweeping(t *testing.T) {
	t.Parallel()
	shape := consultest.Shape{Instances: 300, Services: 300, Nodes: 20}
	agent, proxy := seeded(t, shape)
	f := follow(t, scan.Config{Address: proxy.Addr})
	before := proxy.Requests.Load()
	node, s := shape.Instance(7)
	for _, status := range []catalog.Health{catalog.Critical, catalog.Warning, catalog.Passing} {
		agent.Register(t, node, nil, consultest.Check(node, s, string(status)))
		testenv.Eventually(t, "it is "+string(status), func() bool {
			return f.Snapshot().Services[service(s.Service)][0].Health() == status
		})
	}
	equal(t, "events", f.events(), nil)
	var changes []string
	for _, c := range f.health {
		changes = append(changes, fmt.Sprint(c.HealthBefore(), " to ", c.Health))
	}
	equal(t, "changes of health", changes, []string{"passing to critical", "critical to warning", "warning to passing"})
	if requests := proxy.Requests.Load() - before; requests >= int64(shape.Services) {
		t.Errorf("it took %d requests", requests)
	}
}

func TestRenamesNodesAndEntriesAreFollowed(t *testing.T) {
	t.Parallel()
	agent := consultest.Start(t, consultest.Options{})
	agent.Register(t, "n1", &api.AgentService{ID: "a", Service: "old"})
	agent.Register(t, "n2", &api.AgentService{ID: "b", Service: "old"})
	f := follow(t, scan.Config{Address: agent.Addr})

	agent.Register(t, "n1", &api.AgentService{ID: "a", Service: "new"})
	f.expect(t, "deregistered default/a", "registered default/a")
	agent.Deregister(t, "n2", "")
	f.expect(t, "deregistered default/b")
	testenv.Eventually(t, "the node is gone", func() bool { return len(f.Snapshot().Nodes) == 2 })

	for _, step := range [][2]string{{"http", "registered default/service-defaults"}, {"grpc",
		`changed default/service-defaults Protocol="grpc"`}} {
		if _, _, err := agent.API.ConfigEntries().Set(&api.ServiceConfigEntry{Kind: api.ServiceDefaults,
			Name: "web", Protocol: step[0]}, nil); err != nil {
			t.Fatal(err)
		}
		f.expect(t, step[1])
	}
}

func TestRestoreIsAGapAndNoRemovals(t *testing.T) {
	t.Parallel()
	agent := consultest.Start(t, consultest.Options{})
	agent.Register(t, "n1", &api.AgentService{Service: "web"})
	saved := agent.Save(t)
	for n := range 20 {
		agent.Register(t, "n2", &api.AgentService{Service: fmt.Sprint("later-", n)})
	}
	f := follow(t, scan.Config{Address: agent.Addr})
	agent.Restore(t, saved)
	testenv.Eventually(t, "the view is the restored one", func() bool { return len(f.Snapshot().Services) == 2 })
	if events := slices.Compact(f.events()); !slices.Equal(events, []string{"gap /"}) {
		t.Errorf("events are %q", events)
	}
}
