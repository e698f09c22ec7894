package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/store"
	"consul-auditor/internal/testkit/slacktest"
	"consul-auditor/internal/testkit/testenv"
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
	eachKind(t, func(t *testing.T, slack *slacktest.Server, c *cron) {
		path := filepath.Join(t.TempDir(), "state.db")
		for step, r := range []*finding.Result{result(broken("web")), result(broken("web")), result(broken("web")), result(), result()} {
			state, err := store.Open(path, store.Options{})
			testenv.Must(t, err)
			c.ledgers = state.Ledgers("cron")
			testenv.Must(t, errors.Join(c.run(t, time.Duration(step)*minute, r), state.Close()))
			content, err := os.ReadFile(path)
			testenv.Must(t, err)
			noSecrets(t, string(content))
		}
		sent := slack.Messages()
		testenv.Same(t, len(sent), 2)
		testenv.Same(t, []string{sent[0].Text, sent[1].Text}, []string{"Consul audit: 1 finding opened (web)", "Consul audit: 1 finding resolved (web)"})
		testenv.Same(t, sent[1].Thread == sent[0].Timestamp, sent[1].Bot)
	})
}

func TestAFailureLosesNoAlert(t *testing.T) {
	t.Parallel()
	for want, fail := range map[string]func(*slacktest.Server){
		"HTTP 429":           func(s *slacktest.Server) { s.Fail(slacktest.Fault{Status: 429, RetryAfter: 40 * second}) },
		"HTTP 500":           func(s *slacktest.Server) { s.Fail(slacktest.Fault{Status: 500}) },
		"HTTP 404":           func(s *slacktest.Server) { s.Fail(slacktest.Fault{Status: 404}) },
		"deadline exceeded":  func(s *slacktest.Server) { s.Fail(slacktest.Fault{Hang: true}) },
		"connection refused": (*slacktest.Server).Refuse,
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			slack := slacktest.New(t)
			c := &cron{config: bot(slack), ledgers: &Memory{}}
			c.config.WebhookURL = slack.WebhookURL()
			fail(slack)
			short, cancel := context.WithTimeout(ctx, 1500*time.Millisecond)
			defer cancel()
			err := c.notifier(t).Announce(short, c.dated(0, result(broken("web"))), c.ledgers, start)
			contains(t, fmt.Sprint(err), "Slack webhook: ", "Slack channel #alerts: ", want)
			noSecrets(t, fmt.Sprintf("%+v", err))
			if slack.Requests() > 2*maxAttempts {
				t.Errorf("%d requests", slack.Requests())
			}

			slack.Recover()
			testenv.Must(t, c.run(t, minute, result(broken("web"))))
			testenv.Must(t, c.run(t, 2*minute, result(broken("web"))))
			testenv.Same(t, len(slack.Messages()), 2)
		})
	}
}

func TestRetryAfterIsHonoured(t *testing.T) {
	t.Parallel()
	eachKind(t, func(t *testing.T, slack *slacktest.Server, c *cron) {
		slack.Fail(slacktest.Fault{Status: http.StatusTooManyRequests, RetryAfter: 2 * second, Times: 1})
		began := time.Now()
		testenv.Must(t, c.run(t, 0, result(broken("web"))))
		testenv.Same(t, slack.Messages()[0].At.Sub(began) >= 2*second, true)

		// One that is too long to wait for binds later runs.
		slack.Fail(slacktest.Fault{Status: http.StatusTooManyRequests, RetryAfter: 10 * minute, Times: 1})
		contains(t, fmt.Sprint(c.run(t, minute, result())), "retry after 10m")
		contains(t, fmt.Sprint(c.run(t, 2*minute, result())), "asked to wait another 9m")
		testenv.Same(t, slack.Requests(), 3)
		testenv.Must(t, c.run(t, 12*minute, result()))
		testenv.Same(t, len(slack.Messages()), 2)
	})
}

