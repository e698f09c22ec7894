package rules_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/workload"
)

func TestRewriteChurnAndItsTwins(t *testing.T) {
	tagged := func(lists ...[]string) func(*simCluster) {
		return func(c *simCluster) {
			for _, tags := range lists {
				c.put(simInstance("a1", "web", "web", tags...))
				c.wait(time.Second)
			}
		}
	}
	a, b, none := []string{"a"}, []string{"b"}, []string(nil)
	entry := func(values ...string) func(*simCluster) {
		return func(c *simCluster) {
			for n := 1; n < len(values); n++ {
				c.wait(time.Second)
				c.Past.Changes = append(c.Past.Changes, catalog.Change{
					Time: c.Now, Type: catalog.Changed, Scope: catalogtest.Scope, Kind: "service-defaults", Service: "web", Writer: catalog.WriterK8s,
					Fields: []catalog.FieldChange{{Field: "Protocol", Before: catalog.Text(values[n-1]), After: catalog.Text(values[n])}},
				})
			}
		}
	}
	runSimCases(t, true, []simCase{
		{"shuffled, never the same way", "rewrite-churn web tags (shuffled tags)",
			tagged([]string{"a", "b", "c"}, []string{"b", "a", "c"}, []string{"c", "a", "b"}, []string{"b", "c", "a"})},
		{"two writers", "rewrite-churn web tags (two writers fighting)", tagged(a, b, a, b, a, b, a, b)},
		{"a role that moved a few times", "rewrite-churn web tags [info]", tagged(a, b, a, b, a)},
		{"null against empty", "rewrite-churn web (writes with no real change)", tagged(none, []string{}, none, []string{})},
		{"rolled back and tried again", "", tagged(a, b, a, b)},
		{"always something new", "", tagged(a, b, []string{"c"}, []string{"d"}, []string{"e"}, []string{"f"})},
		{"blue and green with new versions", "", func(c *simCluster) {
			for n := range 6 {
				c.put(simMeta(simInstance("a1", "web", "web", []string{"blue", "green"}[n%2]), "version", fmt.Sprint(n)))
			}
		}},
		{"one of two writers always brings something new", "rewrite-churn web port (two writers fighting)", func(c *simCluster) {
			for n := range 7 {
				c.put(simAt(simInstance("a1", "web", "web"), "", 80))
				c.put(simAt(simInstance("a1", "web", "web"), fmt.Sprint("host", n), 81))
			}
			c.put(simAt(simInstance("a1", "web", "web"), "", 80))
		}},
		{"a config entry fought over", "rewrite-churn service-defaults/web Protocol (two writers fighting)", entry("http", "grpc", "http", "grpc", "http", "grpc", "http", "grpc")},
		{"a controller writes a route's status", "", func(c *simCluster) {
			for range 8 {
				c.wait(time.Second)
				c.Past.Changes = append(c.Past.Changes, catalog.Change{Time: c.Now, Type: catalog.Changed, Scope: catalogtest.Scope, Kind: "http-route", Service: "web"})
			}
		}},
		{"a config entry changed and put back", "", entry("http", "grpc", "http")},
	})
}

func TestRewriteChurnKeepsItsFieldWhenScansMissTheValues(t *testing.T) {
	c := newSimCluster()
	c.watch()
	for n := range 9 {
		c.put(simMeta(simInstance("n1", "web", "web"), "owner", fmt.Sprint(n%2)))
	}
	first := audittest.WantVerdict(t, c.remember(), "rewrite-churn web meta.owner (two writers fighting)")
	for c.scan(); c.Now.Before(catalogtest.Time.Add(2 * time.Hour)); c.scan() {
		c.put(simMeta(simInstance("n1", "web", "web"), "owner", "0"))
		c.wait(10 * time.Minute)
	}
	if later := audittest.WantVerdict(t, c.audit(), "rewrite-churn web meta.owner (writes with no real change)"); later.ID != first.ID {
		t.Errorf("the ID went from %s to %s", first.ID, later.ID)
	}
}

