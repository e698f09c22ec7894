package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/testkit/alertmanagertest"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/slacktest"
	"consul-auditor/internal/testkit/testenv"
)

func webOf(team string, port int) *api.AgentService {
	return &api.AgentService{Service: "web", Port: port, Meta: map[string]string{"team": team}}
}

func TestAnAlertFiresFromAFindingUntilItsRepair(t *testing.T) {
	consul := startConsul(t)
	first, second := alertmanagertest.Start(t), alertmanagertest.Start(t)
	consul.Register(t, "n1", webOf("shop", 81))
	s := newWorkdir(t, consul.Addr, "services: [{name: web, port: 80}]")
	s.unset("AUDITOR_SLACK_WEBHOOK_URL")
	s.env = append(s.env, "AUDITOR_ALERTMANAGER_URLS="+first.URL+","+second.URL, "AUDITOR_PUBLIC_URL=https://auditor.example")
	bothHold := func(want ...string) alertmanagertest.Alert {
		t.Helper()
		first.Await(want...)
		return append(second.Await(want...), alertmanagertest.Alert{})[0]
	}

	printed := s.start("scan", "--dry-run").exits(1).stdout.String()
	testenv.Same(t, []int{strings.Count(printed, `"alertname": "field-drift"`), strings.Count(printed, `"blocks"`)}, []int{2, 0})
	bothHold()
	id := s.start("scan", "--format", "json").exits(1).result().Findings[0].ID
	fired := bothHold("field-drift web shop")
	testenv.Same(t, fired.Labels, map[string]string{
		"alertname": "field-drift", "severity": "error", "service": "web", "owner": "shop",
		"datacenter": "dc1", "namespace": "default", "finding_id": id, "audit": fired.Labels["audit"],
	})
	testenv.Same(t, []string{fired.Annotations["expected"], fired.Annotations["actual"]}, []string{"80", "81"})
	testenv.Same(t, fired.GeneratorURL, "https://auditor.example/findings/"+id)
	testenv.Same(t, time.Until(fired.EndsAt) > 25*time.Hour, true)

	consul.Kill()
	s.start("scan").exits(2)
	renewed := bothHold("field-drift web shop", "sight-lost")
	testenv.Same(t, []bool{renewed.StartsAt.Equal(fired.StartsAt), renewed.EndsAt.After(fired.EndsAt)}, []bool{true, true})
	testenv.Same(t, renewed.Annotations["unchecked"] != "", true)
	testenv.Must(t, consul.Restart())

	// One that is down holds up no other, and gets back what it has lost.
	first.Kill()
	consul.Register(t, "n1", webOf("search", 81))
	s.write("spec.yaml", "services: [{name: web, port: 80}, {name: cart}]")
	s.start("scan").exits(1).awaitLog("another member of its cluster has the alerts")
	second.Await("field-drift web search", "missing-service cart")
	first.Restart()
	s.start("scan").exits(1)
	bothHold("field-drift web search", "missing-service cart")

	consul.Register(t, "n1", webOf("search", 80))
	consul.Register(t, "n1", &api.AgentService{Service: "cart"})
	s.start("scan").exits(0)
	bothHold()
}

