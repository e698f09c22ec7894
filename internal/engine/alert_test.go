package engine_test

import (
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/store"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/workload"
)

func TestAWaiverThatExpiresIsNews(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.WriteSpec("web.yaml", "services: [{name: web}]")
		a.Settings.Waivers = waiver("missing-service")
		a.Settings.Waivers[0].Until = time.Now().Add(90 * minute)
		var news []bool
		for range 4 {
			news = append(news, a.Scan(0).HasNews)
			time.Sleep(hour)
		}
		testenv.Same(t, news, []bool{false, false, true, false})
		hears(t, a, "opened missing-service web")
	})
}

func TestAWatchBesideCronSilencesNeither(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, cron *enginetest.Audit) {
		adHoc := enginetest.NewAudit(t, cron.Cluster)
		adHoc.Name = "ad hoc"
		adHoc.StateFile = cron.StateFile
		watched := make(chan enginetest.Scanned)
		go func() { watched <- adHoc.Scan(10 * minute) }()
		time.Sleep(minute)

		testenv.Same(t, errors.Is(adHoc.Scan(0).Err, store.ErrRunning), true)
		cron.WriteSpec("web.yaml", "services: [{name: web}]")
		lists(t, scan(t, cron), "missing-service web")
		cron.Cluster.Put(instance("web"), instance("${name}"))
		scan(t, cron)
		testenv.Must(t, (<-watched).Err)
		hears(t, cron, "opened missing-service web", "resolved missing-service web", "opened unexpanded-variable ${name}")
		hears(t, adHoc, "opened unexpanded-variable ${name}")

		registrations := 0
		for _, c := range scan(t, cron).Changes {
			if c.Type == catalog.Registered && c.Service == "web" {
				registrations++
			}
		}
		testenv.Same(t, registrations, 1)
	})
}

func TestWhatOpensAndResolvesWithinAWatchIsAnnouncedAndReported(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Hold = 3 * second
		a.WriteSpec("web.yaml", "services: [{name: web}]")
		time.AfterFunc(9*second, func() { a.Cluster.Put(instance("web")) })
		s := a.Scan(12 * second)
		testenv.Same(t, enginetest.Brief(s.Resolved), []string{"missing-service web"})
		testenv.Same(t, s.HasNews, true)
		hears(t, a, "opened missing-service web", "resolved missing-service web")
	})
}

func TestAMassRemovalWithinAWatchIsReportedAsResolved(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		var fleet []catalog.Instance
		for n := range 40 {
			fleet = append(fleet, instance(fmt.Sprint("service-", n)))
		}
		a.Cluster.Put(fleet...)
		time.AfterFunc(10*second, func() { a.Cluster.Remove(fleet[:36]...) })
		time.AfterFunc(30*second, func() { a.Cluster.Put(fleet...) })
		s := a.Scan(minute)
		testenv.Same(t, enginetest.Brief(s.Resolved), []string{"mass-removal"})
		testenv.Same(t, enginetest.Brief(s.Findings), nil)
	})
}

func TestAServerAuditsTheOtherFilesBesideABrokenOne(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Cluster.Put(instance("web"), instance("db"))
		a.WriteSpec("a.yaml", "services: [{name: web}]")
		a.WriteSpec("b.yaml", "services: [{name: db}]")
		server := a.Serve()
		defer server.Stop()
		testenv.Same(t, server.After(minute).Report.Complete, true)

		a.WriteSpec("a.yaml", "services: [{title: web}]")
		a.WriteSpec("b.yaml", "services: [{name: db}, {name: cart}]")
		r := server.After(10 * second).Report
		lists(t, r, "missing-service cart")
		testenv.Same(t, r.Complete, false)
		server.After(minute)
		hears(t, a, "opened audit-incomplete", "opened missing-service cart")
	})
}

