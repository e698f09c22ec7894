package engine_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/testenv"
)

// estate has the only instances of cart and pay on the node n1, beside one of three of web.
type estate struct {
	*enginetest.Audit
	*enginetest.Server
	teams        map[string]*inbox
	alertmanager *enginetest.Mirror
}

func serveEstate(t *testing.T, test func(*testing.T, estate)) { serveEstateWithSpecs(t, nil, test) }

// serveEstateWithSpecs takes the text of each spec file, by its name.
func serveEstateWithSpecs(t *testing.T, specs map[string]string, test func(*testing.T, estate)) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		for name, text := range specs {
			a.WriteSpec(name, text)
		}
		e := estate{Audit: a, teams: routeToTeams(a, "cart", "pay", "web"), alertmanager: mirrorOf(a)}
		a.Cluster.SetAgent("n1", catalog.Passing)
		a.Cluster.Put(on("n1", "cart", "cart"), on("n1", "pay", "pay"), on("n1", "web", "web"), on("n2", "web", "web"), on("n3", "web", "web"))
		e.Server = a.Serve()
		defer e.Stop()
		e.After(5 * minute)
		test(t, e)
	})
}

func (e estate) teamsHearNothing(t *testing.T) {
	t.Helper()
	for _, box := range e.teams {
		testenv.Same(t, box.heard(), "")
	}
}

func TestAFailedNodeReachesTheTeamsThatItLeavesDown(t *testing.T) {
	serveEstate(t, func(t *testing.T, e estate) {
		e.Cluster.SetAgent("n1", catalog.Critical)
		report := e.After(65 * second).Report
		lists(t, report, "node-failed n1")
		testenv.Same(t, report.Findings[0].Owners, []string{"cart", "pay"})
		testenv.Contains(t, report.Findings[0].Message, `down: "cart" and "pay"; still served elsewhere: "web"`)
		hears(t, e.Audit, "opened node-failed n1")
		for _, team := range []string{"cart", "pay"} {
			testenv.Same(t, e.teams[team].messages, 1)
			testenv.Contains(t, e.teams[team].heard(), "opened error unhealthy-service "+team, "the cause is node-failed on node n1")
		}
		testenv.Same(t, e.alertmanager.Firing(), []string{"error node-failed n1", "error unhealthy-service cart cart", "error unhealthy-service pay pay"})

		e.Cluster.SetAgent("n1", catalog.Passing)
		e.After(minute)
		testenv.Contains(t, e.teams["cart"].heard(), "resolved error unhealthy-service cart")
		testenv.Same(t, e.teams["web"].heard(), "")
		testenv.Same(t, e.alertmanager.Firing(), nil)
	})
}

func TestASilenceOnANodeCoversItsOutages(t *testing.T) {
	for _, after := range []time.Duration{10 * second, 2 * minute} {
		serveEstate(t, func(t *testing.T, e estate) {
			e.Cluster.SetAgent("n1", catalog.Critical)
			id := e.After(after).Report.Findings[0].ID
			e.teams["cart"].heard()
			e.teams["pay"].heard()
			e.SilenceWhat(finding.Selector{ID: id}, hour)
			lists(t, e.After(10*minute).Report)
			e.teamsHearNothing(t)
			testenv.Same(t, e.alertmanager.Firing(), nil)
		})
	}
}

func TestAnOutageOutlastsTheReapingOfItsNode(t *testing.T) {
	testenv.Slow(t)
	serveEstate(t, func(t *testing.T, e estate) {
		e.Cluster.SetAgent("n1", catalog.Critical)
		e.After(10 * minute)
		e.Receiver.Heard()
		e.teams["cart"].heard()
		e.teams["pay"].heard()
		e.Cluster.Leave("n1")
		report := e.After(12 * hour).Report
		testenv.Same(t, enginetest.Brief(report.Findings), []string{"unhealthy-service cart", "unhealthy-service pay"})
		hears(t, e.Audit, "dropped node-failed n1")
		e.teamsHearNothing(t)
		testenv.Same(t, e.alertmanager.Firing(), []string{"error unhealthy-service cart cart", "error unhealthy-service pay pay"})

		e.Cluster.Put(on("n2", "cart", "cart"))
		e.After(minute)
		testenv.Contains(t, e.teams["cart"].heard(), "resolved error unhealthy-service cart")
	})
}

