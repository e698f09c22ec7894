package scan_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

// backend is a Consul that the contract holds for: the real one, or the double of Enterprise.
type backend struct {
	address string
	put     func(node string, s api.AgentService, status string)
	remove  func(node, id string)
}

func eachBackend(t *testing.T, test func(*testing.T, backend)) {
	t.Parallel()
	t.Run("real", func(t *testing.T) {
		agent := consultest.Start(t, consultest.Options{})
		test(t, backend{
			address: agent.Addr,
			put: func(node string, s api.AgentService, status string) {
				if status == "" {
					agent.Register(t, node, &s)
				} else {
					agent.Register(t, node, &s, consultest.Check(node, &s, status))
				}
			},
			remove: func(node, id string) { agent.Deregister(t, node, id) },
		})
	})
	t.Run("enterprise double", func(t *testing.T) {
		e := consultest.NewEnterprise(t)
		test(t, backend{e.Addr, e.Put, e.Remove})
	})
}

func newClient(t testing.TB, config scan.Config) *scan.Client {
	t.Helper()
	client, err := scan.New(config)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func read(t testing.TB, config scan.Config, scope scan.Scope) *catalog.Snapshot {
	t.Helper()
	snapshot, err := newClient(t, config).Snapshot(t.Context(), scope)
	if err != nil {
		t.Fatal(err)
	}
	return snapshot
}

func service(name string) catalog.ServiceKey {
	return catalog.ServiceKey{Scope: catalog.Scope{Datacenter: "dc1", Partition: "default", Namespace: "default"}, Name: name}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func atMost(t testing.TB, what string, got, most int64) {
	t.Helper()
	t.Logf("%s: %d", what, got)
	if got > most {
		t.Errorf("%s: %d, want at most %d", what, got, most)
	}
}

func node(name string) catalog.NodeKey { return service("").Node(name) }

// followed is a view that is being followed, and the changes that it has shown.
type followed struct {
	*scan.View
	// seen leaves out the changes of health.
	seen, health []catalog.Change
	stop         func()
}

func follow(t testing.TB, config scan.Config) *followed {
	t.Helper()
	return followScope(t, config, scan.Scope{})
}

func followScope(t testing.TB, config scan.Config, scope scan.Scope) *followed {
	t.Helper()
	config.Log = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelDebug}))
	view := newClient(t, config).NewView(scope)
	testenv.Must(t, view.Refresh(t.Context()))
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { view.Follow(ctx) })
	f := &followed{View: view, stop: func() { cancel(); running.Wait() }}
	t.Cleanup(f.stop)
	return f
}

// events gives the changes so far to instances and entries, and the gaps.
func (f *followed) events() (events []string) {
	changes, _ := f.Changes()
	for _, c := range changes {
		if c.Type == catalog.HealthChanged {
			f.health = append(f.health, c)
		} else {
			f.seen = append(f.seen, c)
		}
	}
	for _, c := range f.seen {
		if c.Service != "" || c.Type == catalog.Gap {
			event := fmt.Sprintf("%s %s/%s%s", c.Type, c.Namespace, c.Kind, c.ID)
			for _, field := range c.Fields {
				event += fmt.Sprintf(" %s=%s", field.Field, field.After)
			}
			events = append(events, event)
		}
	}
	return events
}

// expect waits for the next events.
func (f *followed) expect(t testing.TB, want ...string) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint("there is ", want), func() bool { return len(f.events()) >= len(want) })
	equal(t, "events", f.events(), want)
	f.seen = nil
}

func names(s *catalog.Snapshot) (names []string) {
	for _, key := range slices.SortedFunc(maps.Keys(s.Services), catalog.ServiceKey.Compare) {
		names = append(names, fmt.Sprintf("%s/%s/%s", key.Partition, key.Namespace, key.Name))
	}
	return names
}

