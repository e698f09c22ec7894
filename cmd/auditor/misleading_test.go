package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

func TestANewNameSpeaksForNoOtherAudit(t *testing.T) {
	consul := startConsul(t)
	consul.Register(t, "n1", webOf("shop", 81))
	s := newWorkdir(t, consul.Addr, "services: [{name: web, port: 80}]")
	s.unset("AUDITOR_SPEC")
	s.write("cron.yaml", "specs: [spec.yaml]")
	s.write("branch.yaml", "services: [{name: web, port: 81}]")
	s.start("scan", "--config", "cron.yaml").exits(1)
	s.start("scan", "--config", "cron.yaml", "--name", "trial", "--spec", "branch.yaml").exits(0)
	s.start("scan", "--config", "cron.yaml", "--name", "renamed").exits(1)
	s.awaitHeadlines("1 finding opened (web)")

	// One that is running keeps what is its own.
	s.serve("--config", "cron.yaml")
	s.start("scan", "--config", "cron.yaml", "--name", "beside").exits(1)
	s.awaitHeadlines("1 finding opened (web)", "1 finding opened (web)")
}

func TestFlagsThatSelect(t *testing.T) {
	consul := startConsul(t)
	consul.Register(t, "n1", webOf("Payments", 81))
	consul.Register(t, "n2", &api.AgentService{Service: "fine"})
	s := newWorkdir(t, consul.Addr, "services: [{name: web, port: 80}]")
	s.write("empty.yaml", "\ufeff# nothing\r\n---\r\n")
	for _, c := range []struct {
		command  string
		exitCode int
		says     string
	}{
		{"scan --service web --service fine", 1, "field-drift"},
		{"scan --service FINE --datacenter DC1", 0, "narrowed"},
		{"scan --owner payments", 1, "field-drift"},
		{"scan --owner paymnts", 2, `the owner "paymnts"`},
		{"scan --service web --service wbe", 2, `the service "wbe"`},
		{"scan --fail-on never --fail-on error", 2, "given twice"},
		{"scan --config empty.yaml", 2, "empty.yaml:1: the config file is empty"},
		{"history --node N1 --node n2", 0, "field-drift"},
		{"history --node n3", 2, "matches nothing"},
		{"silence add --service wbe --for 1h --reason typo", 2, "matches nothing"},
		{"silence add --service WEB --service fine --for 1h --reason both", 0, "both"},
		{"scan", 0, "Silenced: field-drift"},
	} {
		p := s.start(strings.Fields(c.command)...).exits(c.exitCode)
		testenv.Contains(t, p.stdout.String()+p.stderr.String(), c.says)
	}
}

func TestABaselineKnowsWhichWayIsWorse(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "services: [{name: web, count: 10}]")
	run := func(count int) {
		for n := range 10 {
			consul.Deregister(t, fmt.Sprint("n", n), "web")
			if n < count {
				consul.Register(t, fmt.Sprint("n", n), &api.AgentService{Service: "web", Port: 80 + n})
			}
		}
	}
	run(8)
	s.start("scan", "--no-state", "--output", "base.json").exits(1)
	for count, want := range map[int]finding.Comparison{1: finding.WorseSinceBaseline, 9: finding.InBaseline} {
		run(count)
		report := s.start("scan", "--no-state", "--baseline", "base.json", "--fail-on", "never", "--format", "json").exits(0).result()
		testenv.Same(t, report.Findings[0].Baseline, want)
	}
}

func TestWhatNobodySawIsUnknown(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "services: []")
	s.start("scan").exits(0)
	first := time.Now()
	second := time.Now().Format(time.RFC3339Nano)
	s.start("diff", first.Format(time.RFC3339Nano), second).exits(2).awaitLog("not watched")
	var saved struct{ Time time.Time }
	testenv.Must(t, json.Unmarshal([]byte(s.start("show", "--at", second, "--format", "json").exits(0).stdout.String()), &saved))
	testenv.Same(t, saved.Time.Before(first), true)
}

func TestWhatAnAgentOrAGatewayDropsIsUnchecked(t *testing.T) {
	consul := startConsul(t)
	testenv.Tool(t, consultest.OldBinary)
	oldAgent := consultest.Start(t, consultest.Options{Node: "old", Client: true, Join: consul, Old: true})
	newAgent := consultest.Start(t, consultest.Options{Node: "new", Client: true, Join: consul})
	gateway := consultest.NewProxy(t, consul.Addr)
	gateway.Set(consultest.Only("/v1/config", consultest.Status(http.StatusNotFound)))

	s := newWorkdir(t, consul.Addr, "services: []")
	s.env = append(s.env, "AUDITOR_SPEC=specs")
	testenv.Must(t, os.Mkdir(filepath.Join(s.dir, "specs"), 0o700))
	declared := []string{catalogtest.Allowing("web", "db"), catalogtest.EntryDoc("service-defaults", "web", `"Mode": "transparent"`)}
	for at, doc := range append(declared, catalogtest.Allowing("*", "*")) {
		_, err := consul.API.Raw().Write("/v1/config", json.RawMessage(doc), nil, nil)
		testenv.Must(t, err)
		if at < len(declared) {
			s.write(fmt.Sprint("specs/", at, ".json"), doc)
		}
	}
	const allowAll = "unexpected-config-entry *"
	for _, address := range []string{consul.Addr, newAgent.Addr} {
		report := s.start("scan", "--http-addr", address, "--format", "json").exits(1).result()
		testenv.Same(t, brief(report.Findings)[0], allowAll)
	}
	for _, address := range []string{oldAgent.Addr, gateway.Addr} {
		report := s.start("scan", "--http-addr", address, "--format", "json").exits(2).result()
		testenv.Same(t, report.Count(finding.Error), 1)
		testenv.Same(t, brief(report.Findings)[0]+" "+string(report.Findings[0].Status), allowAll+" unchecked")
	}
}