func TestANodesOwnCheckConcernsEachTeamThatItHurts(t *testing.T) {
	serveEstate(t, func(t *testing.T, e estate) {
		e.Cluster.SetNodeCheck("n1", catalog.Critical)
		report := e.After(65 * second).Report
		lists(t, report, "unhealthy-service n1")
		for only, want := range map[finding.Selector]bool{
			{Owner: "cart"}: true, {Service: "pay"}: true, {Owner: "web"}: false, {Owner: "cart", Service: "pay"}: false,
		} {
			testenv.Same(t, report.Findings[0].Concerns(only.Matcher()), want)
		}
		testenv.Contains(t, e.teams["pay"].heard(), "opened error unhealthy-service pay", `failing: "disk"`)
	})
}

func TestOneChannelHearsOfACauseAndItsOutagesOnce(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Cluster.Put(on("n1", "cart", "cart"), on("n1", "web", "web"), on("n2", "web", "web"))
		server := a.Serve()
		defer server.Stop()
		a.Cluster.SetAgent("n1", catalog.Critical)
		server.After(10 * minute)
		hears(t, a, "opened node-failed n1")
		a.Cluster.SetHealth(on("n2", "web", "web"), catalog.Critical)
		server.After(65 * second)
		hears(t, a, "opened unhealthy-service web")
	})
}

func TestACrashLoopThatBacksOffIsAnErrorThroughout(t *testing.T) {
	serveFleet(t, 1, func(t *testing.T, a *enginetest.Audit, f *fleet, web *job, server *enginetest.Server) {
		faults["crash loop"](f, web, "", 0)
		f.pass(5 * minute)
		for web.live()[0].registered {
			f.pass(tick)
		}
		for range 10 {
			report := server.After(minute).Report
			testenv.Same(t, report.Count(finding.Error), 1)
		}
		testenv.Same(t, len(a.Receiver.Heard()), 1)
	})
}

func TestABrokenJobThatIsStoppedIsClosed(t *testing.T) {
	serveFleet(t, 1, func(t *testing.T, a *enginetest.Audit, f *fleet, web *job, server *enginetest.Server) {
		f.failCheck(web, web.tasks[0])
		f.pass(2 * minute)
		stops["stop or run"](f, web, "", 0)
		f.pass(30 * second)
		testenv.Same(t, enginetest.Brief(server.After(0).Report.Findings), nil)
		hears(t, a, "opened unhealthy-service web", "dropped unhealthy-service web")
	})
}

func TestWhileNomadIsAwayOnlyOutagesAreNews(t *testing.T) {
	serveFleet(t, 2, func(t *testing.T, a *enginetest.Audit, f *fleet, web *job, server *enginetest.Server) {
		for range 7 {
			task := web.tasks[0]
			task.restarts++
			f.deregister(web, task, "")
			f.pass(tick)
			f.start(web, task)
			f.awaitPassing(task)
		}
		f.nomad.Fail()
		lists(t, server.After(3*minute).Report)
		hears(t, a, "opened audit-incomplete")
		for _, task := range web.tasks {
			f.failCheck(web, task)
		}
		server.After(65 * second)
		hears(t, a, "opened unhealthy-service web")
	})
}

func TestADeadAddressThatConsulStillHandsOutIsAnOutage(t *testing.T) {
	serveFleet(t, 1, func(t *testing.T, _ *enginetest.Audit, f *fleet, web *job, server *enginetest.Server) {
		// The agent cannot write, so the catalog hears nothing of the deploy.
		f.consul = enginetest.NewCluster()
		f.rollOut(web, 0)
		f.pass(3 * minute)
		worst := server.After(0).Report.Findings[0]
		testenv.Same(t, fmt.Sprint(worst.Severity, " ", worst.Service, " ", worst.Down), "error web true")
	})
}

