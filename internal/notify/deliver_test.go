package notify_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/notify/slack"
	"consul-auditor/internal/testkit/slacktest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/wait"
)

func noSecrets(t *testing.T, text string) {
	t.Helper()
	for _, secret := range []string{slacktest.WebhookSecret, slacktest.Token} {
		if strings.Contains(text, secret) {
			t.Errorf("a secret is in %.200q", text)
		}
	}
}

func TestOpenRepeatRestartResolveAreTwoMessages(t *testing.T) {
	t.Parallel()
	eachKind(t, func(t *testing.T, server *slacktest.Server, c *cron) {
		for step, r := range []*audit{result(broken("web")), result(broken("web")), result(broken("web")), result(), result()} {
			testenv.Must(t, c.run(t, time.Duration(step)*minute, r))
			noSecrets(t, fmt.Sprintf("%s", c.store.logs))
		}
		sent := server.Messages()
		testenv.Same(t, len(sent), 2)
		testenv.Same(t, server.Headlines(slacktest.Channel), []string{"1 finding opened (web)", "1 finding resolved (web)"})
		testenv.Same(t, sent[1].Thread == sent[0].Timestamp, sent[1].Bot)
	})
}

func TestAFailureLosesNoAlert(t *testing.T) {
	t.Parallel()
	for want, fail := range map[string]func(*slacktest.Server){
		"HTTP 429":           func(s *slacktest.Server) { s.Fail(slacktest.Fault{Status: 429, RetryAfter: 40 * second}) },
		"HTTP 500":           func(s *slacktest.Server) { s.Fail(slacktest.Fault{Status: 500}) },
		"HTTP 404":           func(s *slacktest.Server) { s.Fail(slacktest.Fault{Status: 404}) },
		"Timeout exceeded":   func(s *slacktest.Server) { s.Fail(slacktest.Fault{Hang: true}) },
		"connection refused": (*slacktest.Server).Refuse,
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			server := slacktest.New(t)
			c := newCron(bot(server))
			c.config.WebhookURL = server.WebhookURL()
			fail(server)
			err := c.run(t, 0, result(broken("web")))
			testenv.Contains(t, fmt.Sprint(err), "Slack webhook: ", "Slack channel #alerts: ", want)
			noSecrets(t, fmt.Sprintf("%+v", err))
			if server.Requests() > 6 {
				t.Errorf("%d requests", server.Requests())
			}

			server.Recover()
			testenv.Must(t, c.run(t, minute, result(broken("web"))))
			testenv.Must(t, c.run(t, 2*minute, result(broken("web"))))
			testenv.Same(t, len(server.Messages()), 2)
		})
	}
}

func TestRetryAfterIsHonoured(t *testing.T) {
	t.Parallel()
	eachKind(t, func(t *testing.T, server *slacktest.Server, c *cron) {
		server.Fail(slacktest.Fault{Status: http.StatusTooManyRequests, RetryAfter: 2 * second, Times: 1})
		began := time.Now()
		testenv.Must(t, c.run(t, 0, result(broken("web"))))
		testenv.Same(t, server.Messages()[0].At.Sub(began) >= 2*second, true)

		// One that is too long to wait for binds later runs.
		server.Fail(slacktest.Fault{Status: http.StatusTooManyRequests, RetryAfter: 10 * minute, Times: 1})
		testenv.Contains(t, fmt.Sprint(c.run(t, minute, result())), "retry after 10m")
		testenv.Contains(t, fmt.Sprint(c.run(t, 2*minute, result())), "asked to wait another 9m")
		testenv.Same(t, server.Requests(), 3)
		testenv.Must(t, c.run(t, 12*minute, result()))
		testenv.Same(t, len(server.Messages()), 2)
	})
}

