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
	unseen      map[string]map[int]time.Time
	firstWeight int
	writes      int
	latencies   []time.Duration
	shown       int
	// taken counts the writes that Consul has answered.
	taken atomic.Int64
	// moved holds when each instance was last shown to come or go.
	moved map[string]time.Time
}

func (c *cluster) newWriter(b *testing.B) *writer {
	return &writer{cluster: c, b: b, unseen: map[string]map[int]time.Time{}, moved: map[string]time.Time{}}
}

// change reorders an instance's tags, and sets a weight that says which write this is.
func (w *writer) change(n int) {
	node, s := w.Instance(n)
	w.mu.Lock()
	w.writes++
	s.Weights.Passing = w.firstWeight + w.writes + 1
	if w.unseen[s.ID] == nil {
		w.unseen[s.ID] = map[int]time.Time{}
	}
	w.unseen[s.ID][s.Weights.Passing] = time.Now()
	w.mu.Unlock()
	s.Tags[0], s.Tags[1] = s.Tags[1], s.Tags[0]
	if err := w.agent.Put(node, s); err != nil {
		w.b.Error(err)
	}
	w.taken.Add(1)
}

func (w *writer) changeAny() { w.change(rand.IntN(w.Instances)) }

func (w *writer) changeHealth() {
	n := 1 + rand.IntN(200)*(w.Instances/200) // Never the first, which churn removes.
	w.setHealth(n, []string{api.HealthPassing, api.HealthCritical}[rand.IntN(2)])
}

func (w *writer) setHealth(n int, status string) {
	node, s := w.Instance(n)
	if err := w.agent.Put(node, nil, consultest.Check(node, s, status)); err != nil {
		w.b.Error(err)
	}
}

// see takes a shown state as covering every write up to it.
func (w *writer) see(c catalog.Change) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if c.Type == catalog.Registered || c.Type == catalog.Deregistered {
		w.moved[c.ID] = time.Now()
	}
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
func (w *writer) watch(args ...string) (pid int, peakConnections *atomic.Int64) {
	command := w.command(w.b, append([]string{"watch", "--format", "json"}, args...)...)
	command.Stderr = nil
	out, err := command.StdoutPipe()
	testenv.Must(w.b, err)
	log, err := command.StderrPipe()
	testenv.Must(w.b, err)
	pid = start(w.b, command)
	peakConnections = new(atomic.Int64)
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
