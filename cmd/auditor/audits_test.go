package main

import (
	"database/sql"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/slacktest"
	"consul-auditor/internal/testkit/testenv"
)

func (s *workdir) unset(variables ...string) {
	s.env = slices.DeleteFunc(s.env, func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return slices.Contains(variables, name)
	})
}

func TestAnEmptyTokenFileResolvesNothing(t *testing.T) {
	t.Parallel()
	consul := consultest.Start(t, consultest.Options{ACL: true})
	const nodes = `node_prefix "" { policy = "read" } `
	narrow := consul.Token(t, "narrow", nodes+`service "consul" { policy = "read" } service "web" { policy = "read" }`)
	anonymous := &api.ACLToken{AccessorID: "00000000-0000-0000-0000-000000000002", Policies: narrow.Policies}
	_, _, err := consul.API.ACL().TokenUpdate(anonymous, nil)
	testenv.Must(t, err)
	token := consul.Token(t, "all", nodes+`service_prefix "" { policy = "read" }`).SecretID
	consul.Register(t, "n1", &api.AgentService{Service: "web"})
	for _, id := range []string{"vault:a:8200", "vault:b:8200"} {
		consul.Register(t, "n1", &api.AgentService{Service: "vault", ID: id, Tags: []string{"active"}})
	}

	s := newWorkdir(t, consul.Addr, "")
	s.unset("AUDITOR_SPEC")
	scan := func(token string, exitCode int) finding.Result {
		s.write("token", token)
		return s.start("scan", "--token-file", "token", "--format", "json").exits(exitCode).result()
	}
	scan(token, 1)
	blind := scan("", 2)
	testenv.Same(t, []finding.Status{blind.Findings[0].Status, scan(token, 1).Findings[0].Status}, []finding.Status{"unchecked", "ongoing"})
	s.awaitHeadlines("1 finding opened (vault)", "lost sight of Consul", "regained sight of Consul")
	if history := s.history(); strings.Contains(history, "restore") || strings.Contains(history, "registered") {
		t.Errorf("the history is %s", history)
	}
}

func TestAnAuditGoesOnWhenItsConfigGainsOrRenamesASpecPath(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "services: [{name: web}]")
	s.unset("AUDITOR_SPEC")
	s.write("more.yaml", "services: []")
	scan := func(specs string, exitCode int) {
		s.write("auditor.yaml", "specs: "+specs)
		s.start("scan", "--config", "auditor.yaml").exits(exitCode)
	}
	scan("[spec.yaml]", 1)
	scan("[spec.yaml, more.yaml]", 1)
	testenv.Must(t, os.Rename(filepath.Join(s.dir, "spec.yaml"), filepath.Join(s.dir, "renamed.yaml")))
	scan("[renamed.yaml]", 1)
	consul.Register(t, "n1", &api.AgentService{Service: "web"})
	scan("[renamed.yaml, more.yaml]", 0)
	s.awaitHeadlines("1 finding opened (web)", "1 finding resolved (web)")
}

func TestTwoSpellingsOfLoopbackShareTheDefaultStateFile(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "services: [{name: web}]")
	s.unset("AUDITOR_STATE")
	s.env = append(s.env, "XDG_STATE_HOME="+s.dir)
	for _, host := range []string{"localhost", "127.0.0.1", "localhost"} {
		s.start("scan", "--http-addr", strings.Replace(consul.Addr, "127.0.0.1", host, 1)).exits(1)
	}
	s.awaitHeadlines("1 finding opened (web)")
}

func TestAuditsThatStartTogetherEachAlert(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "services: [{name: web}]")
	var scans []*process
	var channels []*slacktest.Server
	for _, name := range []string{"a", "b", "c"} {
		channels = append(channels, slacktest.New(t))
		s.env = append(s.env, "AUDITOR_SLACK_WEBHOOK_URL="+channels[len(channels)-1].WebhookURL())
		scans = append(scans, s.start("scan", "--name", name))
	}
	for at, scan := range scans {
		scan.exits(1)
		testenv.Same(t, len(channels[at].Messages()), 1)
	}
}

func TestTheDebugLogSaysWhy(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "services: [{name: web}]")
	log := s.start("scan", "--log-level", "debug").exits(1).stderr.String()
	testenv.Contains(t, log, `msg=gap`, `why="first run`, `msg="reading again" why="a finding is about to be opened"`)
	consul.Register(t, "n1", &api.AgentService{Service: "web"})
	log = s.start("scan", "--log-level", "debug").exits(0).stderr.String()
	testenv.Contains(t, log, `about to be resolved`, `msg="finding resolved"`, `why="its rule no longer finds it, and has read: catalog, specs"`)
	testenv.Same(t, s.start("scan").exits(0).stderr.String(), "")
	s.start("scan", "--log-level", "loud").exits(2)
}

