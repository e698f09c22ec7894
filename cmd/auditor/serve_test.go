package main

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/testkit/testenv"
)

func TestServeAlertsOnceAcrossARestart(t *testing.T) {
	consul := startConsul(t)
	consul.Register(t, "n1", &api.AgentService{Service: "web", Tags: []string{"a", "b"}})
	s := newWorkdir(t, consul.Addr, "services: [{name: web, tags: [a, b]}]")
	server := s.serve()
	server.awaitFindings()
	s.start("serve", "--listen", "127.0.0.1:0").exits(2).awaitLog("another run of this audit")

	consul.Register(t, "n1", &api.AgentService{Service: "web", Tags: []string{"b", "a"}})
	server.awaitFindings("tag-order web")
	s.awaitMessages(1)
	_, metrics := server.get("/metrics")
	for _, want := range []string{
		`auditor_findings{rule="tag-order",severity="warning"} 1`, `auditor_changes_total{type="changed"} 1`, "auditor_audit_complete 1",
		`auditor_full_reads_total{reason="audit"} `, `auditor_full_reads_total{reason="restore"} 0`, "\nauditor_view_age_seconds ",
	} {
		if !strings.Contains(metrics, want) || strings.Contains(metrics, `"web"`) {
			t.Errorf("no %s in\n%s", want, metrics)
		}
	}
	server.signal(syscall.SIGTERM).exits(0)

	server = s.serve()
	server.awaitFindings("tag-order web")
	consul.Register(t, "n1", &api.AgentService{Service: "web", Tags: []string{"a", "b"}})
	server.awaitFindings()
	s.awaitHeadlines("1 finding opened (web)", "1 finding resolved (web)")
	if resolved := brief(server.live().Resolved); !slices.Equal(resolved, []string{"tag-order web"}) {
		t.Errorf("resolved are %q", resolved)
	}
	if changes := strings.Count(s.history(), `"type":"changed"`); changes != 2 {
		t.Errorf("the history has %d changes", changes)
	}
}

func TestServeReloads(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "services: [{name: web}]")
	s.write("auditor.yaml", "{}")
	server := s.serve("--config", "auditor.yaml")
	notices := func(want ...string) {
		t.Helper()
		server.signal(syscall.SIGHUP)
		testenv.Eventually(t, "the notices are "+strings.Join(want, ", "), func() bool { return slices.EqualFunc(server.live().Notices, want, strings.Contains) })
	}
	s.write("spec.yaml", "services: [{title: db}]")
	s.write("auditor.yaml", "rules: {missing-service: quiet}")
	notices("last good one is in use: auditor.yaml:1")
	server.awaitFindings("missing-service web")
	testenv.Eventually(t, "the broken spec makes the audit incomplete", func() bool { return !server.live().Complete })

	s.write("spec.yaml", "services: [{name: db}, {name: cart}]")
	s.write("auditor.yaml", "waivers: [{service: cart, reason: not built yet}]")
	notices()
	server.awaitFindings("missing-service db")

	s.write("auditor.yaml", "datacenters: [elsewhere]")
	notices("takes a restart")
}

func TestServePublishesOnSchedule(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "services: [{name: web}]")
	s.write("auditor.yaml", "serve: {keep_reports: 2}")
	server := s.serve("--config", "auditor.yaml", "--schedule", "@every 1s", "--output", "out.json")
	s.write("spec.yaml", "services: [{name: cart}]")
	testenv.Eventually(t, "the output has the new spec's finding", func() bool {
		text, _ := os.ReadFile(filepath.Join(s.dir, "out.json"))
		return strings.Contains(string(text), `"cart"`) && strings.Count(server.stderr.String(), "msg=audited") > 3
	})
	if status, _ := server.get("/reports/"); status != http.StatusOK {
		t.Errorf("past reports answer %d", status)
	}
	server.signal(syscall.SIGTERM).exits(0)
	if kept, _ := filepath.Glob(filepath.Join(s.dir, "state.reports", "*.html")); len(kept) != 2 {
		t.Errorf("it kept %q", kept)
	}
}

func TestServeStartsWithoutConsulAndOutlivesIt(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "services: [{name: web}]")
	consul.Kill()
	server := s.serve()
	if status, _ := server.get("/readyz"); status == http.StatusOK || server.live().Complete {
		t.Error("it is ready, or complete, without ever having read Consul")
	}
	testenv.Must(t, consul.Restart())
	server.awaitFindings("missing-service web")

	consul.Kill()
	testenv.Eventually(t, "the report is incomplete", func() bool { return !server.live().Complete })
	seenAt := server.live().ViewTime
	testenv.Eventually(t, "the view has aged", func() bool { return server.live().Time.Sub(seenAt).Seconds() > 3 })
	if status, _ := server.get("/readyz"); status != http.StatusOK || !server.live().ViewTime.Equal(seenAt) {
		t.Errorf("readyz answers %d, and the view is of %s, not %s", status, server.live().ViewTime, seenAt)
	}
	server.awaitFindings("missing-service web")
	server.signal(syscall.SIGTERM).exits(0)
}