func TestInstanceChurnAndItsTwins(t *testing.T) {
	const s, crashLoop = time.Second, "instance-churn web (a crash loop)"
	generations := func(life, pause time.Duration, dress func(catalog.Instance) []catalog.Instance) func(*simCluster) {
		return func(c *simCluster) {
			for n := range 5 {
				instances := dress(simNomadTask("a1", "web", n))
				c.put(instances...)
				c.wait(life)
				c.remove(instances...)
				c.wait(pause)
			}
			c.Settings.Rules = map[string]audit.RuleSettings{"service-vanished": {Off: true}}
		}
	}
	plain := func(i catalog.Instance) []catalog.Instance { return []catalog.Instance{i} }
	// Nomad's default policies restart a task twice, and then reschedule it after ever longer waits.
	failingAllocations := func(crash func(*simCluster, catalog.Instance)) func(*simCluster) {
		return func(c *simCluster) {
			c.expect("web", 1)
			for n := range 2 {
				task := simNomadTask("a1", "web", n)
				for range 3 {
					c.put(task)
					c.wait(5 * s)
					crash(c, task)
					c.wait(17 * s)
				}
				c.remove(task)
				c.wait(30 * s << n)
			}
		}
	}
	replacedAfter := func(seconds ...time.Duration) func(*simCluster) {
		return func(c *simCluster) {
			c.put(simNomadTask("a1", "web", 0))
			for n, life := range seconds {
				c.wait(life * s)
				c.remove(simNomadTask("a1", "web", n))
				c.put(simNomadTask("a1", "web", n+1))
			}
		}
	}
	endingAfter := func(passing, critical time.Duration) func(*simCluster) {
		return func(c *simCluster) {
			for n := range 4 {
				c.put(simNomadTask("a1", "web", n))
				c.wait(passing)
				c.setHealth(catalog.Critical, simNomadTask("a1", "web", n))
				c.wait(critical)
				c.remove(simNomadTask("a1", "web", n))
			}
			c.put(simNomadTask("a1", "web", 4))
		}
	}
	nomadAccount := func(account workload.Replica, failures int) func(*simCluster) {
		return func(c *simCluster) {
			c.flap(8, 10*s, 10*s, simNomadTask("a1", "web", 1))
			account.LastRestart = c.Now
			for n := failures; n > 0; n-- {
				account.Failures.Times = append(account.Failures.Times, c.Now.Add(-time.Duration(n)*20*s))
			}
			account.Job = &spec.Job{Name: "web"}
			simAllocations(true, map[int]workload.Replica{1: account})(c)
		}
	}
	runSimCases(t, true, []simCase{
		{"replaced at once, as by deploys", "instance-churn web [info]", generations(20*s, s, plain)},
		{"replaced by new versions", "", generations(20*s, s, func(i catalog.Instance) []catalog.Instance { return plain(simMeta(i, "version", i.ID)) })},
		{"replaced again and again", "instance-churn web", replacedAfter(25, 20, 30, 25, 25, 25)},
		{"five deploys, and a drain a little later", "instance-churn web [info]", replacedAfter(7, 7, 7, 7, 9, 40)},
		{"replaced in bursts that go on", "instance-churn web", replacedAfter(7, 7, 7, 7, 40, 7, 7, 7, 40, 7, 7, 7)},
		{"short-lived pods that are critical as they end", "instance-churn web [info]", func(c *simCluster) {
			for n := range 5 {
				pod := simMeta(simInstance("k8s-virtual", "web", fmt.Sprint("web-", n)), "pod-name", fmt.Sprint("web-5d9-", n), "k8s-namespace", "shop",
					"managed-by", "consul-k8s-endpoints-controller")
				c.put(pod)
				c.wait(40 * s)
				if n < 4 {
					c.setHealth(catalog.Critical, pod)
					c.wait(30 * s)
					c.remove(pod)
				}
			}
		}},
		{"a task that fails, and then its allocation", crashLoop, failingAllocations(func(c *simCluster, i catalog.Instance) { c.remove(i) })},
		{"the same, with a service of the group", crashLoop,
			failingAllocations(func(c *simCluster, i catalog.Instance) { c.setHealth(catalog.Critical, i) })},
		{"Nomad says that the task fails", crashLoop, nomadAccount(workload.Replica{Restarts: 42}, 4)},
		{"Nomad says that it was restarted by hand", "", nomadAccount(workload.Replica{Restarts: 42}, 0)},
		{"Nomad says that the task failed twice", "", nomadAccount(workload.Replica{Restarts: 9}, 2)},
		{"with sidecars", "instance-churn web [info]", generations(20*s, s, func(i catalog.Instance) []catalog.Instance { return append(plain(i), simSidecar(i)) })},
		{"rescheduled after failing", crashLoop, generations(40*s, 30*s, func(i catalog.Instance) []catalog.Instance { return plain(simCritical(i)) })},
		{"a service job rescheduled", crashLoop, func(c *simCluster) { c.Specs = simJobSpec("web", false); generations(20*s, 30*s, plain)(c) }},
		{"critical for a moment as each ends", "instance-churn web [info]", endingAfter(2*time.Minute, 5*s)},
		{"critical for a third of a short life", crashLoop, endingAfter(20*s, 10*s)},
		{"each replacement starts half a minute before", "", func(c *simCluster) {
			c.put(simNomadTask("a1", "web", 0))
			for n := range 8 {
				c.wait(3 * time.Minute)
				c.put(simNomadTask("a1", "web", n+1))
				c.wait(30 * s)
				c.remove(simNomadTask("a1", "web", n))
			}
		}},
		{"a deploy every ten minutes", "", generations(10*time.Minute, s, plain)},
		{"scaled up and down in a moment", "", func(c *simCluster) {
			for _, each := range []func(...catalog.Instance){c.put, c.remove} {
				for _, i := range simFleet(1, 10, "i") {
					each(i)
				}
			}
		}},
		{"a periodic job", "", generations(5*s, 10*s, plain)},
		{"a periodic job that fills its minute", "", generations(57*s, 3*s, plain)},
		{"a batch job back to back", "", func(c *simCluster) { c.Specs = simJobSpec("web", true); generations(20*s, s, plain)(c) }},
		{"hopping ahead of a rolling drain", "", func(c *simCluster) {
			for n := range 5 {
				node := fmt.Sprint("d", n)
				c.agent(node, catalog.Passing)
				c.put(simNomadTask(node, "web", n), simNomadTask(node, "logs", 10+n))
				c.wait(100 * s)
				c.remove(simNomadTask(node, "web", n), simNomadTask(node, "logs", 10+n))
			}
			c.Past.Changes = slices.DeleteFunc(c.Past.Changes, func(ch catalog.Change) bool { return ch.Service == "logs" && ch.Type == catalog.Registered })
		}},
	})
}

