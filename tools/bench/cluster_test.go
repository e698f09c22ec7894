package bench

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

type shape struct {
	name string
	consultest.Shape
	// delay is added to each round trip.
	delay time.Duration
}

var (
	small   = shape{name: "small", Shape: consultest.Shape{Instances: 100, Services: 20, Nodes: 10}}
	usual   = shape{name: "10k", Shape: consultest.Shape{Instances: 10_000, Services: 1000, Nodes: 500}}
	large   = shape{name: "100k", Shape: consultest.Shape{Instances: 100_000, Services: 5000, Nodes: 2500}}
	oneNode = shape{name: "one-node", Shape: consultest.Shape{Instances: 10_000, Services: 1000, Nodes: 1}}
	far     = shape{name: "80ms-away", Shape: usual.Shape, delay: 80 * time.Millisecond}
)

// cluster is a Consul with default limits that holds a shape, and a spec for it.
type cluster struct {
	shape
	agent     *consultest.Agent
	addr      string
	dir, spec string
}

func eachShape(b *testing.B, shapes []shape, run func(*testing.B, *cluster)) {
	for _, s := range shapes {
		b.Run(s.name, func(b *testing.B) {
			c := &cluster{shape: s, agent: consultest.Start(b, consultest.Options{}), dir: b.TempDir()}
			c.addr = c.agent.Addr
			c.spec = filepath.Join(c.dir, "services.yaml")
			var spec bytes.Buffer
			s.WriteSpec(&spec)
			testenv.Must(b, os.WriteFile(c.spec, spec.Bytes(), 0o600))
			testenv.Must(b, c.agent.Seed(s.Shape))
			if s.delay > 0 {
				c.throughProxy(b).Set(consultest.Delay(s.delay))
			}
			run(b, c)
			b.ReportMetric(0, "ns/op")
		})
	}
}

// throughProxy has further commands reach Consul through a proxy, which counts their requests.
func (c *cluster) throughProxy(b *testing.B) *consultest.Proxy {
	proxy := consultest.NewProxy(b, c.addr)
	c.addr = proxy.Addr
	return proxy
}

// reportLoad reports the requests that pass the proxy while wait runs.
func reportLoad(b *testing.B, proxy *consultest.Proxy, wait func()) {
	proxy.Requests.Store(0)
	proxy.ToLeader.Store(0)
	started := time.Now()
	wait()
	requests := float64(proxy.Requests.Load())
	b.ReportMetric(requests/time.Since(started).Seconds(), "requests/s")
	b.ReportMetric(100*float64(proxy.ToLeader.Load())/requests, "%-to-leader")
}

// driftedSpec writes a spec from which every service has drifted, in its tags and by further pairs of old and new text.
func (c *cluster) driftedSpec(b *testing.B, replacements ...string) string {
	spec, err := os.ReadFile(c.spec)
	testenv.Must(b, err)
	drifted := filepath.Join(c.dir, "drifted.yaml")
	text := strings.NewReplacer(append(replacements, "[http,", "[https,")...).Replace(string(spec))
	testenv.Must(b, os.WriteFile(drifted, []byte(text), 0o600))
	return drifted
}

func (c *cluster) command(b *testing.B, args ...string) *exec.Cmd {
	command := exec.Command(testenv.Auditor(b), args...)
	command.Env = []string{"CONSUL_HTTP_ADDR=" + c.addr, "XDG_STATE_HOME=" + c.dir}
	command.Stderr = os.Stderr
	return command
}

// run gives a function that runs the auditor, which must exit with 0.
func (c *cluster) run(b *testing.B, args ...string) func() {
	testenv.Auditor(b)
	return func() { testenv.Must(b, c.command(b, args...).Run()) }
}

// start runs a process until the benchmark ends.
func start(b *testing.B, command *exec.Cmd) (pid int) {
	testenv.Must(b, command.Start())
	b.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	return command.Process.Pid
}

// race times the contenders in turn, several times over, and gives each one's median in milliseconds.
func race(rounds int, contenders map[string]func()) map[string]float64 {
	times := map[string][]time.Duration{}
	names := slices.Collect(maps.Keys(contenders))
	for round := -1; round < rounds; round++ {
		// A small map's own order only rotates, so one contender would always follow the heaviest.
		rand.Shuffle(len(names), func(a, b int) { names[a], names[b] = names[b], names[a] })
		for _, name := range names {
			started := time.Now()
			contenders[name]()
			if round >= 0 {
				times[name] = append(times[name], time.Since(started))
			}
		}
	}
	medians := map[string]float64{}
	for name, all := range times {
		medians[name] = percentile(all, 50)
	}
	return medians
}

// roundsFor gives a race enough rounds to show a small difference, as far as the size of the catalog allows.
func roundsFor(instances int) int {
	if instances > usual.Instances {
		return 7
	}
	return 41
}

func percentile(times []time.Duration, p int) (milliseconds float64) {
	slices.Sort(times)
	return times[min(len(times)-1, len(times)*p/100)].Seconds() * 1000
}

// megabytes reads a line of a process's status, such as VmRSS.
func megabytes(pid int, field string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), field+":")
	var kilobytes float64
	_, _ = fmt.Sscan(rest, &kilobytes)
	return kilobytes * 1024 / 1e6
}

// peakMemory polls, because the usage that wait gives includes the memory of the process that forked.
func peakMemory(b *testing.B, command *exec.Cmd) (peak float64) {
	testenv.Must(b, command.Start())
	done := make(chan error)
	go func() { done <- command.Wait() }()
	for {
		select {
		case err := <-done:
			testenv.Must(b, err)
			return peak
		case <-time.After(time.Millisecond):
			peak = max(peak, megabytes(command.Process.Pid, "VmHWM"))
		}
	}
}

// coreShare gives the percentage of a core that each process uses while wait runs.
func coreShare(wait func(), pids ...int) []float64 {
	ticks := func(pid int) float64 {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		fields := append(strings.Fields(string(stat)), make([]string, 15)...)
		user, _ := strconv.ParseFloat(fields[13], 64)
		system, _ := strconv.ParseFloat(fields[14], 64)
		return user + system
	}
	shares := make([]float64, len(pids))
	started := time.Now()
	for at, pid := range pids {
		shares[at] = ticks(pid)
	}
	wait()
	for at, pid := range pids {
		shares[at] = (ticks(pid) - shares[at]) / time.Since(started).Seconds()
	}
	return shares
}

func sockets(pid int) (n int) {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, "socket:") {
			n++
		}
	}
	return n
}
