package web

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/reporttest"
	"consul-auditor/internal/testkit/testenv"
)

func TestManyOpenPagesStayWithinTheBudgetAndStillGetTheirNews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const tabs, seconds, cost = 100, 600, 10 * time.Millisecond
		feed := feedOf(reporttest.Clean())
		pages := &followedPages{feed: feed, byURL: map[string]*followedPage{}}
		var spent time.Duration
		// poll gives the step that a tab is shown.
		poll := func(tab int) int {
			name := fmt.Sprint("service-", tab)
			body, err := pages.get("/services/"+name, serviceTopic(name), func(a *Audit) (packed, error) {
				spent += cost
				return packed{length: int(a.step), cost: cost}, nil
			})
			testenv.Must(t, err)
			return body.length
		}
		for second := range seconds {
			time.Sleep(time.Second)
			feed.NoteChange(&catalog.Change{Type: catalog.Changed, Service: "Service-7"})
			publish(feed, reporttest.Clean())
			step := second + 2
			testenv.Same(t, poll(7), step)
			for tab := range tabs {
				if behind := step - poll(tab); behind > 30 {
					t.Fatalf("tab %d is %d steps behind", tab, behind)
				}
			}
		}
		if share := spent.Seconds() / seconds; share > 0.1 {
			t.Errorf("rendering took %.2f of the time", share)
		}

		// Once the other tabs are closed, a page follows every step.
		for range abandonedAfter/time.Second + 2 {
			time.Sleep(time.Second)
			publish(feed, reporttest.Clean())
			poll(0)
		}
		testenv.Same(t, poll(0), int(feed.latest.Load().step))
		testenv.Same(t, len(pages.byURL), 1)
	})
}

func TestRenderingsOfOpenPagesAreBounded(t *testing.T) {
	pages := &followedPages{feed: feedOf(reporttest.Clean()), byURL: map[string]*followedPage{}}
	body := packed{compressed: make([]byte, 1<<20)}
	for n := range 100 {
		_, err := pages.get(fmt.Sprint("/?q=", n), lists, func(*Audit) (packed, error) { return body, nil })
		testenv.Must(t, err)
	}
	testenv.Same(t, len(pages.byURL), maxFollowedBytes>>20-1)
}

func TestPollGetsAPageOnlyWhenItHasChanged(t *testing.T) {
	feed := feedOf(reporttest.Clean())
	url := start(t, Config{Feed: feed})
	poll := func(tag string) answer {
		return get(t, url, func(r *http.Request) { r.Header.Set("If-None-Match", tag) })
	}
	first := poll(`"none"`)
	first.must(t, http.StatusOK, "No findings")
	tag := first.header.Get("ETag")
	poll(tag).must(t, http.StatusNotModified)
	publish(feed, reporttest.Incomplete())
	testenv.Eventually(t, "the page has changed", func() bool { return poll(tag).status == http.StatusOK })
	poll(tag).must(t, http.StatusOK, "Incomplete audit")
}