func TestASilenceEndsAnAlertWhileServeRuns(t *testing.T) {
	consul := startConsul(t)
	alertmanager := alertmanagertest.Start(t)
	const password = "the-password-of-alertmanager"
	s := newWorkdir(t, consul.Addr, "services: [{name: web}]")
	s.write("password", "\ufeff"+password+"\r\n")
	s.write("auditor.yaml", "name: production\nalertmanager: {username: auditor, password_file: password, urls: ['"+alertmanager.URL+"']}")
	s.env = append(s.env, "AUDITOR_CONFIG=auditor.yaml")
	server := s.serve()
	fired := alertmanager.Await("missing-service web")[0]
	testenv.Same(t, fired.Labels["audit"], "production")
	command := fired.Annotations["silence"]
	s.awaitMessages(1)
	testenv.Contains(t, s.slack.Messages()[0].String(), "```"+command+"```")
	_, page := server.get("/findings/" + fired.Labels["finding_id"])
	testenv.Contains(t, page, "auditor silence add "+fired.Labels["finding_id"])

	// The command needs nothing of the audit's environment or folder.
	elsewhere := &workdir{t: t, dir: t.TempDir(), env: s.env[:1]}
	elsewhere.shell(strings.Replace(command, "looking into it", "it said password=hunter2hunter2", 1)).exits(0)
	server.awaitFindings()
	alertmanager.Await()
	testenv.Contains(t, server.live().Waived[0].WaivedFor, "it said password=<masked:")

	s.start("silence", "end", fired.Labels["finding_id"]).exits(0)
	alertmanager.Await("missing-service web")
	s.awaitMessages(1)

	alertmanager.Kill()
	consul.Register(t, "n1", &api.AgentService{Service: "web", Meta: map[string]string{"note": password}})
	testenv.Eventually(t, "the metrics say that Alertmanager fails", func() bool {
		_, metrics := server.get("/metrics")
		return strings.Contains(metrics, `auditor_delivery_failing{destination="alertmanager"} 1`)
	})
	s.write("spec.yaml", "services: [{name: web, meta: {note: other}}]")
	server.awaitFindings("meta-drift web")
	testenv.Contains(t, server.live().Findings[0].Actual.Text, "<masked:")
}

func TestAuditsWithNoNameEndOnlyTheirOwnAlerts(t *testing.T) {
	consul := startConsul(t)
	alertmanager := alertmanagertest.Start(t)
	s := newWorkdir(t, consul.Addr, "services: [{name: web}]")
	s.write("other.yaml", "services: [{name: web}]")
	s.env = append(s.env, "AUDITOR_ALERTMANAGER_URLS="+alertmanager.URL)
	s.start("scan").exits(1)
	s.start("scan", "--spec", "other.yaml").exits(1)
	alertmanager.Await("missing-service web", "missing-service web")
	s.write("other.yaml", "services: []")
	s.start("scan", "--spec", "other.yaml").exits(0)
	alertmanager.Await("missing-service web")
}

func TestTheHeartbeatFiresWhileAuditsComplete(t *testing.T) {
	consul := startConsul(t)
	alertmanager := alertmanagertest.Start(t)
	s := newWorkdir(t, consul.Addr, "services: []")
	s.write("auditor.yaml", "alertmanager: {heartbeat: true, urls: ['"+alertmanager.URL+"']}")
	s.start("scan", "--config", "auditor.yaml").exits(0)
	testenv.Same(t, time.Until(alertmanager.Await("auditor-heartbeat")[0].EndsAt).Round(5*time.Minute), 35*time.Minute)
	consul.Kill()
	s.start("scan", "--config", "auditor.yaml").exits(2)
	alertmanager.Await("sight-lost")
}

func TestServeReadsTokensAgainWhenTheyRotate(t *testing.T) {
	consul := startConsul(t)
	alertmanager := alertmanagertest.Start(t)
	const current = "the-current-token"
	gateway := consultest.NewProxy(t, strings.TrimPrefix(alertmanager.URL, "http://"))
	gateway.Set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("Authorization") != "Bearer "+current {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
	s := newWorkdir(t, consul.Addr, "services: [{name: web}]")
	s.unset("AUDITOR_SLACK_WEBHOOK_URL")
	s.write("pager.token", "the-revoked-token")
	s.write("slack.token", "xoxb-revoked")
	s.write("auditor.yaml", fmt.Sprintf("alertmanager: {token_file: pager.token, urls: ['http://%s']}\nslack: {token_file: slack.token, channel: %q, api_url: %q}",
		gateway.Addr, slacktest.Channel, s.slack.APIURL()))
	server := s.serve("--config", "auditor.yaml")
	server.awaitLog("HTTP 401")
	server.awaitLog("invalid_auth")
	s.write("pager.token", current)
	s.write("slack.token", slacktest.Token)
	alertmanager.Await("missing-service web")
	s.awaitMessages(1)
}
