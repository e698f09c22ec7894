package web

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/reporttest"
	"consul-auditor/internal/testkit/testenv"
)

func instance(service, id string, tags ...string) catalog.Instance {
	return catalog.Instance{Service: service, Node: "n1", ID: id, Tags: tags}
}

func TestFindingKeepsItsPageThroughItsLives(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.WriteSpec("spec.yaml", "services: [{name: web, tags: [good]}]")
		a.Cluster.Put(instance("web", "web-1", "first"))
		s := serveSite(t, a, true)
		path := "/findings/" + s.idOf("tag-drift", "web")
		s.says(path, http.StatusOK, "Open Since 2000-01-01 00:00:00", `expected tags ["good"]`, `actual tags ["first"]`)

		for _, tag := range []string{"second", "good", "third", "good"} {
			a.Cluster.Put(instance("web", "web-1", tag))
			pass(10 * time.Minute)
		}
		s.stop()
		s = serveSite(t, a, true)
		life := s.says(path, http.StatusOK, "Resolved It was open from 2000-01-01 00:21:00", `actual tags ["third"]`).text("events")
		// The latest life is told oldest first, with the changes around it. The earlier ones follow.
		testenv.Same(t, regexp.MustCompile(`opened|resolved|actual \["\w+"\]|earlier lives`).FindAllString(life, -1),
			[]string{"opened", `actual ["third"]`, "resolved", "earlier lives", "resolved", "opened", `actual ["first"]`})
		s.says("/findings/0123456789ab", http.StatusNotFound, "No such finding", "0123456789ab")

		a.Cluster.Put(instance("web", "web-1", "fourth"))
		s.stop()
		a.Settings.Waivers = []finding.Waiver{{Selector: finding.Selector{Service: "web"}, Reason: "being moved"}}
		s = serveSite(t, a, true)
		defer s.stop()
		s.says(path, http.StatusOK, "Waived", "being moved", `["fourth"]`)
		a.WriteSpec("spec.yaml", "services: [{name: consul}]")
		pass(time.Minute)
		s.says(path, http.StatusOK, "Dropped without a check", "not known to be fixed")
	})
}

func TestExplainedFindingAndItsCauseLeadToEachOther(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Cluster.SetAgent("n1", catalog.Passing)
		a.Cluster.Put(instance("web", "web-1"))
		s := serveSite(t, a, true)
		defer s.stop()
		a.Cluster.SetAgent("n1", catalog.Critical)
		pass(10 * time.Minute)
		cause, effect := s.idOf("node-failed", ""), s.idOf("unhealthy-service", "web")
		testenv.Same(t, s.says("/findings/"+effect, http.StatusOK, "Explained by").link("node n1"), "../findings/"+cause)
		testenv.Same(t, s.says("/findings/"+cause, http.StatusOK, "It explains").link("web"), "../findings/"+effect)
		s.says("/findings/?service=web", http.StatusOK, "explained by another finding")
		s.says("/services/web", http.StatusOK, "1 critical", "unhealthy-service explained")

		a.Cluster.SetAgent("n1", catalog.Passing)
		pass(10 * time.Minute)
		s.says("/findings/"+effect, http.StatusOK, "Resolved")
	})
}

func TestEachOfManyFindingsCanBeFoundOpenAndResolved(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		const count = 600
		spec := "services:\n"
		var drifted, right []catalog.Instance
		for n := range count {
			name := fmt.Sprint("service-", n)
			spec += "  - {name: " + name + ", tags: [good]}\n"
			drifted = append(drifted, catalog.Instance{Service: name, Node: fmt.Sprintf("host-%03d", n), ID: name, Tags: []string{"bad"}})
			right = append(right, drifted[n])
			right[n].Tags = []string{"good"}
		}
		a.WriteSpec("spec.yaml", spec)
		a.Cluster.Put(drifted...)
		s := serveSite(t, a, true)
		defer s.stop()
		listsAll := func(path string) {
			t.Helper()
			ids := map[string]bool{}
			for query := "?rule=tag-drift"; query != ""; {
				page := s.get(path + query)
				for _, id := range regexp.MustCompile(`findings/[0-9a-f]{12}`).FindAllString(page.body, -1) {
					ids[id] = true
				}
				query = page.link("Next")
			}
			testenv.Same(t, len(ids), count)
		}
		listsAll("/")
		s.says("/?q=host-551", http.StatusOK, "1 of 600 match", "service-551", `actual tags ["bad"]`)
		s.says("/?page=99999999999", http.StatusOK, "551 to 600 of 600")
		path := "/findings/" + s.idOf("tag-drift", "service-551")

		a.Cluster.Put(right...)
		pass(time.Minute)
		s.says("/", http.StatusOK, "600 resolved", "Resolved 600")
		s.says(path, http.StatusOK, "Resolved", `actual tags ["bad"]`)
		listsAll("/findings/")
		exactFirst := regexp.MustCompile(`service-\d+`).FindString(s.get("/findings/?q=service-5").text("result"))
		testenv.Same(t, exactFirst, "service-5")
	})
}

func TestAuditCommitsWhileAPageReads(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.WriteSpec("spec.yaml", "services: [{name: web}]")
		s := serveSite(t, a, true)
		defer s.stop()
		id := s.idOf("missing-service", "web")
		testenv.Must(t, s.state.EachFinding(t.Context(), func(*finding.Finding) bool {
			a.Cluster.Put(instance("web", "web-1"))
			pass(time.Minute)
			return false
		}))
		lives, err := s.state.LivesOfFinding(t.Context(), id, 1)
		testenv.Must(t, err)
		testenv.Same(t, lives[0].Last.Status, finding.StatusResolved)
	})
}

func TestFindingPageShowsOwnerFixAndSilence(t *testing.T) {
	r := reporttest.Typical()
	r.StateFile = "/var/lib/state.db"
	f := &r.Findings[1]
	f.Owner = "edge"
	f.Fix = "consul config write 'a  <b> & c.hcl'"
	url := start(t, Config{Feed: feedOf(r)})
	page := get(t, url+"/findings/"+f.ID)
	page.must(t, http.StatusOK, "consul config write &#39;a  &lt;b&gt; &amp; c.hcl&#39;")
	testenv.Contains(t, page.text("page"), "Owner edge", r.SilenceCommand(f))
	// A new finding has its opening time too.
	testenv.Contains(t, get(t, url+"/?service=cart").text("cards"), "new", "Opened 2027-01-02 10:00:00 UTC")
}

func TestLinkToAHistoryStaysWithItsService(t *testing.T) {
	anchorOfWeb := func(r *finding.Result) string {
		page := get(t, start(t, Config{Feed: feedOf(r)})+"/report.html").body
		before, _, found := strings.Cut(page, `"><summary><b>web</b>`)
		testenv.Same(t, found, true)
		return before[strings.LastIndex(before, `"`):]
	}
	later := reporttest.Typical()
	later.Changes = later.Changes[len(later.Changes)-2:]
	testenv.Same(t, anchorOfWeb(later), anchorOfWeb(reporttest.Typical()))
}
