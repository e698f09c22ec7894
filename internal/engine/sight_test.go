package engine_test

import (
	"slices"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/testenv"
)

func tellsOf(r *finding.Result, service string) bool {
	return slices.ContainsFunc(r.Changes, func(c catalog.Change) bool { return c.Service == service })
}

func TestReportClaimsOnlyTheStretchWhoseChangesItHolds(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		server := a.Serve()
		defer server.Stop()
		server.After(time.Minute)
		a.Cluster.Put(catalog.Instance{Service: "cart", Node: "n1", ID: "cart-1"})
		written := time.Now()
		r := server.After(time.Minute).Report
		testenv.Same(t, len(r.Unwatched), 0)
		for tellsOf(r, "cart") {
			r = server.After(10 * time.Minute).Report
		}
		testenv.Same(t, r.ChangesSince.After(written), true)
	})
}

func TestReportKeepsTheRecordThroughAnOutageAndARestart(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		server := a.Serve()
		server.After(time.Minute)
		a.Cluster.Put(catalog.Instance{Service: "cart", Node: "n1", ID: "cart-1"})
		server.After(time.Minute)
		server.Stop()
		time.Sleep(time.Minute)

		server = a.Serve()
		r := server.After(time.Minute).Report
		testenv.Same(t, len(r.Unwatched), 1)
		testenv.Same(t, r.Unwatched[0].Time.Sub(r.Unwatched[0].Since).Round(time.Minute), time.Minute)

		a.Cluster.SetAway(true)
		lost := time.Now()
		testenv.Same(t, tellsOf(server.After(5*time.Minute).Report, "cart"), true)
		server.Stop()

		server = a.Serve()
		defer server.Stop()
		r = server.After(time.Minute).Report
		testenv.Same(t, tellsOf(r, "cart"), true)
		testenv.Same(t, r.ViewTime.Round(time.Minute), lost.Round(time.Minute))
		testenv.Same(t, r.Unwatched[len(r.Unwatched)-1].Time, r.Time)
	})
}
