package web

import (
	"net/http"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/testenv"
)

func TestARemovalHasOneReasonUnderEachFilter(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		old := instance("web", "web-old", "version=1")
		a.Cluster.Put(old)
		s := serveSite(t, a, true)
		defer s.stop()
		pass(time.Minute)
		a.Cluster.Put(instance("web", "web-new", "version=2"))
		pass(20 * time.Second)
		a.Cluster.Remove(old)
		pass(5 * time.Second)
		for _, query := range []string{"instance=web-old", "service=web&type=deregistered", "since=10s", "fold=no"} {
			s.says("/changes?"+query, http.StatusOK, "replaced by a deploy")
		}
	})
}

func TestAMisspeltTeamIsNotAllClear(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Settings.Owners.Keys = []string{"team"}
		a.Cluster.Put(instance("web", "web", "team=payments"))
		s := serveSite(t, a, true)
		defer s.stop()
		pass(time.Minute)
		s.says("/?owner=Payments", http.StatusOK, "No findings")
		s.says("/?owner=paymnets", http.StatusOK, "No such team")
		s.says("/changes?owner=paymnets", http.StatusBadRequest, "knows no team")
	})
}

func TestASilenceOnANodeIsInThePagesOfWhatItCovers(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		web, other := instance("web", "web"), instance("other", "other")
		web.Node, other.Node = "n1", "n2"
		a.Cluster.SetAgent("n1", catalog.Passing)
		a.Cluster.Put(web, other)
		s := serveSite(t, a, true)
		defer s.stop()
		pass(time.Minute)
		a.Cluster.SetAgent("n1", catalog.Critical)
		pass(2 * time.Minute)
		testenv.Contains(t, s.get("/services/").text("page"), "web 1 critical 1 finding")

		a.SilenceWhat(finding.Selector{Rule: "node-failed"}, time.Minute)
		pass(10 * time.Second)
		outage := "/findings/" + s.idOf("unhealthy-service", "web")
		s.says(outage, http.StatusOK, "This silence is for", "node-failed")
		pass(2 * time.Minute)
		for _, path := range []string{outage, "/services/web", "/changes?service=web&type=silence"} {
			s.says(path, http.StatusOK, "unsilenced")
		}
		lacks(t, s.get("/services/other").text("timeline"), "silenced")
	})
}

func TestAStoryTellsWhenNobodyWasWatching(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		web := instance("web", "web")
		a.Cluster.Put(web)
		server := a.Serve()
		pass(time.Minute)
		a.Cluster.SetHealth(web, catalog.Critical)
		pass(2 * time.Minute)
		server.Stop()
		pass(time.Minute)
		s := serveSite(t, a, true)
		defer s.stop()
		pass(time.Minute)
		story := s.get("/findings/" + s.idOf("unhealthy-service", "web") + "?format=markdown")
		testenv.Contains(t, story.body, "00:04:00Z", "not being watched")
	})
}
