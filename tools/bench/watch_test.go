package bench

import (
	"bufio"
	"context"
	"encoding/json"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

// writer changes instances, and notes how long each write takes to be shown by auditor watch.
type writer struct {
	*cluster
	b  *testing.B
	mu sync.Mutex
	// unseen holds, by instance ID, when each write that has not been shown was made. Each write has its own weight.
	unseen    map[string]map[int]time.Time
	writes    int
	latencies []time.Duration
	shown     int
}

func (c *cluster) newWriter(b *testing.B) *writer {
	return &writer{cluster: c, b: b, unseen: map[string]map[int]time.Time{}}
}

// change reorders an instance's tags, and sets a weight that says which write this is.
func (w *writer) change(n int) {
	node, s := w.Instance(n)
	w.mu.Lock()
	w.writes++
	s.Weights.Passing = w.writes + 1
	if w.unseen[s.ID] == nil {
		w.unseen[s.ID] = map[int]time.Time{}
	}
	w.unseen[s.ID][s.Weights.Passing] = time.Now()
	w.mu.Unlock()
	s.Tags[0], s.Tags[1] = s.Tags[1], s.Tags[0]
	if err := w.agent.Put(node, s); err != nil {
		w.b.Error(err)
	}
}

func (w *writer) changeAny() { w.change(rand.IntN(w.Instances)) }

func (w *writer) changeHealth() {
	node, s := w.Instance(1 + rand.IntN(200)*(w.Instances/200)) // Never the first, which churn removes.
	if err := w.agent.Put(node, nil, consultest.Check(node, s, []string{api.HealthPassing, api.HealthCritical}[rand.IntN(2)])); err != nil {
		w.b.Error(err)
	}
}

// see takes a shown state as covering every write up to it.
func (w *writer) see(c catalog.Change) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, field := range c.Fields {
		if weight, _ := strconv.Atoi(field.After.Text); field.Field == "weights.passing" {
			w.shown++
			for earlier, at := range w.unseen[c.ID] {
				if earlier <= weight {
					w.latencies = append(w.latencies, time.Since(at))
					delete(w.unseen[c.ID], earlier)
				}
			}
		}
	}
}

// settle waits until every write has been shown.
func (w *writer) settle() {
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(10 * time.Millisecond) {
		w.mu.Lock()
		left := w.writes - len(w.latencies)
		w.mu.Unlock()
		if left == 0 {
			return
		}
		if time.Now().After(deadline) {
			w.b.Fatalf("%d writes were never seen", left)
		}
	}
}

// watch starts auditor watch, and returns when it follows the catalog.
func (w *writer) watch() (pid int, peakConnections *atomic.Int64) {
	command := w.command(w.b, "watch", "--format", "json")
	command.Stderr = nil
	out, err := command.StdoutPipe()
	testenv.Must(w.b, err)
	log, err := command.StderrPipe()
	testenv.Must(w.b, err)
	pid, peakConnections = start(w.b, command), new(atomic.Int64)
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if strings.Contains(lines.Text(), "msg=watching") {
			break
		}
	}
	go func() {
		for decoder := json.NewDecoder(out); ; {
			var c catalog.Change
			if decoder.Decode(&c) != nil {
				return
			}
			w.see(c)
		}
	}()
	every(w.b, 50*time.Millisecond, func() { peakConnections.Store(max(peakConnections.Load(), int64(sockets(pid)))) })
	time.Sleep(2 * time.Second)
	return pid, peakConnections
}

// every calls do at a steady rate until it is stopped, or the benchmark ends.
func every(b *testing.B, period time.Duration, do func()) (stop func()) {
	ctx, cancel := context.WithCancel(b.Context())
	var calls sync.WaitGroup
	calls.Go(func() {
		for tick := time.Tick(period); ctx.Err() == nil; {
			select {
			case <-tick:
				calls.Go(do)
			case <-ctx.Done():
			}
		}
	})
	stop = func() { cancel(); calls.Wait() }
	b.Cleanup(stop)
	return stop
}

func sleeping(d time.Duration) func() { return func() { time.Sleep(d) } }

// BenchmarkWatchQuiet times single changes, each to a service that has not changed before.
func BenchmarkWatchQuiet(b *testing.B) {
	eachShape(b, []shape{usual, large}, func(b *testing.B, c *cluster) {
		w := c.newWriter(b)
		w.watch()
		// The pause is what makes the catalog quiet: it lets the sweep's budget fill up again.
		changes, pause := 100_000/c.Services, time.Duration(c.Services)*1500*time.Microsecond
		for _, n := range rand.Perm(c.Services)[:changes] {
			w.change(n)
			w.settle()
			time.Sleep(pause)
		}
		b.ReportMetric(percentile(w.latencies, 50), "p50-ms")
		b.ReportMetric(percentile(w.latencies, 99), "p99-ms")
	})
}

// BenchmarkWatchRewrites counts an instance that is rewritten five times a second for a minute.
func BenchmarkWatchRewrites(b *testing.B) {
	eachShape(b, []shape{usual, large}, func(b *testing.B, c *cluster) {
		w := c.newWriter(b)
		w.watch()
		stop := every(b, 200*time.Millisecond, func() { w.change(c.Services / 2) })
		time.Sleep(time.Minute)
		stop()
		w.settle()
		b.ReportMetric(100*float64(w.shown)/float64(w.writes), "%-counted")
	})
}

// BenchmarkWatchStorm makes 100 random changes a second, first unwatched.
func BenchmarkWatchStorm(b *testing.B) {
	eachShape(b, []shape{usual, large, shapes[2], shapes[3]}, func(b *testing.B, c *cluster) {
		const window = time.Minute
		w := c.newWriter(b)
		stop := every(b, 10*time.Millisecond, w.changeAny)
		time.Sleep(5 * time.Second)
		alone := coreShare(sleeping(window), c.agent.PID())
		stop()

		w.unseen, w.latencies = map[string]map[int]time.Time{}, make([]time.Duration, w.writes)
		pid, connections := w.watch()
		stop = every(b, 10*time.Millisecond, w.changeAny)
		time.Sleep(15 * time.Second) // The first burst.
		w.mu.Lock()
		warmUp := len(w.latencies)
		w.mu.Unlock()
		watched := coreShare(sleeping(window), c.agent.PID(), pid)
		stop()
		w.settle()
		b.ReportMetric(percentile(w.latencies[warmUp:], 99)/1000, "p99-s")
		b.ReportMetric(watched[0]-alone[0], "consul-%core-added")
		b.ReportMetric(watched[1], "own-%core")
		b.ReportMetric(float64(connections.Load()), "connections")
	})
}

// BenchmarkWatchIdle measures a catalog in which only health changes, 20 times a second.
func BenchmarkWatchIdle(b *testing.B) {
	eachShape(b, []shape{usual, large}, func(b *testing.B, c *cluster) {
		const window = 30 * time.Second
		w := c.newWriter(b)
		every(b, 50*time.Millisecond, w.changeHealth)
		time.Sleep(5 * time.Second)
		alone := coreShare(sleeping(window), c.agent.PID())
		pid, _ := w.watch()
		watched := coreShare(sleeping(window), c.agent.PID(), pid)
		b.ReportMetric(watched[0]-alone[0], "consul-%core-added")
		b.ReportMetric(watched[1], "own-%core")
		if w.shown > 0 {
			b.Fatalf("%d changes were shown", w.shown)
		}
	})
}
