package engine_test

import (
	"fmt"
	"testing"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/workload"
)

func TestASpecFileThatIsNoLongerOneIsNamedAndResolvesNothing(t *testing.T) {
	const yaml = "services: [{name: web}, {name: db}]"
	const state = `{"version": 4, "terraform_version": "1.9.0", "serial": 1, "lineage": "a", "resources": [
		{"mode": "managed", "type": "consul_service", "name": "s", "instances": [
			{"index_key": "db", "attributes": {"name": "db", "node": "n1"}}, {"index_key": "web", "attributes": {"name": "web", "node": "n1"}}]}]}`
	for name, c := range map[string]struct{ file, good, bad string }{
		"emptied":           {"team.yaml", yaml, ""},
		"only a comment":    {"team.yaml", yaml, "# " + yaml},
		"a conflict marker": {"team.yaml", yaml, "<<<<<<< HEAD\n" + yaml + "\n=======\n>>>>>>> main\n"},
		"binary":            {"team.yaml", yaml, "\x00\x01\x02"},
		"encrypted":         {"terraform.tfstate", state, `{"serial": 1, "lineage": "a", "encrypted_data": "AAAA", "encryption_version": "v0"}`},
	} {
		t.Run(name, func(t *testing.T) {
			enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
				a.WriteSpec("other.yaml", "services: []")
				a.WriteSpec(c.file, c.good)
				lists(t, scan(t, a), "missing-service db", "missing-service web")
				hears(t, a, "opened missing-service db", "opened missing-service web")

				a.WriteSpec(c.file, c.bad)
				for range 2 {
					r := scan(t, a)
					lists(t, r, "missing-service db (unchecked)", "missing-service web (unchecked)")
					testenv.Same(t, r.Failed(), true)
					testenv.Contains(t, fmt.Sprint(r.Unchecked), c.file)
				}
				hears(t, a, "opened audit-incomplete")

				a.DeleteSpec(c.file)
				r := scan(t, a)
				testenv.Same(t, enginetest.Brief(r.Dropped), []string{"missing-service db", "missing-service web"})
				testenv.Same(t, []int{len(r.Findings), len(r.Resolved)}, []int{0, 0})
				hears(t, a, "resolved audit-incomplete", "dropped missing-service db", "dropped missing-service web")
			})
		})
	}
}

func TestLosingTheLastVaultResolvesNothing(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		active, standby := on("n1", "vault", "vault:a:8200", "active"), on("n2", "vault", "vault:b:8200", "standby")
		a.Cluster.Put(active, standby)
		scan(t, a)
		a.Cluster.Remove(active)
		lists(t, scan(t, a), "role-count vault")
		a.Cluster.Remove(standby)
		lists(t, scan(t, a), "role-count vault (unchecked)")
		hears(t, a, "opened role-count vault")
		a.Cluster.Put(active)
		scan(t, a)
		hears(t, a, "resolved role-count vault")
	})
}

func TestWhatRestsOnNomadIsUncheckedWhileNomadIsDown(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Cluster.Put(nomadTask("n1", "web", 1), nomadTask("n1", "web", 2))
		a.Nomad = &enginetest.Scheduler{}
		a.Nomad.Answer(allocations(map[int]workload.Replica{1: {Job: &spec.Job{Namespace: "prod"}}, 2: {Job: &spec.Job{Namespace: "test"}}}))
		lists(t, scan(t, a), "mixed-namespaces web")
		a.Nomad.Fail()
		lists(t, scan(t, a), "mixed-namespaces web (unchecked)")
	})
}

func TestAZombieOutlastsNomadsMemoryOfItsAllocation(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Cluster.Put(nomadTask("n1", "web", 1), on("n1", "nomad-client", "_nomad-client-1"), nomadTask("n2", "db", 2))
		a.Nomad = &enginetest.Scheduler{}
		a.Nomad.Answer(allocations(map[int]workload.Replica{1: {Ended: true}, 2: {}}))
		lists(t, scan(t, a), "zombie-instance web")
		a.Nomad.Answer(allocations(map[int]workload.Replica{2: {}}))
		lists(t, scan(t, a), "zombie-instance web")
	})
}

func TestATargetedPlanLeavesTheOtherResourcesUnchecked(t *testing.T) {
	resource := func(name, id string, port int) string {
		return fmt.Sprintf(`{"address": "consul_service.%s", "mode": "managed", "type": "consul_service", "name": %[1]q,
			"change": {"after": {"name": %q, "service_id": %[1]q, "node": "n1", "port": %[3]d}}}`, id, name, port)
	}
	plan := func(complete bool, resources string) string {
		return fmt.Sprintf(`{"format_version": "1.2", "terraform_version": "1.9.0", "complete": %t,
			"planned_values": {}, "resource_changes": [%s]}`, complete, resources)
	}
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Cluster.Put(on("n1", "db", "db1"), on("n1", "web", "web1"), on("n1", "web", "web2"))
		a.WriteSpec("plan.json", plan(true, resource("db", "db1", 5432)+","+resource("web", "web1", 0)+","+resource("web", "web2", 0)))
		lists(t, scan(t, a), "field-drift db")
		a.WriteSpec("plan.json", plan(false, resource("web", "web1", 0)))
		lists(t, scan(t, a), "field-drift db (unchecked)")
	})
}