// The agent's restart takes a run out of the catalog, and brings it back with a critical check.
func TestRestartsOfAnAgentMakeNoCrashLoopOfAPeriodicJob(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		c := newSimCluster()
		pause := func() { c.wait(time.Duration(rapid.IntRange(1, 4).Draw(t, "seconds")) * time.Second) }
		c.agent("a1", catalog.Passing)
		c.watch()
		for n := range 4 {
			run := simNomadTask("a1", "report", n)
			c.put(run)
			pause()
			if rapid.Bool().Draw(t, "the agent restarts") {
				delete(c.nodes, "a1")
				c.remove(run)
				pause()
				c.nodes["a1"] = catalog.Node{ID: "id-a1"} // The leader adds serfHealth a little later.
				c.put(simCritical(run))
				pause()
			}
			c.remove(run)
			c.agent("a1", catalog.Passing)
			c.wait(20 * time.Second)
			if result := c.audit(); result.Count(finding.Warning)+result.Count(finding.Error) > 0 {
				t.Fatalf("after run %d: %s", n, audittest.VerdictOf(result))
			}
		}
	})
}

// Any mix of ordinary operations, each done once and some minutes apart, gives no finding.
func TestOrdinaryOperationsAreNoChurn(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		c := newSimCluster()
		var fleet []catalog.Instance
		next := 0
		fresh := func(tags ...string) catalog.Instance {
			next++
			i := simNomadTask(fmt.Sprint("n", next%3), "web", next)
			i.Tags = tags
			return i
		}
		for range rapid.IntRange(1, 12).Draw(t, "size") {
			fleet = append(fleet, fresh("v1"))
		}
		c.put(fleet...)
		c.watch()
		step := func() { c.wait(time.Duration(rapid.IntRange(0, 20_000).Draw(t, "pause")) * time.Millisecond) }
		operations := []func(){
			func() { // a rolling deploy with new IDs
				startFirst := rapid.Bool().Draw(t, "start first")
				for n, old := range fleet {
					if fleet[n] = fresh("v2"); startFirst {
						c.put(fleet[n])
						step()
					}
					c.remove(old)
					if !startFirst {
						c.put(fleet[n])
					}
					step()
				}
			},
			func() { // a rolling restart with the same IDs
				for _, i := range fleet {
					c.remove(i)
					step()
					c.put(i)
				}
			},
			func() { // scaling up, and down again from the oldest
				extra := rapid.IntRange(1, 8).Draw(t, "extra")
				for range extra {
					fleet = append(fleet, fresh(fleet[0].Tags...))
					c.put(fleet[len(fleet)-1])
					step()
				}
				for range extra {
					c.remove(fleet[0])
					fleet = fleet[1:]
					step()
				}
			},
			func() { // a canary, promoted
				canary := fresh("canary")
				c.put(canary)
				step()
				canary.Tags = fleet[0].Tags
				c.put(canary)
				fleet = append(fleet, canary)
			},
		}
		for _, n := range rapid.Permutation([]int{0, 1, 2, 3}).Draw(t, "order") {
			operations[n]()
			c.wait(time.Duration(rapid.IntRange(6, 12).Draw(t, "minutes")) * time.Minute)
			audittest.WantVerdict(t, c.audit(), "")
		}
	})
}

