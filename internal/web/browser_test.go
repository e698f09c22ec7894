package web

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/report"
	"consul-auditor/internal/testkit/browsertest"
	"consul-auditor/internal/testkit/reporttest"
	"consul-auditor/internal/testkit/testenv"
)

var typicalSubjects = []string{"cart", "gateway", "billing", "web", "redis", "search", "legacy-mail"}

func onDisk(t testing.TB, r *finding.Result) string {
	path := filepath.Join(t.TempDir(), "report.html")
	testenv.Must(t, report.WriteFile(path, r, report.Options{}))
	return "file://" + path
}

// withNamesakes adds findings whose names and advice hold the names of others.
func withNamesakes() *finding.Result {
	r := reporttest.Typical()
	for service, severity := range map[string]finding.Severity{"web-admin": finding.Error, "catalog": finding.Info} {
		f := finding.Finding{Rule: "tag-drift", Severity: severity, Scope: reporttest.Scope, Service: service, Owner: "shop"}
		f.ID = f.Identify()
		r.Findings = append(r.Findings, f)
	}
	for at := range r.Findings {
		r.Findings[at].Advice = "Update the spec if the catalog is right."
	}
	finding.Sort(r.Findings)
	return r
}

func TestBrowserSearchesThePageAndTheFileAlike(t *testing.T) {
	all := []string{"cart", "gateway", "web-admin", "billing", "web", "catalog", "redis", "search", "legacy-mail"}
	origin := start(t, Config{Feed: feedOf(withNamesakes())})
	b := browsertest.New(t, origin)
	for _, url := range []string{origin + "/", onDisk(t, withNamesakes())} {
		b.Open(url)
		b.Shows(all...)
		b.Type("severity", "warning")
		b.Shows("billing", "web", "legacy-mail")
		b.Type("namespace", "finance")
		b.Shows("billing")
		b.Await("location.search", "?severity=warning&namespace=finance")
		b.Back()
		b.Shows("billing", "web", "legacy-mail")
		b.Await(`document.getElementById("namespace").value`, "")

		b.Click("#clear")
		b.Search("TRAEFIK n4")
		b.Shows("gateway")
		b.Says("#matches", "1 of 9 match.")
		b.Do(chromedp.Reload())
		b.Shows("gateway")
		b.Await(`document.getElementById("search").value`, "TRAEFIK n4")
		b.Back() // All that was typed is one step.
		b.Shows(all...)

		for query, want := range map[string][]string{
			"q=web": {"web", "web-admin"}, "q=catalog": {"catalog"}, "service=Web": {"web"}, "q=9201": {"search"}, "rule=gone": nil,
			"owner=shop": {"web-admin", "catalog"}, "writer=agent&rule=tag-order": {"web"},
		} {
			b.Open(url + "?" + query)
			b.Shows(want...)
		}
	}
}

func TestBrowserFollowsTheAuditAndKeepsItsPlace(t *testing.T) {
	before := reporttest.Huge(40)
	arrival := before.Findings[0]
	before.Findings = before.Findings[1:]
	feed := feedOf(before)
	origin := start(t, Config{Feed: feed})
	b := browsertest.New(t, origin)
	b.Open(origin + "/?severity=error")
	b.Search("service")
	b.Says("#matches", "19 of")
	b.Eval(`window.card = document.querySelectorAll(".card")[12], card.querySelector("details").open = true, card.scrollIntoView()`)
	// Cards get their height when they come into view.
	b.Await(`(card.scrollIntoView(), card.checkVisibility({contentVisibilityAuto: true}) &&
		card.querySelector("ul").offsetHeight > 0)`, "true")
	const state = `[Math.round(card.getBoundingClientRect().top / 10), card.isConnected, card.querySelector("details").open,
		document.activeElement.id, document.activeElement.value, document.getElementById("severity").value]`
	want := b.Eval(state)

	publish(feed, reporttest.Huge(40))
	b.Await(`document.querySelector(".card").id`, arrival.ID)
	b.Await("document.title", "20 errors, 20 warnings · Consul audit")
	b.Await(state, want)
	testenv.Contains(t, want, "true,true,search,service,error")
}

func TestBrowserDownloadsOneFileAndLeavesAPastReport(t *testing.T) {
	archive := NewArchive("", 2)
	saveAt(t, archive, 1)
	origin := start(t, Config{Archive: archive})
	b := browsertest.New(t, origin)
	downloads := t.TempDir()
	_, err := chromedp.CallBrowser(b.Browser, browser.SetDownloadBehavior,
		browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: downloads})
	testenv.Must(t, err)
	b.Open(origin)
	b.Click("#download")
	file := filepath.Join(downloads, nameOf(reporttest.Typical())+".html")
	testenv.Eventually(t, "the file is there", func() bool {
		info, err := os.Stat(file)
		return err == nil && info.Size() > 0
	})

	b.Click(`a[href="./reports/"]`)
	b.Click(".past a")
	b.Says("#past", "This is a past report", "10:01:00")
	b.Shows(typicalSubjects...)
	b.Click("#past a")
	b.Await("location.href", origin+"/")

	id := reporttest.Typical().Findings[3].ID

	// A link reaches a finding that the search hides, and one that leads nowhere says so.
	b.Open("file://" + file + "?q=gateway#" + id)
	b.Shows(typicalSubjects...)
	b.Await(`[...document.querySelectorAll(":target mark.moved")].map(m => m.textContent)`, `"http","http"`)
	b.Eval(`location.hash = "0123456789ab"`)
	b.Says("#notice", "nothing with the ID 0123456789ab")

	_, err = chromedp.Call(b.Browser, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true})
	testenv.Must(t, err)
	b.Do(chromedp.Reload())
	b.Await(`document.getElementById("filters").checkVisibility()`, "false")
	b.Shows(typicalSubjects...)
	b.Open(origin)
	b.Type("search", "redis\r")
	b.Shows("redis")
}

