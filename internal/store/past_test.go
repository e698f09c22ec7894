package store

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/history"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/snapshot"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

func catalogAt(t testenv.Fataler, s *Store, after time.Duration, service string) *snapshot.Catalog {
	t.Helper()
	past, err := s.CatalogAt(ctx, start.Add(after), service)
	testenv.Must(t, err)
	return past
}

// contents lists what a catalog holds of a service, or of all.
func contents(snap *catalog.Snapshot, service string) []string {
	c := snapshot.Catalog{Snapshot: snap.Clone()}
	c.KeepService(service)
	var lines []string
	for _, i := range c.Instances() {
		lines = append(lines, fmt.Sprintf("%s %s %v %s", i.Service, i.ID, i.Tags, c.Health(i)))
	}
	for _, key := range slices.SortedFunc(maps.Keys(c.Entries), catalog.EntryKey.Compare) {
		lines = append(lines, key.Name+" "+string(c.Entries[key].Body))
	}
	return lines
}

func doubtsOf(c *snapshot.Catalog) string { return fmt.Sprint(c.Doubts) }

// follower commits what a watcher would, some changes at a time.
type follower struct {
	store    *Store
	recorder history.Recorder
	last     *catalog.Snapshot
}

func (f *follower) see(snap *catalog.Snapshot) {
	var changes []catalog.Change
	if f.last != nil {
		changes = catalog.Diff(f.last, snap, configentry.Compare)
	}
	f.recorder.Following = true
	f.recorder.Add(snap, masker(f.store).Changes(changes), snap.Time)
	f.last = snap
}

func (f *follower) commit(t testenv.Fataler) {
	t.Helper()
	r := &f.recorder
	testenv.Must(t, f.store.Commit(ctx, Run{
		Time: f.last.Time, Snapshot: f.last, Masker: masker(f.store),
		Changes: r.Unsaved, HealthChanges: r.UnsavedHealth, Intervals: r.Current(),
	}))
	r.Unsaved = nil
	r.UnsavedHealth = nil
}

// randomCatalogs gives one for each second, each a write away from the last.
func randomCatalogs(t *testing.T, r *rapid.T) []*catalog.Snapshot {
	instances := map[string]catalog.Instance{}
	protocols := map[string]string{}
	var catalogs []*catalog.Snapshot
	for n := range rapid.IntRange(1, 25).Draw(r, "writes") {
		index := uint64(n + 1)
		id := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(r, "id")
		service := rapid.SampledFrom([]string{"web", "Web", "db"}).Draw(r, "service")
		i, exists := instances[id]
		switch rapid.IntRange(0, 5).Draw(r, "write") {
		case 0, 1:
			if !exists {
				i = catalog.Instance{ID: id, Indexes: catalog.Indexes{Create: index}}
			}
			i.Service = service
			i.Modify = index
			i.Tags = []string{rapid.SampledFrom([]string{"v1", "v2"}).Draw(r, "tag")}
			instances[id] = i
		case 2:
			delete(instances, id)
		case 3:
			if exists {
				status := rapid.SampledFrom([]catalog.Health{catalog.Passing, catalog.Critical}).Draw(r, "status")
				i.Checks = []catalog.Check{{Status: status}}
				instances[id] = i
			}
		case 4:
			protocol := rapid.SampledFrom([]string{"http", "grpc"}).Draw(r, "protocol")
			protocols[strings.ToLower(service)] = fmt.Sprintf(`"Protocol":%q,"ModifyIndex":%d`, protocol, index)
		default:
			delete(protocols, strings.ToLower(service))
		}
		var all []*catalog.Instance
		for _, i := range instances {
			all = append(all, &i)
		}
		snap := catalogAfter(time.Duration(n)*time.Second, all...)
		for name, fields := range protocols {
			catalogtest.PutEntry(t, snap, fmt.Sprintf(`{"Kind":"service-defaults","Name":%q,%s}`, name, fields))
		}
		catalogs = append(catalogs, snap)
	}
	return catalogs
}

