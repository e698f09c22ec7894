package rules_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/workload"
)

// simCase is something that happens to a cluster, and the verdict on it.
type simCase struct {
	name, want string
	play       func(*simCluster)
}

func runSimCases(t *testing.T, watched bool, cases []simCase) {
	for _, tc := range cases {
		t.Run(tc.name, func(t *testing.T) {
			c := newSimCluster()
			c.agent("a1", catalog.Passing)
			if watched {
				c.watch()
			}
			tc.play(c)
			audittest.WantVerdict(t, c.audit(), tc.want)
		})
	}
}

func simJobSpec(service string, transient bool) *spec.Set {
	return &spec.Set{Services: []*spec.Service{{
		Origin: spec.NomadFile, Name: spec.Literal(service), Count: spec.Range{Max: spec.Unbounded}, Job: &spec.Job{Name: service, Transient: transient},
	}}}
}

func TestFlappingAndItsTwins(t *testing.T) {
	const s = time.Second
	web, api := simInstance("a1", "web", "web-1"), simInstance("a1", "api", "api-1")
	synced := func(name string) catalog.Instance {
		return simMeta(simInstance("k8s-sync", name, name), "external-source", "kubernetes", "external-k8s-ns", "shop")
	}
	runSimCases(t, true, []simCase{
		{"three returns", "flapping web [info]", func(c *simCluster) { c.flap(3, 2*s, 0, web) }},
		{"six returns", "flapping web", func(c *simCluster) { c.flap(6, 2*s, 0, web) }},
		{"quiet for four periods", "", func(c *simCluster) { c.flap(6, 30*s, 0, web); c.wait(121 * s) }},
		{"three restarts of the agent and four of the service", "flapping web [info]", func(c *simCluster) {
			for range 3 {
				c.put(web)
				c.wait(20 * s)
				delete(c.nodes, "a1")
				c.remove(web)
				c.agent("a1", catalog.Passing)
			}
			c.flap(4, 20*s, s, web)
		}},
		{"a graceful shutdown that fails its check", "flapping web [info]", func(c *simCluster) {
			for range 4 {
				c.put(web)
				c.wait(100 * s)
				c.setHealth(catalog.Critical, web)
				c.wait(5 * s)
				c.remove(web)
			}
			c.Settings.Rules = map[string]audit.RuleSettings{"check-flapping": {Off: true}}
		}},
		{"an override of the threshold", "flapping api", func(c *simCluster) {
			c.Settings.Overrides = []audit.Override{{Selector: finding.Selector{Rule: "flapping", Service: "w*"}, RuleSettings: audit.RuleSettings{Threshold: 10}}}
			c.flap(9, s, s, web)
			c.flap(6, s, s, api)
		}},
		{"an override that turns a rule on", "flapping web", func(c *simCluster) {
			c.Settings.Rules = map[string]audit.RuleSettings{"flapping": {Off: true}}
			c.Settings.Overrides = []audit.Override{{Selector: finding.Selector{Rule: "flapping", Service: "web"}, RuleSettings: audit.RuleSettings{Severity: finding.Error}}}
			c.flap(6, s, s, web)
			c.flap(6, s, s, api)
		}},
		{"two returns and a removal", "", func(c *simCluster) { c.flap(2, 2*s, 0, web); c.remove(web) }},
		{"spread over more than the window", "", func(c *simCluster) { c.flap(6, 31*time.Minute, 0, web) }},
		{"over for an hour", "", func(c *simCluster) { c.flap(5, s, 0, web); c.wait(time.Hour) }},
		{"a higher threshold", "", func(c *simCluster) {
			c.Settings.Rules = map[string]audit.RuleSettings{"flapping": {Threshold: 5}}
			c.flap(4, s, 0, web)
		}},
		{"scheduled work with one ID", "", func(c *simCluster) { c.flap(5, 20*s, 280*s, web) }},
		{"a batch job", "", func(c *simCluster) { c.Specs = simJobSpec("web", true); c.flap(5, s, s, web) }},
		{"a batch job that live Nomad knows", "", func(c *simCluster) {
			simAllocations(false, map[int]workload.Replica{1: {Job: &spec.Job{Transient: true}}})(c)
			c.flap(5, s, s, simNomadTask("a1", "web", 1))
		}},
		{"one synced pod that keeps losing readiness", "flapping web [info]", func(c *simCluster) {
			c.flap(3, 20*s, s, simMeta(simInstance("k8s-sync", "web", "web"), "external-source", "kubernetes", "external-k8s-ns", "shop"))
		}},
		{"a run of a periodic job", "", func(c *simCluster) { c.flap(5, s, s, simNomadTask("a1", "report-periodic-1798860000", 1)) }},
		{"a node in maintenance", "", func(c *simCluster) {
			c.agent("a1", catalog.Passing, catalog.Check{ID: "_node_maintenance", Status: catalog.Critical})
			c.flap(5, s, s, web)
			c.agent("a1", catalog.Passing)
			c.wait(s)
		}},
		{"a stale server hides it and shows it again", "", func(c *simCluster) {
			c.put(web)
			for range 4 {
				untouched := c.instances[web.Key()]
				c.remove(web)
				c.instances[web.Key()] = untouched
				c.wait(s)
			}
		}},
		{"with its sidecar", "flapping web", func(c *simCluster) { c.flap(6, s, s, web, simSidecar(web)) }},
		{"on two nodes", "flapping web", func(c *simCluster) { c.flap(6, s, s, web, simInstance("n2", "web", "web-2")) }},
		{"two services in step", "flapping node a1", func(c *simCluster) { c.flap(6, s, s, web, api) }},
		{"two services by themselves", "flapping api; flapping web", func(c *simCluster) { c.flap(6, s, s, web); c.flap(6, s, s, api) }},
		{"critical before each removal", "flapping web (a restart loop)", func(c *simCluster) { c.flap(3, 70*s, s, simCritical(web)) }},
		{"a steady timer is not anti-entropy", "flapping web", func(c *simCluster) { c.flap(6, 80*s, 10*s, web) }},
		{"a task that restarts about every 30 s", "flapping web (a restart loop)", func(c *simCluster) {
			c.flap(6, 15*s, 15*s, simNomadTask("a1", "web", 1))
		}},
		{"two allocations that displace each other", "flapping node a1 (two Nomad clients on one Consul agent)", func(c *simCluster) {
			c.swap(2*s, 0, simNomadTask("a1", "web", 1), simNomadTask("a1", "web", 2))
		}},
		{"two allocations that restart in turn", "flapping web (a restart loop)", func(c *simCluster) {
			c.swap(10*s, s, simNomadTask("a1", "web", 1), simNomadTask("a1", "web", 2))
		}},
		{"a task and its prestart task", "flapping node a1 (a restart loop)", func(c *simCluster) {
			c.swap(2*s, 0, simNomadTask("a1", "setup", 1), simNomadTask("a1", "web", 1))
		}},
		{"two writers on a node without an agent", "flapping node n1 (two writers with one node name)", func(c *simCluster) {
			c.swap(2*s, 0, simInstance("n1", "web", "web"), simInstance("n1", "api", "api"))
		}},
		{"a node that is new at each scan", "flapping node a1 (a node that keeps leaving the catalog)", func(c *simCluster) {
			for n := range uint64(5) {
				c.scan()
				c.remove(web, api)
				c.nodes["a1"] = catalog.Node{Indexes: catalog.Indexes{Create: 100 + n, Modify: 100 + n}}
				c.put(web, api)
				c.wait(time.Minute)
			}
			c.scan()
		}},
		{"two catalog syncs", "flapping node k8s-sync (two catalog syncs on one node name)", func(c *simCluster) {
			c.flap(3, 30*s, s, synced("web"), synced("api"))
		}},
		{"a node that is rewritten at each removal", "flapping node a1 (two agents with one node ID)", func(c *simCluster) {
			for n := range uint64(4) {
				c.put(web)
				c.wait(40 * s)
				node := c.nodes["a1"]
				node.Modify = 100 + n
				c.nodes["a1"] = node
				c.remove(web)
				c.wait(20 * s)
			}
		}},
		{"a node whose address alternates", "flapping node a1 (two agents with one node name)", func(c *simCluster) {
			for n := range uint64(3) {
				node := c.nodes["a1"]
				node.Address, node.Modify = fmt.Sprint("10.0.0.", n%2), 100+n
				c.nodes["a1"] = node
				c.wait(20 * s)
				c.flap(1, 20*s, 0, web)
			}
		}},
		{"a node that comes and goes", "flapping node a1 (a node that keeps leaving the catalog)", func(c *simCluster) {
			for range 7 {
				c.agent("a1", catalog.Passing)
				c.put(web, api)
				c.wait(10 * s)
				delete(c.nodes, "a1")
				c.remove(web, api)
			}
		}},
		{"a node whose renames are mostly too brief to see", "flapping node a1 (two agents with one node ID)", func(c *simCluster) {
			node := c.nodes["a1"]
			for _, name := range []string{"twin", "a1"} {
				node.Modify++
				c.nodes = map[string]catalog.Node{name: node}
				c.wait(time.Minute)
			}
			c.flap(3, 40*s, 20*s, web)
		}},
		{"a node renamed and renamed back", "", func(c *simCluster) {
			for n, name := range []string{"old", "new", "old"} {
				c.nodes = map[string]catalog.Node{name: {ID: "one", Indexes: catalog.Indexes{Create: 1, Modify: uint64(n + 1)}}}
				c.wait(time.Minute)
			}
		}},
	})
}

