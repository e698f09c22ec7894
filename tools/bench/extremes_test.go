package bench

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

// BenchmarkBusyService writes once a second to a service of 20,000 instances. It gives the CPU that Consul takes
// for that alone, and what Consul and the auditor take under serve.
func BenchmarkBusyService(b *testing.B) {
	busy := shape{name: "20k", Shape: consultest.Shape{Instances: 20_000, Services: 1, Nodes: 20_000}}
	packed := shape{name: "20k-on-500-nodes", Shape: consultest.Shape{Instances: 20_000, Services: 1, Nodes: 500}}
	eachShape(b, []shape{busy, packed}, func(b *testing.B, c *cluster) {
		every(b, time.Second, c.newWriter(b).changeAny)
		b.ReportMetric(coreShare(sleeping(10*time.Second), c.agent.PID())[0], "consul-alone-%core")
		pid, url := c.serve(b)
		time.Sleep(20 * time.Second)
		shares := coreShare(sleeping(time.Minute), c.agent.PID(), pid)
		testenv.Same(b, metric(b, url, "auditor_audit_complete"), 1)
		b.ReportMetric(shares[0], "consul-%core")
		b.ReportMetric(shares[1], "own-%core")
	})
}

// BenchmarkHeavyService gives what serve writes for 30 changes to one instance of a service that takes 70 MB.
func BenchmarkHeavyService(b *testing.B) {
	heavy := shape{name: "70MB", Shape: consultest.Shape{Instances: 7000, Services: 1, Nodes: 100, Tags: 400}}
	eachShape(b, []shape{heavy}, func(b *testing.B, c *cluster) {
		pid, _ := c.serve(b)
		time.Sleep(10 * time.Second)
		before := writtenMegabytes(b, pid)
		w := c.newWriter(b)
		for range 30 {
			w.change(0)
			time.Sleep(time.Second)
		}
		lastWrite := time.Now()
		for shown := []byte{}; !bytes.Contains(shown, []byte(`"after":31}`)); time.Sleep(time.Second) {
			if time.Since(lastWrite) > 5*time.Minute {
				b.Fatal("the last write was never recorded")
			}
			shown, _ = c.command(b, "history", "--format", "json").Output()
		}
		b.ReportMetric(time.Since(lastWrite).Seconds(), "recorded-after-s")
		b.ReportMetric(writtenMegabytes(b, pid)-before, "written-MB")
		b.ReportMetric(megabytes(pid, "VmHWM"), "peak-MB")
	})
}

// writtenMegabytes counts what a process has handed to the kernel, for files and sockets alike.
func writtenMegabytes(b *testing.B, pid int) float64 {
	counts, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", pid))
	testenv.Must(b, err)
	_, rest, _ := strings.Cut(string(counts), "wchar:")
	var written float64
	_, err = fmt.Sscan(rest, &written)
	testenv.Must(b, err)
	return written / 1e6
}

// BenchmarkWaivers compares the CPU time of a scan with 10,000 findings, with 5,000 waivers and with none.
// Half of the waivers name a service, and half have a glob.
func BenchmarkWaivers(b *testing.B) {
	many := shape{name: "10k-findings", Shape: consultest.Shape{Instances: 10_000, Services: 10_000, Nodes: 500}}
	eachShape(b, []shape{many}, func(b *testing.B, c *cluster) {
		var waivers strings.Builder
		waivers.WriteString("waivers:\n")
		for n := range 5000 {
			glob := []string{"", "*"}[n%2]
			fmt.Fprintf(&waivers, "  - {rule: tag-drift, service: '%s%s', reason: known}\n", c.ServiceName(n), glob)
		}
		drifted := c.driftedSpec(b)
		seconds := func(config string) float64 {
			scan := c.command(b, "scan", "--no-state", "--spec", drifted, "--config", config, "--fail-on", "never", "--format", "json")
			testenv.Must(b, scan.Run())
			return (scan.ProcessState.UserTime() + scan.ProcessState.SystemTime()).Seconds()
		}
		var with, without []float64
		for range 7 {
			with = append(with, seconds(writeFile(b, "waivers.yaml", waivers.String())))
			without = append(without, seconds(writeFile(b, "none.yaml", "waivers: []")))
		}
		b.ReportMetric(slices.Min(without), "none-cpu-s")
		b.ReportMetric(slices.Min(with)/slices.Min(without), "waivers/none")
	})
}

