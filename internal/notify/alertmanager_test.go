package notify_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify/alertmanager"
	"consul-auditor/internal/notify/slack"
	"consul-auditor/internal/testkit/alertmanagertest"
	"consul-auditor/internal/testkit/testenv"
)

// paging is a series of runs by the real clock, which is what a real Alertmanager goes by.
func paging(t *testing.T, address string) (c *cron, now func() time.Duration) {
	c = newCron(slack.Config{})
	var err error
	c.others, err = alertmanager.Integrations(alertmanager.Config{URLs: []string{address}, Lifetime: hour})
	testenv.Must(t, err)
	return c, func() time.Duration { return time.Since(start) }
}

func manyBroken(count int) (findings []finding.Finding) {
	for n := range count {
		findings = append(findings, broken(fmt.Sprint("service-", n)))
	}
	return findings
}

func TestAlertmanagerPagesOnceForOldFindingsAndTellsTheirEndAfterARestart(t *testing.T) {
	t.Parallel()
	server := alertmanagertest.Start(t)
	c, now := paging(t, server.URL)
	c.hold = minute
	testenv.Must(t, c.run(t, now()-hour, result(manyBroken(60)...)))
	testenv.Must(t, c.run(t, now(), result(manyBroken(60)...)))
	server.AwaitPages("firing 60 tag-drift")
	testenv.Same(t, time.Since(server.Firing()[0].StartsAt) < hour/2, true)

	testenv.Must(t, c.run(t, now(), result()))
	server.Stop()
	server.Restart()
	testenv.Must(t, c.run(t, now(), result()))
	// Alertmanager sends a group of old alerts at once, with as many of them as it has taken in by then.
	server.AwaitPages("firing 60 tag-drift", "resolved * tag-drift")
}

func TestASlowAlertmanagerGetsWhatItIsOwedFirst(t *testing.T) {
	t.Parallel()
	server := alertmanagertest.Start(t)
	target, err := url.Parse(server.URL)
	testenv.Must(t, err)
	// A run has time for 20 requests of 1.2 s. The test counts them, and does not wait.
	const requestsInARun = 20
	requests := make(chan context.CancelFunc, requestsInARun+1)
	slow := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if endRun := <-requests; endRun != nil {
			endRun()
			w.WriteHeader(http.StatusGatewayTimeout)
			return
		}
		httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
	}))
	defer slow.Close()
	c, now := paging(t, slow.URL)
	run := func(findings []finding.Finding) error {
		running, endRun := context.WithCancel(ctx)
		defer endRun()
		for range requestsInARun {
			requests <- nil
		}
		requests <- endRun
		return c.observe(c.dispatcher(t), now(), result(findings...)).Deliver(running)
	}
	all := manyBroken(5000)
	testenv.Same(t, run(all) != nil, true)
	testenv.Must(t, run(all))
	testenv.Same(t, len(server.Firing()), 5000)
	testenv.Must(t, run(all[:4200]))
	testenv.Same(t, len(server.Firing()), 4200)
}
