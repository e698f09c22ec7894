package notify

import (
	"context"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/store"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/slacktest"
	"consul-auditor/internal/testkit/testenv"
)

var (
	ctx   = context.Background()
	start = catalogtest.Time
)

func contains(t testenv.Fataler, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Fatalf("%q is not in:\n%s", want, text)
		}
	}
}

func problem(service string, severity finding.Severity) finding.Finding {
	f := finding.Finding{
		Rule: "tag-drift", Severity: severity, Scope: catalogtest.Scope, Service: service, Field: "tags", Message: "the tags differ",
		Expected: catalog.List([]string{"http", "v2"}), Actual: catalog.List([]string{"http"}), Advice: "Deploy it again.",
	}
	f.ID = f.Identify()
	return f
}

func broken(service string) finding.Finding { return problem(service, finding.Error) }

func result(findings ...finding.Finding) *finding.Result {
	rules := map[string]bool{"tag-drift": true, ruleNarrowView: true}
	return &finding.Result{Complete: true, Findings: findings, Coverage: finding.Coverage{Catalog: catalogtest.New().Coverage, Rules: rules}}
}

// cron is a series of runs, each with a Notifier of its own, as after a restart.
type cron struct {
	config  Config
	ledgers Ledgers
	open    map[string]finding.Finding
	// adjust may change each Notifier.
	adjust func(*Notifier)
}

func (c *cron) notifier(t testenv.Fataler) *Notifier {
	t.Helper()
	n, err := New(c.config)
	testenv.Must(t, err)
	if c.adjust != nil {
		c.adjust(n)
	}
	return n
}

func (c *cron) dated(after time.Duration, r *finding.Result) *finding.Result {
	c.open = store.Advance(r, c.open, start.Add(after))
	return r
}

func (c *cron) run(t testenv.Fataler, after time.Duration, r *finding.Result) error {
	t.Helper()
	return c.notifier(t).Announce(ctx, c.dated(after, r), c.ledgers, start.Add(after))
}

// offline is a cron whose messages stay in the process.
type offline struct {
	cron
	down bool
	sent []message
}

func newOffline(policy Policy) *offline {
	o := &offline{cron: cron{config: Config{WebhookURL: "http://127.0.0.1/unused", Policy: policy}, ledgers: &Memory{}}}
	o.adjust = func(n *Notifier) {
		n.destinations[0].pace.SetLimit(rate.Inf)
		n.destinations[0].post = func(_ context.Context, m message) (receipt, error) {
			if o.down {
				return receipt{}, &refusal{status: 404}
			}
			o.sent = append(o.sent, m)
			return receipt{}, nil
		}
	}
	return o
}

// says runs once, and checks the headline of what was sent.
func (o *offline) says(t testenv.Fataler, after time.Duration, r *finding.Result, want ...string) {
	t.Helper()
	o.sent = nil
	testenv.Same(t, o.run(t, after, r) != nil, o.down)
	var got []string
	for _, m := range o.sent {
		got = append(got, strings.TrimPrefix(m.text, "Consul audit: "))
	}
	testenv.Same(t, got, want)
}

func webhook(slack *slacktest.Server) Config { return Config{WebhookURL: slack.WebhookURL()} }

func bot(slack *slacktest.Server) Config {
	return Config{Token: slacktest.Token, Channel: slacktest.Channel, APIURL: slack.APIURL()}
}

// eachKind runs a test with a webhook and with a bot.
func eachKind(t *testing.T, test func(*testing.T, *slacktest.Server, *cron)) {
	t.Helper()
	for name, config := range map[string]func(*slacktest.Server) Config{"webhook": webhook, "bot": bot} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			slack := slacktest.New(t)
			test(t, slack, &cron{config: config(slack), ledgers: &Memory{}})
		})
	}
}
