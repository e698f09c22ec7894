package rules_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/testenv"
)

// flip takes the instances out of service and puts them back, some times over.
func (c *simCluster) flip(times int, each time.Duration, instances ...catalog.Instance) {
	for range times {
		c.wait(each)
		c.setHealth(catalog.Critical, instances...)
		c.wait(each)
		c.setHealth(catalog.Passing, instances...)
	}
}

func simStarting(i catalog.Instance) catalog.Instance {
	i.Checks = []catalog.Check{{ID: "http", Status: catalog.Critical, NeverPassed: true}}
	return i
}

func simDefinedCheck(i catalog.Instance) catalog.Instance {
	i.Checks = []catalog.Check{{ID: "tcp", Status: catalog.Passing, Defined: true}}
	return i
}

func TestUnhealthyServiceAndItsTwins(t *testing.T) {
	const down = "unhealthy-service web"
	one, two := simInstance("a1", "web", "web-1"), simInstance("n2", "web", "web-2")
	api := simInstance("a1", "api", "api")
	failing := func(status catalog.Health, failed []catalog.Instance, others ...catalog.Instance) func(*simCluster) {
		return func(c *simCluster) {
			c.put(append(others, failed...)...)
			c.setHealth(status, failed...)
		}
	}
	needing := func(healthy int, play func(*simCluster)) func(*simCluster) {
		return func(c *simCluster) {
			c.Specs = audittest.SpecFile(t, fmt.Sprintf("services: [{name: web, healthy: %d}]", healthy))
			play(c)
		}
	}
	nodeCheck := func(id string, agent catalog.Health) func(*simCluster) {
		return func(c *simCluster) {
			c.put(one, api)
			c.agent("a1", agent, catalog.Check{ID: id, Status: catalog.Critical})
			c.wait(time.Second)
		}
	}
	// An agent that leaves may register its services once more. When it starts, it sets their checks back to critical.
	restartedAgo := func(d time.Duration) func(*simCluster) {
		return func(c *simCluster) {
			c.put(one)
			delete(c.nodes, "a1")
			c.remove(one)
			c.put(simCheck(one, "http", catalog.Passing))
			c.setHealth(catalog.Critical, one)
			c.wait(d)
		}
	}
	startingFor := func(d time.Duration) func(*simCluster) {
		return func(c *simCluster) {
			c.put(simStarting(one))
			c.criticalSince(c.Now, one)
			c.wait(d)
		}
	}
	runSimCases(t, true, []simCase{
		{"all critical", down, failing(catalog.Critical, []catalog.Instance{one, two})},
		{"with its sidecar", down, failing(catalog.Critical, []catalog.Instance{one, simSidecar(one)})},
		{"one of two", "", failing(catalog.Critical, []catalog.Instance{one}, two)},
		{"warnings", "degraded-service web", failing(catalog.Warning, []catalog.Instance{one, two})},
		{"fewer than the spec's", down, needing(2, failing(catalog.Critical, []catalog.Instance{one}, two))},
		{"a spec that asks for none", "", needing(0, failing(catalog.Critical, []catalog.Instance{one}))},
		{"a node's check", "unhealthy-service node a1", nodeCheck("disk", catalog.Passing)},
		{"a dead node", "node-failed node a1", nodeCheck("disk", catalog.Critical)},
		{"a node in maintenance", "", nodeCheck("_node_maintenance", catalog.Passing)},
		{"a service in maintenance", "", simHolding(simCheck(one, "_service_maintenance:web-1", catalog.Critical))},
		{"an agent that has just restarted", "", restartedAgo(5 * time.Second)},
		{"still down long after the restart", down, restartedAgo(3 * time.Minute)},
		{"starting", "", startingFor(time.Minute)},
		{"never started", down, startingFor(3 * time.Minute)},
		{"batch work", "", func(c *simCluster) {
			c.Specs = simJobSpec("web", true)
			failing(catalog.Critical, []catalog.Instance{one})(c)
		}},
		{"an override", "", func(c *simCluster) {
			c.Settings.Overrides = []audit.Override{{Selector: finding.Selector{Rule: "unhealthy-service", Service: "web"}, RuleSettings: audit.RuleSettings{Off: true}}}
			failing(catalog.Critical, []catalog.Instance{one})(c)
		}},
	})
}

