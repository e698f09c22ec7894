package web

import (
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/owner"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/store"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/reporttest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/timeline"
)

var benchStart = time.Now().UTC()

func releaseTime(number int) time.Time { return benchStart.Add(time.Duration(number-6) * time.Hour) }

// release has 100,000 instances that no other release has: 2,000 of the service "large", and 20 of each other one.
func release(number int) *catalog.Snapshot {
	instances := make([]*catalog.Instance, 100_000)
	for n := range instances {
		index := uint64(number*len(instances) + n + 1)
		instances[n] = &catalog.Instance{
			Service: fmt.Sprint("service-", n/20), Node: fmt.Sprint("node-", n%2500), ID: fmt.Sprint("instance-", index),
			Port: 20000 + n%9000, Tags: []string{"http", "zone=a"}, Meta: map[string]string{"team": teamOfService(n / 20), "version": fmt.Sprint(number)},
			Indexes: catalog.Indexes{Create: index, Modify: index},
		}
		if n >= 98_000 {
			instances[n].Service = "large"
		}
	}
	snapshot := catalogtest.New(instances...)
	snapshot.Time = releaseTime(number)
	return snapshot
}

// teamOfService gives half of the services to one team and a tenth to another, and shares the rest among 40.
func teamOfService(number int) string {
	switch {
	case number%2 == 0:
		return "platform"
	case number%10 == 1:
		return "retail"
	}
	return fmt.Sprint("team-", number%100)
}

// trouble gives a release 20,000 changes of health and 4,000 findings, which open with it and resolve ten minutes later.
func trouble(snapshot *catalog.Snapshot) (health []catalog.Change, events []lifecycle.Event) {
	for n := range 20_000 {
		i := snapshot.Services[catalog.ServiceKey{Scope: catalogtest.Scope, Name: fmt.Sprint("service-", n%4900)}][n/4900]
		at := snapshot.Time.Add(time.Duration(n) * time.Millisecond)
		health = append(health, catalog.Change{
			Time: at, Type: catalog.HealthChanged, Scope: i.Scope, Service: i.Service, Node: i.Node, ID: i.ID, Health: catalog.Passing,
			Fields: []catalog.FieldChange{{Field: catalog.HealthField, Before: catalog.Text("critical"), After: catalog.Text("passing")}},
		})
		if n >= 4000 {
			continue
		}
		f := finding.Finding{
			Rule: "tag-drift", Severity: finding.Error, Scope: i.Scope, Service: i.Service, Field: i.ID, Owner: i.Meta["team"],
			Message: "the tags differ on 1 of 20 instances", Expected: catalog.List([]string{"http"}), Actual: catalog.List(i.Tags),
			Instances: []finding.Instance{{Node: i.Node, ID: i.ID}},
			Status:    finding.StatusResolved, FirstSeen: at, LastSeen: at, ResolvedAt: at.Add(10 * time.Minute),
		}
		f.ID = f.Identify()
		f.Listed = true
		events = append(events, lifecycle.Event{Type: lifecycle.Resolved, Finding: &f})
	}
	return health, events
}

// millionChanges serves a state file in which five deploys of everything have made a million changes.
func millionChanges(b *testing.B) *site {
	options := store.Options{AuditKeys: []string{"a"}, MaxBytes: 2 << 30}
	state, err := store.Open(b.Context(), filepath.Join(b.TempDir(), "state.db"), options)
	testenv.Must(b, err)
	b.Cleanup(func() { _ = state.Close() })
	audit := Audit{Report: reporttest.Clean(), Masker: secret.New(state.Key(), nil, nil), Owners: &owner.Directory{}}
	recorder := history.Recorder{Following: true}
	for number := range 6 {
		next := release(number)
		run := store.Run{Time: next.Time, Snapshot: next, Masker: audit.Masker, Update: &store.AuditUpdate{Time: next.Time.Add(time.Hour)}}
		if number > 0 {
			run.Changes = catalog.Diff(audit.Sight.Snapshot, next, configentry.Compare)
			run.HealthChanges, run.Update.Events = trouble(next)
		}
		recorder.Add(next, nil, next.Time)
		run.Intervals = recorder.Current()
		testenv.Must(b, state.Commit(b.Context(), run))
		audit.Sight = history.Sight{Snapshot: next, Sites: []catalog.Scope{catalogtest.Scope.Site()}}
		audit.Report.Time = next.Time.Add(time.Hour)
	}
	audit.Owners.Configure(owner.Settings{Keys: []string{"team"}})
	audit.Owners.Learn(owner.Evidence{Snapshot: audit.Sight.Snapshot, Masker: audit.Masker})
	reader, err := state.Reader(b.Context())
	testenv.Must(b, err)
	b.Cleanup(func() { _ = reader.Close() })
	feed := &Feed{}
	feed.Publish(audit, nil)
	return &site{handler: routes(Config{Feed: feed, State: reader, Log: slog.Default()})}
}