func TestEveryCatalogThatWasSeenComesBack(t *testing.T) {
	testenv.Property(t, func(r *rapid.T) {
		s, err := Open(ctx, tempPath(t), cron)
		testenv.Must(r, err)
		defer s.Close()
		// Two audits follow the catalog, and each commits when it likes.
		followers := []*follower{{store: s}, {store: s}}
		catalogs := randomCatalogs(t, r)
		for n, snap := range catalogs {
			for _, f := range followers {
				f.see(snap)
				if n == 0 || n == len(catalogs)-1 || rapid.IntRange(0, 4).Draw(r, "commit") == 0 {
					f.commit(r)
				}
			}
		}
		for n, snap := range catalogs {
			service := rapid.SampledFrom([]string{"", "WEB"}).Draw(r, "asked")
			past := catalogAt(r, s, time.Duration(n)*time.Second, service)
			testenv.Same(r, contents(past.Snapshot, ""), contents(snap, service))
			testenv.Same(r, past.Doubts, nil)
		}
	})
}

func TestANodesCheckDatesTheHealthOfItsInstances(t *testing.T) {
	f := follower{store: open(t, tempPath(t), Options{})}
	for second, status := range []catalog.Health{catalog.Passing, catalog.Critical, catalog.Passing} {
		i := instance("web", "a", 1)
		snap := catalogAfter(time.Duration(second)*time.Second, i)
		snap.Nodes[i.NodeKey()].Checks = []catalog.Check{{ID: catalog.AgentCheckID, Status: status}}
		f.see(snap)
		if status == catalog.Passing {
			f.commit(t)
		}
	}
	testenv.Same(t, contents(catalogAt(t, f.store, time.Second, "web").Snapshot, ""), []string{"web a [] critical"})
	testenv.Same(t, contents(catalogAt(t, f.store, 2*time.Second, "web").Snapshot, ""), []string{"web a [] passing"})
}

func TestWhatIsUncertainIsSaid(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	_, err := s.CatalogAt(ctx, time.Time{}, "")
	testenv.Same(t, errors.Is(err, ErrBeforeHistory), true)

	scan(t, s, catalogAfter(0, instance("web", "a", 1, "v1")), masker(s))
	scan(t, s, catalogAfter(time.Hour, instance("web", "a", 2, "v2")), masker(s))
	hidden := catalogAfter(2 * time.Hour)
	hidden.Coverage.Sites[0].Visibility = catalog.Filtered
	scan(t, s, hidden, masker(s))
	west := instance("db", "b", 4)
	west.Datacenter = "west"
	scan(t, s, catalogAfter(3*time.Hour, west), masker(s))
	testenv.Must(t, journal(s, catalog.NewGap(catalogtest.Scope.Site(), start.Add(3*time.Hour), start.Add(4*time.Hour), "Consul is away")))

	_, err = s.CatalogAt(ctx, start.Add(-time.Second), "")
	testenv.Contains(t, fmt.Sprint(err), "history begins at 2027-01-02T10:00:00Z")
	between := catalogAt(t, s, 30*time.Minute, "web")
	testenv.Same(t, contents(between.Snapshot, ""), []string{"web a [v1] passing"})
	testenv.Same(t, brief(between.Pending), []string{"changed a"})
	testenv.Contains(t, doubtsOf(between), "In dc1, from 2027-01-02 10:00:00Z to 2027-01-02 11:00:00Z, Consul was not watched",
		"In west, before 2027-01-02 13:00:00Z, it is left out")
	testenv.Contains(t, doubtsOf(catalogAt(t, s, 2*time.Hour, "")), "ACLs hid")
	testenv.Same(t, strings.Contains(doubtsOf(catalogAt(t, s, 150*time.Minute, "")), "Consul is away"), false)
	testenv.Same(t, catalogAt(t, s, 3*time.Hour, "db").Doubts, nil)
	testenv.Contains(t, doubtsOf(catalogAt(t, s, 210*time.Minute, "")), "after 2027-01-02 13:00:00Z", "changes are unknown: Consul is away")

	latest, err := s.CatalogAt(ctx, time.Time{}, "")
	testenv.Must(t, err)
	testenv.Same(t, latest.Time, start.Add(3*time.Hour))
	testenv.Same(t, latest.Doubts, nil)
}

func TestTheTimeBeforeAnUpgradeIsWorkedBack(t *testing.T) {
	script, err := os.ReadFile("testdata/schema-1.sql")
	testenv.Must(t, err)
	path := tempPath(t)
	execSQL(t, path, string(script))
	s := open(t, path, Options{})
	scan(t, s, secretive(t, 3, "three"), masker(s))
	for after, tag := range map[time.Duration]string{time.Minute: "one", 2 * time.Minute: "two", 3 * time.Minute: "three"} {
		past := catalogAt(t, s, after, "web")
		testenv.Same(t, past.Instances()[0].Tags[2], tag)
		testenv.Same(t, strings.Contains(doubtsOf(past), "worked back"), tag == "one")
	}
	testenv.Contains(t, doubtsOf(catalogAt(t, s, time.Minute, "")), "service-defaults/web")
}

