package engine_test

import (
	"context"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/engine"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/testenv"
)

func TestServeObeysASilenceAndItsEndWithinFiveSeconds(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.WriteSpec("web.yaml", "services: [{name: web}]")
		server := a.Serve()
		defer server.Stop()
		// Each start falls on another part of the ten seconds between two idle steps.
		for range 10 {
			lists(t, server.After(second).Report, "missing-service web")
			a.Silence("web", 20*second)
			report := server.After(5 * second).Report
			lists(t, report)
			testenv.Same(t, report.Waived[0].SilencedUntil.Sub(time.Now().Add(15*second)), 0)
			lists(t, server.After(14*second).Report)
			report = server.After(6 * second).Report
			lists(t, report, "missing-service web")
			testenv.Same(t, report.Notices, nil)
		}
		// The hold ran on under the silences.
		hears(t, a, "opened missing-service web")
	})
}

func TestAServiceThatHasGoneKeepsItsOwner(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Settings.Owners.Keys = []string{"team"}
		web := instance("web", "team=shop")
		a.Cluster.Put(web, instance("db"))
		scan(t, a)
		a.Cluster.Remove(web)
		scan(t, a)
		time.Sleep(3 * hour)
		a.WriteSpec("web.yaml", "services: [{name: web}]")
		report := scan(t, a)
		testenv.Same(t, enginetest.Brief(report.Findings), []string{"missing-service web"})
		testenv.Same(t, report.Findings[0].Owner, "shop")
	})
}

func TestANarrowedScanKeepsTheCauseOfItsFindings(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Hold = 0
		a.Cluster.Put(on("n1", "web", "web"), on("n2", "db", "db"))
		a.Cluster.SetAgent("n1", catalog.Critical)
		a.WriteSpec("all.yaml", "services: [{name: cart}]")
		narrowed := func(service string) (findings []string, hasNews bool) {
			time.Sleep(10 * minute)
			e := a.Engine()
			defer e.Close()
			report, err := e.Scan(context.Background(), engine.Scan{
				Only: finding.Selectors{{Service: service}}, Publish: func(*finding.Result) error { return nil },
			})
			testenv.Must(t, err)
			return enginetest.Brief(report.Findings), e.HasNews(report, finding.Warning)
		}
		findings, hasNews := narrowed("db")
		testenv.Same(t, findings, nil)
		testenv.Same(t, hasNews, false)
		testenv.Same(t, len(a.Receiver.Heard()), 2)

		a.Cluster.Put(on("n2", "cart", "cart"))
		findings, hasNews = narrowed("w*")
		testenv.Same(t, findings, []string{"node-failed n1"})
		testenv.Same(t, hasNews, false)
		hears(t, a, "resolved missing-service cart")
	})
}