// replayRecording shows a recording to a watcher that looks again only after a lag, and so misses what is briefer.
func replayRecording(t *testing.T, c *simCluster, name string, lag time.Duration, meta map[string]string, others ...catalog.Instance) {
	data, err := os.ReadFile("testdata/churn/" + name + ".jsonl")
	if err != nil {
		t.Fatal(err)
	}
	type frame struct {
		T         float64
		Node      catalog.Node
		Instances []catalog.Instance
	}
	var frames []frame
	for line := range bytes.Lines(data) {
		frames = append(frames, frame{})
		if err := json.Unmarshal(line, &frames[len(frames)-1]); err != nil {
			t.Fatal(err)
		}
	}
	start := c.Now
	for n, f := range frames {
		if n+1 < len(frames) && frames[n+1].T-f.T < lag.Seconds() {
			continue
		}
		f.Node.Checks = []catalog.Check{{ID: catalog.AgentCheckID, Status: catalog.Passing}}
		c.nodes = map[string]catalog.Node{f.Node.Name: f.Node}
		clear(c.instances)
		for _, i := range slices.Concat(f.Instances, others) {
			i.Node, i.Meta = f.Node.Name, meta
			c.instances[i.Key()] = i
		}
		if c.Snapshot == nil {
			c.watch()
		}
		c.wait(start.Add(time.Duration(f.T * float64(time.Second))).Sub(c.Now))
	}
}