func TestAClockSteppingBackDoesNotLengthenAWait(t *testing.T) {
	t.Parallel()
	for _, back := range []time.Duration{30 * minute, 5 * hour} {
		slack := slacktest.New(t)
		c := &cron{config: webhook(slack), ledgers: &Memory{}}
		c.config.Hold = minute
		testenv.Must(t, c.run(t, 0, result(broken("web"))))
		testenv.Must(t, c.run(t, -back, result(broken("web"))))
		testenv.Same(t, slack.Requests(), 0)
		slack.Fail(slacktest.Fault{Status: http.StatusTooManyRequests, RetryAfter: 2 * minute, Times: 1})
		contains(t, fmt.Sprint(c.run(t, minute-back, result(broken("web")))), "retry after 2m")
		contains(t, fmt.Sprint(c.run(t, -2*back, result(broken("web")))), "asked to wait another 2m")
		testenv.Must(t, c.run(t, 3*minute-2*back, result(broken("web"))))
		testenv.Must(t, c.run(t, back, result(broken("web"))))
		testenv.Same(t, len(slack.Messages()), 1)
	}
}

func TestABriefFailureIsRetriedInTheSameRun(t *testing.T) {
	t.Parallel()
	eachKind(t, func(t *testing.T, slack *slacktest.Server, c *cron) {
		slack.Fail(slacktest.Fault{Status: http.StatusServiceUnavailable, Times: 1})
		testenv.Must(t, c.run(t, 0, result(broken("web"))))
		testenv.Same(t, len(slack.Messages()), 1)
	})
}

func TestOneDestinationFailingDoesNotRepeatTheOther(t *testing.T) {
	slack := slacktest.New(t)
	c := &cron{config: bot(slack), ledgers: &Memory{}}
	c.config.WebhookURL, c.config.Token = slack.WebhookURL(), "xoxb-revoked"
	testenv.Same(t, fmt.Sprint(c.run(t, 0, result(broken("web")))), "Slack channel #alerts: invalid_auth")
	c.config.Token = slacktest.Token
	testenv.Must(t, c.run(t, minute, result(broken("web"))))
	sent := slack.Messages()
	testenv.Same(t, len(sent), 2)
	testenv.Same(t, []bool{sent[0].Bot, sent[1].Bot}, []bool{false, true})
}

func TestABotThreadsAndUploads(t *testing.T) {
	t.Parallel()
	slack := slacktest.New(t)
	var log bytes.Buffer
	c := &cron{config: bot(slack), ledgers: &Memory{}}
	c.config.Log, c.config.Reminder = slog.New(slog.NewTextHandler(&log, nil)), hour
	c.config.HTML = func(w io.Writer, r *finding.Result) error {
		_, err := fmt.Fprintf(w, "<p>%d</p>", len(r.Findings))
		return err
	}
	n := c.notifier(t)
	run := func(after time.Duration, r *finding.Result) {
		testenv.Must(t, n.Announce(ctx, c.dated(after, r), c.ledgers, start.Add(after)))
	}
	run(0, result(broken("web")))
	slack.ForbidUploads()
	run(minute, result(broken("web"), broken("db")))
	run(hour, result(broken("web")))

	sent, files := slack.Messages(), slack.Files()
	testenv.Same(t, len(sent), 4)
	testenv.Same(t, slack.Throttled(), 0)
	testenv.Same(t, []string{sent[1].Thread, sent[2].Thread, sent[3].Thread}, []string{"", sent[0].Timestamp, sent[1].Timestamp})
	contains(t, sent[2].Text+sent[3].Text, "still open (web)", "resolved (db)")
	testenv.Same(t, []bool{sent[2].Broadcast, sent[3].Broadcast}, []bool{true, false})
	testenv.Same(t, len(files), 1)
	testenv.Same(t, []string{string(files[0].Content), files[0].Thread}, []string{"<p>1</p>", sent[0].Timestamp})
	contains(t, log.String(), "file_uploads_disabled")
	noSecrets(t, log.String())

	// A thread that has gone does not hold up the news.
	other := slacktest.New(t)
	c.config = bot(other)
	testenv.Must(t, c.run(t, 2*hour, result()))
	contains(t, other.Messages()[0].Text, "resolved (web)")
}

