package store

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

// evolve writes to a random part of the catalog as Consul would: what is written gets a higher index.
func evolve(t *rapid.T, before *catalog.Snapshot, index uint64) *catalog.Snapshot {
	pick := func(from ...string) string { return rapid.SampledFrom(from).Draw(t, "text") }
	texts := []string{"a", "b", "", "pg://u:hunter22@db", "token=abcdef", "</script>"}
	// fate says whether an object is there and is written, and with which indexes.
	fate := func(old *catalog.Indexes) (indexes catalog.Indexes, there, written bool) {
		switch what := pick("keep", "keep", "write", "create", "remove"); {
		case what == "remove" || what == "keep" && old == nil:
			return indexes, false, false
		case what == "keep":
			return *old, true, false
		case what == "write" && old != nil:
			return catalog.Indexes{Create: old.Create, Modify: index}, true, true
		}
		return catalog.Indexes{Create: index, Modify: index}, true, true
	}
	checks := func(ids ...string) []catalog.Check {
		return []catalog.Check{{ID: pick(ids...), Status: catalog.Health(pick("passing", "warning", "critical"))}}
	}
	after := catalog.NewSnapshot(before.Time.Add(time.Minute))
	after.Coverage = before.Coverage
	for _, name := range []string{"n1", "n2"} {
		key := catalog.NodeKey{Datacenter: "dc1", Partition: catalog.Default, Name: name}
		var node catalog.Node
		var old *catalog.Indexes
		if n := before.Nodes[key]; n != nil {
			node, old = *n, &n.Indexes
		}
		indexes, there, written := fate(old)
		if !there {
			continue
		}
		if written {
			node = catalog.Node{NodeKey: key, ID: pick("", "id"), Address: pick("10.0.0.1", "10.0.0.2"), Meta: map[string]string{"secret": pick(texts...)}, Indexes: indexes}
		}
		node.Checks = checks("disk", catalog.AgentCheckID, "_node_maintenance")
		after.Nodes[key] = &node
		for _, id := range []string{"web1", "web2", "Web1", "db1"} {
			service := catalog.ServiceKey{Scope: catalogtest.Scope, Name: id[:len(id)-1]}
			var i catalog.Instance
			old = nil
			if found := before.Find(service, name, id); found != nil {
				i, old = *found, &found.Indexes
			}
			if indexes, there, written = fate(old); !there {
				continue
			}
			if written {
				number := rapid.IntRange(0, 1)
				i = catalog.Instance{
					Scope: service.Scope, Service: service.Name, Node: name, ID: id, Indexes: indexes, Address: pick(texts...),
					Kind: pick("", catalog.KindSidecar), Port: number.Draw(t, "port"), Rest: uint16(number.Draw(t, "rest")) << 15,
					Weights: catalog.Weights{Passing: int32(number.Draw(t, "weight")), Warning: 2}, TagOverride: rapid.Bool().Draw(t, "override"),
					Tags:   rapid.SliceOfN(rapid.SampledFrom(texts), 0, 3).Draw(t, "tags"),
					Meta:   map[string]string{pick("password", "team"): pick(texts...), "external-source": pick("", "terraform")},
					Native: rapid.Bool().Draw(t, "native"),
					Proxy: &catalog.Proxy{
						DestinationService: pick("", "web"), DestinationID: pick(texts...), LocalAddress: pick("", "::1"),
						LocalPort: number.Draw(t, "local port"), Mode: pick("", "direct"),
						Upstreams: []catalog.Upstream{{
							Name: pick("db", "cache"), LocalPort: 1, Type: pick("", "prepared_query"),
							Datacenter: pick("", "west"), Peer: pick("", "p"), Namespace: pick("", "shop"), Partition: pick("", "eu"),
						}}[:number.Draw(t, "upstreams")],
					},
				}
			}
			i.Checks = checks("http", "_service_maintenance:x")
			after.Add(&i)
		}
	}
	key := catalog.EntryKey{Scope: catalogtest.Scope, Kind: "service-defaults", Name: "web"}
	var old *catalog.Indexes
	if e := before.Entries[key]; e != nil {
		old = &e.Indexes
	}
	if indexes, there, written := fate(old); written {
		body := fmt.Sprintf(`{"Meta":{"dsn":%q,"password":%q},"Protocol":%q}`, pick(texts...), pick(texts...), pick("http", "grpc"))
		after.Entries[key] = &catalog.Entry{EntryKey: key, Body: []byte(body), Indexes: indexes}
	} else if there {
		after.Entries[key] = before.Entries[key]
	}
	return after
}

