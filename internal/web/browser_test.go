package web

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/report"
	"consul-auditor/internal/testkit/reporttest"
	"consul-auditor/internal/testkit/testenv"
)

// tab is a page in a real headless Chromium.
type tab struct {
	testing.TB
	ctx context.Context
}

// newTab fails the test on any console message, and on any request that is not for a file or the site.
func newTab(t testing.TB, origin string) tab {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testenv.Tool(t, "chromium")), chromedp.DisableGPU, chromedp.WindowSize(1280, 900),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	var mu sync.Mutex
	var faults []string
	listen := func(event any) {
		mu.Lock()
		defer mu.Unlock()
		switch e := event.(type) {
		case *log.EventEntryAdded:
			faults = append(faults, "console: "+e.Entry.Text)
		case *runtime.EventConsoleAPICalled:
			faults = append(faults, fmt.Sprint("console.", e.Type))
		case *runtime.EventExceptionThrown:
			faults = append(faults, fmt.Sprintf("exception: %+v", e.ExceptionDetails.Exception))
		case *network.EventRequestWillBeSent:
			if url := e.Request.URL; !slices.ContainsFunc([]string{origin + "/", "file:", "data:"}, func(p string) bool { return strings.HasPrefix(url, p) }) {
				faults = append(faults, "request: "+url)
			}
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	ctx, stopBrowser := chromedp.NewExecAllocator(ctx, options...)
	ctx, closeTab := chromedp.NewContext(ctx, chromedp.WithListener(listen))
	t.Cleanup(func() {
		closeTab()
		stopBrowser()
		cancel()
		mu.Lock()
		defer mu.Unlock()
		for _, fault := range faults {
			t.Error(fault)
		}
	})
	b := tab{t, ctx}
	b.do(chromedp.Navigate("about:blank"))
	return b
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	b.check(chromedp.Do(b.ctx, steps...))
}

func (b tab) check(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// await waits until the expression, as text, is what is wanted.
func (b tab) await(expression, want string) {
	b.Helper()
	var got string
	var err error
	for range 300 {
		if got, err = chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")")); err == nil && got == want {
			return
		}
		time.Sleep(50 * time.Millisecond)
	}
	b.Fatalf("%s is %q (%v), want %q", expression, got, err, want)
}

func (b tab) shows(services string) {
	b.Helper()
	b.await(`[...document.querySelectorAll(".finding")].filter(f => f.checkVisibility()).map(f => f.querySelector("h3, a").firstChild.data.trim())`, services)
}

// choose picks from a drop-down list by keyboard.
func (b tab) choose(list, choice string) {
	b.Helper()
	b.do(chromedp.Focus(chromedp.ID(list)), chromedp.KeyEvent(choice))
}

// search reaches the search box by its shortcut. chromedp.KeyEvent would type the slash even if the page declines it.
func (b tab) search(words string) {
	b.Helper()
	b.do(chromedp.Blur(chromedp.ID("search")))
	_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: "/", Text: "/"})
	b.check(err)
	b.do(chromedp.KeyEvent(words + "\r"))
}

func (b tab) clear() {
	b.Helper()
	b.do(chromedp.Click(chromedp.ID("clear")))
}

const typicalServices = "cart,gateway,billing,web,redis"

func (b tab) filtersAndSearches() {
	b.Helper()
	b.shows(typicalServices)
	b.await(`getComputedStyle(document.querySelector(".verdict")).borderLeftWidth`, "6px")
	b.choose("severity", "warning")
	b.shows("billing,web")
	b.choose("namespace", "finance")
	b.shows("billing")
	b.clear()
	b.choose("writer", "agent")
	b.shows("web,redis")
	b.choose("rule", "tag-order")
	b.shows("web")
	b.clear()
	b.search("TRAEFIK n4")
	b.shows("gateway")
	b.await(`document.getElementById("matches").textContent`, "Showing 1 of 5.")

	// A link reaches a finding that the search hides.
	id := reporttest.Typical().Findings[3].ID
	b.await(`location.hash = "`+id+`"`, id)
	b.shows(typicalServices)
	b.await(`[...document.querySelectorAll(":target mark.moved")].map(m => m.textContent)`, `"http","http"`)
}

