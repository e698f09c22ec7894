package main

import (
	"database/sql"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/testkit/testenv"
)

func TestAnAlertSaysWhatIsDownAndWhyAndWhatChanged(t *testing.T) {
	consul := startConsul(t)
	application := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "QZXJ password=hunter2hunter2\nsecond line", http.StatusServiceUnavailable)
	}))
	defer application.Close()
	plain, quoting := newWorkdir(t, consul.Addr, "services: []"), newWorkdir(t, consul.Addr, "services: []")
	quoting.write("auditor.yaml", "check_output: true")
	plain.start("scan").exits(0)
	testenv.Must(t, consul.API.Agent().ServiceRegister(&api.AgentServiceRegistration{
		Name: "web", Check: &api.AgentServiceCheck{Name: "ready", HTTP: application.URL, Interval: "1s", Status: api.HealthPassing},
	}))
	testenv.Eventually(t, "the check fails", func() bool {
		failing, _, err := consul.API.Health().State(api.HealthCritical, nil)
		return err == nil && len(failing) > 0
	})

	plain.start("scan").exits(1)
	message := plain.slack.Messages()[0].String()
	testenv.Contains(t, message, "the service is down", `"ready" (HTTP 503)`, "Since 20", `Last change: instance "web"`)
	testenv.Same(t, strings.Contains(message, "QZXJ"), false)
	testenv.Contains(t, plain.start("history").exits(0).stdout.String(), "Slack webhook heard: opened")

	server := quoting.serve("--config", "auditor.yaml", "--output", "report.html", "--output", "report.json")
	quoting.awaitMessages(1)
	_, page := server.get("/")
	for _, text := range []string{quoting.slack.Messages()[0].String(), page} {
		testenv.Contains(t, text, "QZXJ password=&lt;masked:")
		testenv.Same(t, strings.Contains(text, "second line"), false)
	}
	quoting.start("show", "--config", "auditor.yaml", "--format", "json").exits(0)
	testenv.Must(t, filepath.WalkDir(quoting.dir, func(path string, entry os.DirEntry, err error) error {
		if text, _ := os.ReadFile(path); err == nil && strings.Contains(string(text), "QZXJ") {
			t.Errorf("%s holds the output", entry.Name())
		}
		return err
	}))
}

func TestEachTeamSeesTheOutageThatANodesCheckCauses(t *testing.T) {
	consul := startConsul(t)
	disk := &api.HealthCheck{CheckID: "disk", Name: "disk", Status: api.HealthPassing}
	for _, team := range []string{"cart", "pay"} {
		consul.Register(t, "n1", &api.AgentService{Service: team + "-api", Meta: map[string]string{"team": team}}, disk)
	}
	consul.Register(t, "n2", webOf("shop", 80))
	s := newWorkdir(t, consul.Addr, "services: []")
	s.start("scan").exits(0)
	disk.Status = api.HealthCritical
	consul.Register(t, "n1", nil, disk)
	s.start("scan", "--owner", "cart").exits(1)
	s.start("scan", "--service", "pay-api").exits(1)
	s.start("scan", "--owner", "shop").exits(0)
	server := s.serve()
	for path, want := range map[string]bool{
		"/?owner=cart": true, "/?service=pay-api": true, "/services/pay-api": true, "/?owner=shop": false, "/services/web": false,
	} {
		if _, page := server.get(path); strings.Contains(page, "own checks leave") != want {
			t.Errorf("%s:\n%s", path, page)
		}
	}
}

func TestALockedStateFileHoldsUpNoAlert(t *testing.T) {
	testenv.Slow(t)
	consul := startConsul(t)
	consul.Register(t, "n1", webOf("shop", 80))
	s := newWorkdir(t, consul.Addr, "services: [{name: web}]")
	server := s.serve()
	other, err := sql.Open("sqlite", "file:"+filepath.Join(s.dir, "state.db")+"?_txlock=immediate&_pragma=busy_timeout(30000)")
	testenv.Must(t, err)
	defer other.Close()
	lock, err := other.Begin()
	testenv.Must(t, err)
	consul.Deregister(t, "n1", "web")
	heard := func(text string) func() bool {
		return func() bool { return strings.Contains(strings.Join(s.slack.Headlines("#alerts"), "\n"), text) }
	}
	testenv.Eventually(t, "Slack hears of the outage", heard("1 finding opened"))
	testenv.Eventually(t, "Slack hears of the lock", heard("audit incomplete"))
	testenv.Same(t, server.live().Complete, false)

	testenv.Must(t, lock.Rollback())
	testenv.Eventually(t, "Slack hears that the lock has gone", heard("audit complete again"))
	testenv.Contains(t, s.start("history").exits(0).stdout.String(), "deregistered", "heard: opened")
}