func TestAClockSteppingBackDoesNotLengthenAWait(t *testing.T) {
	t.Parallel()
	for _, back := range []time.Duration{30 * minute, 5 * hour} {
		server := slacktest.New(t)
		c := newCron(webhook(server))
		c.hold = minute
		testenv.Must(t, c.run(t, 0, result(broken("web"))))
		testenv.Must(t, c.run(t, -back, result(broken("web"))))
		testenv.Same(t, server.Requests(), 0)
		server.Fail(slacktest.Fault{Status: http.StatusTooManyRequests, RetryAfter: 2 * minute, Times: 1})
		testenv.Contains(t, fmt.Sprint(c.run(t, minute-back, result(broken("web")))), "retry after 2m")
		testenv.Contains(t, fmt.Sprint(c.run(t, -2*back, result(broken("web")))), "asked to wait another 2m")
		testenv.Must(t, c.run(t, 3*minute-2*back, result(broken("web"))))
		testenv.Must(t, c.run(t, back, result(broken("web"))))
		testenv.Same(t, len(server.Messages()), 1)
	}
}

func TestABriefFailureIsRetriedInTheSameRun(t *testing.T) {
	t.Parallel()
	eachKind(t, func(t *testing.T, server *slacktest.Server, c *cron) {
		server.Fail(slacktest.Fault{Status: http.StatusServiceUnavailable, Times: 1})
		testenv.Must(t, c.run(t, 0, result(broken("web"))))
		testenv.Same(t, len(server.Messages()), 1)
	})
}

func TestOneDestinationFailingDoesNotRepeatTheOther(t *testing.T) {
	server := slacktest.New(t)
	c := newCron(bot(server))
	c.config.WebhookURL, c.config.Token = server.WebhookURL(), "xoxb-revoked"
	testenv.Same(t, fmt.Sprint(c.run(t, 0, result(broken("web")))), "Slack channel #alerts: invalid_auth")
	c.config.Token = slacktest.Token
	testenv.Must(t, c.run(t, minute, result(broken("web"))))
	sent := server.Messages()
	testenv.Same(t, len(sent), 2)
	testenv.Same(t, []bool{sent[0].Bot, sent[1].Bot}, []bool{false, true})
}

func TestABotThreadsAndUploads(t *testing.T) {
	t.Parallel()
	server := slacktest.New(t)
	var log bytes.Buffer
	c := newCron(bot(server))
	c.config.Log, c.policy.Reminder = slog.New(slog.NewTextHandler(&log, nil)), hour
	c.config.HTML = func(w io.Writer, r *finding.Result) error {
		_, err := fmt.Fprintf(w, "<p>%d</p>", len(r.Findings))
		return err
	}
	d := c.dispatcher(t)
	run := func(after time.Duration, r *audit) {
		testenv.Must(t, c.observe(d, after, r).Deliver(ctx))
	}
	run(0, result(broken("web")))
	server.ForbidUploads()
	run(minute, result(broken("web"), broken("db")))
	run(hour, result(broken("web")))

	sent, files := server.Messages(), server.Files()
	testenv.Same(t, len(sent), 4)
	testenv.Same(t, server.Throttled(), 0)
	testenv.Same(t, []string{sent[1].Thread, sent[2].Thread, sent[3].Thread}, []string{"", sent[0].Timestamp, sent[1].Timestamp})
	testenv.Contains(t, sent[2].Text+sent[3].Text, "still open (web)", "resolved (db)")
	testenv.Same(t, []bool{sent[2].Broadcast, sent[3].Broadcast}, []bool{true, false})
	testenv.Same(t, len(files), 1)
	testenv.Same(t, []string{string(files[0].Content), files[0].Thread}, []string{"<p>1</p>", sent[0].Timestamp})
	testenv.Contains(t, log.String(), "file_uploads_disabled")
	noSecrets(t, log.String())

	// A thread that has gone does not hold up the news.
	other := slacktest.New(t)
	c.config = bot(other)
	testenv.Must(t, c.run(t, 2*hour, result()))
	testenv.Contains(t, other.Messages()[0].Text, "resolved (web)")
}

