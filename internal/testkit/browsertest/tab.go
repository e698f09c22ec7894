// Package browsertest drives a real headless Chromium, which can reach nothing but loopback.
package browsertest

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"consul-auditor/internal/testkit/testenv"
)

// Tab is a page in the browser.
type Tab struct {
	t testing.TB
	// Browser is the context that chromedp needs.
	Browser context.Context
}

// New fails the test on any request that is not for a file or one of the origins, and on any console message.
// A request that fails is no fault, since pages are meant to outlive their server.
func New(t testing.TB, origins ...string) Tab {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testenv.SlowTool(t, "chromium")), chromedp.DisableGPU, chromedp.WindowSize(1280, 900),
		chromedp.WSURLReadTimeout(2*time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	var mu sync.Mutex
	var faults []string
	listen := func(event any) {
		mu.Lock()
		defer mu.Unlock()
		switch e := event.(type) {
		case *log.EventEntryAdded:
			if e.Entry.Source != "network" {
				faults = append(faults, "console: "+e.Entry.Text)
			}
		case *runtime.EventConsoleAPICalled:
			faults = append(faults, fmt.Sprint("console.", e.Type))
		case *runtime.EventExceptionThrown:
			faults = append(faults, fmt.Sprintf("exception: %+v", e.ExceptionDetails.Exception))
		case *network.EventRequestWillBeSent:
			url := e.Request.URL
			isAt := func(origin string) bool { return strings.HasPrefix(url, origin+"/") }
			if !strings.HasPrefix(url, "file:") && !strings.HasPrefix(url, "data:") && !slices.ContainsFunc(origins, isAt) {
				faults = append(faults, "request: "+url)
			}
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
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
	b := Tab{t, ctx}
	b.Open("about:blank")
	return b
}

// Do ends the test if a step fails.
func (b Tab) Do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	testenv.Must(b.t, chromedp.Do(b.Browser, steps...))
}

// Open loads a page.
func (b Tab) Open(url string) {
	b.t.Helper()
	b.Do(chromedp.Navigate(url))
}

func (b Tab) evaluate(expression string) (string, error) {
	return chromedp.Run(b.Browser, chromedp.Evaluate[string]("String("+expression+")"))
}

// Eval gives the value of an expression as text.
func (b Tab) Eval(expression string) string {
	b.t.Helper()
	value, err := b.evaluate(expression)
	testenv.Must(b.t, err)
	return value
}

// Await waits until the expression, as text, is what is wanted.
func (b Tab) Await(expression, want string) {
	b.t.Helper()
	b.await(expression, want, func(got string) bool { return got == want })
}

// Says waits until the visible text of an element holds each part.
func (b Tab) Says(selector string, parts ...string) {
	b.t.Helper()
	text := fmt.Sprintf("document.querySelector(%q).innerText", selector)
	for _, part := range parts {
		b.await(text, part, func(got string) bool { return strings.Contains(got, part) })
	}
}

func (b Tab) await(expression, want string, fits func(string) bool) {
	b.t.Helper()
	testenv.Succeeds(b.t, func() error {
		got, err := b.evaluate(expression)
		if err == nil && !fits(got) {
			return fmt.Errorf("%s is %q, want %q", expression, got, want)
		}
		return err
	})
}

// Shows waits until the visible findings are those about these subjects, in this order.
func (b Tab) Shows(subjects ...string) {
	b.t.Helper()
	b.Await(`[...document.querySelectorAll(".finding .name")].filter(n => n.checkVisibility()).map(n => n.textContent)`,
		strings.Join(subjects, ","))
}

// Click waits for an element and clicks it.
func (b Tab) Click(selector string) {
	b.t.Helper()
	// By script, since an update may move the element between finding its place and clicking there.
	b.Await(fmt.Sprintf("document.readyState === 'complete' && document.querySelector(%q).checkVisibility()", selector), "true")
	b.Eval(fmt.Sprintf("document.querySelector(%q).click()", selector))
}

// Type types into a field, or picks from a drop-down list.
func (b Tab) Type(id, text string) {
	b.t.Helper()
	b.Eval(fmt.Sprintf("document.getElementById(%q).focus()", id))
	b.Do(chromedp.KeyEvent(text))
}

// Search reaches the search box by its shortcut. chromedp.KeyEvent would type the slash even if the page declines it.
func (b Tab) Search(words string) {
	b.t.Helper()
	b.Eval("document.activeElement.blur()")
	_, err := chromedp.Call(b.Browser, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: "/", Text: "/"})
	testenv.Must(b.t, err)
	b.Do(chromedp.KeyEvent(words + "\r"))
}

// Back presses the browser's Back button.
func (b Tab) Back() {
	b.t.Helper()
	b.Eval("history.back()")
}
