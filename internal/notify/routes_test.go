package notify_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/notify/slack"
	"consul-auditor/internal/testkit/slacktest"
	"consul-auditor/internal/testkit/testenv"
)

func ownedBy(owner string, f finding.Finding) finding.Finding {
	f.Owner = owner
	return f
}

// routeTo makes the channel #OWNER, and a route to it for the bot.
func routeTo(server *slacktest.Server, owner string) slack.Route {
	server.AddChannel("#" + owner)
	return slack.Route{Route: notify.Route{Selector: finding.Selector{Owner: owner}}, Channel: "#" + owner}
}

func TestTheFirstRouteThatSelectsAFindingCounts(t *testing.T) {
	t.Parallel()
	server := slacktest.New(t)
	c := newCron(bot(server))
	urgent := slack.Route{WebhookURL: server.AddChannel("#urgent")}
	urgent.Route = notify.Route{Selector: finding.Selector{Owner: "pay"}, MinSeverity: finding.Error}
	everything := routeTo(server, "lab")
	everything.MinSeverity = finding.Info
	sameChannel := slack.Route{Route: notify.Route{Selector: finding.Selector{Service: "card-*"}}, Channel: "pay"}
	c.config.Routes = []slack.Route{urgent, routeTo(server, "pay"), everything, sameChannel}

	testenv.Must(t, c.run(t, 0, result(
		ownedBy("pay", broken("ledger")), ownedBy("pay", problem("refunds", finding.Warning)),
		ownedBy("pay", problem("notes", finding.Info)), ownedBy("lab", problem("toy", finding.Info)),
		broken("card-vault"), ownedBy("unknown", broken("web")),
	)))
	for channel, want := range map[string]string{
		"#urgent": "1 finding opened (ledger)", "#pay": "2 findings opened (card-vault, refunds)",
		"#lab": "1 finding opened (toy)", slacktest.Channel: "1 finding opened (web)",
	} {
		testenv.Same(t, server.Headlines(channel), []string{want})
	}
}

func TestAlarmsGoToTheDefaultOrElseToEveryRoute(t *testing.T) {
	t.Parallel()
	for defaultChannel, want := range map[string][]int{slacktest.Channel: {2, 0, 0}, "": {0, 2, 2}} {
		server := slacktest.New(t)
		c := newCron(bot(server))
		c.config.Channel = defaultChannel
		c.config.Routes = []slack.Route{routeTo(server, "a"), routeTo(server, "b")}
		d := c.dispatcher(t)
		testenv.Must(t, c.observe(d, 0, unreachable()).Deliver(ctx))
		testenv.Must(t, d.SendAlarm(ctx, notify.Opened, lifecycle.Incomplete("the disk is full"), &finding.Result{}))
		count := func(channel string) int { return len(server.Headlines(channel)) }
		testenv.Same(t, []int{count(slacktest.Channel), count("#a"), count("#b")}, want)
	}
}

func TestAFindingThatReachesNobodyFailsTheDelivery(t *testing.T) {
	t.Parallel()
	server := slacktest.New(t)
	c := newCron(bot(server))
	c.config.Channel = ""
	c.config.Routes = []slack.Route{routeTo(server, "a")}
	owned := ownedBy("a", broken("web"))

	err := c.run(t, 0, result(owned, broken("ownerless"), problem("mild", finding.Info)))
	testenv.Contains(t, fmt.Sprint(err), "nobody is told of 1 finding that no route selects")
	testenv.Same(t, server.Headlines("#a"), []string{"1 finding opened (web)"})

	c.config.Channel = slacktest.Channel
	testenv.Must(t, c.run(t, minute, result(owned, broken("ownerless"))))
	testenv.Same(t, server.Headlines(slacktest.Channel), []string{"1 finding opened (ownerless)"})
}

func TestAChannelThatHangsHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	dead, live := slacktest.New(t), slacktest.New(t)
	dead.Fail(slacktest.Fault{Hang: true})
	c := newCron(bot(live))
	c.config.Routes = []slack.Route{
		{
			Route:      notify.Route{Selector: finding.Selector{Owner: "a"}},
			WebhookURL: dead.WebhookURL(), Source: finding.Source{File: "f", Line: 3},
		},
		routeTo(live, "b"),
	}
	both := func() *audit { return result(ownedBy("a", broken("db")), ownedBy("b", broken("web"))) }
	d := c.observe(c.dispatcher(t), 0, both())
	delivering, giveUp := context.WithCancel(ctx)
	failure := make(chan error)
	go func() { failure <- d.Deliver(delivering) }()
	testenv.Eventually(t, "the live channel is told", func() bool { return len(live.Headlines("#b")) == 1 && dead.Requests() == 1 })
	giveUp()
	testenv.Contains(t, fmt.Sprint(<-failure), "Slack webhook of the route at f:3")

	dead.Recover()
	testenv.Must(t, c.run(t, minute, both()))
	testenv.Same(t, dead.Headlines(slacktest.Channel), []string{"1 finding opened (db)"})
}

func TestARouteToAChannelNeedsATokenIfOthersAreTold(t *testing.T) {
	config := slack.Config{Routes: []slack.Route{{Channel: "#a", Source: finding.Source{File: "f", Line: 3}}}}
	off, err := slack.Receivers(config)
	testenv.Must(t, err)
	testenv.Same(t, len(off.Integrations)+len(off.Routes), 0)
	config.WebhookURL = "http://localhost:1/hook"
	_, err = slack.Receivers(config)
	testenv.Contains(t, fmt.Sprint(err), "f:3: a route to a channel needs a token")
}

func TestTwentyThousandFindingsOverFiftyRoutesAreFiftyMessages(t *testing.T) {
	t.Parallel()
	const findings, routes = 20_000, 50
	server := slacktest.New(t)
	c := newCron(bot(server))
	c.config.PublicURL = "https://auditor.example"
	for n := range routes {
		c.config.Routes = append(c.config.Routes, routeTo(server, fmt.Sprint("team-", n)))
	}
	r := result()
	for n := range findings {
		r.Found = append(r.Found, finding.Found{Finding: ownedBy(fmt.Sprint("team-", n%routes), broken(fmt.Sprint("service-", n)))})
	}
	testenv.Must(t, c.run(t, 0, r))
	testenv.Same(t, []int{server.Requests(), server.Throttled()}, []int{routes, 0})
	for _, m := range server.Messages() {
		testenv.Contains(t, m.String(), "400 findings opened", "/?owner="+strings.TrimPrefix(m.Channel, "#")+"|")
	}
}