// timePage gives the median of five answers, in milliseconds.
func (s *site) timePage(b *testing.B, path string) (page answer, milliseconds float64) {
	var times []float64
	for range 5 {
		began := time.Now()
		page = s.get(path)
		times = append(times, time.Since(began).Seconds()*1000)
	}
	testenv.Same(b, page.status, http.StatusOK)
	slices.Sort(times)
	return page, times[len(times)/2]
}

// BenchmarkPages draws pages from a million changes. Of a timeline it gives the slowest of the first pages, each way.
func BenchmarkPages(b *testing.B) {
	s := millionChanges(b)
	for _, c := range []struct{ name, path, want string }{
		{"service now", "/services/service-7", "20 replaced, version=4 to version=5"},
		{"service at a time", "/services/service-7?at=270m", `"version=1"`},
		{"2,000 instances", "/services/large", "2,000 passing"},
		{"2,000 instances at a time", "/services/large?at=270m", `"version=1"`},
		{"the list", "/services/", "1 to 100 of 4,901"},
	} {
		b.Run(c.name, func(b *testing.B) {
			page, milliseconds := s.timePage(b, c.path)
			b.ReportMetric(milliseconds, "ms/page")
			b.ReportMetric(0, "ns/op")
			testenv.Contains(b, page.text("page"), c.want)
		})
	}
	// The second deploy's 200,000 changes share one instant. This place is 190,000 deep in them.
	within := timeline.Place{Time: releaseTime(2), Seq: 210_000}
	places := strings.NewReplacer("DEPLOY", releaseTime(2).Format(time.RFC3339Nano), "WITHIN", within.String())
	const none = "No change was seen"
	for _, c := range []struct{ query, want string }{
		{"", "resolved"},
		{"until=175m", "health"},
		{"since=5h&until=DEPLOY", "registered"},
		{"before=WITHIN", "At least"},
		{"owner=platform&before=WITHIN", "At least"},
		{"service=service-7", "20 replaced"},
		{"service=large", "large"},
		{"service=large&type=changed", none},
		{"service=large&node=node-2000", "on node-2000"},
		{"owner=team-7", "service-"},
		{"owner=team-7&type=registered", "registered"},
		{"owner=team-7&type=changed", none},
		{"owner=retail", "resolved"},
		{"owner=platform", "resolved"},
		{"owner=platform&type=deregistered", "deregistered"},
		{"owner=platform&type=changed", none},
		{"owner=platform&node=node-7", "on node-7"},
		{"node=node-7", "on node-7"},
		{"node=node-7&type=registered", "registered"},
		{"instance=instance-300007", "deregistered"},
		{"type=registered", "registered"},
		{"type=recreated", none},
		{"type=health", "critical -> passing"},
		{"type=finding", "resolved"},
	} {
		b.Run("changes?"+c.query, func(b *testing.B) {
			page, slowest := s.timePage(b, "/changes?"+places.Replace(c.query))
			testenv.Contains(b, page.text("page"), c.want)
			for _, link := range []string{"Earlier", "Earlier", "Earlier", "Later"} {
				if query := page.link(link); query != "" {
					var milliseconds float64
					page, milliseconds = s.timePage(b, "/changes"+query)
					slowest = max(slowest, milliseconds)
				}
			}
			b.ReportMetric(slowest, "ms/page")
			b.ReportMetric(0, "ns/op")
		})
	}
}