// healthLast gives the changes of health a fixed order. Those that a node's check made are found after the others.
// It leaves out the sightings, as the file has less of what was removed.
func healthLast(changes []catalog.Change) []catalog.Change {
	for at := range changes {
		changes[at].Seen = catalog.Sighting{}
	}
	key := func(c catalog.Change) string {
		if c.Type != catalog.HealthChanged {
			return ""
		}
		return fmt.Sprint(c.ServiceKey(), c.Node, c.ID)
	}
	slices.SortStableFunc(changes, func(a, b catalog.Change) int { return strings.Compare(key(a), key(b)) })
	return changes
}

func TestSinceAfterCommitEqualsDiff(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	testenv.Property(t, func(t *rapid.T) {
		m := masker(s)
		before := catalogAfter(0)
		scan(t, s, before, m)
		for index := range uint64(4) {
			if rapid.Bool().Draw(t, "new process") {
				s.cache = cache{}
			}
			after := evolve(t, before, index+1)
			want := healthLast(m.Changes(catalog.Diff(before, after, configentry.Compare)))
			for at := range want {
				want[at].Since = before.Time
			}
			first, err := since(s, after, m)
			testenv.Must(t, err)
			testenv.Same(t, healthLast(first.Changes), want)
			testenv.Same(t, first.Sites, before.Coverage.Sites)
			testenv.Same(t, healthLast(scan(t, s, after, m)), want)
			before = after
		}
	})
}

func TestScopesAreComparedOnlyWhereBothLooked(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	in := func(namespace string, modify uint64) *catalog.Instance {
		i := instance("web", namespace, modify)
		i.Scope = catalog.Scope{Datacenter: "dc1", Partition: catalog.Default, Namespace: namespace}
		return i
	}
	look := func(after time.Duration, namespaces []string, instances ...*catalog.Instance) []catalog.Change {
		snap := catalogAfter(after, instances...)
		snap.Coverage.Sites[0].Namespaces = namespaces
		s = reopen(t, s)
		return scan(t, s, snap, masker(s))
	}
	testenv.Same(t, brief(look(0, []string{"a"}, in("a", 1))), []string{"gap"})
	second := look(time.Minute, []string{"b"}, in("b", 1))
	testenv.Same(t, brief(second), []string{"gap"})
	testenv.Same(t, second[0].Namespace, "b")

	all := look(2*time.Minute, nil, in("a", 2), in("b", 2), in("c", 1))
	testenv.Same(t, brief(all), []string{"gap", "changed a", "changed b"})
	testenv.Same(t, []time.Time{all[1].Since, all[2].Since}, []time.Time{start, start.Add(time.Minute)})
	testenv.Same(t, brief(look(3*time.Minute, []string{"c"}, in("c", 1))), nil)
	testenv.Same(t, brief(look(4*time.Minute, nil, in("a", 2), in("c", 1), in("d", 3))), []string{"deregistered b", "registered d"})

	// After a restore that one namespace saw, the others must not be compared with the old cluster.
	restored := catalogAfter(5*time.Minute, in("a", 1))
	restored.Coverage.Sites[0].Namespaces = []string{"a"}
	gap := catalog.NewGap(catalog.Scope{Datacenter: "dc1", Partition: catalog.Default}, start, restored.Time, "restored")
	testenv.Must(t, s.Commit(ctx, Run{Time: restored.Time, Snapshot: restored, Masker: masker(s), Changes: []catalog.Change{gap}}))
	testenv.Same(t, brief(look(6*time.Minute, nil, in("a", 1))), []string{"gap"})
}