func TestAFirstScanSaysThatAServiceMayBeStarting(t *testing.T) {
	c := newSimCluster()
	c.agent("a1", catalog.Passing)
	c.put(simStarting(simInstance("a1", "web", "web")))
	result := c.audit()
	audittest.WantVerdict(t, result, "")
	testenv.Same(t, enginetest.Brief(result.Pending), []string{"unhealthy-service web"})
}

func TestAServiceThatIsDownDoesNotResolveAsItGetsWorse(t *testing.T) {
	web := simInstance("a1", "web", "web")
	for name, worse := range map[string]func(*simCluster){
		"its last instance goes":   func(c *simCluster) { c.remove(web) },
		"a new instance starts":    func(c *simCluster) { c.remove(web); c.put(simStarting(simInstance("a1", "web", "next"))) },
		"it goes into maintenance": func(c *simCluster) { c.put(simCheck(web, "_service_maintenance:web", catalog.Critical)) },
		"its node dies":            func(c *simCluster) { c.agent("a1", catalog.Critical); c.wait(time.Second) },
	} {
		c := newSimCluster()
		c.agent("a1", catalog.Passing)
		c.put(web)
		c.watch()
		c.setHealth(catalog.Critical, web)
		f := audittest.WantVerdict(t, c.remember(), "unhealthy-service web")
		worse(c)
		if resolves(c.audit(), f) {
			t.Errorf("%s, and it resolves", name)
		}
	}
}

func TestANewInstanceIsNoExcuseForAServiceThatWasDown(t *testing.T) {
	web := simInstance("a1", "web", "web")
	c := newSimCluster()
	c.agent("a1", catalog.Passing)
	c.put(web)
	c.watch()
	c.setHealth(catalog.Critical, web)
	audittest.WantVerdict(t, c.remember(), "unhealthy-service web")
	c.put(simStarting(simInstance("a1", "web", "next")))
	audittest.WantVerdict(t, c.remember(), "unhealthy-service web")
}

func TestCheckFlappingAndItsTwins(t *testing.T) {
	const s = time.Second
	one, two := simInstance("a1", "web", "web-1"), simInstance("n2", "web", "web-2")
	after := func(play func(*simCluster)) func(*simCluster) {
		return func(c *simCluster) {
			c.put(one, two)
			c.wait(time.Minute)
			play(c)
		}
	}
	runSimCases(t, true, []simCase{
		{"every two seconds", "check-flapping web", after(func(c *simCluster) { c.flip(3, 2*s, one) })},
		{"a few restarts by hand", "check-flapping web [info]", after(func(c *simCluster) { c.flip(4, 30*s, one) })},
		{"it goes on", "check-flapping web", after(func(c *simCluster) { c.flip(6, 30*s, one) })},
		{"the only instance, while it is down", "check-flapping web", after(func(c *simCluster) {
			c.remove(two)
			c.flip(3, 2*s, one)
			c.setHealth(catalog.Critical, one)
		})},
		{"one long outage", "", after(func(c *simCluster) { c.flip(1, 20*time.Minute, one) })},
		{"over", "", after(func(c *simCluster) { c.flip(6, 2*s, one); c.wait(time.Minute) })},
		{"a role that moves", "", after(func(c *simCluster) {
			c.remove(two)
			c.put(simCritical(two))
			for range 7 {
				for _, turn := range [][2]catalog.Instance{{one, two}, {two, one}} {
					c.wait(time.Minute)
					c.setHealth(catalog.Critical, turn[0])
					c.setHealth(catalog.Passing, turn[1])
				}
			}
		})},
		{"a node's check", "check-flapping node a1", after(func(c *simCluster) {
			c.put(simInstance("a1", "api", "api"))
			for n := range 12 {
				c.wait(3 * s)
				c.agent("a1", catalog.Passing, catalog.Check{ID: "disk", Status: []catalog.Health{catalog.Critical, catalog.Passing}[n%2]})
			}
			c.wait(s)
		})},
		{"checks that are registered after their instance", "flapping web [info]", after(func(c *simCluster) {
			for range 4 {
				c.remove(one)
				c.put(one)
				c.flip(1, s/10, one)
				c.wait(10 * s)
			}
		})},
	})
}