func TestUpdatesForManyThreadsAreOneMessage(t *testing.T) {
	for threads, want := range map[int]int{3: 3, 4: 1} {
		c := newCron(slack.Config{Token: slacktest.Token, Channel: slacktest.Channel, DryRun: io.Discard})
		sent := 0
		c.wrap = func(notify.Receiver) notify.Receiver {
			return receiverFunc(func(context.Context, *notify.Batch) (notify.Receipt, error) {
				sent++
				return notify.Receipt{Thread: fmt.Sprint(sent)}, nil
			})
		}
		var open []finding.Finding
		for n := range threads {
			open = append(open, broken(fmt.Sprint("service-", n)))
			testenv.Must(t, c.run(t, 0, result(open...)))
		}
		testenv.Must(t, c.run(t, 0, result()))
		testenv.Same(t, sent-threads, want)
	}
}

func TestAFullDiskNeitherStopsNorRepeatsAnAlert(t *testing.T) {
	o := newOffline(notify.Policy{})
	o.store.full = true
	d := o.dispatcher(t)
	for range 2 {
		testenv.Contains(t, fmt.Sprint(o.observe(d, 0, result(broken("web"))).Deliver(ctx)), "disk full")
	}
	o.store.full = false
	testenv.Must(t, o.observe(d, 0, result(broken("web"))).Deliver(ctx))
	testenv.Same(t, len(o.sent(t)), 1)
	o.says(t, minute, result(broken("web")))
}

func TestADamagedLogStopsNoAlert(t *testing.T) {
	o := newOffline(notify.Policy{})
	o.says(t, 0, result())
	for receiver := range o.store.logs {
		o.store.logs[receiver] = []byte("{")
	}
	testenv.Contains(t, fmt.Sprint(o.run(t, minute, result(broken("web")))), "read what was announced")
	testenv.Same(t, len(o.sent(t)), 1)
}

func TestAReceiverThatFailsForGoodIsTriedEverMoreRarely(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOffline(notify.Policy{})
		o.down = true
		d := o.dispatcher(t)
		attempts := 0
		stop := wait.Background(ctx, func(ctx context.Context) { d.Run(ctx, func(notify.Kind, error) { attempts++ }) })
		for range hour / (10 * second) {
			o.observe(d, 0, result(broken("web")))
			time.Sleep(10 * second)
			synctest.Wait()
		}
		if attempts < 5 || attempts > 15 {
			t.Errorf("%d attempts in an hour", attempts)
		}
		o.down = false
		o.observe(d, 0, result(broken("web"))) // This orders the write above before the next attempt.
		time.Sleep(10 * minute)
		stop()
		testenv.Same(t, len(o.sent(t)), 1)
		time.Sleep(minute) // The grace period of a delivery ends.
	})
}

func TestOnlyAnAnswerThatSaysSoCountsAsDelivered(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		status    int
		body      string
		delivered bool
	}{
		{http.StatusOK, "ok", true},
		{http.StatusOK, `{"ok": true}`, true},
		{http.StatusOK, `{"id": "1"}`, true},
		{http.StatusAccepted, "", true},
		{http.StatusNoContent, "", true},
		{http.StatusOK, "\n<!doctype html><title>Sign in</title>", false},
		{http.StatusOK, `{"ok": false, "error": "channel_not_found"}`, false},
		{http.StatusFound, "", false},
	} {
		var posts atomic.Int32
		relay := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			posts.Add(1)
			w.WriteHeader(tc.status)
			_, _ = io.WriteString(w, tc.body)
		}))
		c := newCron(slack.Config{WebhookURL: relay.URL})
		first := c.run(t, 0, result(broken("web")))
		_ = c.run(t, minute, result(broken("web")))
		relay.Close()
		if (first == nil) != tc.delivered || (posts.Load() == 1) != tc.delivered {
			t.Errorf("%d %q: %v, and %d posts", tc.status, tc.body, first, posts.Load())
		}
	}
}

