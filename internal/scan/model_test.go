package scan_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/scan"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

// model makes random writes, and counts them by instance.
type model struct {
	t                *testing.T
	agent            *consultest.Agent
	random           *rand.Rand
	nodes            int
	writes, removals map[string]int
}

const modelIDs = 12

var modelNames = []string{"web", "Web", "db", "a/b c", "cache", "queue", "mail", "auth"}

// newModel is for a catalog that is swept by node with 3 nodes, and by service with 12.
func newModel(t *testing.T, agent *consultest.Agent, seed uint64, nodes int) *model {
	random := rand.New(rand.NewPCG(seed, 2027))
	return &model{t: t, agent: agent, random: random, nodes: nodes, writes: map[string]int{}, removals: map[string]int{}}
}

// step repeats a write that fails, as one may while a leader is elected. Repeating it changes nothing more.
func (m *model) step() {
	node := fmt.Sprint("n", m.random.IntN(m.nodes))
	n := m.random.IntN(modelIDs)
	s := &api.AgentService{ID: fmt.Sprint("id-", n), Service: modelNames[n%len(modelNames)], Tags: []string{"a", "b", "c"}}
	switch roll := m.random.IntN(100); {
	case roll < 60:
		m.random.Shuffle(len(s.Tags), func(i, j int) { s.Tags[i], s.Tags[j] = s.Tags[j], s.Tags[i] })
		check := consultest.Check(node, s, []string{"passing", "warning", "critical"}[m.random.IntN(3)])
		testenv.Succeeds(m.t, func() error { return m.agent.Put(node, s, check) })
		m.writes[node+s.ID]++
	case roll < 97:
		testenv.Succeeds(m.t, func() error { return m.agent.Delete(node, s.ID) })
		m.removals[node+s.ID]++
	default:
		testenv.Succeeds(m.t, func() error { return m.agent.Delete(node, "") })
		for n := range modelIDs {
			m.removals[fmt.Sprint(node, "id-", n)]++
		}
	}
	time.Sleep(time.Duration(m.random.IntN(40)) * time.Millisecond)
}

func (m *model) steps(count int) {
	for range count {
		m.step()
	}
}

// check waits until the view equals a fresh read. It must not have counted more of any instance's events than there were.
func (m *model) check(f *followed) {
	m.t.Helper()
	var diff string
	defer func() { m.t.Log(diff) }()
	client := newClient(m.t, scan.Config{Address: m.agent.Addr})
	testenv.Eventually(m.t, "the view equals a fresh read", func() bool {
		truth, err := client.Snapshot(m.t.Context(), scan.Scope{})
		testenv.Must(m.t, err)
		view := f.Snapshot()
		diff = cmp.Diff(truth.Services, view.Services) + cmp.Diff(truth.Nodes, view.Nodes)
		return diff == "" && view.Coverage.Sites[0].Visibility == catalog.Full
	})
	if len(f.events()) < 50 {
		m.t.Errorf("only %d events were seen", len(f.events()))
	}
	for _, c := range f.seen {
		if !strings.HasPrefix(c.ID, "id-") {
			continue
		}
		key := c.Node + c.ID
		if c.Type != catalog.Deregistered {
			m.writes[key]--
		}
		if c.Type == catalog.Deregistered || c.Type == catalog.Recreated {
			m.removals[key]--
		}
		if m.writes[key] < 0 || m.removals[key] < 0 {
			m.t.Fatalf("more was seen than happened: %+v", c)
		}
	}
}

// replay applies the changes to a catalog that had no instance of the model. Each must follow from the one before.
func replay(t *testing.T, changes []catalog.Change) (indexes map[catalog.InstanceKey]uint64) {
	t.Helper()
	indexes = map[catalog.InstanceKey]uint64{}
	newest := map[catalog.InstanceKey]uint64{}
	for _, c := range changes {
		if c.Type == catalog.Gap {
			t.Fatalf("a false gap: %s", c.Why)
		}
		if !strings.HasPrefix(c.ID, "id-") {
			continue
		}
		key := c.InstanceKey()
		_, held := indexes[key]
		if held == (c.Type == catalog.Registered) || c.Type != catalog.Deregistered && c.Index <= newest[key] {
			t.Fatalf("this does not follow from index %d: %+v", newest[key], c)
		}
		newest[key] = c.Index
		indexes[key] = c.Index
		if c.Type == catalog.Deregistered {
			delete(indexes, key)
		}
	}
	return indexes
}