func TestServiceVanishedAndItsTwins(t *testing.T) {
	db := simInstance("a1", "db", "db")
	retired := func(c *simCluster) {
		c.put(db)
		c.remove(db)
		c.wait(time.Minute)
	}
	dialled := func(upstream catalog.Upstream) func(*simCluster) {
		return func(c *simCluster) {
			web := simInstance("a1", "web", "web")
			proxy := simSidecar(web)
			proxy.Proxy.Upstreams = []catalog.Upstream{upstream}
			c.put(web, proxy)
			retired(c)
		}
	}
	criticalFor := func(d time.Duration) func(*simCluster) {
		return func(c *simCluster) {
			c.put(db)
			c.setHealth(catalog.Critical, db)
			c.wait(d)
			c.remove(db)
			c.wait(time.Minute)
		}
	}
	runSimCases(t, true, []simCase{
		{"reaped", "service-vanished db (DeregisterCriticalServiceAfter)", criticalFor(90 * time.Second)},
		{"critical only as it shut down", "service-vanished db [info]", criticalFor(5 * time.Second)},
		{"retired", "service-vanished db [info]", retired},
		{"an upstream points at it", "service-vanished db", dialled(catalog.Upstream{Name: "db"})},
		{"an upstream of a peer", "service-vanished db [info]", dialled(catalog.Upstream{Name: "db", Peer: "east"})},
		{"an upstream in another datacenter", "service-vanished db [info]", dialled(catalog.Upstream{Name: "db", Datacenter: "dc2"})},
		{"a router points at it", "service-vanished db", func(c *simCluster) {
			retired(c)
			catalogtest.PutEntry(t, c.Snapshot, `{"Kind": "service-router", "Name": "web", "Routes": [{"Destination": {"Service": "db"}}]}`)
		}},
		{"being redeployed", "", func(c *simCluster) { c.put(db); c.remove(db); c.wait(10 * time.Second) }},
		{"named in a spec", "missing-service db", func(c *simCluster) { c.expect("db", 1); retired(c) }},
		{"batch work", "", func(c *simCluster) { c.Specs = simJobSpec("db", true); retired(c) }},
	})
}

func takeOverCheck(c *simCluster) {
	c.put(simInstance("a1", "web", "web"))
	api := simInstance("a1", "api", "api")
	api.Checks = []catalog.Check{{ID: "alive", Status: catalog.Passing, Create: c.index}}
	c.put(api)
}

func TestUnmonitoredCheckAndItsTwins(t *testing.T) {
	db := simInstance("external", "db", "db")
	monitored := func(meta map[string]string) func(*simCluster) {
		return func(c *simCluster) {
			c.nodes["external"] = catalog.Node{Meta: meta}
			c.put(simDefinedCheck(db), simInstance("a1", "consul-esm", "esm"))
		}
	}
	runSimCases(t, false, []simCase{
		{"no monitor", "unmonitored-check db", simHolding(simDefinedCheck(db))},
		{"a node that the monitor passes over", "unmonitored-check db", monitored(nil)},
		{"monitored", "", monitored(map[string]string{"external-node": "true"})},
		{"its writer sets the status", "", simHolding(simCheck(db, "ready", catalog.Passing))},
	})
}

func TestRivalCatalogSyncsAreOneFinding(t *testing.T) {
	synced := func(node, name string) catalog.Instance {
		return simMeta(simInstance(node, name, name), "external-source", "kubernetes", "external-k8s-ns", "shop")
	}
	c := newSimCluster()
	c.watch()
	c.flap(3, 30*time.Second, time.Second, synced("east", "web"), synced("east", "api"), synced("west", "db"))
	f := audittest.WantVerdict(t, c.audit(), "flapping node east (two catalog syncs with one tag)")
	if !strings.Contains(f.Advice, "k8sTag") {
		t.Errorf("the advice is %q", f.Advice)
	}
}

func TestCatalogSyncsThatLeaveEachOtherAloneAreSilent(t *testing.T) {
	c := newSimCluster()
	c.watch()
	for n := range 8 {
		for _, cluster := range []string{"east", "west"} {
			pod := func(n int) catalog.Instance {
				return simMeta(simInstance(cluster, "web", fmt.Sprint(cluster, n)), "external-source", "kubernetes",
					"external-k8s-ns", "shop", "external-k8s-ref-name", fmt.Sprintf("web-release%d-%s", n, cluster))
			}
			c.put(pod(n + 1))
			c.remove(pod(n))
		}
		c.wait(30 * time.Second)
	}
	audittest.WantVerdict(t, c.audit(), "")
}