func simFleet(services, each int, generation string) []catalog.Instance {
	var fleet []catalog.Instance
	for n := range services * each {
		fleet = append(fleet, simInstance(fmt.Sprint("n", n%each), fmt.Sprint("svc", n/each), fmt.Sprint(generation, n)))
	}
	return fleet
}

func TestMassRemovalAndItsTwins(t *testing.T) {
	fleet := simFleet(10, 4, "old")
	after := func(play func(*simCluster)) func(*simCluster) {
		return func(c *simCluster) {
			c.Settings.Rules = map[string]audit.RuleSettings{"service-vanished": {Off: true}}
			c.put(fleet...)
			c.wait(time.Second)
			play(c)
		}
	}
	onNodes := func(nodes ...string) []catalog.Instance {
		return slices.DeleteFunc(slices.Clone(fleet), func(i catalog.Instance) bool { return !slices.Contains(nodes, i.Node) })
	}
	runSimCases(t, true, []simCase{
		{"four of ten services", "mass-removal dc1", after(func(c *simCluster) { c.remove(fleet[:16]...) })},
		{"three of four nodes", "mass-removal dc1", after(func(c *simCluster) { c.remove(onNodes("n0", "n1", "n2")...) })},
		{"between two daily scans", "mass-removal dc1", after(func(c *simCluster) { c.scan(); c.remove(fleet[:30]...); c.wait(24 * time.Hour); c.scan() })},
		{"everything scaled to half", "", after(func(c *simCluster) { c.remove(onNodes("n0", "n1")...) })},
		{"two services retired", "", after(func(c *simCluster) { c.remove(fleet[:8]...) })},
		{"one large service stopped", "", func(c *simCluster) { c.put(simFleet(1, 50, "big")...); c.remove(simFleet(1, 50, "big")...) }},
		{"retired one by one", "", after(func(c *simCluster) {
			for service := range slices.Chunk(fleet, 4) {
				c.remove(service...)
				c.wait(3 * time.Minute)
			}
		})},
		{"back again", "", after(func(c *simCluster) { c.remove(fleet...); c.put(fleet...) })},
		{"blue and green", "", after(func(c *simCluster) { c.put(simFleet(10, 5, "new")...); c.wait(time.Minute); c.remove(fleet...) })},
		{"hidden by ACLs", "", after(func(c *simCluster) { c.remove(fleet...); c.Snapshot.Coverage.Sites[0].Visibility = catalog.Filtered })},
	})
}

func TestMassRemovalResolvesWhenRepairedDespiteAGap(t *testing.T) {
	c, fleet := newSimCluster(), simFleet(10, 4, "old")
	c.put(fleet...)
	c.scan()
	c.gap()
	c.watch()
	c.remove(fleet...)
	f := audittest.WantVerdict(t, c.remember(), "mass-removal dc1")
	c.put(fleet...)
	if !resolves(c.audit(), f) {
		t.Error("everything is back, and it does not resolve")
	}
	if c.Past.Changes = c.Past.Changes[:1]; resolves(c.audit(), f) {
		t.Error("it resolves though the removals are forgotten")
	}
}

// sampleAgent lets time pass while agent a1 takes some registrations once in each period.
func sampleAgent(c *simCluster, length, period time.Duration, registrations int, each func(round int)) {
	agent := catalog.AgentActivity{Address: "127.0.0.1:8500", Node: catalog.NodeKey{Datacenter: "dc1", Partition: catalog.Default, Name: "a1"}}
	for at := time.Duration(0); at < length; at += 10 * time.Second {
		interval := catalog.AgentInterval{Start: c.Now}
		if at%period == 0 {
			interval.Registrations = registrations
			each(int(at / period))
		}
		agent.Intervals = append(agent.Intervals, interval)
		c.wait(10 * time.Second)
	}
	c.Agents = []catalog.AgentActivity{agent}
}

