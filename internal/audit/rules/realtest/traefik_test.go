package realtest_test

import (
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/engine"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/testkit/traefiktest"
	"consul-auditor/internal/traefik/traefikapi"

	"github.com/hashicorp/consul/api"
	"pgregory.net/rapid"
)

// routeForms are ways to ask for the host NAME, good and broken.
var routeForms = map[string][]string{
	"plain":                {"traefik.http.routers.NAME.rule=Host(`NAME`)"},
	"capitals in keys":     {"traefik.HTTP.Routers.NAME.Rule=Host(`NAME`)", "traefik.http.routers.NAME.entryPoints=web"},
	"double quotes":        {`traefik.http.routers.NAME.rule=Host("NAME")`},
	"its own middleware":   {"traefik.http.routers.NAME.rule=Host(`NAME`)", "traefik.http.routers.NAME.middlewares=NAME", "traefik.http.middlewares.NAME.compress=true"},
	"its own service":      {"traefik.http.routers.NAME.rule=Host(`NAME`)", "traefik.http.services.NAME-lb.loadbalancer.passhostheader=true"},
	"the default router":   {},
	"an ignored tag":       {"traefik.http.routers.NAME.rule=Host(`NAME`)", "traefik.docker.network=proxy"},
	"a shared router":      {"traefik.http.routers.shared.rule=Host(`NAME`)"},
	"two hosts":            {"traefik.http.routers.NAME.rule=Host(`NAME`,`www`)"},
	"single quotes":        {"traefik.http.routers.NAME.rule=Host('NAME')"},
	"no such middleware":   {"traefik.http.routers.NAME.rule=Host(`NAME`)", "traefik.http.routers.NAME.middlewares=nosuch"},
	"no such entry point":  {"traefik.http.routers.NAME.rule=Host(`NAME`)", "traefik.http.routers.NAME.entrypoints=nosuch"},
	"no such service":      {"traefik.http.routers.NAME.rule=Host(`NAME`)", "traefik.http.routers.NAME.service=nosuch"},
	"a rule on a service":  {"traefik.http.services.NAME.rule=Host(`NAME`)"},
	"a near miss":          {"traefik.http.routers.NAME.rules=Host(`NAME`)"},
	"a misspelt section":   {"traefik.http.router.NAME.rule=Host(`NAME`)"},
	"an unknown key":       {"traefik.http.routers.NAME.rule=Host(`NAME`)", "traefik.http.routers.NAME.quantum=on"},
	"a value of no number": {"traefik.http.routers.NAME.rule=Host(`NAME`)", "traefik.http.routers.NAME.priority=high"},
	"two services":         {"traefik.http.routers.NAME.rule=Host(`NAME`)", "traefik.http.services.NAME-a.loadbalancer.passhostheader=true", "traefik.http.services.NAME-b.loadbalancer.passhostheader=true"},
	"a misspelt protocol":  {"traefik.htpp.routers.NAME.rule=Host(`www.NAME`)"},
	"an ignored rule":      {"traefik.htpp.routers.NAME.rule=Host(`www.NAME`)", "traefik.http.routers.NAME.entrypoints=web"},
	"a value of no flag":   {"traefik.http.routers.NAME.rule=Host(`NAME`)", "traefik.http.services.NAME.loadbalancer.passhostheader=yes"},
	"a shared middleware":  {"traefik.http.routers.NAME.rule=Host(`NAME`)", "traefik.http.routers.NAME.middlewares=same", "traefik.http.middlewares.same.compress=true"},
	"a rival middleware":   {"traefik.http.routers.NAME.rule=Host(`NAME`)", "traefik.http.routers.NAME.middlewares=strip", "traefik.http.middlewares.strip.stripprefix.prefixes=/NAME"},
	"Traefik 1":            {"traefik.frontend.rule=Host:www.NAME"},
}