func TestContractSnapshot(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		b.put("n1", api.AgentService{
			ID: "web-1", Service: "web", Address: "web.test", Port: 80, Tags: []string{"b", "a", "b", " é\"\\ "}, Meta: map[string]string{"team": "<shop>"},
			Weights: api.AgentWeights{Passing: 5, Warning: 1}, EnableTagOverride: true,
		}, "critical")
		upstreams := 2
		if consultest.Old() {
			upstreams = 1 // It has no central ones.
		}
		b.put("n1", api.AgentService{ID: "proxy", Service: "web-sidecar-proxy", Kind: api.ServiceKindConnectProxy, Port: 21000, Proxy: &api.AgentServiceConnectProxyConfig{
			DestinationServiceName: "web", DestinationServiceID: "web-1", Upstreams: []api.Upstream{{DestinationName: "db", LocalBindPort: 5432}, {DestinationName: "*", CentrallyConfigured: true}}[:upstreams],
			Config: map[string]any{"envoy_stats_tags": []string{"nomad.job=shop", "nomad.namespace=prod"}},
		}}, "")
		snapshot := read(t, scan.Config{Address: b.address}, scan.Scope{})

		equal(t, "visibility", snapshot.Coverage.Sites[0].Visibility, catalog.Full)
		web := *snapshot.Services[service("web")][0]
		if web.Create == 0 || web.Modify < web.Create {
			t.Errorf("indexes are %+v", web.Indexes)
		}
		check := catalog.Check{ID: "service:web-1", Name: "alive", Status: catalog.Critical}
		if web.Checks[0].Create != 0 { // The double gives checks no indexes.
			check.Create = web.Create
			check.NeverPassed = true
		}
		web.Indexes, web.Rest = catalog.Indexes{}, 0
		equal(t, "web", web, catalog.Instance{
			Scope: service("").Scope, Node: "n1", ID: "web-1", Service: "web", Address: "web.test", Port: 80, Tags: []string{"b", "a", "b", " é\"\\ "},
			Meta: map[string]string{"team": "<shop>"}, Weights: catalog.Weights{Passing: 5, Warning: 1}, TagOverride: true,
			Checks: []catalog.Check{check},
		})
		equal(t, "proxy", snapshot.Services[service("web-sidecar-proxy")][0].Proxy, &catalog.Proxy{
			DestinationService: "web", DestinationID: "web-1", Upstreams: []catalog.Upstream{{Name: "db", LocalPort: 5432}}, NomadJob: "shop", NomadNamespace: "prod",
			CentralUpstreams: upstreams - 1,
		})
	})
}

var oddNames = []string{"a/b", "with space", "100%", "%2F", "q?x=1#y", "сервис", "Redis", "redis", "/lead", "..", "a//b"}

func TestContractOddNames(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		var keys []catalog.ServiceKey
		for n, name := range oddNames {
			b.put("node é", api.AgentService{ID: fmt.Sprint("id-", n), Service: name}, "")
			keys = append(keys, service(name))
		}
		view := newClient(t, scan.Config{Address: b.address}).NewView(scan.Scope{})
		if err := view.Refresh(t.Context()); err != nil {
			t.Fatal(err)
		}
		view.Confirm(t.Context(), catalog.Recheck{Services: keys, Nodes: true, Entries: true})
		snapshot, changes := view.Drain()
		equal(t, "changes", changes, nil)
		equal(t, "visibility", snapshot.Coverage.Sites[0].Visibility, catalog.Full)
		for _, key := range keys {
			equal(t, "instances of "+key.Name, len(snapshot.Services[key]), 1)
		}
	})
}

func TestContractFollow(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		web := api.AgentService{ID: "web-1", Service: "Web/é 1%", Tags: []string{"a", "b"}}
		b.put("n1", web, "passing")
		f := follow(t, scan.Config{Address: b.address})

		web.Tags = []string{"b", "a"}
		b.put("n1", web, "passing")
		f.expect(t, `changed default/web-1 tags=["b", "a"]`)
		b.put("n2", api.AgentService{ID: "db-1", Service: "db"}, "")
		f.expect(t, "registered default/db-1")
		b.remove("n1", "web-1")
		f.expect(t, "deregistered default/web-1")
		b.put("n1", web, "critical")
		f.expect(t, "registered default/web-1")
		equal(t, "health", f.Snapshot().Services[service(web.Service)][0].Health(), catalog.Critical)
	})
}

func TestContractConfirmSeesWhatTheSnapshotMissed(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		b.put("n1", api.AgentService{ID: "db-1", Service: "db"}, "")
		view := newClient(t, scan.Config{Address: b.address}).NewView(scan.Scope{})
		if err := view.Refresh(t.Context()); err != nil {
			t.Fatal(err)
		}
		b.put("n2", api.AgentService{ID: "web-1", Service: "web"}, "")
		b.remove("n1", "db-1")
		b.put("n1", api.AgentService{ID: "db-1", Service: "db"}, "")
		view.Confirm(t.Context(), catalog.Recheck{Services: []catalog.ServiceKey{{Name: "web"}, service("db")}})
		events := (&followed{View: view}).events()
		slices.Sort(events)
		equal(t, "events", events, []string{"recreated default/db-1", "registered default/web-1"})
	})
}

func TestContractWildcardsAndUnknownScopes(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		config := scan.Config{Address: b.address}
		for _, name := range []string{"*", "default"} {
			snapshot := read(t, config, scan.Scope{Datacenters: []string{"*"}, Partitions: []string{name}, Namespaces: []string{name}})
			equal(t, "services under "+name, names(snapshot), []string{"default/default/consul"})
		}
		for _, scope := range []scan.Scope{{Namespaces: []string{"nowhere"}}, {Partitions: []string{"nowhere"}}} {
			equal(t, "visibility of an unknown scope", read(t, config, scope).Coverage.Sites[0].Visibility, catalog.Unread)
		}
	})
}