func TestUpdatesForManyThreadsAreOneMessage(t *testing.T) {
	l := ledger{Alerts: map[string]*alert{}}
	for _, thread := range []string{"1", "2", "3", "4"} {
		testenv.Same(t, len(l.decide(start, Policy{}, true)), len(l.Alerts))
		l.Alerts[thread] = &alert{Told: finding.Error, Gone: true, Thread: thread}
	}
	all := l.decide(start, Policy{}, true)
	testenv.Same(t, []int{len(all), len(all[0].thread), len(all[0].alerts[resolved])}, []int{1, 0, 4})
}

type fullDisk struct {
	Memory
	full bool
}

func (f *fullDisk) SaveAnnounced(ctx context.Context, destination string, ledger []byte) error {
	if f.full {
		return errors.New("disk full")
	}
	return f.Memory.SaveAnnounced(ctx, destination, ledger)
}

func TestAFullDiskNeitherStopsNorRepeatsAnAlert(t *testing.T) {
	o, disk := newOffline(Policy{}), &fullDisk{full: true}
	o.ledgers = disk
	n := o.notifier(t)
	for range 2 {
		contains(t, fmt.Sprint(n.Announce(ctx, result(broken("web")), disk, start)), "disk full")
	}
	disk.full = false
	testenv.Must(t, n.Announce(ctx, result(broken("web")), disk, start))
	testenv.Same(t, len(o.sent), 1)
	o.says(t, minute, result(broken("web")))
}

func TestDryRunPrintsAndRecordsNothing(t *testing.T) {
	eachKind(t, func(t *testing.T, slack *slacktest.Server, c *cron) {
		var out bytes.Buffer
		c.config.DryRun = &out
		testenv.Must(t, c.run(t, 0, result(broken("web"))))
		noSecrets(t, out.String())
		var printed slacktest.Message
		testenv.Must(t, json.Unmarshal(out.Bytes(), &printed))
		testenv.Same(t, slack.Requests(), 0)

		c.config.DryRun = nil
		testenv.Must(t, c.run(t, 0, result(broken("web"))))
		testenv.Same(t, slack.Messages()[0].String(), printed.String())
	})
}

func TestSample(t *testing.T) {
	eachKind(t, func(t *testing.T, slack *slacktest.Server, c *cron) {
		testenv.Must(t, c.notifier(t).Test(ctx))
		contains(t, slack.Messages()[0].Text, "this is a test")
	})
	wrong := &cron{config: Config{WebhookURL: slacktest.New(t).WebhookURL() + "x"}}
	testenv.Same(t, fmt.Sprint(wrong.notifier(t).Test(ctx)), "Slack webhook: HTTP 404 no_service")
	contains(t, fmt.Sprint(new(cron).notifier(t).Test(ctx)), "no Slack destination")
}

// New sends nothing, so no address here is ever dialled.
func TestSettings(t *testing.T) {
	const path = "/services/" + slacktest.WebhookSecret
	for _, c := range []struct {
		config Config
		want   string
	}{
		{Config{WebhookURL: "\ufeffhttps://hooks.example" + path + "\r\n"}, "<nil>"},
		{Config{WebhookURL: "http://localhost:1" + path}, "<nil>"},
		{Config{WebhookURL: "http://[::1]:1" + path}, "<nil>"},
		{Config{WebhookURL: "http://hooks.example" + path}, "must be https"},
		{Config{WebhookURL: "http://127.0.0.1.example" + path}, "must be https"},
		{Config{WebhookURL: "hooks.example" + path}, "not a URL"},
		{Config{WebhookURL: "https://a b" + path}, "not a URL"},
		{Config{Token: slacktest.Token}, "needs a channel"},
		{Config{Channel: "#a"}, "<nil>"},
		{Config{Token: slacktest.Token, Channel: "#a", APIURL: "http://relay.example"}, "must be https"},
		{Config{PublicURL: "auditor.example"}, "public URL"},
		{Config{PublicURL: "https://me:" + slacktest.Token + "@auditor.example"}, "public URL"},
	} {
		_, err := New(c.config)
		contains(t, fmt.Sprint(err), c.want)
		noSecrets(t, fmt.Sprint(err))
	}
}
