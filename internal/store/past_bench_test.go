package store

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/testenv"
)

// deployEverything replaces each instance with one of the next release.
func deployEverything(before *catalog.Snapshot, release int) *catalog.Snapshot {
	after := before.Clone()
	after.Time = before.Time.Add(time.Hour)
	clear(after.Services)
	var instances []*catalog.Instance
	for _, old := range before.Services {
		for _, i := range old {
			next := *i
			next.Modify += 1_000_000
			next.Create = next.Modify
			next.ID = fmt.Sprint("instance-", next.Create)
			next.Meta = map[string]string{"team": "shop", "version": fmt.Sprint(release)}
			instances = append(instances, &next)
		}
	}
	after.Add(instances...)
	return after
}

// BenchmarkThePast runs whole commands on 100,000 instances that five deploys of everything have changed a million times.
func BenchmarkThePast(b *testing.B) {
	auditor := testenv.Auditor(b)
	s := open(b, tempPath(b), Options{MaxBytes: 2 << 30})
	f := follower{store: s}
	for release, snap := 0, large(100_000, 0); release <= 5; release++ {
		f.see(snap)
		f.commit(b)
		snap = deployEverything(snap, release+1)
	}
	testenv.Must(b, s.Close())
	info, err := os.Stat(s.path)
	testenv.Must(b, err)

	hour := func(n time.Duration) string { return start.Add(n * time.Hour).Format(time.RFC3339) }
	for _, c := range []struct {
		name, want string
		args       []string
	}{
		{"show one service", "20 instances", []string{"show", "service-7", "--at", hour(1)}},
		{"diff of everything", "service-7: 20 replaced, version=1 to version=4", []string{"diff", hour(1), hour(4)}},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				command := exec.Command(auditor, append(c.args, "--state", s.path)...)
				out, err := command.Output()
				if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited || !strings.Contains(string(out), c.want) {
					b.Fatalf("%v: %.500s", err, out)
				}
				b.ReportMetric((command.ProcessState.UserTime() + command.ProcessState.SystemTime()).Seconds(), "cpu-s")
			}
			b.ReportMetric(float64(info.Size()>>20), "file-MiB")
		})
	}
}