func TestWhatWasNotReadStaysStored(t *testing.T) {
	whole := func(after time.Duration) *catalog.Snapshot {
		snap := catalogAfter(after, instance("web", "web1", 1))
		catalogtest.PutEntry(t, snap, `{"Kind":"service-defaults","Name":"web","Protocol":"http"}`)
		return snap
	}
	for name, blind := range map[string]func(*catalog.Snapshot){
		"unread": func(s *catalog.Snapshot) {
			s.Coverage.Sites[0].Visibility = catalog.Unread
			clear(s.Services)
			clear(s.Entries)
		},
		"partial":    func(s *catalog.Snapshot) { s.Coverage.Sites[0].Visibility = catalog.Partial; clear(s.Services) },
		"no sites":   func(s *catalog.Snapshot) { s.Coverage.Sites = nil; clear(s.Services) },
		"no entries": func(s *catalog.Snapshot) { s.Coverage.Sites[0].EntryKinds = nil; clear(s.Entries) },
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t, tempPath(t), Options{})
			scan(t, s, whole(0), masker(s))
			snap := whole(time.Minute)
			blind(snap)
			testenv.Same(t, scan(t, s, snap, masker(s)), nil)
			testenv.Same(t, scan(t, reopen(t, s), whole(2*time.Minute), masker(s)), nil)
		})
	}
}

func TestAnotherClusterWithTheSameIndexesReplacesTheCatalog(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	look := func(server string, i *catalog.Instance) []catalog.Change {
		snap := catalogAfter(0, i)
		snap.Coverage.Sites[0].Servers = []string{server}
		return scan(t, s, snap, masker(s))
	}
	look("one", instance("web", "web1", 1, "old"))
	look("two", instance("web", "web1", 1, "new"))
	testenv.Same(t, look("two", instance("web", "web1", 2, "new"))[0].Fields, nil)
}

func TestCommitWritesOnlyWhatChanged(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	rowsWritten := func(after time.Duration, modify uint64) int {
		snap := large(2000, after)
		snap.Services[catalog.ServiceKey{Scope: catalogtest.Scope, Name: "service-7"}][0].Modify += modify
		var findings []finding.Finding
		for key := range snap.Services {
			findings = append(findings, problem(key.Name))
		}
		s = reopen(t, s)
		_, run := step(recall(t, s, start).State, after, finding.FoundRight, findings...)
		run.Snapshot = snap
		run.Masker = masker(s)
		testenv.Must(t, s.Commit(ctx, run))
		var rows int
		testenv.Must(t, s.db.QueryRow(`SELECT total_changes()`).Scan(&rows))
		return rows
	}
	first, idle := rowsWritten(0, 0), rowsWritten(time.Minute, 0)
	if first < 500 || idle > 5 {
		t.Errorf("the first run wrote %d rows, and an idle one %d", first, idle)
	}
	testenv.Same(t, rowsWritten(2*time.Minute, 1), idle+1)
}

func TestCriticalSince(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	since := func(after time.Duration, create uint64, own, node catalog.Check) []time.Time {
		i := instance("web", "web1", create)
		i.Create, i.Checks = create, []catalog.Check{own}
		snap := catalogAfter(after, i)
		snap.Nodes[i.NodeKey()].Checks = []catalog.Check{node}
		scan(t, s, snap, masker(s))
		s = reopen(t, s)
		var times []time.Time
		for _, period := range recall(t, s, start).Past.Critical {
			times = append(times, period.Since)
		}
		return times
	}
	passing, critical := catalog.Check{Status: catalog.Passing}, catalog.Check{Status: catalog.Critical}
	maintenance := catalog.Check{ID: "_node_maintenance", Status: catalog.Critical}
	testenv.Same(t, since(0, 1, critical, passing), []time.Time{start})
	testenv.Same(t, since(time.Hour, 1, passing, critical), []time.Time{start})
	testenv.Same(t, since(2*time.Hour, 2, critical, passing), []time.Time{start.Add(2 * time.Hour)})
	testenv.Same(t, since(3*time.Hour, 2, critical, maintenance), nil)
	testenv.Same(t, since(4*time.Hour, 2, passing, passing), nil)
}

func TestAClockThatSteppedBackIsOneGap(t *testing.T) {
	s, web := open(t, tempPath(t), Options{}), instance("web", "web-1", 1)
	scan(t, s, catalogAfter(0, web), masker(s))
	testenv.Same(t, brief(scan(t, s, catalogAfter(-time.Second, web), masker(s))), nil)
	testenv.Same(t, brief(scan(t, s, catalogAfter(-5*time.Hour, web), masker(s))), []string{"gap"})
	testenv.Same(t, brief(scan(t, s, catalogAfter(-4*time.Hour, web), masker(s))), nil)
}
