package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

// shown is what a snapshot must say, whether it is live or of the past.
type shown struct {
	Nodes []struct {
		Node, Address, Health string
		Meta                  map[string]string
	}
	Instances     []shownInstance
	ConfigEntries []struct {
		Kind, Name string
		Body       object
	} `json:"config_entries"`
}

type shownInstance struct {
	Service, Node, ID, Address, Health string
	Port                               int
	Tags                               []string
	Meta                               map[string]string
}

func (p *process) shown() (s shown) {
	p.t.Helper()
	testenv.Must(p.t, json.Unmarshal([]byte(p.stdout.String()), &s))
	return s
}

// randomWriter writes to Consul, and keeps its own account of the instances.
type randomWriter struct {
	t         *testing.T
	consul    *consultest.Agent
	random    *rand.Rand
	instances map[string]shownInstance
	sickNodes map[string]bool
}

func (w *randomWriter) pick(choices ...string) string { return choices[w.random.IntN(len(choices))] }

func (w *randomWriter) write() {
	node, id := w.pick("n1", "n2", "n3"), w.pick("a", "b", "c")
	service := w.pick("web", "db", "cache")
	switch n := w.random.IntN(12); {
	case n < 6:
		i := shownInstance{
			Service: service, Node: node, ID: id, Address: w.pick("", "10.0.0.1"), Port: 80 + w.random.IntN(2),
			Tags: []string{w.pick("v1", "v2"), w.pick("http", "grpc")}, Meta: map[string]string{w.pick("team", "zone"): w.pick("x", "y")},
			Health: w.pick(api.HealthPassing, api.HealthPassing, api.HealthWarning, api.HealthCritical),
		}
		w.consul.Register(w.t, node,
			&api.AgentService{Service: i.Service, ID: id, Address: i.Address, Port: i.Port, Tags: i.Tags, Meta: i.Meta},
			&api.HealthCheck{Node: node, CheckID: id, Name: id, ServiceID: id, Status: i.Health})
		w.instances[node+" "+id] = i
	case n < 8:
		w.consul.Deregister(w.t, node, id)
		delete(w.instances, node+" "+id)
	case n == 8:
		status := w.pick(api.HealthPassing, api.HealthCritical)
		_, err := w.consul.API.Catalog().Register(&api.CatalogRegistration{
			Node: node, Address: w.pick("10.1.0.1", "10.1.0.2"), NodeMeta: map[string]string{"rack": w.pick("r1", "r2")},
			Check: &api.AgentCheck{CheckID: "disk", Name: "disk", Status: status},
		}, nil)
		testenv.Must(w.t, err)
		w.sickNodes[node] = status == api.HealthCritical
	case n == 9 && node == "n3":
		w.consul.Deregister(w.t, node, "")
		maps.DeleteFunc(w.instances, func(_ string, i shownInstance) bool { return i.Node == node })
		delete(w.sickNodes, node)
	case n == 9:
		_, err := w.consul.API.ConfigEntries().Delete(api.ServiceDefaults, service, nil)
		testenv.Must(w.t, err)
	default:
		entry := &api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: service, Protocol: w.pick("http", "grpc", "tcp")}
		_, _, err := w.consul.API.ConfigEntries().Set(entry, nil)
		testenv.Must(w.t, err)
	}
}

func (w *randomWriter) isShownIn(s shown) {
	want := maps.Clone(w.instances)
	for key, i := range want {
		if w.sickNodes[i.Node] {
			i.Health = api.HealthCritical
			want[key] = i
		}
	}
	got := map[string]shownInstance{}
	for _, i := range slices.DeleteFunc(slices.Clone(s.Instances), func(i shownInstance) bool { return i.Service == "consul" }) {
		got[i.Node+" "+i.ID] = i
	}
	testenv.Same(w.t, got, want)
}

func TestThePastEqualsItsSnapshots(t *testing.T) {
	t.Parallel()
	for seed, recorder := range []string{"scan", "serve"} {
		t.Run(recorder, func(t *testing.T) {
			consul := startConsul(t)
			s := newWorkdir(t, consul.Addr, "services: []")
			s.env = []string{s.env[0], "CONSUL_HTTP_ADDR=" + consul.Addr, "AUDITOR_STATE=state.db"}
			w := randomWriter{t, consul, rand.New(rand.NewPCG(2027, uint64(seed))), map[string]shownInstance{}, map[string]bool{}}
			s.start("scan", "--fail-on", "never").exits(0)
			var server *process
			if recorder == "serve" {
				server = s.serve()
			}

			var times []string
			var snapshots []shown
			for round := range 5 {
				for range 12 {
					w.write()
				}
				live := s.start("show", "--format", "json").exits(0)
				w.isShownIn(live.shown())
				s.write(fmt.Sprint(round, ".json"), live.stdout.String())
				if server == nil {
					s.start("scan", "--fail-on", "never").exits(0)
				}
				testenv.Succeeds(t, func() error {
					if diff := cmp.Diff(live.shown(), s.start("show", "--at", "0s", "--format", "json").exits(0).shown()); diff != "" {
						time.Sleep(200 * time.Millisecond)
						return fmt.Errorf("what is recorded differs from the catalog:\n%s", diff)
					}
					return nil
				})
				times = append(times, time.Now().Format(time.RFC3339Nano))
				snapshots = append(snapshots, live.shown())
			}
			if server != nil {
				server.signal(syscall.SIGTERM).exits(0)
			}
			consul.Kill()

			dates := regexp.MustCompile(`"(time|since)":"[^"]*",`)
			diff := func(a, b string) string {
				return dates.ReplaceAllString(s.start("diff", a, b, "--format", "json").exits(1).stdout.String(), "")
			}
			for round, at := range times {
				testenv.Same(t, s.start("show", "--at", at, "--format", "json").exits(0).shown(), snapshots[round])
				other := (round + 2) % len(times)
				ofTimes := diff(at, times[other])
				ofFiles := diff(fmt.Sprint(round, ".json"), fmt.Sprint(other, ".json"))
				testenv.Same(t, ofTimes, ofFiles)
			}
		})
	}
}

