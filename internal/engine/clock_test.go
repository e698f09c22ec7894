package engine_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/kubetest"
	"consul-auditor/internal/testkit/testenv"
)

// serveFleet runs a test of a served audit of one job, web, with live Nomad.
func serveFleet(t *testing.T, count int, test func(*testing.T, *enginetest.Audit, *fleet, *job, *enginetest.Server)) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		f := newFleet(a, map[string]int{"web": count})
		a.Nomad = f.nomad
		server := a.Serve()
		defer server.Stop()
		f.pass(minute)
		test(t, a, f, f.jobs[0], server)
	})
}

func TestAFaultThatKeepsGrowingOpensOnceOneInstanceHasLasted(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		var pods []kubetest.Pod
		for n := range 10 {
			pods = append(pods, kubetest.Web(n))
		}
		live := withPods(a, pods...)
		server := a.Serve()
		defer server.Stop()
		live.run(pods[1:]...)
		lists(t, server.After(30*second).Report)
		live.run(pods[2:]...)
		lists(t, server.After(30*second).Report, "zombie-instance web")
		live.run(pods[3:]...)
		server.After(30 * second)
		hears(t, a, "opened zombie-instance web")
	})
}

func TestAPendingFindingIsTimedAcrossScans(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		f := newFleet(a, map[string]int{"web": 0})
		web := f.jobs[0]
		web.count = 1
		f.fill(web)
		web.tasks[0].isFailing = true
		first := scan(t, a)
		lists(t, first)
		testenv.Same(t, enginetest.Brief(first.Pending), []string{"unhealthy-service web"})
		f.pass(minute)
		lists(t, scan(t, a))
		f.pass(minute)
		last := scan(t, a)
		lists(t, last, "unhealthy-service web")
		testenv.Same(t, last.Findings[0].Since.Equal(first.Pending[0].Since), true)
		hears(t, a, "opened unhealthy-service web")
	})
}

func TestANewInstanceIsANewFault(t *testing.T) {
	for _, hasNomad := range []bool{true, false} {
		enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
			f := newFleet(a, map[string]int{"web": 1})
			if hasNomad {
				a.Nomad = f.nomad
			}
			server := a.Serve()
			defer server.Stop()
			web := f.jobs[0]
			f.failCheck(web, web.tasks[0])
			f.pass(15 * second)
			stops["stop or run"](f, web, "", 0)
			f.pass(2 * minute)
			stops["stop or run"](f, web, "", 0)
			f.pass(5 * minute)
			hears(t, a)
		})
	}
}

func TestAnAgentThatKeepsFreezingDoesNotPutOffAnOutage(t *testing.T) {
	serveFleet(t, 1, func(t *testing.T, a *enginetest.Audit, f *fleet, web *job, _ *enginetest.Server) {
		f.failCheck(web, web.tasks[0])
		freezes := faults["agent freezes now and then"]
		freezes(f, web, web.tasks[0].node, 1)
		testenv.Same(t, len(a.Receiver.Heard()), 1)
		freezes(f, web, web.tasks[0].node, 4)
		hears(t, a)
	})
}

func TestTheWaitForAnElectionIsPartOfTheHold(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.WriteSpec("spec.yaml", "services: [{name: pg, roles: {primary: 1}}]")
		a.Cluster.Put(on("n1", "pg", "pg/a", "primary"), on("n2", "pg", "pg/b", "replica"))
		server := a.Serve()
		defer server.Stop()
		server.After(hour)
		lost := time.Now()
		a.Cluster.Put(on("n1", "pg", "pg/a", "replica"))
		report := server.After(a.Hold + 2*second).Report
		hears(t, a, "opened role-count pg")
		testenv.Same(t, report.Findings[0].Since.Sub(lost) < 2*second, true)
		testenv.Contains(t, report.Findings[0].Message, `members on "n1" and "n2"`)
	})
}

// timelineOf gives a report's changes as its pages show them.
func timelineOf(report *finding.Result) []catalog.Change {
	changes := catalog.MergeByTime(report.Changes, report.HealthChanges)
	changes = slices.DeleteFunc(changes, func(c catalog.Change) bool { return c.Type == catalog.Gap })
	history.UnmarkReplacements(changes)
	history.MarkMechanisms(changes)
	return changes
}

func mechanismsIn(changes []catalog.Change) map[catalog.Mechanism]int {
	counts := map[catalog.Mechanism]int{}
	for _, c := range changes {
		if c.Type == catalog.Deregistered {
			counts[c.Mechanism]++
		}
	}
	return counts
}

func TestACanaryAfterAPromotionIsNotPartOfThatDeploy(t *testing.T) {
	serveFleet(t, 3, func(t *testing.T, _ *enginetest.Audit, f *fleet, web *job, server *enginetest.Server) {
		f.rollOut(web, minute)
		f.pass(minute)
		web.version++
		f.awaitPassing(f.place(web, 0, ""))
		changes := timelineOf(server.After(0).Report)
		testenv.Same(t, mechanismsIn(changes), map[catalog.Mechanism]int{catalog.ReplacedByDeploy: 3})
		items := history.Fold(changes)
		testenv.Same(t, items[0].Series.Summary(), "3 replaced")
		testenv.Same(t, items[1].Change.Type, catalog.Registered)
	})
}

