package store

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/testkit/testenv"
)

// bulky gives instances of about 40 kB, each at the version in the list. Version 0 is one that is not registered.
func bulky(after time.Duration, versions []uint64) *catalog.Snapshot {
	var instances []*catalog.Instance
	for n, version := range versions {
		if version > 0 {
			instances = append(instances, instance("web", fmt.Sprint("web-", n), version, fmt.Sprint("version-", version), strings.Repeat("x ", 20_000)))
		}
	}
	return catalogAfter(after, instances...)
}

func allAtVersion1(instances int) []uint64 { return slices.Repeat([]uint64{1}, instances) }

// A service grows past the limit, shrinks, goes and returns.
func TestLargeServicesAreKeptAsSmallOnesAre(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		s := open(t, tempPath(t), Options{})
		defer s.Close()
		var seen []*catalog.Snapshot
		for step := range 4 {
			versions := rapid.SliceOfN(rapid.Uint64Range(0, 2), 0, 12).Draw(r, "versions")
			seen = append(seen, bulky(time.Duration(step)*time.Minute, versions))
			scan(r, s, seen[step], masker(s))
			testenv.Same(r, len(scan(r, s, seen[step], masker(s))), 0)
		}
		for _, truth := range seen {
			testenv.Same(r, contents(catalogAt(r, s, truth.Time.Sub(start), "web").Snapshot, "web"), contents(truth, "web"))
		}
		services, err := s.Services(ctx)
		testenv.Must(r, err)
		for _, service := range services {
			testenv.Same(r, service.Instances, len(seen[3].Services[service.ServiceKey]))
		}
	})
}

func TestAChangeToALargeServiceWritesOnlyItsInstance(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	versions := allAtVersion1(100)
	scan(t, s, bulky(0, versions), masker(s))
	s = reopen(t, s)
	versions[50] = 2
	scan(t, s, bulky(time.Minute, versions), masker(s))
	log, err := os.Stat(s.path + "-wal")
	testenv.Must(t, err)
	if log.Size() > 400_000 {
		t.Errorf("a change to 40 kB of 4 MB wrote %d bytes", log.Size())
	}
}

func TestANewSecretIsMaskedInALargeService(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	snap := bulky(0, allAtVersion1(10))
	scan(t, s, snap, masker(s))
	knowing := secret.New(s.Key(), nil, []secret.Field{{Owner: "web", Path: "tags"}})
	testenv.Must(t, s.Commit(ctx, Run{Time: start.Add(time.Minute), Masker: knowing}))
	testenv.Same(t, rowsIn(t, s, "instances"), 10)
	testenv.Same(t, rowsIn(t, s, "instances WHERE instr(body, 'version-1')"), 0)
	testenv.Same(t, len(scan(t, s, bulky(2*time.Minute, allAtVersion1(10)), knowing)), 0)
}