func TestNoCredentialReachesThePastOrASnapshot(t *testing.T) {
	consul := startConsul(t)
	defaults := object{"Kind": "proxy-defaults", "Name": "global", "Config": object{"protocol": "http"}}
	_, err := consul.API.Raw().Write("/v1/config", defaults, nil, nil)
	testenv.Must(t, err)
	s := newWorkdir(t, consul.Addr, "services: []")
	s.env = []string{s.env[0], "CONSUL_HTTP_ADDR=" + consul.Addr, "AUDITOR_STATE=state.db", "AUDITOR_CONFIG=spec-config.yaml"}
	s.write("spec-config.yaml", "secrets: {keys: [dsn]}")
	plant(s, consul, 1)
	runs := []*process{s.start("scan").exits(1)}
	first := time.Now().Format(time.RFC3339Nano)
	plant(s, consul, 2)
	runs = append(runs, s.start("scan").exits(1))
	live := s.start("show", "--format", "json").exits(0)
	s.write("live.json", live.stdout.String())
	past := s.start("show", "--at", first, "--format", "json").exits(0)
	testenv.Contains(t, past.stdout.String(), `"dsn": "<masked:`)
	s.showsNoCredential(append(runs, live, past,
		s.start("show").exits(0), s.start("show", "--at", first, "-v").exits(0), s.start("history", "-v").exits(0),
		s.start("diff", first, "now", "-v").exits(1), s.start("diff", "live.json", "now").exits(0), s.start("diff", "0s", "now").exits(0),
		s.start("scan", "--from", "live.json", "--spec", "specs", "-v").exits(1),
	)...)
}

func TestASnapshotGivesTheFindingsOfALiveScan(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "services: [{name: web, port: 81, tags: [v2], meta: {token: hunter22}}, {name: absent}]")
	s.env = append(s.env, "AUDITOR_FORMAT=json")
	web := &api.AgentService{Service: "web", ID: "web", Port: 80, Tags: []string{"v1"}, Meta: map[string]string{"token": "hunter22"}}
	consul.Register(t, "n1", web, consultest.Check("n1", web, api.HealthWarning))
	consul.Register(t, "n1", &api.AgentService{Service: "WEB", ID: "other", Port: 80})
	for _, destination := range []string{"web", "gone"} {
		consul.Register(t, "n1", &api.AgentService{
			Service: destination + "-sidecar-proxy", Kind: api.ServiceKindConnectProxy, Port: 21000 + len(destination),
			Proxy: &api.AgentServiceConnectProxyConfig{
				DestinationServiceName: destination, DestinationServiceID: destination,
				Upstreams: []api.Upstream{{DestinationName: "nowhere", LocalBindPort: 9000}},
			},
		})
	}
	s.write("snapshot.json", s.start("show").exits(0).stdout.String())
	fromSnapshot := brief(s.start("scan", "--from", "snapshot.json").exits(1).result().Findings)
	testenv.Same(t, s.slack.Messages(), nil)
	testenv.Same(t, fromSnapshot, brief(s.start("scan").exits(1).result().Findings))
	testenv.Contains(t, fmt.Sprint(fromSnapshot), "tag-drift", "field-drift", "missing-service", "orphan-sidecar", "dangling-reference")
}

func TestDiffOfTwoDatacenters(t *testing.T) {
	t.Parallel()
	east := consultest.Start(t, consultest.Options{Datacenter: "east"})
	west := consultest.Start(t, consultest.Options{Datacenter: "west", JoinWAN: east})
	web := func(id, address, version string) *api.AgentService {
		meta := map[string]string{"version": version, "pod-name": id}
		return &api.AgentService{Service: "web", ID: id, Address: address, Port: 80, Meta: meta}
	}
	east.Register(t, "e1", web("e-1", "10.0.0.1", "1"))
	east.Register(t, "e2", web("e-2", "10.0.0.2", "1"))
	west.Register(t, "w1", web("w-1", "10.9.0.1", "1"))
	s := newWorkdir(t, east.Addr, "services: []")
	testenv.Eventually(t, "the datacenters are the same", func() bool { return s.start("diff", "dc:east", "dc:west").Wait() == nil })

	west.Register(t, "w1", web("w-1", "10.9.0.1", "2"))
	east.Register(t, "e1", &api.AgentService{Service: "db"})
	testenv.Same(t, s.start("diff", "dc:east", "dc:west").exits(1).stdout.String(),
		"db: only in east\nweb: differs\n    meta.version: \"1\" -> \"2\"\n")
	testenv.Contains(t, s.start("diff", "dc:east", "dc:nowhere").exits(2).stderr.String(), "nowhere")
}