func TestACrashLoopIsNoDeployInTheHistory(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		f := newFleet(a, map[string]int{"web": 3})
		server := a.Serve()
		defer server.Stop()
		web := f.jobs[0]
		for range 5 {
			f.pass(minute)
			for _, task := range web.live() {
				f.failCheck(web, task)
			}
			f.pass(2 * minute)
			for _, task := range web.live() {
				f.end(web, task, "failure")
				f.place(web, task.slot, "")
			}
		}
		report := server.After(5 * second).Report
		testenv.Same(t, report.Findings[0].Cause, "a crash loop")
		changes := timelineOf(report)
		testenv.Same(t, mechanismsIn(changes), map[catalog.Mechanism]int{catalog.ReplacedAfterFailure: 15})
		testenv.Same(t, len(history.Fold(changes)), len(changes))
	})
}

func TestARestartOfTheAgentIsNoFlapOfItsInstance(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		web := on("n1", "web", "web")
		join := func() {
			a.Cluster.SetAgent("n1", catalog.Passing)
			a.Cluster.Put(web)
		}
		join()
		server := a.Serve()
		defer server.Stop()
		server.After(minute)
		a.Cluster.Leave("n1")
		server.After(5 * second)
		join()
		server.After(4 * minute)
		for range 9 {
			server.After(15 * second)
			a.Cluster.Remove(web)
			server.After(5 * second)
			a.Cluster.Put(web)
		}
		testenv.Contains(t, server.After(2 * second).Report.Findings[0].Message, "at least 9 times in 3m")
		testenv.Same(t, enginetest.Brief(server.After(2*minute).Report.Findings), nil)
	})
}

func TestALargeCatalogSyncMayLagForLonger(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		var pods []kubetest.Pod
		var instances []catalog.Instance
		for n := range 2100 {
			pods = append(pods, kubetest.Web(n))
			instances = append(instances, kubetest.Instance(pods[n].Synced("")))
		}
		a.Cluster.Put(instances...)
		live := withPods(a)
		for n := range pods {
			pods[n].Plain = true
		}
		live.run(pods...)
		server := a.Serve()
		defer server.Stop()
		live.run(pods[2:]...)
		lists(t, server.After(60*second).Report)
		a.Cluster.Remove(instances[0])
		lists(t, server.After(30*second).Report, "zombie-instance web-shop")
	})
}

func TestAStandbyWhoseCheckFailsByDesignIsNoZombie(t *testing.T) {
	testenv.Slow(t)
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		register := func(node, service string, port int, status catalog.Health) {
			i := on(node, service, service)
			i.Port = port
			a.Cluster.Put(i)
			a.Cluster.SetHealth(i, status)
		}
		register("n1", "pg-master", 5432, catalog.Passing)
		register("n1", "pg-replica", 5432, catalog.Critical)
		register("n2", "pg-master", 5432, catalog.Critical)
		register("n2", "pg-replica", 5432, catalog.Passing)
		for _, service := range []string{"db", "web"} {
			register("n1", service, 80+len(service), catalog.Passing)
			register("n2", service, 80+len(service), catalog.Critical)
		}
		a.Settings.Audit.Overrides = []audit.Override{
			{Selector: finding.Selector{Rule: "zombie-instance", Service: "db"}, RuleSettings: audit.RuleSettings{Window: 24 * hour}},
		}
		server := a.Serve()
		defer server.Stop()
		lists(t, server.After(23*hour).Report, "zombie-instance web")
		lists(t, server.After(2*hour).Report, "zombie-instance db", "zombie-instance web")
	})
}

func TestServicesThatOnlyShareAPortNumberAreNoStandbysOfEachOther(t *testing.T) {
	for name, place := range map[string]func(service string, n int) catalog.Instance{
		"pods on the node of a catalog sync": func(service string, n int) catalog.Instance {
			return catalog.Instance{Node: "k8s-sync", Service: service, ID: fmt.Sprint(service, n), Address: fmt.Sprintf("10.0.%d.%d", len(service), n), Port: 80}
		},
		"workers without a port": func(service string, n int) catalog.Instance { return on(fmt.Sprint("n", n), service, service) },
	} {
		t.Run(name, func(t *testing.T) {
			enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
				for n := range 4 {
					for _, service := range []string{"db", "web"} {
						a.Cluster.Put(place(service, n))
						a.Cluster.SetHealth(place(service, n), catalog.Passing)
					}
				}
				server := a.Serve()
				defer server.Stop()
				server.After(minute)
				for n := range 3 {
					a.Cluster.SetHealth(place("db", n+1), catalog.Critical)
				}
				a.Cluster.SetHealth(place("web", 0), catalog.Critical)
				lists(t, server.After(10*minute).Report, "degraded-service db")
			})
		})
	}
}

func TestAFlappingCheckOutlastsAFloodOfOtherChanges(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		web := on("n0", "web", "web")
		crowd := []catalog.Instance{web, on("n1", "web", "web")}
		for n := range 12_000 {
			crowd = append(crowd, on("big", "crowd", fmt.Sprint(n)))
		}
		a.Cluster.Put(crowd...)
		server := a.Serve()
		defer server.Stop()
		flip := func(times int) *finding.Result {
			for range times {
				a.Cluster.SetHealth(web, catalog.Critical)
				server.After(8 * second)
				a.Cluster.SetHealth(web, catalog.Passing)
				server.After(8 * second)
			}
			return server.After(0).Report
		}
		lists(t, flip(8), "check-flapping web")
		hears(t, a, "opened check-flapping web")
		for _, status := range []catalog.Health{catalog.Critical, catalog.Passing} {
			a.Cluster.SetAgent("big", status)
			server.After(5 * second)
		}
		testenv.Same(t, enginetest.Brief(flip(2).Findings), []string{"check-flapping web"})
		hears(t, a)
	})
}