// The first release wrote the fixture, with this spec on standard input. It saw drift on db come and go,
// announced web and cart, and then lost sight of Consul. It is never regenerated. The config is that release's example,
// which has every key that it knew.
func TestAnUpgradeRepeatsNoAlert(t *testing.T) {
	const spec = "services: [{name: web, port: 80}, {name: db, port: 5432}, {name: cart}]"
	consul := startConsul(t)
	consul.Register(t, "n1", &api.AgentService{Service: "web", Port: 81, Meta: map[string]string{"team": "shop"}})
	consul.Register(t, "n1", &api.AgentService{Service: "db", Port: 5432})
	config, err := filepath.Abs("testdata/first-release.yaml")
	testenv.Must(t, err)
	for _, flags := range [][]string{nil, {"--name", "production"}, {"--config", config}} {
		s := newWorkdir(t, consul.Addr, "")
		s.startFromDump("testdata/first-release.sql")
		before := s.start("history").exits(0).stdout.String()
		testenv.Contains(t, before, "opened        cart missing-service", "resolved      db field-drift", "port: 5433 -> 5432")

		scan := func() finding.Result {
			command := exec.Command("auditor", append([]string{"scan", "--format", "json"}, flags...)...)
			command.Stdin = strings.NewReader(spec)
			return s.launch(command).exits(1).result()
		}
		for _, f := range scan().Findings {
			testenv.Same(t, f.Status, finding.StatusOngoing)
			testenv.Contains(t, before, f.FirstSeen.Format("2006-01-02 15:04:05Z")+"  opened        "+f.Service)
		}
		consul.Register(t, "n1", &api.AgentService{Service: "cart"})
		scan()
		consul.Deregister(t, "n1", "cart")
		testenv.Contains(t, s.start("history").exits(0).stdout.String(), before)
		testenv.Same(t, s.timesHeard("opened", "regained sight", "resolved (cart)"), []int{0, 1, 1})
	}
}

// The release with schema 6 wrote the fixture, with this spec on standard input. It announced the four findings
// that are open, and the end of drift on db, and queue was silenced. It is never regenerated.
func TestAnUpgradeFromSchema6RepeatsNoAlert(t *testing.T) {
	const spec = "services: [{name: web, port: 80}, {name: db, port: 5432}, {name: cart}, {name: queue, port: 1}]"
	consul := startConsul(t)
	consul.Register(t, "n1", &api.AgentService{Service: "web", Port: 81})
	consul.Register(t, "n1", &api.AgentService{Service: "queue", Port: 2})
	consul.Register(t, "n1", &api.AgentService{Service: "db", Port: 5432}, &api.HealthCheck{CheckID: "db", ServiceID: "db", Status: api.HealthCritical})
	s := newWorkdir(t, consul.Addr, "")
	s.startFromDump("testdata/second-release.sql")
	testenv.Contains(t, s.start("history").exits(0).stdout.String(),
		"opened        db unhealthy-service", "resolved      db field-drift", "passing -> critical", "port: 5433 -> 5432", "being moved")

	scan := func() finding.Result {
		command := exec.Command("auditor", "scan", "--format", "json", "--name", "production")
		command.Stdin = strings.NewReader(spec)
		return s.launch(command).exits(1).result()
	}
	result := scan()
	open := slices.Concat(result.Findings, result.Waived)
	testenv.Same(t, len(open), 4)
	for _, f := range open {
		testenv.Same(t, f.Status, finding.StatusOngoing)
		testenv.Same(t, f.Since.Sub(f.FirstSeen).Abs() < time.Millisecond, true)
	}
	consul.Register(t, "n1", &api.AgentService{Service: "cart"})
	scan()
	testenv.Same(t, s.timesHeard("opened", "got worse", "resolved (cart)"), []int{0, 0, 1})
}

// startFromDump makes the state file from SQL, and tells Slack as the audits of the fixtures did.
func (s *workdir) startFromDump(path string) {
	s.unset("AUDITOR_SLACK_WEBHOOK_URL")
	s.env = append(s.env, "AUDITOR_SPEC=-",
		"AUDITOR_SLACK_TOKEN="+slacktest.Token, "AUDITOR_SLACK_CHANNEL="+slacktest.Channel, "AUDITOR_SLACK_API_URL="+s.slack.APIURL())
	dump, err := os.ReadFile(path)
	testenv.Must(s.t, err)
	db, err := sql.Open("sqlite", filepath.Join(s.dir, "state.db"))
	testenv.Must(s.t, err)
	_, err = db.Exec(string(dump))
	testenv.Must(s.t, errors.Join(err, db.Close()))
}

// timesHeard counts each text in Slack's headlines. Those may hold a reminder too, as the fixtures grow older.
func (s *workdir) timesHeard(texts ...string) []int {
	counts := make([]int, len(texts))
	for _, m := range s.slack.Messages() {
		for at, text := range texts {
			counts[at] += strings.Count(m.Headline(), text)
		}
	}
	return counts
}

func TestAScanCanWaitForItsTurn(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "services: []")
	first := s.start("scan", "--watch", "5m")
	first.awaitLog("watching")
	testenv.Same(t, strings.Contains(first.stderr.String(), "Ctrl-C"), false)
	s.start("scan", "--lock-timeout", "1s").exits(2)
	second := s.start("scan", "--lock-timeout", "5m", "--format", "json")
	second.awaitLog("waiting for another run")
	consul.Register(t, "n1", &api.AgentService{Service: "web"})
	first.signal(syscall.SIGINT).exits(0)
	testenv.Same(t, second.exits(0).result().Summary.Services, 2)
	testenv.Same(t, strings.Contains(s.start("history").exits(0).stdout.String(), "deregistered"), false)
}

func TestAStateFileThatCannotBeMadeIsToldBeforeTheWatch(t *testing.T) {
	s := newWorkdir(t, startConsul(t).Addr, "services: []")
	failed := s.start("scan", "--watch", "1h", "--state", "spec.yaml/state.db").exits(2)
	testenv.Contains(t, failed.stderr.String(), "spec.yaml/state.db")
}