func TestBrowserUsesTheServedReportAndItsDownload(t *testing.T) {
	archive, downloads := NewArchive("", 2), t.TempDir()
	saveAt(t, archive, 1)
	origin := start(t, Config{Archive: archive})
	b := newTab(t, origin)
	b.do(chromedp.Navigate(origin))
	b.filtersAndSearches()

	_, err := chromedp.CallBrowser(b.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: downloads})
	b.check(err)
	b.do(chromedp.Click(chromedp.ID("download")))
	file := filepath.Join(downloads, nameOf(reporttest.Typical())+".html")
	for range 600 {
		if info, err := os.Stat(file); err == nil && info.Size() > 0 {
			break
		}
		time.Sleep(50 * time.Millisecond)
	}

	b.do(chromedp.Click(chromedp.CSS(`a[href="reports/"]`)))
	b.await(`document.querySelector("h1").textContent`, "Past reports")
	b.do(chromedp.Click(chromedp.CSS(".past a")))
	b.shows(typicalServices)

	b.do(chromedp.Navigate("file://" + file))
	b.filtersAndSearches()

	b.do(chromedp.EmulateViewport(360, 740))
	b.await(`(document.querySelectorAll("details").forEach(d => d.open = true), document.documentElement.scrollWidth <= innerWidth)`, "true")

	_, err = chromedp.Call(b.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true})
	b.check(err)
	b.do(chromedp.Reload())
	b.await(`document.getElementById("filters").checkVisibility()`, "false")
	b.shows(typicalServices)
}

func onDisk(t testing.TB, r *finding.Result) string {
	path := filepath.Join(t.TempDir(), "report.html")
	if err := report.WriteFile(path, r, report.Options{}); err != nil {
		t.Fatal(err)
	}
	return "file://" + path
}

func TestBrowserShowsHostileTagsAsText(t *testing.T) {
	b := newTab(t, "file:")
	tag := strings.Join(reporttest.Hostile(), "")
	b.do(chromedp.Navigate(onDisk(t, reporttest.Saturated(tag))))
	b.await(`[window.injected, document.scripts.length, document.images.length]`, ",1,0")
	b.await(`document.querySelector(".card > p").textContent`, report.Printable(tag))
	b.choose("namespace", "<")
	b.await(`document.getElementById("matches").textContent`, "Showing 3 of 3.")
}

func TestBrowserFindsAnyOfTenThousand(t *testing.T) {
	b := newTab(t, "file:")
	r := reporttest.Huge(10_000)
	b.do(chromedp.Navigate(onDisk(t, r) + "#" + r.Findings[7000].ID))
	b.await(`(({top, bottom}) => top >= 0 && bottom > 0 && top < innerHeight)(document.querySelector(":target").getBoundingClientRect())`, "true")
	b.search("09999")
	b.await(`[...document.querySelectorAll(".finding:not([hidden]) > a")].some(a => a.text === "service-09999" && a.checkVisibility())`, "true")
	b.await(`document.querySelectorAll(".finding:not([hidden])").length < 5`, "true")
}

// BenchmarkOpenReport times Chromium from the request to the first frame after loading.
func BenchmarkOpenReport(b *testing.B) {
	for _, n := range []int{100, 10_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			page, url := newTab(b, "file:"), onDisk(b, reporttest.Huge(n))
			for b.Loop() {
				page.do(chromedp.Navigate(url))
				_, err := chromedp.Run(page.ctx, chromedp.Evaluate[bool](
					`new Promise(done => requestAnimationFrame(() => setTimeout(done, 0, true)))`, chromedp.EvalAwaitPromise))
				page.check(err)
			}
		})
	}
}