// drawRouted gives a service that asks for a route, and the host that it means.
func drawRouted(t *rapid.T, name string, port int) (service *api.AgentService, host string) {
	form := rapid.SampledFrom(slices.Sorted(maps.Keys(routeForms))).Draw(t, name)
	service = &api.AgentService{Service: name, ID: name, Address: "127.0.0.1", Port: port, Tags: []string{"traefik.enable=true"}}
	for _, tag := range routeForms[form] {
		service.Tags = append(service.Tags, strings.ReplaceAll(tag, "NAME", name))
	}
	if rapid.IntRange(0, 7).Draw(t, "has a port") == 7 {
		service.Port = 0
	}
	if strings.Contains(strings.Join(routeForms[form], " "), "www.NAME") {
		return service, "www." + name
	}
	return service, name
}

func rejectedServices(r *finding.Result) (names []string) {
	for _, f := range r.Findings {
		if f.Rule != "rejected-route" {
			continue
		}
		names = append(names, f.Service)
		for _, affected := range f.Affected {
			names = append(names, affected.Service)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func TestRealTraefikServesExactlyWhatIsNotReported(t *testing.T) {
	l := startLiveAuditor(t)
	traefik := traefiktest.Start(t, l.Agent)
	routers, err := traefikapi.New(traefikapi.Config{URLs: []string{traefik.API}})
	l.must(err)
	backend := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer backend.Close()
	port := backend.Listener.Addr().(*net.TCPAddr).Port
	round := 0
	testenv.Property(t, func(t *rapid.T) {
		l.must(l.Delete("apps", ""))
		hosts := map[string]string{}
		for _, name := range []string{"a", "b", "c", "d", "e"} {
			service, host := drawRouted(t, name, port)
			hosts[name] = host
			l.must(l.Put("apps", service))
		}
		// Traefik lists the services once in each poll, so a poll that has this one has the others too.
		round++
		last := fmt.Sprint("round-", round)
		l.must(l.Put("apps", &api.AgentService{Service: last, Address: "127.0.0.1", Port: port, Tags: []string{"traefik.enable=true"}}))
		testenv.Eventually(t, "Traefik has caught up", func() bool { return traefik.Status(last) == http.StatusOK })

		var unserved []string
		for _, name := range slices.Sorted(maps.Keys(hosts)) {
			if traefik.Status(hosts[name]) != http.StatusOK {
				unserved = append(unserved, name)
			}
		}
		l.further = []engine.Source{engine.Polled(evidence.Traefik, time.Second, routers.Read)}
		testenv.Same(t, rejectedServices(l.lasting()), unserved)
		l.further = nil
		for _, name := range rejectedServices(l.lasting()) {
			if !slices.Contains(unserved, name) {
				t.Fatalf("%s is served, and was reported from its tags alone", name)
			}
		}
	})
}

func TestRealTraefikServesARouterWithoutItsBadInstance(t *testing.T) {
	l := startLiveAuditor(t)
	traefik := traefiktest.Start(t, l.Agent)
	routers, err := traefikapi.New(traefikapi.Config{URLs: []string{traefik.API}})
	l.must(err)
	backend := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer backend.Close()
	port := backend.Listener.Addr().(*net.TCPAddr).Port
	tags := []string{"traefik.enable=true", "traefik.http.routers.half.rule=Host(`half`)"}
	badTags := append(slices.Clip(tags), "traefik.http.routers.half.priority=high")
	l.must(l.Put("bad", &api.AgentService{Service: "half", Address: "127.0.0.1", Port: port, Tags: badTags}))
	l.must(l.Put("good", &api.AgentService{Service: "half", Address: "127.0.0.1", Port: port, Tags: tags}))
	testenv.Eventually(t, "Traefik serves the router", func() bool { return traefik.Status("half") == http.StatusOK })

	for _, l.further = range [][]engine.Source{nil, {engine.Polled(evidence.Traefik, time.Second, routers.Read)}} {
		f := audittest.FindingOf(t, l.lasting(), "rejected-route")
		testenv.Same(t, f.Severity, finding.Warning)
		testenv.Same(t, f.Instances, []finding.Instance{{Node: "bad", ID: "half"}})
	}
}
