package web

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/owner"
	"consul-auditor/internal/testkit/browsertest"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/reporttest"
	"consul-auditor/internal/testkit/testenv"
)

// browse opens a page of the site, and gives the tab with the site's URL.
func (s *site) browse(path string) (browsertest.Tab, string) {
	origin := s.listen(Config{})
	b := browsertest.New(s.t, origin)
	b.Open(origin + path)
	return b, origin
}

func nothing(*enginetest.Audit) {}

// numbered gives one instance for each number, of the service and with the ID that the patterns make of it.
func numbered(count int, service, id string, tags ...string) []catalog.Instance {
	instances := make([]catalog.Instance, count)
	for n := range instances {
		number := strings.NewReplacer("#", fmt.Sprintf("%03d", n))
		instances[n] = instance(number.Replace(service), number.Replace(id), tags...)
	}
	return instances
}

// linesOfType is a script for the lines of the timeline that have a type, apart from those within a deploy.
func linesOfType(class string) string {
	return `[...document.querySelectorAll("#events > ol > li:has(> .` + class + `)")]`
}

func TestBrowserFindsWhatChangedInOneSecond(t *testing.T) {
	var then time.Time
	_, s := afterwards(t, func(a *enginetest.Audit) { a.Cluster.Put(numbered(500, "service-#", "id-#", "old")...) }, func(a *enginetest.Audit) {
		a.Cluster.Put(instance("service-100", "id-100", "earlier"))
		pass(5*time.Minute + 400*time.Millisecond)
		then = time.Now().UTC()
		a.Cluster.Put(numbered(5, "service-#", "id-#", "new")...)
		pass(5 * time.Minute)
		a.Cluster.Put(instance("service-200", "id-200", "later"))
	})
	subjects := linesOfType("changed") + `.map(li => li.querySelector(".subject").textContent)`
	const five = "service-004,service-003,service-002,service-001,service-000"
	b, origin := s.browse("/")
	b.Click(`a[href="./changes"]`)
	b.Await(subjects, "service-200,"+five+",service-100")
	b.Type("since", then.Format(time.TimeOnly))
	b.Type("until", then.Format(time.TimeOnly)+"\r")
	b.Await(subjects, five)

	b.Open(origin + "/changes")
	b.Eval(`[...document.querySelectorAll(".timeline a")].find(a => a.textContent.endsWith("5 changes"))
		.dispatchEvent(new MouseEvent("click", {bubbles: true}))`)
	b.Await(subjects, five)

	// Each form in which a page prints that time gives the instances just after the change, as the link does.
	_, err := chromedp.Call(b.Browser, emulation.SetTimezoneOverride, emulation.SetTimezoneOverrideParams{TimezoneID: "Asia/Kolkata"})
	testenv.Must(t, err)
	b.Open(origin + "/services/service-001")
	local := then.In(time.FixedZone("", 330*60)).Format("2006-01-02 15:04:05-07:00")
	local = strings.TrimPrefix(local, then.Format(time.DateOnly)+" ")
	b.Await(`getComputedStyle(`+linesOfType("changed")+`[0].querySelector("time"), "::after").content`, `" (`+local+`)"`)
	clock := then.Format(time.TimeOnly)
	for _, typed := range []string{clock, clock + " UTC", then.Format(time.DateTime) + "Z", then.Format(time.DateTime) + " UTC", local} {
		b.Open(origin + "/services/service-001")
		b.Type("at", typed+"\r")
		b.Says("#instances", "Back to now", `["new"]`)
	}
	b.Open(origin + "/services/service-001?at=" + then.Add(-time.Second).Format(time.TimeOnly))
	b.Says("#instances", `["old"]`)
}

