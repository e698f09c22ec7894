package main

import (
	"os/exec"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/testkit/slacktest"
	"consul-auditor/internal/testkit/testenv"
)

func (s *workdir) shell(command string) *process { return s.launch(exec.Command("sh", "-c", command)) }

func TestEachTeamHearsOfItsOwnFindings(t *testing.T) {
	consul := startConsul(t)
	consul.Register(t, "n1", webOf("shop", 81))
	consul.Register(t, "n1", &api.AgentService{Service: "index", Tags: []string{"owner=search"}})
	s := newWorkdir(t, consul.Addr, "services: [{name: web, port: 80}, {name: index}, {name: pay-api}, {name: legacy}]")
	s.write("payments.url", s.slack.AddChannel("#payments")+"\r\n")
	s.slack.AddChannel("#shop")
	s.slack.AddChannel("#search")
	s.write("auditor.yaml", `owners: [{owner: payments, service: "pay-*"}]
routes:
  - {owner: payments, webhook_url_file: payments.url}
  - {owner: shop, channel: "#shop"}
  - {owner: search, channel: "#search"}
`)
	s.env = append(s.env, "AUDITOR_CONFIG=auditor.yaml", "AUDITOR_SLACK_TOKEN="+slacktest.Token, "AUDITOR_SLACK_API_URL="+s.slack.APIURL())

	testenv.Contains(t, s.start("validate").exits(0).stdout.String(), `route owner="payments", from warning: Slack webhook (auditor.yaml:3)
route owner="shop", from warning: Slack channel #shop (auditor.yaml:4)
route owner="search", from warning: Slack channel #search (auditor.yaml:5)
route other findings, from warning: Slack webhook
route alerts about the auditor, from error: Slack webhook
`)
	// A narrowed scan passes, and still announces everything.
	testenv.Contains(t, s.start("scan", "--owner", "search").exits(0).stdout.String(), "leaves out 3 other")
	narrowed := s.start("scan", "--service", "pay-*", "--format", "json").exits(1).result()
	testenv.Same(t, brief(narrowed.Findings), []string{"missing-service pay-api"})
	testenv.Contains(t, s.start("scan", "--owner", "shop").exits(1).stdout.String(), "owner     shop", "1 error")

	consul.Register(t, "n1", webOf("search", 81))
	consul.Deregister(t, "n1", "index")
	testenv.Contains(t, s.start("scan", "--format", "markdown").exits(1).stdout.String(), "**Owner:** `search`")
	consul.Register(t, "n1", webOf("search", 80))
	s.start("scan").exits(1)
	for channel, want := range map[string][]string{
		slacktest.Channel: {"1 finding opened (legacy)"},
		"#payments":       {"1 finding opened (pay-api)"},
		"#shop":           {"1 finding opened (web)", "1 finding resolved (web)"},
		"#search":         {"2 findings opened (index, web)", "1 finding resolved (web)"},
	} {
		testenv.Same(t, s.slack.Headlines(channel), want)
	}

	s.write("payments.url", s.slack.WebhookURL()+"/archived")
	tried := s.start("notify", "test").exits(2)
	testenv.Same(t, tried.stdout.String(), "Slack channel #search: delivered\nSlack channel #shop: delivered\nSlack webhook: delivered\n")
	tried.awaitLog("Slack webhook of the route at auditor.yaml:3: HTTP 404 no_service")
}