func TestEachRecordedChurnIsOneFindingWithItsCause(t *testing.T) {
	const slow = 100 * time.Millisecond
	clients := []catalog.Instance{simNomadClient("", 1), simNomadClient("", 2)}
	for _, tc := range []struct {
		recording string
		lag       time.Duration
		meta      map[string]string
		others    []catalog.Instance
		want      string
		count     int
		period    string
	}{
		// Timing alone is no sign of a fault, and these recordings end before the sixth return.
		{"anti-entropy", 0, nil, nil, "flapping ghost [info]", 5, "in 6m, about every 85s"},
		{"crash-loop", 0, nil, clients[:1], "flapping crash-task [info]", 4, "about every 7s"},
		{"two-nomad-clients", slow, nil, nil, "flapping node shared [info]", 5, "about every 30s"},

		{"anti-entropy", 0, map[string]string{"external-source": "terraform"}, nil, "doomed-registration ghost (anti-entropy against a catalog writer)", 5, "about every 85s"},
		{"one-name-and-id", 0, nil, nil, "flapping node twin3 (two agents with one node name)", 4, "4 times in 5m, about every 102s"},
		{"one-name-and-id", slow, nil, nil, "flapping node twin3 (two agents with one node name)", 4, "about every 102s"},
		{"one-id-two-names", 0, nil, nil, "flapping node twin2a (two agents with one node ID)", 8, `"twin2a" and "twin2b"`},
		{"two-nomad-clients", 0, nil, nil, "flapping node shared (two Nomad clients on one Consul agent)", 5, "about every 30s"},
		{"two-nomad-clients", 0, nil, clients, "shared-nomad-agent node shared (two Nomad clients on one Consul agent)", 5, "about every 30s"},
	} {
		t.Run(fmt.Sprint(tc.recording, " ", tc.lag), func(t *testing.T) {
			c := newSimCluster()
			replayRecording(t, c, tc.recording, tc.lag, tc.meta, tc.others...)
			f := audittest.WantVerdict(t, c.audit(), tc.want)
			audittest.WantCountAndWords(t, f, tc.count, "at least", tc.period)
		})
	}
}

func TestFlappingKeepsItsIDAsServicesDropOut(t *testing.T) {
	c := newSimCluster()
	c.watch()
	web, api := simInstance("n1", "web", "web"), simInstance("n1", "api", "api")
	c.flap(6, time.Second, 0, web, api)
	first := audittest.WantVerdict(t, c.remember(), "flapping node n1")
	c.flap(7, 10*time.Minute, 0, web)
	if later := audittest.WantVerdict(t, c.audit(), "flapping node n1"); later.ID != first.ID {
		t.Errorf("the ID went from %s to %s", first.ID, later.ID)
	}
}

// However writes and looks interleave, no count exceeds the truth, and an unbroken watch counts every return.
func TestFlapCountsNeverExceedTheTruth(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		c, web := newSimCluster(), simInstance("n1", "web", "web")
		c.put(web)
		c.watch()
		returns, unbroken := 0, true
		steps := []string{"put", "remove", "put", "remove", "wait"}
		if rapid.Bool().Draw(t, "with breaks") {
			steps, unbroken = append(steps, "scan", "watch", "gap"), false
		}
		for _, step := range rapid.SliceOfN(rapid.SampledFrom(steps), 10, 30).Draw(t, "steps") {
			switch _, there := c.instances[web.Key()]; step {
			case "put":
				if !there {
					returns++
					c.put(web)
				}
			case "remove":
				c.remove(web)
			case "wait":
				c.wait(time.Second)
			case "gap":
				c.gap()
				c.scan()
			case "scan":
				c.scan()
			case "watch":
				c.watch()
			}
		}
		counted := 0
		for _, f := range c.audit().Findings {
			if f.Rule == "flapping" {
				counted = f.Count
			} else if f.Rule != "service-vanished" {
				t.Fatalf("unexpected %+v", f)
			}
		}
		if counted > returns || unbroken && returns >= 3 && counted != returns {
			t.Fatalf("counted %d of %d returns", counted, returns)
		}
	})
}