func TestBrowserShowsTheInstanceThatADeployBroke(t *testing.T) {
	old, next := numbered(300, "web", "old-#", "version=1"), numbered(300, "web", "new-#", "version=2")
	next[240].Checks = []catalog.Check{{ID: "ready", Name: "readiness", Status: catalog.Critical}}
	var broke time.Time
	_, s := afterwards(t, func(a *enginetest.Audit) { a.Cluster.Put(old...) }, func(a *enginetest.Audit) {
		for first := 0; first < len(old); first += 20 {
			a.Cluster.Put(next[first : first+20]...)
			if first == 240 {
				broke = time.Now().UTC()
				pass(4 * time.Minute) // The rollout waits for it.
			}
			pass(5 * time.Second)
			a.Cluster.Remove(old[first : first+20]...)
			pass(5 * time.Second)
		}
	})
	b, _ := s.browse("/services/web")
	b.Await(linesOfType("deploy")+`.map(li => li.querySelector("summary").textContent)`, "300 replaced, version=1 to version=2")
	b.Says("#events", "new-240 on n1", "came up critical; failing: readiness")
	b.Says(".instances tbody tr", "new-240", "critical", "since "+broke.Format(time.DateTime), "by readiness")
	b.Click(".instances tbody a")
	b.Await(linesOfType("type:not(.gap)")+`.map(li => li.querySelector("code").textContent)`, "new-240 on n1")

	b.Back()
	b.Eval(`document.querySelector("#events details").open = true`)
	b.Click(".whole")
	b.Await(linesOfType("deploy")+".length", "0")
	b.Says("#events", "old-299")
}

func TestBrowserReachesEachChangeOfOneInstantBothWays(t *testing.T) {
	_, s := afterwards(t, nothing, func(a *enginetest.Audit) { a.Cluster.Put(numbered(192, "web", "web-#")...) })
	b, origin := s.browse("/")
	shown := linesOfType("registered") + `.map(li => li.querySelector("code")?.textContent).filter(text => text?.startsWith("web-"))`
	for _, path := range []string{"/services/web", "/changes"} {
		b.Open(origin + path)
		first := b.Eval(shown)
		b.Click("#earlier a")
		b.Says("#later", "Later")
		b.Await(`[document.readyState, document.getElementById("earlier")]`, "complete,")
		var want []string
		for n := 191; n >= 0; n-- {
			want = append(want, fmt.Sprintf("web-%03d on n1", n))
		}
		testenv.Same(t, first+","+b.Eval(shown), strings.Join(want, ","))
		b.Click("#later a")
		b.Await(shown, first)
	}
}

func TestBrowserKeepsTheRowThatIsBeingRead(t *testing.T) {
	a, s := afterwards(t, func(a *enginetest.Audit) { a.Cluster.Put(instance("web", "old", "version=1")) }, func(a *enginetest.Audit) {
		a.Cluster.Put(numbered(40, "db", "early-#")...)
		pass(time.Second)
		a.Cluster.Put(instance("web", "next", "version=2"))
		a.Cluster.Remove(instance("web", "old"))
		pass(time.Second)
		a.Cluster.Put(numbered(40, "db", "late-#")...)
	})
	b, _ := s.browse("/changes")
	b.Eval(`window.row = [...document.querySelectorAll("#events code")].find(c => c.textContent.startsWith("early-030")),
		window.deploy = document.querySelector("#events details"), deploy.open = true,
		row.scrollIntoView({block: "center"}), getSelection().selectAllChildren(row)`)
	const place = `[getSelection(), row.isConnected, deploy.isConnected && deploy.open, Math.round(row.getBoundingClientRect().top / 10)]`
	want := b.Eval(place)
	testenv.Contains(t, want, "early-030 on n1,true,true,")

	a.Cluster.Put(numbered(3, "db", "arrival-#")...)
	b.Says("#events", "arrival-002")
	b.Await(place, want)

	// These would push the row off the page.
	a.Cluster.Put(numbered(150, "db", "flood-#")...)
	b.Await(`document.getElementById("events").classList.contains("held")`, "true")
	b.Await(place, want)
	b.Eval(`getSelection().removeAllRanges(), deploy.open = false, scrollTo(0, 0)`)
	b.Says("#events", "flood-149")
}

func TestBrowserShowsATeamItsOwnOutageFirst(t *testing.T) {
	_, s := afterwards(t, func(a *enginetest.Audit) {
		a.Settings.Owners.Rules = []owner.Rule{{Selector: finding.Selector{Service: "pay-*"}, Owner: "payments"}}
		spec := "services:\n  - {name: pay-zebra}\n"
		for _, i := range append(numbered(10, "pay-#", "pay-#", "bad"), numbered(60, "other-#", "other-#", "bad")...) {
			spec += "  - {name: " + i.Service + ", tags: [good]}\n"
			a.Cluster.Put(i)
		}
		a.WriteSpec("spec.yaml", spec)
	}, nothing)
	b, origin := s.browse("/")
	b.Says("#verdict", "71 errors", "70 services")
	b.Do(chromedp.EmulateViewport(390, 664))
	b.Open(origin + "/?owner=payments")
	b.Says("#verdict", "payments:", "11 errors", "10 services")
	b.Await(`document.getElementById("matches").textContent`, "")
	b.Await(`document.querySelector(".card .name").textContent`, "pay-zebra")
	b.Await(`document.querySelector(".card > p").getBoundingClientRect().bottom < innerHeight`, "true")
	b.Await(`document.documentElement.scrollWidth <= innerWidth`, "true")
}