func TestAServerAnnouncesNoDriftFromAFileThatHasChanged(t *testing.T) {
	const job = `job "web" {
  group "g" {
    service {
      name = "web"
      tags = [%q]
    }
    task "t" { driver = "docker" }
  }
}`
	id := catalog.NomadTaskPrefix + allocationID(1) + "-group-g-web-"
	// The edit comes just before the deploy, or just before the hold ends.
	for hold, editAfter := range map[time.Duration]time.Duration{0: 0, minute: minute - 100*time.Millisecond} {
		enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
			a.Hold = hold
			a.Cluster.Put(on("n1", "web", id, "v1"))
			a.WriteSpec("web.nomad.hcl", fmt.Sprintf(job, "v1"))
			server := a.Serve()
			defer server.Stop()
			server.After(11 * second)
			a.Cluster.Put(on("n1", "web", id, "v2"))
			time.Sleep(editAfter)
			a.WriteSpec("web.nomad.hcl", fmt.Sprintf(job, "v2"))
			testenv.Same(t, server.After(5*minute).Report.Findings, nil)
			hears(t, a)
		})
	}
}

func TestAServerWithADamagedStateFileAlertsOrDoesNotStart(t *testing.T) {
	for table, starts := range map[string]bool{"objects": true, "notifications": true, "findings": false} {
		enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
			a.Cluster.Put(instance("web", "right"))
			a.WriteSpec("web.yaml", "services: [{name: web, tags: [right]}, {name: db}]")
			scan(t, a)
			a.Receiver.Heard()
			db, err := sql.Open("sqlite", a.StateFile)
			testenv.Must(t, err)
			_, err = db.Exec(`UPDATE ` + table + ` SET body = '["damaged"]'`)
			testenv.Must(t, errors.Join(err, db.Close()))

			a.Cluster.Put(instance("web", "wrong"))
			if !starts {
				e := a.Engine()
				defer e.Close()
				testenv.Same(t, errors.Is(e.Open(t.Context()), store.ErrDamaged), true)
				return
			}
			server := a.Serve()
			defer server.Stop()
			damaged := server.After(2*minute).StateErr != nil
			heard := fmt.Sprint(a.Receiver.Heard())
			testenv.Contains(t, heard, "opened tag-drift web")
			if damaged {
				testenv.Contains(t, heard, "opened audit-incomplete")
			}
		})
	}
}

func TestAHungNomadDelaysNothingElse(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Cluster.Put(nomadTask("n1", "api", 1))
		a.WriteSpec("web.yaml", "services: [{name: web}]")
		a.Nomad = &enginetest.Scheduler{}
		a.Nomad.Hang()
		server := a.Serve()
		defer server.Stop()
		r := server.After(3 * second).Report
		lists(t, r, "missing-service web")
		testenv.Same(t, r.Complete, false)
		server.After(2 * minute)
		hears(t, a, "opened missing-service web", "opened audit-incomplete")

		a.Nomad.Answer(allocations(map[int]workload.Replica{1: {}}))
		testenv.Same(t, server.After(5*second).Report.Complete, true)
		hears(t, a, "resolved audit-incomplete")

		a.Nomad.Hang()
		a.Cluster.Put(instance("web"))
		r = server.After(5 * second).Report
		testenv.Same(t, enginetest.Brief(r.Findings), nil)
	})
}

func TestAnOldAnswerOfNomadOpensNothing(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Hold = 0
		running := allocations(map[int]workload.Replica{1: {}})
		running.Specs.Services = []*spec.Service{{
			Origin: spec.NomadLive, Name: spec.Literal("web"), Count: spec.AtLeastOne, Source: finding.Source{File: "Nomad job default/web"},
		}}
		a.Cluster.Put(nomadTask("n1", "web", 1))
		a.Nomad = &enginetest.Scheduler{}
		a.Nomad.Answer(running)
		server := a.Serve()
		defer server.Stop()
		server.After(10 * second)

		// The job is stopped while Nomad is slow.
		a.Nomad.Hang()
		a.Cluster.Remove(nomadTask("n1", "web", 1))
		lists(t, server.After(20*second).Report)
		a.Nomad.Answer(allocations(map[int]workload.Replica{1: {Ended: true}}))
		lists(t, server.After(minute).Report)
		hears(t, a)
	})
}