func TestADryRunPrintsWhatWouldBeSent(t *testing.T) {
	eachKind(t, func(t *testing.T, server *slacktest.Server, c *cron) {
		var out bytes.Buffer
		c.config.DryRun = &out
		testenv.Must(t, c.run(t, 0, result(broken("web"))))
		noSecrets(t, out.String())
		var printed slacktest.Message
		testenv.Must(t, json.Unmarshal(out.Bytes(), &printed))
		testenv.Same(t, server.Requests(), 0)

		c.config.DryRun = nil
		clear(c.store.logs)
		testenv.Must(t, c.run(t, 0, result(broken("web"))))
		testenv.Same(t, server.Messages()[0].String(), printed.String())
	})
}

func TestSample(t *testing.T) {
	eachKind(t, func(t *testing.T, server *slacktest.Server, c *cron) {
		_, err := c.dispatcher(t).Test(ctx)
		testenv.Must(t, err)
		testenv.Contains(t, server.Messages()[0].Text, "this is a test")
	})
	wrong := newCron(slack.Config{WebhookURL: slacktest.New(t).WebhookURL() + "x"})
	_, err := wrong.dispatcher(t).Test(ctx)
	testenv.Same(t, fmt.Sprint(err), "Slack webhook: HTTP 404 no_service")
}

// Receivers sends nothing, so no address here is ever dialled.
func TestSettings(t *testing.T) {
	const path = "/services/" + slacktest.WebhookSecret
	for _, c := range []struct {
		config slack.Config
		want   string
	}{
		{slack.Config{WebhookURL: "\ufeffhttps://hooks.example" + path + "\r\n"}, "<nil>"},
		{slack.Config{WebhookURL: "http://localhost:1" + path}, "<nil>"},
		{slack.Config{WebhookURL: "http://[::1]:1" + path}, "<nil>"},
		{slack.Config{WebhookURL: "http://hooks.example" + path}, "must be https"},
		{slack.Config{WebhookURL: "http://127.0.0.1.example" + path}, "must be https"},
		{slack.Config{WebhookURL: "hooks.example" + path}, "not a URL"},
		{slack.Config{WebhookURL: "https://a b" + path}, "not a URL"},
		{slack.Config{Token: slacktest.Token}, "needs a channel"},
		{slack.Config{Channel: "#a"}, "<nil>"},
		{slack.Config{Token: slacktest.Token, Channel: "#a", APIURL: "http://relay.example"}, "must be https"},
		{slack.Config{PublicURL: "auditor.example"}, "public URL"},
		{slack.Config{PublicURL: "https://me:" + slacktest.Token + "@auditor.example"}, "public URL"},
	} {
		_, err := slack.Receivers(c.config)
		testenv.Contains(t, fmt.Sprint(err), c.want)
		noSecrets(t, fmt.Sprint(err))
	}
}

func TestManyFindingsAreOneMessage(t *testing.T) {
	eachKind(t, func(t *testing.T, server *slacktest.Server, c *cron) {
		c.config.PublicURL = "https://auditor.example/"
		r := result(broken("zz-worst"))
		for n := range 499 {
			r.Found = append(r.Found, finding.Found{Finding: problem(fmt.Sprint("service-", n), finding.Warning)})
		}
		testenv.Must(t, c.run(t, 0, r))
		testenv.Must(t, c.run(t, minute, result()))
		sent := server.Messages()
		testenv.Same(t, len(sent), 2)
		testenv.Contains(t, sent[0].Blocks[1].Text.Text, "zz-worst",
			"<https://auditor.example/findings/"+broken("zz-worst").ID+"|tag-drift>")
		testenv.Contains(t, sent[0].String(), "500 findings opened", "and 494 more: 494 tag-drift", `Expected: ["http", "v2"]`, "<https://auditor.example/|")
		testenv.Contains(t, sent[1].String(), "500 findings resolved", "zz-worst", "and 495 more")
	})
}