func TestModelWhileTheWayToConsulBreaks(t *testing.T) {
	t.Parallel()
	for seed, nodes := range []int{3, 12} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			t.Parallel()
			agent := consultest.Start(t, consultest.Options{})
			proxy := consultest.NewProxy(t, agent.Addr)
			f := follow(t, scan.Config{Address: proxy.Addr, MaxRate: 100})
			m := newModel(t, agent, uint64(seed), nodes)
			faults := []consultest.Fault{
				consultest.Status(500), consultest.Cut, consultest.Truncate, consultest.Index(0), consultest.Stale, consultest.Status(429),
			}
			for _, fault := range faults {
				m.steps(50)
				proxy.Break(fault)
				m.steps(10)
				proxy.Break(nil)
			}
			m.check(f)
		})
	}
}

func TestModelOnThreeServersBehindALoadBalancer(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	for name, c := range map[string]struct {
		hcl   string
		nodes int
	}{"by default": {"", 12}, "with discovery_max_stale": {`discovery_max_stale = "10s"`, 1}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := consultest.StartCluster(t, c.hcl)
			proxy := consultest.NewProxy(t, cluster.Addrs()...)
			var reads fullReads
			f := follow(t, scan.Config{Address: proxy.Addr, MaxRate: 100, OnFullRead: reads.add})
			m := newModel(t, cluster.Servers[0], 7, c.nodes)
			m.steps(100)
			cluster.Depose(t)
			m.steps(100)
			cluster.Lag(t, 700*time.Millisecond)
			m.steps(300)
			m.check(f)

			want := map[catalog.InstanceKey]uint64{}
			for _, instances := range f.Snapshot().Services {
				for _, i := range instances {
					if strings.HasPrefix(i.ID, "id-") {
						want[i.Key()] = i.Modify
					}
				}
			}
			equal(t, "the instances that the changes add up to", replay(t, f.seen), want)
			equal(t, "full reads", reads.list(), []scan.Reason{scan.ForAudit})
			atMost(t, "connections", proxy.PeakConnections.Load(), 32)
			t.Logf("%d of %d requests needed the leader", proxy.ToLeader.Load(), proxy.Requests.Load())
		})
	}
}

func TestScansAndRestoresWithALaggingFollower(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	cluster := consultest.StartCluster(t, "")
	writer := cluster.Servers[0]
	shape := consultest.Shape{Instances: 60, Services: 10, Nodes: 6}
	testenv.Must(t, writer.Seed(shape))
	cluster.Lag(t, 700*time.Millisecond)
	config := scan.Config{Address: consultest.NewProxy(t, cluster.Addrs()...).Addr}

	t.Log("each scan holds the writes that came just before it")
	before := read(t, config, scan.Scope{})
	for round := range 3 {
		for n := range shape.Instances {
			node, s := shape.Instance(n)
			s.Port = round + 2
			writer.Register(t, node, s)
		}
		after := read(t, config, scan.Scope{})
		changes := catalog.ReplaceBreaksWithGaps(before.Coverage.Sites, after, catalog.Diff(before, after, configentry.Compare))
		rewrites := 0
		for _, c := range changes {
			if c.Type == catalog.Gap {
				t.Fatalf("a false gap: %s", c.Why)
			}
			if strings.HasPrefix(c.Service, "service-") {
				rewrites++
			}
		}
		equal(t, "rewrites", rewrites, shape.Instances)
		before = after
	}

	const later = 20
	eachLater := func(write func(name string)) {
		for n := range later {
			write(fmt.Sprint("later-", n))
		}
	}
	register := func(name string) { writer.Register(t, "node-0001", &api.AgentService{Service: name}) }
	services := func(f *followed, count int) {
		testenv.Eventually(t, fmt.Sprint("there are ", count, " services"), func() bool { return len(f.Snapshot().Services) == count })
	}
	t.Log("a mass removal is one")
	eachLater(register)
	f := follow(t, config)
	eachLater(func(name string) { writer.Deregister(t, "node-0001", name) })
	services(f, shape.Services+1)
	equal(t, "removals", f.count(catalog.Deregistered), later)
	equal(t, "gaps", f.count(catalog.Gap), 0)

	t.Log("a restore is none")
	saved := writer.Save(t)
	eachLater(register)
	services(f, shape.Services+1+later)
	writer.Restore(t, saved)
	services(f, shape.Services+1)
	register("last")
	services(f, shape.Services+2)
	equal(t, "removals", f.count(catalog.Deregistered), later)
	equal(t, "registrations", f.count(catalog.Registered), later+1)
	equal(t, "gaps", f.count(catalog.Gap), 1)
}