// BenchmarkSnapshot compares the peak memory of a scan of a very large snapshot with that of a live scan of the same catalog.
func BenchmarkSnapshot(b *testing.B) {
	wide := shape{name: "500MiB", Shape: consultest.Shape{Instances: 100_000, Services: 5000, Nodes: 2500, Tags: 140}}
	eachShape(b, []shape{wide}, func(b *testing.B, c *cluster) {
		file, err := os.Create(filepath.Join(c.dir, "snapshot.json"))
		testenv.Must(b, err)
		defer file.Close()
		show := c.command(b, "show", "--format", "json")
		show.Stdout = file
		testenv.Must(b, show.Run())
		b.ReportMetric(fileMegabytes(b, file.Name()), "file-MB")
		live := peakMemory(b, c.command(b, "scan", "--no-state", "--format", "json"))
		b.ReportMetric(live, "live-MB")
		b.ReportMetric(peakMemory(b, c.command(b, "scan", "--from", file.Name(), "--format", "json"))/live, "from/live")
	})
}

func fileMegabytes(b *testing.B, pattern string) (size float64) {
	paths, err := filepath.Glob(pattern)
	testenv.Must(b, err)
	for _, path := range paths {
		file, err := os.Stat(path)
		testenv.Must(b, err)
		size += float64(file.Size()) / 1e6
	}
	return size
}

// BenchmarkBaseline gives the memory that a baseline of 20,000 findings adds to a clean scan.
func BenchmarkBaseline(b *testing.B) {
	many := shape{name: "20k-findings", Shape: consultest.Shape{Instances: 100_000, Services: 10_000, Nodes: 500}}
	eachShape(b, []shape{many}, func(b *testing.B, c *cluster) {
		scan := []string{"scan", "--no-state", "--fail-on", "never", "--format", "json"}
		report, err := c.command(b, append(scan, "--spec", c.driftedSpec(b, "team: team-", "team: crew-"))...).Output()
		testenv.Must(b, err)
		withBaseline := peakMemory(b, c.command(b, append(scan, "--baseline", writeFile(b, "baseline.json", string(report)))...))
		b.ReportMetric(float64(len(report))/1e6, "file-MB")
		b.ReportMetric(withBaseline-peakMemory(b, c.command(b, scan...)), "added-MB")
	})
}

// BenchmarkFlapping has 5,000 checks change their status every 10 seconds. It gives how much the state file
// grows in the first minute, and in each of the two after it.
func BenchmarkFlapping(b *testing.B) {
	const checks, batch = 5000, 50
	eachShape(b, []shape{usual}, func(b *testing.B, c *cluster) {
		c.serve(b)
		size := func() float64 { return fileMegabytes(b, filepath.Join(c.dir, "auditor", "*.db")) }
		atStart := size()
		var flips atomic.Int64
		every(b, 10*time.Second/(checks/batch), func() {
			first := int(flips.Add(batch)) - batch
			var ops api.TxnOps
			for n := first; n < first+batch; n++ {
				node, s := c.Instance(n % checks)
				check := consultest.Check(node, s, []string{api.HealthCritical, api.HealthPassing}[n/checks%2])
				ops = append(ops, &api.TxnOp{Check: &api.CheckTxnOp{Verb: api.CheckSet, Check: *check}})
			}
			if ok, _, _, err := c.agent.API.Txn().Txn(ops, nil); !ok {
				b.Error("a write failed:", err)
			}
		})
		time.Sleep(time.Minute)
		afterAMinute := size()
		time.Sleep(2 * time.Minute)
		b.ReportMetric(afterAMinute-atStart, "first-minute-MB")
		b.ReportMetric((size()-afterAMinute)/2, "later-MB/minute")
	})
}

// BenchmarkFrozenFollower times a complete scan through a load balancer, of whose three servers one follower is frozen.
func BenchmarkFrozenFollower(b *testing.B) {
	servers := consultest.StartCluster(b, "")
	leader := servers.Leader(b)
	testenv.Must(b, leader.Seed(usual.Shape))
	c := &cluster{addr: consultest.NewProxy(b, servers.Addrs()...).Addr, dir: b.TempDir()}
	// The scan exits with 2 unless it is complete.
	scan := map[string]func(){"scan": c.run(b, "scan", "--no-state", "--fail-on", "never")}
	b.ReportMetric(race(1, scan)["scan"], "healthy-ms")
	servers.FreezeFollower(b)
	b.ReportMetric(race(1, scan)["scan"], "frozen-ms")
	b.ReportMetric(0, "ns/op")
}