func TestBrowserShowsOddTextAsText(t *testing.T) {
	tag := strings.Join(reporttest.Hostile(), "")
	hostile := reporttest.Saturated(tag)
	feed := feedOf(hostile)
	origin := start(t, Config{Feed: feed})
	b := browsertest.New(t, origin)
	for _, url := range []string{origin + "/findings/" + hostile.Findings[0].ID, origin, onDisk(t, hostile)} {
		b.Open(url)
		b.Await(`[window.injected, document.scripts.length, document.images.length]`, ",1,0")
		b.Await(`document.querySelector(".card > p").textContent`, report.Printable(tag))
	}
	b.Type("namespace", "<")
	b.Says("#matches", "5 of 5 match.")

	const family = "👨\u200d👩\u200d👧\u200d👦"
	b.Open(onDisk(t, reporttest.Saturated(family+"a\u200db")))
	b.Await(`document.querySelector(".card > p").textContent`, family+`a\u200db`)

	r := reporttest.Typical()
	r.Changes[1].Service = "שירות"
	b.Open(onDisk(t, r))
	b.Await(`(summary => {
		const count = new Range();
		count.setStart(summary.lastChild.firstChild, 0);
		count.setEnd(summary.lastChild.firstChild, 1);
		return count.getBoundingClientRect().left > summary.firstChild.getBoundingClientRect().right;
	})([...document.querySelectorAll("#history summary")].find(s => s.textContent.includes("שירות")))`, "true")
}

func TestBrowserFitsEachPageOnAPhone(t *testing.T) {
	archive := NewArchive("", 2)
	saveAt(t, archive, 1)
	r := reporttest.Typical()
	origin := start(t, Config{Archive: archive, Feed: feedOf(r)})
	b := browsertest.New(t, origin)
	b.Do(chromedp.EmulateViewport(390, 800))
	for _, url := range []string{
		origin, origin + "/changes", origin + "/services/", origin + "/services/gateway", origin + "/findings/", origin + "/findings/" + r.Findings[1].ID,
		origin + "/reports/", origin + "/reports/audit-20270102T100100Z-2e-2w-1i.html", onDisk(t, r),
	} {
		b.Open(url)
		b.Eval(`document.querySelectorAll("details").forEach(d => d.open = true)`)
		b.Await(`document.querySelector("h1") && document.documentElement.scrollWidth <= innerWidth`, "true")
		b.Await(`[...document.querySelectorAll("a, summary, input, select, button")]
			.filter(e => e.checkVisibility() && e.getBoundingClientRect().height < 44).map(e => e.outerHTML)`, "")
	}
}

func TestBrowserFindsAnyOfTenThousand(t *testing.T) {
	r := reporttest.Huge(10_000)
	deep := &r.Findings[7000]
	deep.Instances = []finding.Instance{{Node: "far-node", ID: "far-1"}}
	origin := start(t, Config{Feed: feedOf(r)})
	b := browsertest.New(t, origin)
	b.Open(origin + "/?q=far-node")
	b.Shows(deep.Service)

	b.Open(onDisk(t, r) + "#" + deep.ID)
	b.Await(`(({top, bottom}) => top >= 0 && bottom > 0 && top < innerHeight)(
		document.querySelector(":target").getBoundingClientRect())`, "true")
	testenv.Contains(t, b.Eval(`getComputedStyle(document.querySelector(":target"), "::after").content`), "expected", "far-1 on far-node")
	b.Eval(`(box => (box.value = "far-node", box.dispatchEvent(new Event("input", {bubbles: true}))))(document.getElementById("search"))`)
	b.Shows(deep.Service)
}

// BenchmarkOpenReport times Chromium from the request to the first frame after loading.
func BenchmarkOpenReport(b *testing.B) {
	for _, n := range []int{100, 10_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			tab := browsertest.New(b)
			url := onDisk(b, reporttest.Huge(n))
			for b.Loop() {
				tab.Open(url)
				_, err := chromedp.Run(tab.Browser, chromedp.Evaluate[bool](
					`new Promise(done => requestAnimationFrame(() => setTimeout(done, 0, true)))`, chromedp.EvalAwaitPromise))
				testenv.Must(b, err)
			}
		})
	}
}