func TestDegradedServices(t *testing.T) {
	web := func(n int) catalog.Instance { return on(fmt.Sprint("n", n), "web", "web") }
	set := func(a *enginetest.Audit, status catalog.Health, numbers ...int) {
		for _, n := range numbers {
			a.Cluster.SetHealth(web(n), status)
		}
	}
	const degraded = "opened degraded-service web"
	for name, c := range map[string]struct {
		instances int
		spec      string
		play      func(*enginetest.Audit)
		hears     string
	}{
		"three of four are critical": {4, "", func(a *enginetest.Audit) { set(a, catalog.Critical, 1, 2, 3) }, degraded},
		"one of four is":             {4, "", func(a *enginetest.Audit) { set(a, catalog.Critical, 1) }, ""},
		"all have a warning":         {2, "", func(a *enginetest.Audit) { set(a, catalog.Warning, 0, 1) }, degraded},
		"scaling down":               {4, "", func(a *enginetest.Audit) { a.Cluster.Remove(web(1), web(2), web(3)) }, ""},
		"a spec accepts one":         {4, "healthy: 1", func(a *enginetest.Audit) { set(a, catalog.Critical, 1, 2, 3) }, ""},
		"a spec accepts half":        {4, `healthy: "50%"`, func(a *enginetest.Audit) { set(a, catalog.Critical, 1, 2) }, ""},
		"less than half":             {4, `healthy: "50%"`, func(a *enginetest.Audit) { set(a, catalog.Critical, 1, 2, 3) }, "opened unhealthy-service web"},
		"down for 40 s in every 55": {1, "", func(a *enginetest.Audit) {
			for range 4 {
				set(a, catalog.Critical, 0)
				time.Sleep(40 * second)
				set(a, catalog.Passing, 0)
				time.Sleep(15 * second)
			}
		}, degraded},
	} {
		t.Run(name, func(t *testing.T) {
			enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
				a.WriteSpec("web.yaml", "services: [{name: web, "+c.spec+"}]")
				for n := range c.instances {
					a.Cluster.Put(web(n))
				}
				server := a.Serve()
				defer server.Stop()
				server.After(5 * minute)
				c.play(a)
				server.After(65 * second)
				testenv.Same(t, strings.Join(a.Receiver.Heard(), ", "), c.hears)
			})
		})
	}
}

func TestADegradedServiceStaysSoAfterItsHistoryIsForgotten(t *testing.T) {
	testenv.Slow(t)
	serveEstate(t, func(t *testing.T, e estate) {
		e.Cluster.SetHealth(on("n2", "web", "web"), catalog.Critical)
		e.Cluster.SetHealth(on("n3", "web", "web"), catalog.Critical)
		testenv.Contains(t, fmt.Sprint(enginetest.Brief(e.After(6*hour).Report.Findings)), "degraded-service web")
	})
}

func TestMaintenanceThatIsForgotten(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		web := instance("web")
		web.Checks = []catalog.Check{{ID: "_service_maintenance:web", Status: catalog.Critical}}
		a.Cluster.Put(web)
		lists(t, scan(t, a))
		time.Sleep(11 * hour)
		lists(t, scan(t, a))
		time.Sleep(hour)
		lists(t, scan(t, a), "forgotten-maintenance web")
		hears(t, a, "opened forgotten-maintenance web")
	})
}

func TestAnAgentThatKeepsDroppingOutIsNamed(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Cluster.Put(on("n1", "web", "web"), on("n2", "web", "web"), on("n3", "web", "web"))
		server := a.Serve()
		defer server.Stop()
		for range 7 {
			a.Cluster.SetAgent("n1", catalog.Critical)
			server.After(15 * second)
			a.Cluster.SetAgent("n1", catalog.Passing)
			server.After(25 * second)
		}
		report := server.After(0).Report
		testenv.Same(t, enginetest.Brief(report.Findings), []string{"check-flapping n1"})
		testenv.Contains(t, report.Findings[0].Message, "agent keeps dropping out of gossip")
	})
}

