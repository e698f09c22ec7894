package web

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/report"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/reporttest"
	"consul-auditor/internal/testkit/testenv"
)

func TestServicePageTellsItsWholeStory(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.WriteSpec("spec.yaml", "services: [{name: web, tags: [version=1]}]")
		old, next := instance("web", "web-old", "version=1"), instance("web", "web-next", "version=2")
		a.Cluster.Put(old, instance("quiet", "quiet-1"))
		s := serveSite(t, a, true)
		a.Cluster.Put(next)
		pass(5 * time.Second)
		a.Cluster.Remove(old)
		pass(5 * time.Minute)
		a.WriteSpec("spec.yaml", "services: [{name: web, tags: [version=2]}]")
		a.Cluster.SetHealth(next, catalog.Warning)
		pass(time.Minute)
		s.stop()
		time.Sleep(time.Minute)
		s = serveSite(t, a, true)
		defer s.stop()
		for n := range 110 {
			for version := range 3 {
				a.Cluster.Put(instance(fmt.Sprint("busy-", n), fmt.Sprint("busy-", n), fmt.Sprint(version)))
			}
		}
		pass(10 * time.Minute)

		page := s.says("/services/WEB", http.StatusOK, "1 instance 1 warning", "web-next on n1", `["version=2"]`)
		testenv.Contains(t, page.text("timeline"), "1 replaced, version=1 to version=2", "opened tag-drift", "resolved tag-drift",
			"passing -> warning", "..00:08:05Z gap changes are unknown: the catalog was not being watched")
		lacks(t, s.get("/services/web?since=5m").text("timeline"), "replaced", "gap")
		lacks(t, s.get("/services/web?until=00:03").text("timeline"), "resolved", "warning")

		then, _, _ := strings.Cut(s.says("/services/web?at=00:00:30", http.StatusOK, "web-old on n1").text("instances"), "Open findings")
		lacks(t, then, "web-next", "Uncertain")
		s.says("/services/web?at=00:07:30", http.StatusOK, "Uncertain")
		s.says("/services/web?at=1999-01-01", http.StatusBadRequest, "history begins at 2000-01-01")
		s.says("/services/web?at=2001-01-01", http.StatusBadRequest, "has not come yet")
		s.says("/services/web?since=teatime", http.StatusBadRequest, "“teatime” is not a time")
		s.says("/services/web?since=1h&until=2h", http.StatusBadRequest, "start after its end")
		s.says("/services/nothing", http.StatusNotFound, "knows no service of this name")
		s.says("/services/quiet", http.StatusOK, "1 passing")

		a.Cluster.Remove(instance("quiet", "quiet-1"))
		pass(time.Minute)
		s.says("/services/quiet", http.StatusOK, "No instance", "deregistered quiet-1")
		list := s.says("/services/?q=quiet", http.StatusOK, "1 of 112 match", "gone since 2000-01-01 00:19:05")
		testenv.Same(t, list.link("quiet"), "../services/quiet")
	})
}

func TestEveryChangeOfALongTimelineIsOnSomePage(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		s := serveSite(t, a, true)
		defer s.stop()
		const rounds, perRound = 30, 40
		for round := range rounds {
			var instances []catalog.Instance
			for n := range perRound {
				instances = append(instances, instance("web", fmt.Sprint("web-", n), fmt.Sprintf("write-%d-%d", round, n)))
			}
			a.Cluster.Put(instances...)
			pass(time.Minute)
		}
		s.says("/services/web", http.StatusOK, "Older lines are on the next page")
		seen := map[string]bool{}
		for query := "?"; query != ""; {
			page := s.get("/services/web" + query)
			for _, write := range regexp.MustCompile(`"write-\d+-\d+"\] →`).FindAllString(page.text("timeline"), -1) {
				seen[write] = true
			}
			query = page.link("Earlier")
		}
		testenv.Same(t, len(seen), (rounds-1)*perRound)
	})
}

func TestPagesOutliveConsul(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		s := serveSite(t, a, true)
		a.Cluster.Put(instance("web", "web-1"))
		pass(time.Minute)
		a.Cluster.SetAway(true)
		for range 2 {
			pass(10 * time.Minute)
			live := s.says("/", http.StatusOK, "Incomplete audit", "This view is", "registered web-1", "not watched")
			lacks(t, live.text("page"), "No change was seen", "0 services")
			service := s.says("/services/web", http.StatusOK, "may be out of date", "web-1 on n1", "registered web-1")
			lacks(t, service.body, "verdict good")
			s.says("/services/", http.StatusOK, "web 1 when last read")
			s.stop()
			s = serveSite(t, a, true)
		}
		s.stop()
	})
}

func TestPagesShowNothingThatOnlyAnotherAuditMaySee(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Cluster.SetDatacenters("dc1", "dc2")
		wide := serveSite(t, a, true)
		far := instance("far", "far-1")
		far.Datacenter = "dc2"
		a.Cluster.Put(far, instance("vault", "vault-1"), instance("web", "web-1"))
		pass(time.Minute)
		wide.says("/services/far", http.StatusOK, "far-1")
		wide.stop()

		a.Name = "narrow"
		a.Datacenter = "dc1"
		a.Cluster.Hide(func(i *catalog.Instance) bool { return i.Service == "vault" })
		s := serveSite(t, a, true)
		defer s.stop()
		lacks(t, s.says("/services/", http.StatusOK, "web").text("page"), "far", "vault")
		for _, name := range []string{"far", "vault"} {
			s.says("/services/"+name, http.StatusNotFound)
			lacks(t, s.get("/services/"+name+"?at=00:01:30").body, name+"-1")
		}
	})
}

func TestServicePageMasksAndEscapesWithAndWithoutState(t *testing.T) {
	for _, withState := range []bool{true, false} {
		enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
			s := serveSite(t, a, withState)
			defer s.stop()
			names := append([]string{"a/b", "..", "a b?c#d%", "-"}, reporttest.Hostile()[:8]...)
			for n, name := range names {
				i := instance(name, fmt.Sprint(name, n), name, "db_password=hunter2hunter2")
				i.Meta = map[string]string{"api_token": "hunter2hunter2", "note": name}
				a.Cluster.Put(i)
			}
			pass(time.Minute)
			list := s.get("/services/")
			for _, link := range regexp.MustCompile(`href="\.\./(services/[^"]+)"`).FindAllStringSubmatch(list.body, -1) {
				// This tidies the path as a browser does.
				address, err := (&url.URL{Path: "/"}).Parse(answer{body: link[0] + ">x<"}.link("x"))
				testenv.Must(t, err)
				page := s.says(address.RequestURI(), http.StatusOK, "1 instance", "<masked:", "registered")
				lacks(t, page.body, "hunter2", "<img", "<script>window", "<!channel")
				for at, name := range names {
					if strings.Contains(page.text("page"), report.Printable(fmt.Sprint(name, at))+" on n1") {
						names[at] = "found"
					}
				}
			}
			testenv.Same(t, strings.Count(strings.Join(names, " "), "found"), len(names))
		})
	}
}
