package scan_test

import (
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

func TestEnterpriseScopes(t *testing.T) {
	t.Parallel()
	e := consultest.NewEnterprise(t)
	e.Put("n1", api.AgentService{ID: "web", Service: "web", Namespace: "shop"}, "critical")
	e.Put("n1", api.AgentService{ID: "web", Service: "web", Namespace: "blog"}, "passing")
	e.Put("n1", api.AgentService{ID: "db", Service: "db", Namespace: "shop", Partition: "eu"}, "")
	config := scan.Config{Address: e.Addr}

	whole := read(t, config, scan.Scope{})
	equal(t, "by default", names(whole), []string{"default/blog/web", "default/default/consul", "default/shop/web"})
	for namespace, want := range map[string]catalog.Health{"shop": catalog.Critical, "blog": catalog.Passing} {
		key := service("web")
		key.Namespace = namespace
		equal(t, "health in "+namespace, whole.Services[key][0].Health(), want)
	}
	equal(t, "one namespace", names(read(t, config, scan.Scope{Partitions: []string{"*"},
		Namespaces: []string{"shop"}})), []string{"default/shop/web", "eu/shop/db"})

	e.Unlicense()
	equal(t, "an unlicensed server has namespaces", read(t, config,
		scan.Scope{Partitions: []string{"*"}}).Coverage.Sites[0].Enterprise, false)
}

func TestEnterpriseFollowsMoreNamespacesThanConnections(t *testing.T) {
	t.Parallel()
	e := consultest.NewEnterprise(t)
	const namespaces = 60
	put := func(n int, tags ...string) {
		e.Put("n1", api.AgentService{ID: "web", Service: "web", Namespace: fmt.Sprintf("team-%02d", n), Tags: tags}, "")
	}
	for n := range namespaces {
		put(n)
	}
	proxy := consultest.NewProxy(t, e.Addr)
	f := follow(t, scan.Config{Address: proxy.Addr})
	for n := range namespaces {
		put(n, "new")
	}
	testenv.Eventually(t, "each namespace shows its change", func() bool { return len(f.events()) == namespaces })
	f.seen = nil
	put(namespaces)
	f.expect(t, "registered team-60/web")
	if peak := proxy.PeakConnections.Load(); peak > 32 {
		t.Errorf("%d connections were open at once", peak)
	}
}

func TestEnterpriseReadsAllNamespacesAtOnce(t *testing.T) {
	t.Parallel()
	e := consultest.NewEnterprise(t)
	const namespaces, nodes = 300, 50
	for n := range namespaces {
		namespace := fmt.Sprint("team-", n)
		e.Put(fmt.Sprint("n", n%nodes), api.AgentService{ID: "web", Service: "web", Namespace: namespace}, "passing")
		e.AddServiceDefaults(namespace, "web")
	}
	proxy := consultest.NewProxy(t, e.Addr)
	snapshot := read(t, scan.Config{Address: proxy.Addr}, scan.Scope{})
	equal(t, "services", len(snapshot.Services), namespaces+1)
	equal(t, "entries", len(snapshot.Entries), namespaces)
	key := catalog.EntryKey{Scope: service("").Scope, Kind: api.ServiceDefaults, Name: "web"}
	key.Namespace = "team-7"
	equal(t, "an entry is in its namespace", snapshot.Entries[key] != nil, true)
	atMost(t, "requests", proxy.Requests.Load(), nodes+40)
}

func TestEnterpriseSeesAFailedAgentFromAnotherNamespace(t *testing.T) {
	t.Parallel()
	e := consultest.NewEnterprise(t)
	e.Put("n1", api.AgentService{ID: "web", Service: "web", Namespace: "team-a"}, "passing")
	e.Put("n1", api.AgentService{ID: "web", Service: "web"}, "critical")
	e.SetAgent("n1", "critical")
	f := followScope(t, scan.Config{Address: e.Addr}, scan.Scope{Namespaces: []string{"team-a"}})
	equal(t, "services", names(f.Snapshot()), []string{"default/team-a/web"})
	equal(t, "the agent has failed", f.Snapshot().Nodes[node("n1")].AgentFailed(), true)
	for _, status := range []string{"passing", "critical"} {
		e.SetAgent("n1", status)
		testenv.Eventually(t, "the agent is "+status, func() bool {
			return f.Snapshot().Nodes[node("n1")].Health() == catalog.Health(status)
		})
	}
}

func TestEnterpriseFollowsTheChecksOfEachNamespace(t *testing.T) {
	t.Parallel()
	e := consultest.NewEnterprise(t)
	for _, namespace := range []string{"a", "b"} {
		e.Put("n1", api.AgentService{ID: "web", Service: "web", Namespace: namespace}, "passing")
	}
	f := followScope(t, scan.Config{Address: e.Addr}, scan.Scope{Namespaces: []string{"a", "b"}})
	for _, namespace := range []string{"b", "a"} {
		e.SetHealth("n1", namespace, "web", "critical")
		key := service("web")
		key.Namespace = namespace
		testenv.Eventually(t, "web is critical in "+namespace, func() bool { return f.Snapshot().Services[key][0].Health() == catalog.Critical })
	}
}