func TestTheSpecsTeamHearsOfAServiceThatAnotherHasOverwritten(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		teams := routeToTeams(a, "red", "blue")
		mirror := mirrorOf(a)
		a.Settings.Owners.Keys = []string{"team"}
		a.WriteSpec("web.yaml", "services: [{name: web, meta: {team: red}}]")
		register := func(team string) {
			a.Cluster.Put(catalog.Instance{Service: "web", Meta: map[string]string{"team": team}})
		}
		register("blue")
		testenv.Same(t, scan(t, a).Findings[0].Owners, []string{"blue", "red"})
		testenv.Same(t, mirror.Firing(), []string{"warning meta-drift web blue", "warning meta-drift web red"})
		register("red")
		scan(t, a)
		testenv.Same(t, mirror.Firing(), nil)
		for _, box := range teams {
			testenv.Contains(t, box.heard(), "opened warning meta-drift web", "resolved warning meta-drift web")
		}
	})
}

func TestManyNodesThatFailAtOnceGiveEachTeamOneMessage(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		teams := putOnManyNodes(a)
		server := a.Serve()
		defer server.Stop()
		failManyNodes(a)
		server.After(10 * minute)
		for _, box := range teams {
			testenv.Same(t, box.messages, 1)
		}
	})
}

const manyNodes = 200

// putOnManyNodes gives each of 50 teams a service on four nodes.
func putOnManyNodes(a *enginetest.Audit) map[string]*inbox {
	var services []string
	var instances []catalog.Instance
	for n := range manyNodes {
		service := fmt.Sprint("team-", n/4)
		if n%4 == 0 {
			services = append(services, service)
		}
		instances = append(instances, on(fmt.Sprint("n", n), service, service))
	}
	a.Cluster.Put(instances...)
	return routeToTeams(a, services...)
}

func failManyNodes(a *enginetest.Audit) {
	for n := range manyNodes {
		a.Cluster.SetAgent(fmt.Sprint("n", n), catalog.Critical)
	}
}

func TestAFailedNodeThatIsPrunedAtOnceStillPagesItsTeams(t *testing.T) {
	serveEstate(t, func(t *testing.T, e estate) {
		e.Cluster.SetAgent("n1", catalog.Critical)
		e.After(15 * second)
		e.Cluster.Leave("n1")
		e.After(minute + 30*second)
		testenv.Contains(t, e.teams["cart"].heard(), "opened error unhealthy-service cart")
	})
}

func TestASilenceOnANodeOutlastsItsPruning(t *testing.T) {
	serveEstate(t, func(t *testing.T, e estate) {
		e.Cluster.SetAgent("n1", catalog.Critical)
		e.SilenceWhat(finding.Selector{ID: e.After(10 * second).Report.Findings[0].ID}, hour)
		e.After(2 * minute)
		e.Cluster.Leave("n1")
		e.After(30 * minute)
		e.teamsHearNothing(t)
		e.After(30 * minute)
		testenv.Contains(t, e.teams["cart"].heard(), "opened error unhealthy-service cart")
	})
}

func TestAServiceThatFailsAsItIsRetiredLeavesNoError(t *testing.T) {
	serveEstate(t, func(t *testing.T, e estate) {
		e.Cluster.SetHealth(on("n1", "cart", "cart"), catalog.Critical)
		e.After(8 * second)
		e.Cluster.Remove(on("n1", "cart", "cart"))
		testenv.Same(t, enginetest.Brief(e.After(minute).Report.Findings), []string{"service-vanished cart"})
		e.teamsHearNothing(t)
	})
}

func TestAServiceThatKeepsGoingDownForAMomentIsAnnounced(t *testing.T) {
	serveEstate(t, func(t *testing.T, e estate) {
		for range 20 {
			e.Cluster.SetHealth(on("n1", "cart", "cart"), catalog.Critical)
			e.After(5 * second)
			e.Cluster.SetHealth(on("n1", "cart", "cart"), catalog.Passing)
			e.After(4 * second)
		}
		testenv.Contains(t, e.teams["cart"].heard(), "opened")
	})
}