func TestVersionsThatHealthMadeGoFirstUnderTheSizeCap(t *testing.T) {
	f := follower{store: open(t, tempPath(t), Options{MaxBytes: 1 << 20})}
	for second := range 100 {
		var instances []*catalog.Instance
		for n := range 100 {
			i := instance("web", fmt.Sprint(n), 1)
			i.Checks = []catalog.Check{{Status: []catalog.Health{catalog.Passing, catalog.Critical}[second%2]}}
			instances = append(instances, i)
		}
		if second == 0 {
			instances = append(instances, instance("db", "gone", 1, "v1"))
		}
		f.see(catalogAfter(time.Duration(second)*time.Second, instances...))
		f.commit(t)
	}
	past := catalogAt(t, f.store, 0, "db")
	testenv.Same(t, contents(past.Snapshot, ""), []string{"db gone [] passing"})
	testenv.Contains(t, doubtsOf(past), "values are lacking", "(db)")
	testenv.Same(t, catalogAt(t, f.store, 99*time.Second, "").Doubts, nil)
	services, err := f.store.Services(ctx)
	testenv.Must(t, err)
	db := catalog.ServiceKey{Scope: catalogtest.Scope, Name: "db"}
	testenv.Same(t, services[0], Service{ServiceKey: db, GoneAt: start.Add(time.Second)})
}

func TestAClockThatIsSetBackGivesNoTimeTwoCatalogs(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	for n, hour := range []time.Duration{0, 2, 4, 1, 3} {
		scan(t, s, catalogAfter(hour*time.Hour, instance("web", "a", uint64(n+1), fmt.Sprint("run", n))), masker(s))
	}
	for hour, run := range []int{0, 3, 3, 4, 4} {
		past := catalogAt(t, s, time.Duration(hour)*time.Hour, "")
		testenv.Same(t, contents(past.Snapshot, ""), []string{fmt.Sprintf("web a [run%d] passing", run)})
	}
}

func TestServicesAndWhatCameAndWent(t *testing.T) {
	f := follower{store: open(t, tempPath(t), Options{})}
	f.see(catalogAfter(0, instance("web", "a", 1, "v1")))
	f.commit(t)
	f.see(catalogAfter(time.Second, instance("web", "a", 1, "v1"), instance("job", "b", 2, "password=SECRET-brief", "nightly")))
	f.see(catalogAfter(2*time.Second, instance("web", "c", 3, "v2")))
	f.see(catalogAfter(3*time.Second, instance("web", "c", 4, "v3", "SECRET-tag")))
	f.see(catalogAfter(4*time.Second, instance("web", "c", 5, "v4")))
	f.commit(t)

	var held []string
	for _, c := range changesIn(t, f.store, Query{}) {
		testenv.Must(t, f.store.AddHolds(ctx, []*catalog.Change{&c}))
		if c.Holds != nil {
			held = append(held, fmt.Sprint(c.Type, " ", c.Holds.Tags[len(c.Holds.Tags)-1]))
		}
	}
	testenv.Same(t, held, []string{"registered nightly", "deregistered nightly", "deregistered v1", "registered v2"})
	services, err := f.store.Services(ctx)
	testenv.Must(t, err)
	testenv.Same(t, services, []Service{
		{ServiceKey: catalog.ServiceKey{Scope: catalogtest.Scope, Name: "job"}, GoneAt: start.Add(2 * time.Second)},
		{ServiceKey: catalog.ServiceKey{Scope: catalogtest.Scope, Name: "web"}, Instances: 1},
	})

	testenv.Must(t, f.store.Commit(ctx, Run{Time: f.last.Time, Masker: secret.New(f.store.Key(), markedValues, nil)}))
	holdsNoSecret(t, reopen(t, f.store), "nightly")
}

func TestAChangeHoldsNothingOfALaterInstanceWithItsID(t *testing.T) {
	later := held{began: instantOf(start.Add(time.Second)), ended: math.MaxInt64, create: 9, holds: &catalog.Holds{Tags: []string{"later"}}}
	registration := change(0, catalog.Registered, "web", "n1", "a")
	for index, want := range map[uint64]*catalog.Holds{5: nil, 9: later.holds} {
		registration.Index = index
		testenv.Same(t, heldAt([]held{later}, &registration), want)
	}
}
