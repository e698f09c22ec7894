package main

import (
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/testkit/browsertest"
	"consul-auditor/internal/testkit/testenv"
)

func TestBrowserReadsWhatARealCatalogWentThrough(t *testing.T) {
	consul := startConsul(t)
	putNode := func(address, disk string) {
		check := &api.AgentCheck{CheckID: "disk", Name: "Disk space", Status: disk}
		_, err := consul.API.Catalog().Register(&api.CatalogRegistration{Node: "n1", Address: address, Check: check}, nil)
		testenv.Must(t, err)
	}
	putEntry := func(entry api.ConfigEntry) {
		_, _, err := consul.API.ConfigEntries().Set(entry, nil)
		testenv.Must(t, err)
	}
	router := &api.ServiceRouterConfigEntry{Kind: api.ServiceRouter, Name: "web"}
	addRoute := func(prefix string) {
		router.Routes = append(router.Routes, api.ServiceRoute{Match: &api.ServiceRouteMatch{HTTP: &api.ServiceRouteHTTPMatch{PathPrefix: prefix}}})
		putEntry(router)
	}
	putNode("10.0.0.1", api.HealthPassing)
	consul.Register(t, "n1", &api.AgentService{Service: "web"})
	consul.Register(t, "n2", &api.AgentService{Service: "ÉCOLE", ID: "school-1"})
	consul.Register(t, "n2", &api.AgentService{Service: "old"})
	for _, name := range []string{"web", "planned"} {
		putEntry(&api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: name, Protocol: "http"})
	}
	addRoute("/first")
	server := newWorkdir(t, consul.Addr, "services: [{name: web}]").serve()
	b := browsertest.New(t, server.url)

	b.Open(server.url + "/services/web")
	putNode("10.0.0.2", api.HealthPassing)
	b.Says("#events", "node n1", "10.0.0.1", "10.0.0.2")
	addRoute("/second")
	b.Says("#events .diff", `+       "PathPrefix": "/second"`)
	testenv.Same(t, strings.Contains(b.Eval(`document.getElementById("events").innerText`), `\"`), false)
	_, err := consul.API.ConfigEntries().Delete(api.ServiceRouter, "web", nil)
	testenv.Must(t, err)
	b.Await(`[...document.querySelectorAll("#events .diff .removed")].filter(line => line.textContent.includes("PathPrefix")).length`, "2")
	consul.Deregister(t, "n2", "old")
	putNode("10.0.0.2", api.HealthCritical)
	b.Says("#events", "passing -> critical; failing: Disk space")
	b.Says("#instances", "by Disk space")
	b.Says("#findings", "unhealthy-service")
	b.Eval(`[...document.querySelectorAll(".card")].find(c => c.querySelector("h3 code").textContent === "unhealthy-service")
		.querySelector(".end a").click()`)
	b.Says("#story", "node n1", "10.0.0.2", "failing: Disk space", "first symptom")

	b.Open(server.url + "/services/?q=planned")
	b.Says("main", "1 of", "config entries only")
	const listed = `[...document.querySelectorAll("tbody a")].map(a => a.textContent)`
	b.Open(server.url + "/services/")
	b.Type("state", "critical")
	b.Await(listed, "web")
	b.Open(server.url + "/services/?state=gone")
	b.Await(listed, "old")
	b.Open(server.url + "/services/")
	b.Type("sort", "changed")
	b.Await(listed+".slice(0, 2)", "web,old")

	then := time.Now().UTC().Format(time.RFC3339Nano)
	b.Open(server.url + "/services/école?at=" + then)
	b.Says("#instances", "school-1")
	b.Open(server.url + "/services/nosuch?at=" + then)
	b.Says("#verdict", "knows no service of this name")
	status, _ := server.get("/services/nosuch?at=" + then)
	testenv.Same(t, status, http.StatusNotFound)
	b.Open(server.url + "/services/web?at=1ms")
	b.Says("#instances", "Back to now", "web")
	b.Await(`document.getElementById("doubts")`, "null")
}

func TestBrowserGoesFromAnAlertToASilenceAndSignsInAgain(t *testing.T) {
	consul := startConsul(t)
	consul.Register(t, "n1", &api.AgentService{Service: "web", Tags: []string{"drifted"}})
	s := newWorkdir(t, consul.Addr, "services: [{name: web, tags: [good]}]")
	s.write("auditor.yaml", "serve: {allow_silences: true, public_url: 'https://auditor.example'}")
	refused := s.start("serve", "--config", "auditor.yaml", "--listen", "127.0.0.1:0").exits(2)
	testenv.Contains(t, refused.stderr.String(), "allow_silences needs AUDITOR_HTTP_TOKEN")

	s.env = append(s.env, "AUDITOR_HTTP_TOKEN=open-sesame")
	server := s.serve("--config", "auditor.yaml")
	withPassword := strings.Replace(server.url, "//", "//me:open-sesame@", 1)
	b := browsertest.New(t, server.url, withPassword)
	b.Open(withPassword)
	id := b.Eval(`document.querySelector(".card").id`)
	testenv.Eventually(t, "Slack links to the form", func() bool {
		messages := s.slack.Messages()
		return len(messages) > 0 && strings.Contains(messages[len(messages)-1].String(), "https://auditor.example/findings/"+id+"#silences")
	})
	b.Open(server.url + "/findings/" + id + "#silences")
	b.Type("reason", "in review")
	b.Type("by", "ana\r")
	b.Says("#verdict", "Silenced", "in review")
	testenv.Contains(t, s.start("silence", "list").exits(0).stdout.String(), "by ana: in review")
	story := s.start("history", "--finding", id, "--format", "markdown").exits(0).stdout.String()
	testenv.Contains(t, story, "**first symptom**", "**told**", "**silenced**", "by ana")

	server.signal(syscall.SIGTERM).exits(0)
	s.env = append(s.env, "AUDITOR_HTTP_TOKEN=another-token")
	s.serve("--config", "auditor.yaml", "--listen", strings.TrimPrefix(server.url, "http://"))
	b.Says("#notice a", "Sign in again")
}