func TestSilentRewritesAndItsTwins(t *testing.T) {
	const s, loop = time.Second, "silent-rewrites node a1 (identical re-registration)"
	nothing := func(int) {}
	deployWithSkew := func(c *simCluster, skew time.Duration) {
		c.wait(time.Hour)
		sampleAgent(c, 120*s, 30*s, 4, func(n int) { c.put(simNomadTask("a1", "web", n)) })
		for n, i := range c.Agents[0].Intervals {
			c.Agents[0].Intervals[n].Start = i.Start.Add(skew)
		}
	}
	runSimCases(t, true, []simCase{
		// Of a two-minute watch, the intervals at both ends are incomplete.
		{"four services every 30 s", loop, func(c *simCluster) { c.wait(10 * s); sampleAgent(c, 90*s, 30*s, 4, nothing) }},
		{"while other nodes change", loop, func(c *simCluster) {
			sampleAgent(c, 90*s, 30*s, 4, func(n int) { c.put(simNomadTask("n2", "web", n)) })
		}},
		{"a deploy", "", func(c *simCluster) {
			sampleAgent(c, 120*s, 30*s, 4, func(n int) { c.put(simNomadTask("a1", "web", n)) })
		}},
		{"a deploy, on an agent whose clock is ahead", "", func(c *simCluster) { deployWithSkew(c, 5*time.Minute) }},
		{"a deploy, on an agent whose clock is behind", "", func(c *simCluster) { deployWithSkew(c, -5*time.Minute) }},
		{"once", "", func(c *simCluster) { sampleAgent(c, 120*s, time.Hour, 50, nothing) }},
		{"configuration management", "", func(c *simCluster) { sampleAgent(c, 50*time.Minute, 15*time.Minute, 4, nothing) }},
		{"before the watch began", "", func(c *simCluster) {
			sampleAgent(c, 120*s, 30*s, 4, nothing)
			c.Past.Intervals[0].From = c.Now.Add(-45 * s)
		}},
		{"changes that ACLs may hide", "", func(c *simCluster) {
			sampleAgent(c, 120*s, 30*s, 4, nothing)
			c.Snapshot.Coverage.Sites[0].Visibility = catalog.Filtered
		}},
	})
}

func TestSilentRewritesResolvesOnlyOnItsOwnAgent(t *testing.T) {
	c := newSimCluster()
	c.agent("a1", catalog.Passing)
	c.watch()
	sampleAgent(c, 2*time.Minute, 30*time.Second, 4, func(int) {})
	f := audittest.WantVerdict(t, c.remember(), "silent-rewrites node a1 (identical re-registration)")
	audittest.WantCountAndWords(t, f, 16, "at least 16")
	if result := c.audit(); audittest.WhyUnchecked(result, "silent-rewrites by catalog writers") == "" {
		t.Errorf("it does not say that catalog writers are not covered: %v", result.Unchecked)
	}

	sampleAgent(c, 2*time.Minute, 30*time.Second, 0, func(int) {})
	if !resolves(c.audit(), f) {
		t.Error("a quiet agent does not resolve it")
	}
	c.Agents[0].Node.Name = "a2"
	if resolves(c.audit(), f) {
		t.Error("another agent resolves it")
	}
	c.Agents[0].Unavailable = "the token lacks agent:read"
	if result := c.audit(); resolves(result, f) || !result.Complete || audittest.WhyUnchecked(result, "silent-rewrites") != "the token lacks agent:read" {
		t.Errorf("without metrics: complete %v, unchecked %v", result.Complete, result.Unchecked)
	}
}