func TestAWatchOfOneDatacenterVouchesForNoOther(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Datacenter = "dc1"
		testenv.Contains(t, fmt.Sprint(a.Scan(10*minute).Checked), "churn")
		a.Name = "other"
		a.Datacenter = "dc2"
		r := scan(t, a)
		testenv.Same(t, r.Checked, nil)
		testenv.Contains(t, fmt.Sprint(r.Unchecked), "churn first scan")
	})
}

func TestAWaivedCauseHidesNoEffect(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Cluster.Put(on("n1", "pg", "pg/a", "primary"), on("n2", "pg", "pg/b", "replica"))
		a.Cluster.SetAgent("n1", catalog.Critical)
		lists(t, scan(t, a), "node-failed n1")
		a.Settings.Waivers = waiver("node-failed")
		lists(t, scan(t, a), "role-count pg")
		hears(t, a, "opened node-failed n1") // That named the role already.
	})
}

func TestWithANarrowViewWaivedWhatIsInSightLivesAsUsual(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Cluster.Hide(func(i *catalog.Instance) bool { return i.Service == "payroll" })
		a.Settings.Waivers = waiver("view-incomplete")
		a.WriteSpec("web.yaml", "services: [{name: web, tags: [right]}]")
		for _, tag := range []string{"wrong", "right", "wrong"} {
			a.Cluster.Put(instance("web", tag))
			testenv.Same(t, scan(t, a).Failed(), false)
		}
		hears(t, a, "opened tag-drift web", "resolved tag-drift web", "opened tag-drift web")
	})
}

func TestADatacenterThatLeavesTheListIsLostFromSight(t *testing.T) {
	far := catalog.Instance{Scope: catalog.Scope{Datacenter: "dc2"}, Service: "${name}"}
	for _, mode := range []string{"scan", "serve"} {
		enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
			a.Cluster.SetDatacenters("dc1", "dc2")
			a.Cluster.Put(far)
			report := func() *finding.Result { return scan(t, a) }
			stop := func() {}
			if mode == "serve" {
				server := a.Serve()
				report = func() *finding.Result { return server.After(2 * minute).Report }
				stop = server.Stop
			}
			lists(t, report(), "unexpanded-variable ${name}")
			a.Cluster.SetDatacenters("dc1")
			r := report()
			lists(t, r, "unexpanded-variable ${name} (unchecked)")
			testenv.Same(t, r.Failed(), true)
			hears(t, a, "opened unexpanded-variable ${name}", "opened sight-lost")
			stop()

			for range 32 {
				time.Sleep(24 * hour)
				r = scan(t, a)
			}
			testenv.Same(t, []bool{r.Failed(), len(r.Findings) > 0}, []bool{false, false})
			hears(t, a, "dropped sight-lost", "dropped unexpanded-variable ${name}")
		})
	}
}

func TestWhatNobodyAsksAboutIsDroppedAndSaidToBe(t *testing.T) {
	for name, stopAsking := range map[string]func(*enginetest.Audit){
		"its rule is off": func(a *enginetest.Audit) {
			a.Settings.Audit.Rules = map[string]audit.RuleSettings{"tag-drift": {Off: true}}
		},
		"its entry is deleted":   func(a *enginetest.Audit) { a.WriteSpec("web.yaml", "services: [{name: db, count: 0}]") },
		"no specs are given":     func(a *enginetest.Audit) { a.SpecDir = "" },
		"its datacenter is left": func(a *enginetest.Audit) { a.Datacenter = "dc2"; a.SpecDir = "" },
	} {
		t.Run(name, func(t *testing.T) {
			enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
				a.Cluster.Put(instance("web", "wrong"))
				a.WriteSpec("web.yaml", "services: [{name: web, tags: [right]}]")
				scan(t, a)
				stopAsking(a)
				r := scan(t, a)
				testenv.Same(t, enginetest.Brief(r.Dropped), []string{"tag-drift web"})
				testenv.Same(t, r.Resolved, nil)
				hears(t, a, "opened tag-drift web", "dropped tag-drift web")
			})
		})
	}
}

func TestATornReadNeitherOpensNorResolves(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Hold = 0
		a.Cluster.Put(instance("db"), on("n1", "web", "good", "right"), on("n2", "web", "bad", "wrong"))
		a.WriteSpec("web.yaml", "services: [{name: web, tags: [right]}, {name: db}]")
		server := a.Serve()
		defer server.Stop()
		lists(t, server.After(second).Report, "tag-drift web")
		for _, missed := range []string{"db", "bad"} {
			a.Cluster.Tear(func(i *catalog.Instance) bool { return i.ID == missed })
			lists(t, server.After(minute).Report, "tag-drift web")
		}
		hears(t, a, "opened tag-drift web")
	})
}

func TestAClockStepNeitherResolvesNorOpens(t *testing.T) {
	for _, step := range []time.Duration{5 * hour, -5 * hour} {
		enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
			failing := on("n1", "db", "db-1")
			a.Cluster.Put(failing, on("n2", "db", "db-2"), instance("web"))
			a.Cluster.SetHealth(failing, catalog.Critical)
			server := a.Serve()
			defer server.Stop()
			for range 6 {
				a.Cluster.Remove(instance("web"))
				a.Cluster.Put(instance("web"))
				server.After(second)
			}
			lists(t, server.After(second).Report, "flapping web")

			a.ClockAhead.Store(int64(step))
			r := server.After(20 * second).Report
			lists(t, r, "flapping web (unchecked)")
			testenv.Same(t, r.Changes[len(r.Changes)-1].Why, "the clock stepped")
			hears(t, a)
		})
	}
}