func TestInstancesThatRecoverOneByOneAreNoNewAlert(t *testing.T) {
	serveEstate(t, func(t *testing.T, e estate) {
		for _, status := range []catalog.Health{catalog.Critical, catalog.Passing} {
			for _, node := range []string{"n1", "n2", "n3"} {
				e.Cluster.SetHealth(on(node, "web", "web"), status)
				e.After(3 * second)
			}
			e.After(2 * minute)
		}
		testenv.Same(t, e.teams["web"].messages, 2)
	})
}

func TestOutagesThatBeginTogetherAreOneMessage(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		box := routeToTeams(a, "*")["*"]
		a.Cluster.Put(instance("a"), instance("b"), instance("c"))
		server := a.Serve()
		defer server.Stop()
		for _, service := range []string{"a", "b", "c"} {
			a.Cluster.SetHealth(instance(service), catalog.Critical)
			server.After(second)
		}
		server.After(2 * minute)
		testenv.Same(t, box.messages, 1)
	})
}

func TestASilenceThatEndsWhileConsulIsAwayBringsItsAlertBack(t *testing.T) {
	serveEstate(t, func(t *testing.T, e estate) {
		e.Cluster.SetHealth(on("n1", "cart", "cart"), catalog.Critical)
		e.SilenceWhat(finding.Selector{ID: e.After(10 * second).Report.Findings[0].ID}, 10*minute)
		e.After(5 * minute)
		e.Cluster.SetAway(true)
		e.After(4 * minute)
		e.teamsHearNothing(t)

		e.After(2 * minute)
		testenv.Contains(t, e.teams["cart"].heard(), "opened error unhealthy-service cart")
		testenv.Contains(t, strings.Join(e.alertmanager.Firing(), "\n"), "error unhealthy-service cart cart")
		e.Cluster.SetAway(false)
		e.After(10 * minute)
		e.teamsHearNothing(t)
	})
}

func TestAnOutageKeepsItsStartThroughBlindness(t *testing.T) {
	serveEstateWithSpecs(t, map[string]string{"cart.yaml": "services: [{name: cart}]"}, func(t *testing.T, e estate) {
		e.Cluster.SetHealth(on("n1", "cart", "cart"), catalog.Critical)
		began := e.After(2 * minute).Report.Findings[0].Since
		e.Cluster.SetAway(true)
		e.After(5 * minute)
		e.Cluster.Remove(on("n1", "cart", "cart"))
		e.Cluster.SetAway(false)
		report := e.After(minute).Report
		at := slices.IndexFunc(report.Findings, func(f finding.Finding) bool { return f.Rule == "missing-service" })
		testenv.Same(t, report.Findings[at].Since, began)
	})
}

func TestAJobOfWhichNothingRunsReachesEachOfItsTeams(t *testing.T) {
	const job = `job "shop" {
  group "cart" {
    service { name = "cart" }
  }
  group "pay" {
    service { name = "pay" }
  }
}`
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		teams := routeToTeams(a, "cart", "pay", "web")
		a.WriteSpec("shop.nomad.hcl", job)
		a.Settings.Audit.Exhaustive = true
		server := a.Serve()
		defer server.Stop()
		lists(t, server.After(2*minute).Report, "missing-service cart")
		for _, team := range []string{"cart", "pay"} {
			testenv.Contains(t, teams[team].heard(), "opened error missing-service")
		}
		testenv.Same(t, teams["web"].heard(), "")
	})
}

func TestAMassRemovalReachesTheTeamsThatLoseAService(t *testing.T) {
	serveEstate(t, func(t *testing.T, e estate) {
		lost := []catalog.Instance{on("n1", "cart", "cart"), on("n1", "web", "web")}
		for n := range 12 {
			lost = append(lost, instance(fmt.Sprint("service-", n)))
		}
		e.Cluster.Put(lost[2:]...)
		e.After(10 * minute)
		e.Cluster.Remove(lost...)
		e.After(2 * minute)
		testenv.Contains(t, e.teams["cart"].heard(), "opened error mass-removal")
		e.teamsHearNothing(t)
	})
}
