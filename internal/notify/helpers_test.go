package notify_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/notify/slack"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/slacktest"
	"consul-auditor/internal/testkit/testenv"
)

var (
	ctx   = context.Background()
	start = catalogtest.Time
)

func problem(service string, severity finding.Severity) finding.Finding {
	f := finding.Finding{
		Rule: "tag-drift", Severity: severity, Scope: catalogtest.Scope, Service: service, Field: "tags", Message: "the tags differ",
		Expected: catalog.List([]string{"http", "v2"}), Actual: catalog.List([]string{"http"}), Advice: "Deploy it again.",
	}
	f.ID = f.Identify()
	return f
}

func broken(service string) finding.Finding { return problem(service, finding.Error) }

// audit is what the rules made of one moment.
type audit struct {
	finding.Outcome
	// others is the decision on the open findings that were not found.
	others  finding.Decision
	waivers []finding.Waiver
}

func result(findings ...finding.Finding) *audit {
	a := &audit{others: finding.FoundRight}
	a.Coverage = catalogtest.New().Coverage
	a.Report.Complete = true
	for _, f := range findings {
		a.Found = append(a.Found, finding.Found{Finding: f, NarrowView: f.Service == ""})
	}
	return a
}

func (a *audit) deciding(others finding.Decision) *audit {
	a.others = others
	return a
}

func (a *audit) waivingAll() *audit {
	a.waivers = []finding.Waiver{{Reason: "known"}}
	return a
}

// memory is a state file that can fill up.
type memory struct {
	logs     map[string][]byte
	statuses map[string]finding.Status
	full     bool
}

func (m *memory) NotificationLog(_ context.Context, receiver string) ([]byte, error) {
	return m.logs[receiver], nil
}

func (m *memory) SaveNotificationLog(_ context.Context, receiver string, log []byte, _ []finding.Told) error {
	if m.full {
		return errors.New("disk full")
	}
	m.logs[receiver] = log
	return nil
}

func (m *memory) LastStatus(_ context.Context, id string) (finding.Status, error) {
	return m.statuses[id], nil
}

// cron is a series of runs, each with a dispatcher of its own, as after a restart.
type cron struct {
	config slack.Config
	policy notify.Policy
	hold   time.Duration
	store  memory
	state  lifecycle.State
	now    time.Time
	// others are receivers beside Slack's.
	others []notify.Integration
	// wrap may put something in front of each receiver.
	wrap func(notify.Receiver) notify.Receiver
}

func newCron(config slack.Config) *cron {
	return &cron{config: config, store: memory{logs: map[string][]byte{}, statuses: map[string]finding.Status{}}, now: start.Add(-time.Hour)}
}

func (c *cron) dispatcher(t testenv.Fataler) *notify.Dispatcher {
	t.Helper()
	config, err := slack.Receivers(c.config)
	testenv.Must(t, err)
	for at := range config.Integrations {
		if c.wrap != nil {
			config.Integrations[at].Receiver = c.wrap(config.Integrations[at].Receiver)
		}
	}
	config.Integrations = append(config.Integrations, c.others...)
	config.Policy = c.policy
	return notify.NewDispatcher(config, &c.store, func() time.Time { return c.now })
}

// observe takes a step, and shows it to the dispatcher. A time before the last one is a step of the clock.
func (c *cron) observe(d *notify.Dispatcher, after time.Duration, a *audit) *notify.Dispatcher {
	clockStep := min(0, start.Add(after).Sub(c.now))
	c.now = start.Add(after)
	a.Report.Time = c.now
	a.Verdicts = map[string]finding.Verdict{}
	for id := range c.state.Open {
		a.Verdicts[id] = finding.Verdict{Decision: a.others}
	}
	u := lifecycle.Step(c.state, lifecycle.Input{Outcome: &a.Outcome, Waivers: a.waivers, Hold: c.hold, Now: c.now, ClockStep: clockStep})
	c.state = u.State
	for _, e := range u.Events {
		c.store.statuses[e.Finding.ID] = e.Finding.Status
	}
	d.Observe(ctx, &u, new(lifecycle.Recent).Report(&u), clockStep)
	return d
}

func (c *cron) run(t testenv.Fataler, after time.Duration, a *audit) error {
	t.Helper()
	return c.observe(c.dispatcher(t), after, a).Deliver(ctx)
}

// offline is a cron whose messages stay in the process.
type offline struct {
	*cron
	down    bool
	printed bytes.Buffer
}

type receiverFunc func(context.Context, *notify.Batch) (notify.Receipt, error)

func (f receiverFunc) Notify(ctx context.Context, batch *notify.Batch) (notify.Receipt, error) {
	return f(ctx, batch)
}

func newOffline(policy notify.Policy) *offline {
	o := &offline{}
	o.cron = newCron(slack.Config{DryRun: &o.printed})
	o.policy = policy
	o.wrap = func(printer notify.Receiver) notify.Receiver {
		return receiverFunc(func(ctx context.Context, batch *notify.Batch) (notify.Receipt, error) {
			if o.down {
				return notify.Receipt{}, errors.New("HTTP 404")
			}
			return printer.Notify(ctx, batch)
		})
	}
	return o
}

func newHolding(hold time.Duration) *offline {
	o := newOffline(notify.Policy{})
	o.hold = hold
	return o
}

// sent gives the messages since the last call.
func (o *offline) sent(t testenv.Fataler) (messages []slacktest.Message) {
	t.Helper()
	for decoder := json.NewDecoder(&o.printed); decoder.More(); {
		var m slacktest.Message
		testenv.Must(t, decoder.Decode(&m))
		messages = append(messages, m)
	}
	return messages
}

// says runs once, and checks the headline of what was sent.
func (o *offline) says(t testenv.Fataler, after time.Duration, a *audit, want ...string) []slacktest.Message {
	t.Helper()
	testenv.Same(t, o.run(t, after, a) != nil, o.down)
	sent := o.sent(t)
	var got []string
	for _, m := range sent {
		got = append(got, strings.TrimPrefix(m.Headline(), "Consul audit: "))
	}
	testenv.Same(t, got, want)
	return sent
}

func webhook(server *slacktest.Server) slack.Config {
	return slack.Config{WebhookURL: server.WebhookURL()}
}

func bot(server *slacktest.Server) slack.Config {
	return slack.Config{Token: slacktest.Token, Channel: slacktest.Channel, APIURL: server.APIURL()}
}

// eachKind runs a test with a webhook and with a bot.
func eachKind(t *testing.T, test func(*testing.T, *slacktest.Server, *cron)) {
	t.Helper()
	for name, config := range map[string]func(*slacktest.Server) slack.Config{"webhook": webhook, "bot": bot} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := slacktest.New(t)
			test(t, server, newCron(config(server)))
		})
	}
}