func TestBrowserListsTheLastToResolveFirstAndFindsWhatACardShows(t *testing.T) {
	a, s := afterwards(t, func(a *enginetest.Audit) {
		spec := "services:\n"
		for _, i := range numbered(301, "service-#", "id-#") {
			spec += "  - {name: " + i.Service + ", tags: [good]}\n"
		}
		a.WriteSpec("big.yaml", spec)
		a.Cluster.Put(numbered(301, "service-#", "id-#", "bad")...)
	}, nothing)
	b, origin := s.browse("/?service=service-299")
	for _, selector := range []string{".card .end a", ".card .facts code"} {
		b.Open(origin + "/?service=service-299")
		shown := b.Eval(fmt.Sprintf("document.querySelector(%q).textContent", selector))
		b.Open(origin + "/")
		b.Search(shown)
		b.Shows("service-299")
	}

	b.Open(origin + "/")
	a.Cluster.Put(numbered(300, "service-#", "id-#", "good")...)
	b.Says("#resolved h2", "300")
	a.Cluster.Put(instance("service-300", "id-300", "good"))
	b.Await(`document.querySelector("#resolved .name").textContent`, "service-300")
}

func TestBrowserShowsWhatAServiceWantsAndDials(t *testing.T) {
	sidecar := func(service string, upstreams ...catalog.Upstream) catalog.Instance {
		i := instance(service+catalog.SidecarSuffix, service+"-proxy")
		i.Kind = "connect-proxy"
		i.Proxy = &catalog.Proxy{DestinationService: service, DestinationID: service + "-1", Upstreams: upstreams}
		return i
	}
	db := instance("db", "db-1")
	_, s := afterwards(t, func(a *enginetest.Audit) {
		a.WriteSpec("spec.yaml", "services: [{name: api, count: 3}]")
		a.Cluster.SetAgent("n1", catalog.Passing)
		a.Cluster.Put(instance("web", "web-1"), instance("api", "api-1"), db, catalog.Instance{Service: "unrelated", Node: "n2"},
			sidecar("web", catalog.Upstream{Name: "api"}), sidecar("api", catalog.Upstream{Name: "db"}), sidecar("db"))
	}, func(a *enginetest.Audit) {
		a.Cluster.SetHealth(db, catalog.Critical)
		a.Cluster.Put(catalog.Instance{Service: "unrelated", Node: "n2", Port: 1})
		pass(10 * time.Second)
		a.Cluster.SetHealth(instance("api", "api-1"), catalog.Critical)
		pass(10 * time.Minute)
	})
	b, origin := s.browse("/services/api")
	b.Says("#served", "0 served of 3 wanted by its spec")
	b.Says("#dials", "db", "1 critical")
	b.Says("#dialled", "web", "1 passing")

	b.Open(origin + "/findings/" + s.idOf("unhealthy-service", "api"))
	b.Says("#story", "db-1 on n1", "first symptom", "opened", "test heard")
	lacks(t, b.Eval(`document.getElementById("story").innerText`), "unrelated")
	b.Click("#markdown")
	b.Says("body", "## `api`: `unhealthy-service`", "**Upstreams:** `db`", "**health** `db` `db-1 on n1, dc1` passing to critical")
}

func TestBrowserOffersAWayBack(t *testing.T) {
	origin := start(t, Config{Archive: NewArchive("", 2)})
	expired := origin + "/reports/" + nameOf(reporttest.Typical()) + ".html"
	get(t, expired).must(t, http.StatusNotFound)
	b := browsertest.New(t, origin)
	b.Open(expired)
	b.Says("#verdict", "No such report")
	b.Click("#verdict a")
	b.Says("h1", "Past reports")
}
