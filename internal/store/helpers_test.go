package store

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/history"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

var (
	ctx   = context.Background()
	start = catalogtest.Time
	cron  = Options{AuditKeys: []string{"cron"}}
)

const day = 24 * time.Hour

func tempPath(t testing.TB) string { return filepath.Join(t.TempDir(), "state.db") }

func open(t testing.TB, path string, options Options) *Store {
	t.Helper()
	if options.AuditKeys == nil {
		options.AuditKeys = cron.AuditKeys
	}
	s, err := Open(ctx, path, options)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func reopen(t testing.TB, s *Store) *Store {
	t.Helper()
	testenv.Must(t, s.Close())
	return open(t, s.path, s.options)
}

func masker(s *Store) *secret.Masker { return secret.New(s.Key(), nil, nil) }

func instance(service, id string, modify uint64, tags ...string) *catalog.Instance {
	return &catalog.Instance{Service: service, ID: id, Tags: tags, Indexes: catalog.Indexes{Create: 1, Modify: modify}}
}

func catalogAfter(after time.Duration, instances ...*catalog.Instance) *catalog.Snapshot {
	snap := catalogtest.New(instances...)
	snap.Time = start.Add(after)
	return snap
}

func change(after time.Duration, kind catalog.ChangeType, service, node, id string) catalog.Change {
	return catalog.Change{
		Time: start.Add(after), Type: kind, Scope: catalogtest.Scope, Service: service, Node: node, ID: id, Fields: []catalog.FieldChange{},
	}
}

// journal commits changes at the time of the last.
func journal(s *Store, changes ...catalog.Change) error {
	return s.Commit(ctx, Run{Changes: changes, Time: changes[len(changes)-1].Time})
}

func changesIn(t testenv.Fataler, s *Store, q Query) []catalog.Change {
	t.Helper()
	changes, err := s.History(ctx, q)
	testenv.Must(t, err)
	return changes
}

func brief(changes []catalog.Change) []string {
	var lines []string
	for _, c := range changes {
		line := string(c.Type)
		if c.ID != "" {
			line += " " + c.ID
		}
		lines = append(lines, line)
	}
	return lines
}

func sitesOf(snap *catalog.Snapshot) (sites []catalog.Scope) {
	for _, site := range readSites(snap) {
		sites = append(sites, site.Scope())
	}
	return sites
}

func since(s *Store, snap *catalog.Snapshot, m *secret.Masker) (Delta, error) {
	// No read of these tests overlaps a commit.
	return s.Since(ctx, snap, sitesOf(snap), start.Add(10_000*day), m)
}

// scan does what a run does, and gives the changes that it found.
func scan(t testenv.Fataler, s *Store, snap *catalog.Snapshot, m *secret.Masker) []catalog.Change {
	t.Helper()
	delta, err := since(s, snap, m)
	testenv.Must(t, err)
	recorder := history.Recorder{Past: recall(t, s, snap.Time).Past}
	recorder.Add(snap, nil, snap.Time)
	testenv.Must(t, s.Commit(ctx, Run{
		Time: snap.Time, Snapshot: snap, Masker: m, Changes: delta.Changes, Intervals: recorder.Current(), Critical: recorder.Critical,
	}))
	return delta.Changes
}

func recall(t testenv.Fataler, s *Store, since time.Time) Memory {
	t.Helper()
	memory, err := s.Recall(ctx, since, start.Add(10_000*day))
	testenv.Must(t, err)
	return memory
}

func watched(until time.Duration) []history.Interval {
	return []history.Interval{{Site: catalogtest.Scope.Site(), From: start, To: start.Add(until)}}
}
