package store

import (
	"fmt"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/testenv"
)

// large has 1,000 services on 500 nodes at 10,000 instances, and 5,000 on 2,500 at 100,000.
func large(instances int, after time.Duration) *catalog.Snapshot {
	services := min(instances/10, 5000)
	all := make([]*catalog.Instance, instances)
	for n := range all {
		i := instance(fmt.Sprint("service-", n%services), fmt.Sprint("instance-", n), uint64(n+1), "http", "v2", "zone=a")
		i.Node, i.Address, i.Port = fmt.Sprint("node-", n%(services/2+1)), fmt.Sprintf("10.0.%d.%d", n/250%250, n%250), 20000+n%9000
		i.Meta, i.Checks = map[string]string{"team": "shop", "version": "1.2.3"}, []catalog.Check{{ID: i.ID, Status: catalog.Passing}}
		all[n] = i
	}
	return catalogAfter(after, all...)
}

// BenchmarkScan is all that state adds to a scan, from Open to Close.
func BenchmarkScan(b *testing.B) {
	run := func(b *testing.B, path string, snap *catalog.Snapshot) {
		s, err := Open(ctx, path, cron)
		testenv.Must(b, err)
		snap.Time = snap.Time.Add(time.Minute)
		scan(b, s, snap, masker(s))
		testenv.Must(b, s.Close())
	}
	for _, size := range []int{10, 10_000, 100_000} {
		snap, path := large(size, 0), tempPath(b)
		b.Run(fmt.Sprint("first/", size), func(b *testing.B) {
			for b.Loop() {
				run(b, tempPath(b), snap)
			}
		})
		b.Run(fmt.Sprint("repeat/", size), func(b *testing.B) {
			run(b, path, snap)
			for b.Loop() {
				run(b, path, snap)
			}
		})
		b.Run(fmt.Sprint("serve/", size), func(b *testing.B) {
			s := open(b, path, Options{})
			run := Run{Snapshot: snap, Masker: masker(s), Time: start, Intervals: watched(0)}
			testenv.Must(b, s.Commit(ctx, run))
			for b.Loop() {
				testenv.Must(b, s.Commit(ctx, run))
			}
		})
	}
}

func BenchmarkHistoryOfOneServiceInAMillionChanges(b *testing.B) {
	s := open(b, tempPath(b), Options{MaxBytes: 1 << 30})
	for from := 0; from < 1_000_000; from += 50_000 {
		testenv.Must(b, journal(s, storm(from, from+50_000)...))
	}
	testenv.Must(b, s.Close())
	for b.Loop() {
		reader, err := OpenReader(ctx, s.path, Options{})
		testenv.Must(b, err)
		testenv.Same(b, len(changesIn(b, reader, Query{Service: "service-7"})), 1000)
		testenv.Must(b, reader.Close())
	}
}