func TestChurnIsCheckedOnlyWhenItsThresholdIsInReach(t *testing.T) {
	const tooFew = "scans are too few or too far apart: it takes 4 within 1h, or --watch"
	for _, tc := range []struct {
		scans     int
		apart     time.Duration
		why, want string
	}{
		{1, 0, "first scan, and no --watch", ""},
		{3, time.Second, tooFew, ""},
		{4, time.Second, "", "flapping web [info]"},
		{4, 15 * time.Minute, "", "flapping web [info]"},
		{5, 15 * time.Minute, "", "flapping web"},
		{9, 30 * time.Minute, tooFew, ""},
	} {
		c, web := newSimCluster(), simInstance("n1", "web", "web")
		for range tc.scans {
			c.flap(1, tc.apart, 0, web)
			c.scan()
		}
		result := c.audit()
		if f := audittest.WantVerdict(t, result, tc.want); tc.want != "" {
			audittest.WantCountAndWords(t, f, 3, "at least 3 times", "or more often")
		}
		if why := audittest.WhyUnchecked(result, "churn"); why != tc.why {
			t.Errorf("%d scans %s apart: unchecked %v", tc.scans, tc.apart, result.Unchecked)
		}
		if blind := audittest.WhyUnchecked(result, "instance-churn") != ""; blind != (tc.apart == 15*time.Minute) {
			t.Errorf("%d scans %s apart: unchecked %v", tc.scans, tc.apart, result.Unchecked)
		}
	}
}

func TestAGapIsListedAndGivesNoChanceToCount(t *testing.T) {
	c := newSimCluster()
	for n := range 4 {
		if c.wait(time.Minute); n == 2 {
			c.gap()
		}
		c.scan()
	}
	if result := c.audit(); audittest.WhyUnchecked(result, "churn") == "" {
		t.Errorf("four scans around a gap: checked %v", result.Checked)
	}
	c.wait(time.Minute)
	c.scan()
	if result := c.audit(); audittest.WhyUnchecked(result, "churn") != "" || audittest.WhyUnchecked(result, "changes in a gap") != "restored" {
		t.Errorf("five scans around a gap: unchecked %v", result.Unchecked)
	}
}

func TestFlappingResolvesOnlyWhenSeenToHaveStopped(t *testing.T) {
	web := simInstance("n1", "web", "web")
	for name, tc := range map[string]struct {
		resolves bool
		play     func(*simCluster)
	}{
		"watched all along": {true, func(c *simCluster) { c.wait(2 * time.Hour) }},
		"scanned often": {true, func(c *simCluster) {
			for range 8 {
				c.scan()
				c.wait(10 * time.Minute)
			}
			c.scan()
		}},
		"put in maintenance": {false, func(c *simCluster) {
			c.agent("n1", catalog.Passing, catalog.Check{ID: "_node_maintenance", Status: catalog.Critical})
			c.wait(time.Second)
		}},
		"nobody looked": {false, func(c *simCluster) { c.scan(); c.wait(2 * time.Hour); c.scan() }},
		"went on while nobody looked": {false, func(c *simCluster) {
			c.scan()
			c.flap(12, 10*time.Minute, 0, web)
			c.watch()
			c.wait(time.Second)
		}},
		"a gap": {false, func(c *simCluster) { c.scan(); c.wait(2 * time.Hour); c.gap(); c.watch(); c.wait(time.Second) }},
	} {
		c := newSimCluster()
		c.watch()
		c.flap(6, time.Second, 0, web)
		f := audittest.WantVerdict(t, c.remember(), "flapping web")
		tc.play(c)
		result := c.audit()
		if audittest.WantVerdict(t, result, ""); resolves(result, f) != tc.resolves {
			t.Errorf("%s: resolves is not %v", name, tc.resolves)
		}
	}
}

func TestOnlyChangesInViewAreReported(t *testing.T) {
	c := newSimCluster()
	c.watch()
	began, elsewhere := c.Now, simInstance("n1", "far", "far")
	elsewhere.Datacenter = "dc2"
	c.flap(3, time.Second, 0, elsewhere)
	c.flap(1, time.Second, 0, simInstance("n1", "web", "web"))
	c.put(simInstance("n1", "api", "api"))
	c.Snapshot.Coverage.Sites = c.Snapshot.Coverage.Sites[:1]

	result := c.audit()
	audittest.WantVerdict(t, result, "")
	want := []finding.Noise{{Scope: catalogtest.Scope, Service: "web", Changes: 3}, {Scope: catalogtest.Scope, Service: "api", Changes: 1}}
	if !slices.Equal(result.Noisiest, want) || !result.ChangesSince.Equal(began) ||
		slices.ContainsFunc(result.Changes, func(c catalog.Change) bool { return c.Datacenter != "dc1" }) {
		t.Errorf("noisiest %v since %v, changes %v", result.Noisiest, result.ChangesSince, result.Changes)
	}
}
