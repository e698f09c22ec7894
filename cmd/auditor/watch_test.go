package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

// writesByService counts the changes in a history, less the removals.
func writesByService(t *testing.T, history string) map[string]int {
	writes := map[string]int{}
	for line := range strings.Lines(history) {
		var c catalog.Change
		testenv.Must(t, json.Unmarshal([]byte(line), &c))
		if c.Type != catalog.Deregistered {
			writes[c.Service]++
		}
	}
	return writes
}

func TestWatchTellsChurnFromDeploys(t *testing.T) {
	testenv.Slow(t)
	consul := startConsul(t)
	shape := consultest.Shape{Instances: 4000, Services: 1000, Nodes: 200}
	testenv.Must(t, consul.Seed(shape))
	proxy := consultest.NewProxy(t, consul.Addr)
	s := newWorkdir(t, proxy.Addr, "")
	s.env = []string{"CONSUL_HTTP_ADDR=" + proxy.Addr, "AUDITOR_STATE=state.db"}
	scan := s.start("scan", "--watch", "1h", "--format", "json")
	scan.awaitLog("watching")

	const rounds = 8
	for round := range rounds {
		node, flapper := shape.Instance(1)
		consul.Deregister(t, node, flapper.ID)
		consul.Register(t, node, flapper)

		node, shuffled := shape.Instance(2)
		turn := (round + 1) % len(shuffled.Tags)
		shuffled.Tags = slices.Concat(shuffled.Tags[turn:], shuffled.Tags[:turn])
		consul.Register(t, node, shuffled)

		node, contested := shape.Instance(3)
		contested.Meta["team"] = []string{"red", "blue"}[round%2]
		consul.Register(t, node, contested)

		// Two rolling deploys, of which one changes a tag.
		for n := 4; n <= 5 && round < 4; n++ {
			node, replaced := shape.Instance(n + round*shape.Services)
			consul.Deregister(t, node, replaced.ID)
			if replaced.ID += "-next"; n == 5 {
				replaced.Tags[1] = "next"
			}
			consul.Register(t, node, replaced)
		}
		node, ailing := shape.Instance(6)
		consul.Register(t, node, nil, consultest.Check(node, ailing, []string{api.HealthCritical, api.HealthPassing}[round/4]))
		testenv.Eventually(t, fmt.Sprint("round ", round, " is recorded"), func() bool {
			writes := writesByService(t, s.history())
			return min(writes["service-0001"], writes["service-0002"], writes["service-0003"]) > round
		})
	}

	r := scan.signal(syscall.SIGINT).exits(1).result()
	if got, want := brief(r.Findings[:3]), []string{"flapping service-0001", "rewrite-churn service-0002", "rewrite-churn service-0003"}; !slices.Equal(got, want) ||
		!slices.Equal(brief(r.Findings[3:]), []string{"tag-order service-0002"}) {
		t.Fatalf("findings are %q", brief(r.Findings))
	}
	if r.Findings[0].Count != rounds || r.Findings[1].Field != "tags" || r.Findings[2].Field != "meta.team" {
		t.Errorf("findings are %+v", r.Findings)
	}
	if proxy.PeakConnections.Load() > 32 || proxy.Writes.Load() > 0 {
		t.Errorf("%d connections, %d writes", proxy.PeakConnections.Load(), proxy.Writes.Load())
	}
}

func TestInterruptReportsWhatWasSeen(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "services: [{name: web, port: 80}]")
	scan := s.start("scan", "--watch", "1h", "--format", "json")
	scan.awaitLog("watching")

	s.start("scan").exits(2).awaitLog("another run of this audit")

	consul.Register(t, "n1", &api.AgentService{Service: "web", Port: 81})
	if r := scan.signal(syscall.SIGINT).exits(1).result(); !r.Complete || !slices.Equal(brief(r.Findings), []string{"field-drift web"}) {
		t.Errorf("the result is %+v", r)
	}
	if history := s.history(); !strings.Contains(history, `"type":"registered"`) {
		t.Errorf("the history is %s", history)
	}
}

func TestWatchPrintsOneServicesChanges(t *testing.T) {
	consul := startConsul(t)
	watch := newWorkdir(t, consul.Addr, "services: []").start("watch", "WEB", "--format", "json")
	watch.awaitLog("watching")
	for n, tag := range []string{"a", "token=hunter2"} {
		consul.Register(t, "n1", &api.AgentService{Service: "db", Tags: []string{tag}})
		consul.Register(t, "n1", &api.AgentService{Service: "web", Tags: []string{tag}})
		testenv.Eventually(t, fmt.Sprint("line ", n+1, " is printed"), func() bool { return strings.Count(watch.stdout.String(), "\n") > n })
	}
	lines := strings.Split(watch.signal(syscall.SIGINT).exits(0).stdout.String(), "\n")
	if len(lines) != 3 || !strings.Contains(lines[0], `"service":"web","node":"n1","id":"web","changes":[]`) ||
		!strings.Contains(lines[1], `"field":"tags","before":["a"],"after":["token=`) || strings.Contains(lines[1], "hunter2") {
		t.Errorf("it printed %q", lines)
	}
}

func TestWhatPassesWithinTheHoldPagesNobody(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "services: [{name: web}]")
	scan := s.start("scan", "--slack-hold", "5s")
	scan.awaitLog("seeing what lasts")
	consul.Register(t, "n1", &api.AgentService{Service: "web"})
	scan.exits(0)
	s.awaitMessages(0)
}

func TestHealthIsWatchedAndRecordedWithoutItsOutput(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "services: [{name: web, healthy: 2}]")
	s.write("lenient.yaml", `overrides: [{rule: unhealthy-service, service: "w*", severity: info}]`)
	put := func(id, status string) {
		check := &api.HealthCheck{CheckID: id, Name: "http", ServiceID: id, Status: status, Output: "QZXJ"}
		consul.Register(t, "n1", &api.AgentService{Service: "web", ID: id}, check)
	}
	put("a", api.HealthPassing)
	put("b", api.HealthPassing)
	s.start("scan").exits(0)
	all, registrations := s.start("watch"), s.start("watch", "--no-health")
	all.awaitLog("watching")
	registrations.awaitLog("watching")

	put("a", api.HealthCritical)
	testenv.Eventually(t, "it is shown", func() bool { return strings.Contains(all.stdout.String(), "passing -> critical") })
	consul.Register(t, "n1", &api.AgentService{Service: "last"})
	testenv.Eventually(t, "the next is shown", func() bool { return strings.Contains(registrations.stdout.String(), "last") })
	testenv.Same(t, strings.Count(registrations.stdout.String(), "\n"), 1)

	testenv.Contains(t, s.start("scan", "--output", "report.html").exits(1).stdout.String(), "would hand out 1 of its 2")
	s.start("scan", "--config", "lenient.yaml").exits(0)
	page, err := os.ReadFile(filepath.Join(s.dir, "report.html"))
	testenv.Must(t, err)
	testenv.Contains(t, string(page), "passing -&gt; critical")
	testenv.Contains(t, s.history(), `"type":"health"`, `"changes":[{"field":"health","before":"passing","after":"critical"}]`)
	if text := s.start("history", "--no-health").exits(0).stdout.String(); strings.Contains(text, "passing -> critical") {
		t.Errorf("with --no-health:\n%s", text)
	}
	testenv.Same(t, strings.Contains(string(page)+s.history()+all.stdout.String(), "QZXJ"), false)
}
