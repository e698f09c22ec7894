package bench

import (
	"math/rand/v2"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/wait"
)

// quietPause is what makes a catalog quiet: at the default cap, it lets the budget win back what a search took.
func (c *cluster) quietPause() time.Duration {
	return time.Duration(min(c.Nodes, c.Services)) * 7 * time.Millisecond
}

// BenchmarkWatchQuiet times single changes that nothing hints at, each to a service that has not changed before.
func BenchmarkWatchQuiet(b *testing.B) {
	changes := map[string]int{usual.name: 15, large.name: 5, far.name: 5}
	eachShape(b, []shape{usual, large, far}, func(b *testing.B, c *cluster) {
		w := c.newWriter(b)
		w.watch()
		for at, n := range rand.Perm(c.Services)[:changes[c.name]] {
			if at > 0 {
				time.Sleep(c.quietPause())
			}
			w.change(n)
			w.settle()
		}
		b.ReportMetric(percentile(w.latencies, 50), "p50-ms")
		b.ReportMetric(percentile(w.latencies, 100), "worst-ms")
	})
}

// BenchmarkWatchDeploys replaces the instances of one service after another, one every 2 s.
// Where the old one stops first, nothing hints at the first step of a service's deploy.
func BenchmarkWatchDeploys(b *testing.B) {
	startFirst := shape{name: "start-first", Shape: usual.Shape}
	stopFirst := shape{name: "stop-first", Shape: usual.Shape}
	eachShape(b, []shape{startFirst, stopFirst}, func(b *testing.B, c *cluster) {
		const services, stepTime = 3, 2 * time.Second
		proxy := c.throughProxy(b)
		w := c.newWriter(b)
		w.watch()
		written := map[string]time.Time{}
		note := func(id string) { written[id] = time.Now() }
		reportLoad(b, proxy, func() {
			for deploy := range services {
				service := (2*deploy + 1) * c.Services / (2 * services) // These are spread over the nodes.
				for n := service; n < c.Instances; n += c.Services {
					testenv.Must(b, c.agent.DeployStep(c.Shape, n, c.name == stopFirst.name, stepTime/3, note))
				}
			}
		})
		time.Sleep(stepTime)
		w.mu.Lock()
		defer w.mu.Unlock()
		var delays []time.Duration
		for id, at := range written {
			if w.moved[id].IsZero() {
				b.Fatalf("the change to %s was not seen", id)
			}
			delays = append(delays, w.moved[id].Sub(at))
		}
		b.ReportMetric(percentile(delays, 100), "worst-ms")
	})
}

// BenchmarkWatchRewrites counts an instance that is rewritten five times a second for 40 seconds.
func BenchmarkWatchRewrites(b *testing.B) {
	eachShape(b, []shape{usual, large}, func(b *testing.B, c *cluster) {
		proxy := c.throughProxy(b)
		w := c.newWriter(b)
		w.watch()
		w.change(c.Services / 2)
		w.settle() // From here on it is known to change.
		stop := every(b, 200*time.Millisecond, func() { w.change(c.Services / 2) })
		reportLoad(b, proxy, sleeping(40*time.Second))
		stop()
		w.settle()
		b.ReportMetric(100*float64(w.shown)/float64(w.writes), "%-counted")
	})
}

// BenchmarkWatchStorm makes 100 random changes a second.
func BenchmarkWatchStorm(b *testing.B) {
	eachShape(b, []shape{usual, large, oneNode}, func(b *testing.B, c *cluster) { c.storm(b) })
}

// BenchmarkWatchStormUncapped is the same with no cap on the rate.
func BenchmarkWatchStormUncapped(b *testing.B) {
	eachShape(b, []shape{usual, large}, func(b *testing.B, c *cluster) { c.storm(b, "--max-rate", "0") })
}

func (c *cluster) storm(b *testing.B, args ...string) {
	stop := every(b, 10*time.Millisecond, c.newWriter(b).changeAny)
	alone := coreShare(sleeping(8*time.Second), c.agent.PID())
	stop()

	proxy := c.throughProxy(b)
	w := c.newWriter(b)
	w.firstWeight = 10_000 // Above those of the writes so far.
	pid, connections := w.watch(args...)
	stop = every(b, 10*time.Millisecond, w.changeAny)
	time.Sleep(12 * time.Second) // The burst.
	w.mu.Lock()
	warmUp := len(w.latencies)
	w.mu.Unlock()
	var watched []float64
	const window = 25 * time.Second
	w.taken.Store(0)
	reportLoad(b, proxy, func() { watched = coreShare(sleeping(window), c.agent.PID(), pid) })
	// Below 100, Consul did not keep up with the writes, and their wait is part of the delay.
	b.ReportMetric(float64(w.taken.Load())/window.Seconds(), "writes/s")
	stop()
	w.settle()
	b.ReportMetric(percentile(w.latencies[warmUp:], 99)/1000, "p99-s")
	b.ReportMetric(watched[0]-alone[0], "consul-%core-added")
	b.ReportMetric(watched[1], "own-%core")
	b.ReportMetric(float64(connections.Load()), "connections")
}

// BenchmarkHealth times a check's change of status until it is in the view, among 20 such changes a second.
// It follows the catalog in its own process.
func BenchmarkHealth(b *testing.B) {
	eachShape(b, []shape{usual, large}, func(b *testing.B, c *cluster) {
		w := c.newWriter(b)
		every(b, 50*time.Millisecond, w.changeHealth)
		proxy := c.throughProxy(b)
		client, err := scan.New(scan.Config{Address: c.addr, MaxRate: 100})
		testenv.Must(b, err)
		view := client.NewView(scan.Scope{})
		testenv.Must(b, view.Refresh(b.Context()))
		defer wait.Background(b.Context(), view.Follow)()

		node, s := c.Instance(0)
		scope := catalog.Scope{Datacenter: "dc1", Partition: catalog.Default, Namespace: catalog.Default}
		health := func() catalog.Health {
			return view.Snapshot().Find(catalog.ServiceKey{Scope: scope, Name: s.Service}, node, s.ID).Health()
		}
		var delays []time.Duration
		reportLoad(b, proxy, func() {
			for n := range 16 {
				status := []catalog.Health{catalog.Critical, catalog.Passing}[n%2]
				time.Sleep(rand.N(time.Second))
				written := time.Now()
				w.setHealth(0, string(status))
				testenv.Eventually(b, "the change is in the view", func() bool { return health() == status })
				delays = append(delays, time.Since(written))
			}
		})
		b.ReportMetric(percentile(delays, 50), "p50-ms")
		b.ReportMetric(percentile(delays, 100), "worst-ms")
	})
}
