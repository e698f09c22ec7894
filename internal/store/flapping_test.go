package store

import (
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/time/rate"
	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

func withHealth(service, id string, health catalog.Health) *catalog.Instance {
	i := instance(service, id, 1)
	i.Checks = []catalog.Check{{ID: "check", Status: health}}
	return i
}

// flappingCatalog has some instances of noisy, which are critical at each odd step, and one of quiet.
func flappingCatalog(step, noisy int, quiet catalog.Health) *catalog.Snapshot {
	instances := []*catalog.Instance{withHealth("quiet", "quiet", quiet)}
	for n := range noisy {
		instances = append(instances, withHealth("noisy", fmt.Sprint("noisy-", n), []catalog.Health{catalog.Passing, catalog.Critical}[step%2]))
	}
	return catalogAfter(time.Duration(step)*10*time.Second, instances...)
}

func rowsIn(t *testing.T, s *Store, table string) (rows int) {
	testenv.Must(t, s.read(ctx, func(t *tx) { t.get(`SELECT count(*) FROM `+table, nil, &rows) }))
	return rows
}

func TestOneFlappingCheckKeepsEveryChange(t *testing.T) {
	f := follower{store: open(t, tempPath(t), Options{})}
	for step := range 101 {
		f.see(flappingCatalog(step, 1, catalog.Passing))
		f.commit(t)
	}
	testenv.Same(t, rowsIn(t, f.store, "health_changes"), 100)
}

func TestManyFlappingChecksAreCountedAndTakeLittleRoom(t *testing.T) {
	const noisy, steps = 700, 20
	f := follower{store: open(t, tempPath(t), Options{})}
	for step := range steps + 1 {
		quiet := catalog.Passing
		if step == 15 {
			quiet = catalog.Critical
		}
		f.see(flappingCatalog(step, noisy, quiet))
		f.commit(t)
	}
	for _, table := range []string{"health_changes", "versions"} {
		if rows := rowsIn(t, f.store, table); rows > noisy*steps/3 {
			t.Errorf("%s has %d rows for %d changes", table, rows, noisy*steps)
		}
	}
	counted := 0
	for _, c := range changesIn(t, f.store, Query{Service: "noisy"}) {
		counted += flapsOf(&c).Count
	}
	testenv.Same(t, counted, noisy*steps)
	testenv.Same(t, brief(changesIn(t, f.store, Query{Service: "quiet"})), []string{"health quiet", "health quiet"})
	testenv.Same(t, catalogAt(t, f.store, 155*time.Second, "quiet").Doubts, nil)
	testenv.Same(t, recall(t, f.store, start).Past.HealthDroppedUntil, f.last.Time)
}

// Whatever is merged, the health at a past time is the true one or is doubted, and history ends with the true one.
func TestMergedHealthIsTrueOrDoubted(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		f := follower{store: open(t, tempPath(t), Options{})}
		defer f.store.Close()
		f.store.flapping = flapping{budget: rate.NewLimiter(0, 0), series: map[catalog.InstanceKey]*flapSeries{}}
		statuses := rapid.SampledFrom([]catalog.Health{catalog.Passing, catalog.Warning, catalog.Critical})
		pauses := rapid.SampledFrom([]time.Duration{10 * time.Second, 10 * time.Second, 100 * time.Second, 3 * time.Minute})
		var seen []*catalog.Snapshot
		var after time.Duration
		for step := range 25 {
			after += pauses.Draw(r, "pause")
			f.see(catalogAfter(after, withHealth("web", "a", statuses.Draw(r, "status"))))
			seen = append(seen, f.last)
			if step == 0 || rapid.Bool().Draw(r, "commits") {
				f.commit(r)
			}
		}
		f.commit(r)

		healthIn := func(snap *catalog.Snapshot) catalog.Health {
			return snap.Services[catalog.ServiceKey{Scope: catalogtest.Scope, Name: "web"}][0].Health()
		}
		for _, truth := range seen {
			past := catalogAt(r, f.store, truth.Time.Sub(start), "")
			if len(past.Doubts) == 0 || truth == f.last {
				testenv.Same(r, healthIn(past.Snapshot), healthIn(truth))
			}
		}
		health := healthIn(seen[0])
		for _, c := range changesIn(r, f.store, Query{}) {
			testenv.Same(r, c.HealthBefore(), health)
			health = c.Health
		}
		testenv.Same(r, health, healthIn(f.last))
	})
}

func TestFlappingPushesOutOnlyItsOwnPast(t *testing.T) {
	const limit = 2 << 20
	f := follower{store: open(t, tempPath(t), Options{MaxBytes: limit})}
	for step := range 100 {
		quiet := catalog.Passing
		if step == 1 {
			quiet = catalog.Critical
		}
		f.see(flappingCatalog(step, 80, quiet))
		f.commit(t)
	}
	testenv.Same(t, brief(changesIn(t, f.store, Query{Service: "quiet"})), []string{"health quiet", "health quiet", "gap"})
	past := catalogAt(t, f.store, 15*time.Second, "quiet")
	testenv.Same(t, contents(past.Snapshot, "quiet"), contents(flappingCatalog(1, 0, catalog.Critical), "quiet"))
	testenv.Must(t, f.store.Close())
	file, err := os.Stat(f.store.path)
	testenv.Must(t, err)
	if file.Size() > limit {
		t.Errorf("the file has %d bytes", file.Size())
	}
}
