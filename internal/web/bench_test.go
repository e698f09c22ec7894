package web

import (
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/history"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/store"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/reporttest"
	"consul-auditor/internal/testkit/testenv"
)

// release has 100,000 instances that no other release has: 2,000 of the service "large", and 20 of each other one.
func release(number int) *catalog.Snapshot {
	instances := make([]*catalog.Instance, 100_000)
	for n := range instances {
		index := uint64(number*len(instances) + n + 1)
		instances[n] = &catalog.Instance{
			Service: fmt.Sprint("service-", n/20), Node: fmt.Sprint("node-", n%2500), ID: fmt.Sprint("instance-", index),
			Port: 20000 + n%9000, Tags: []string{"http", "zone=a"}, Meta: map[string]string{"team": "shop", "version": fmt.Sprint(number)},
			Indexes: catalog.Indexes{Create: index, Modify: index},
		}
		if n >= 98_000 {
			instances[n].Service = "large"
		}
	}
	snapshot := catalogtest.New(instances...)
	snapshot.Time = time.Now().Add(time.Duration(number-6) * time.Hour)
	return snapshot
}

// BenchmarkServicePage draws pages from a state file in which five deploys of everything have made a million changes.
func BenchmarkServicePage(b *testing.B) {
	options := store.Options{AuditKeys: []string{"a"}, MaxBytes: 2 << 30}
	state, err := store.Open(b.Context(), filepath.Join(b.TempDir(), "state.db"), options)
	testenv.Must(b, err)
	defer state.Close()
	audit := Audit{Report: reporttest.Clean(), Masker: secret.New(state.Key(), nil, nil)}
	recorder := history.Recorder{Following: true}
	for number := range 6 {
		next := release(number)
		run := store.Run{Time: next.Time, Snapshot: next, Masker: audit.Masker}
		if number > 0 {
			run.Changes = catalog.Diff(audit.Sight.Snapshot, next, configentry.Compare)
		}
		recorder.Add(next, nil, next.Time)
		run.Intervals = recorder.Current()
		testenv.Must(b, state.Commit(b.Context(), run))
		audit.Sight = history.Sight{Snapshot: next, Sites: []catalog.Scope{catalogtest.Scope.Site()}}
		audit.Report.Time = next.Time
	}
	reader, err := state.Reader(b.Context())
	testenv.Must(b, err)
	defer reader.Close()
	feed := &Feed{}
	feed.Publish(audit, nil)
	s := &site{handler: routes(Config{Feed: feed, State: reader, Log: slog.Default()})}

	for _, c := range []struct{ name, path, want string }{
		{"now", "/services/service-7", "20 replaced, version=4 to version=5"},
		{"at a time", "/services/service-7?at=270m", `"version=1"`},
		{"2,000 instances", "/services/large", "2,000 passing"},
		{"2,000 instances at a time", "/services/large?at=270m", `"version=1"`},
		{"the list", "/services/", "1 to 100 of 4,901"},
	} {
		b.Run(c.name, func(b *testing.B) {
			const rounds = 5
			var page answer
			for range rounds {
				page = s.get(c.path)
			}
			b.ReportMetric(b.Elapsed().Seconds()*1000/rounds, "ms/page")
			b.ReportMetric(0, "ns/op")
			testenv.Same(b, page.status, http.StatusOK)
			testenv.Contains(b, page.text("page"), c.want)
		})
	}
}
