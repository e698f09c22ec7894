package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/nomadtest"
	"consul-auditor/internal/testkit/testenv"

	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/hashicorp/consul/api"
)

// mesh is real Nomad with sidecars and gateways. Each job is named after its one service.
type mesh struct {
	t      *testing.T
	consul *consultest.Agent
	nomad  *nomadtest.Agent
	*workdir
	// jobs holds the files that were last run.
	jobs map[string]string
}

func withMesh(t *testing.T, test func(*mesh)) {
	nomadtest.WithConnect(t, func(consul *consultest.Agent, nomad *nomadtest.Agent) {
		m := &mesh{t: t, consul: consul, nomad: nomad, workdir: newWorkdir(t, consul.Addr, ""), jobs: map[string]string{}}
		m.env = []string{"PATH=" + os.Getenv("PATH"), "CONSUL_HTTP_ADDR=" + consul.Addr, "NOMAD_ADDR=" + nomad.Addr, "AUDITOR_STATE=state.db"}
		testenv.Must(t, os.Mkdir(filepath.Join(m.dir, "jobs"), 0o700))
		test(m)
	})
}

func connectJob(name, service, connect string) string {
	task := nomadtest.SleepTask
	if strings.HasPrefix(connect, "gateway") {
		task = ""
	}
	return fmt.Sprintf(`job %[1]q {
  group "g" {
    network {
      mode = "bridge"
      port "extra" {}
    }
    update { max_parallel = 0 }
    service {
      name = %[1]q
      %[2]s
      connect {
        %[3]s
      }
    }
    %[4]s
  }
}`, name, service, connect, task)
}

// sidecarJob takes what the sidecar_service block has beside its proxy, and what that has.
func sidecarJob(name, sidecar, proxy string) string {
	const connect = "sidecar_service {\ndisable_default_tcp_check = true\n%s\nproxy {\n%s\n}\n}\n%s"
	return connectJob(name, "port = \"8080\"\ntags = [\"b\", \"a\", \"b\"]\nweights { passing = 5 }", fmt.Sprintf(connect, sidecar, proxy, nomadtest.SleepingProxy))
}

func gatewayJob(name, service, gateway string) string {
	return connectJob(name, service, "gateway {\nproxy {}\n"+gateway+"\n}\n"+nomadtest.SleepingProxy)
}

const (
	typed = "destination_type = \"service\"\n"
	// upstreamEnd is where an edit goes.
	upstreamEnd = "# end of the upstream\n"
)

func upstream(name, more string) string {
	if !strings.Contains(more, "local_bind_socket_path") {
		more += "\nlocal_bind_port = 9001"
	}
	return fmt.Sprintf("upstreams {\ndestination_name = %q\n%s\n%s}\n", name, more, upstreamEnd)
}

func (m *mesh) run(jobs map[string]string) {
	m.t.Helper()
	for name, hcl := range jobs {
		m.jobs[name] = hcl
		m.write("jobs/"+name+".nomad.hcl", hcl)
		m.nomad.Submit(m.t, hcl)
	}
	m.awaitJobs()
}

// awaitJobs waits until each job has one allocation, of its latest version, and only that is registered.
func (m *mesh) awaitJobs() {
	m.t.Helper()
	for name := range m.jobs {
		m.nomad.Wait(m.t, func() error {
			job, _, err := m.nomad.API.Jobs().Info(name, nil)
			if err != nil {
				return err
			}
			all, _, err := m.nomad.API.Jobs().Allocations(name, false, nil)
			all = slices.DeleteFunc(all, func(a *nomadapi.AllocationListStub) bool { return a.ClientStatus == nomadapi.AllocClientStatusComplete })
			if err != nil || len(all) != 1 || all[0].JobVersion != *job.Version || all[0].ClientStatus != nomadapi.AllocClientStatusRunning {
				return fmt.Errorf("%s does not run yet: %w", name, err)
			}
			registered, _, err := m.consul.API.Catalog().Service(name, "", nil)
			if err != nil || len(registered) != 1 || !strings.Contains(registered[0].ServiceID, all[0].ID) {
				return fmt.Errorf("%s is not registered yet: %w", name, err)
			}
			return nil
		})
	}
}

func (m *mesh) writeEntries(entries ...string) {
	m.t.Helper()
	for _, text := range entries {
		entry, err := api.DecodeConfigEntryFromJSON([]byte(text))
		testenv.Must(m.t, err)
		_, _, err = m.consul.API.ConfigEntries().Set(entry, nil)
		testenv.Must(m.t, err)
	}
}

var sourcesOfJobs = [][]string{{"--nomad"}, {"--spec", "jobs"}}

func (m *mesh) scan(args ...string) finding.Result {
	m.t.Helper()
	return m.start(append([]string{"scan", "--format", "json", "--fail-on", "never"}, args...)...).exits(0).result()
}

func ofRules(findings []finding.Finding, rules ...string) []finding.Finding {
	return slices.DeleteFunc(slices.Clone(findings), func(f finding.Finding) bool { return !slices.Contains(rules, f.Rule) })
}

var driftRules = []string{"field-drift", "meta-drift", "tag-drift", "check-drift", "config-entry-drift", "config-entry-missing", "duplicate-owner"}

func withFields(findings []finding.Finding) (lines []string) {
	for _, f := range findings {
		lines = append(lines, strings.TrimSpace(f.Service+" "+f.Field))
	}
	return slices.Sorted(slices.Values(lines))
}

// loopsWithin names the services that Nomad's own log says it has registered again.
func (m *mesh) loopsWithin(span time.Duration) (names []string) {
	for _, id := range m.nomad.DifferencesWithin(m.t, span) {
		for name := range m.jobs {
			if strings.Contains(id, "-group-g-"+name+"-") {
				names = append(names, name)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// wantLoops holds the rule, with either source, against what is wanted and against Nomad's log. It gives the findings.
func (m *mesh) wantLoops(inLog []string, want ...string) (loops []finding.Finding) {
	m.t.Helper()
	for _, source := range sourcesOfJobs {
		report := m.scan(source...)
		loops = ofRules(report.Findings, "reregistration-loop")
		testenv.Same(m.t, withFields(loops), want)
		testenv.Same(m.t, withFields(ofRules(report.Findings, driftRules...)), nil)
	}
	var named []string
	for _, f := range loops {
		named = append(named, f.Service)
		m.t.Logf("%s at %s: %s. %s", f.Service, f.Source, f.Message, f.Advice)
	}
	testenv.Same(m.t, slices.Compact(slices.Sorted(slices.Values(named))), inLog)
	return loops
}

var editInAdvice = regexp.MustCompile(`^Add (.+) to the upstream`)

// followAdvice makes each edit that is spelt out.
func (m *mesh) followAdvice(loops []finding.Finding) map[string]string {
	edited := map[string]string{}
	for _, f := range loops {
		if edit := editInAdvice.FindStringSubmatch(f.Advice); edit != nil {
			edited[f.Service] = strings.Replace(cmp.Or(edited[f.Service], m.jobs[f.Service]), upstreamEnd, edit[1]+"\n"+upstreamEnd, 1)
		}
	}
	return edited
}

const oneSync = 35 * time.Second

func TestLoopsFromJobsAndServiceDefaultsAgreeWithNomad(t *testing.T) {
	withMesh(t, func(m *mesh) {
		m.writeEntries(
			`{"Kind": "service-defaults", "Name": "speaks", "Protocol": "http"}`,
			`{"Kind": "service-defaults", "Name": "timeout", "UpstreamConfig": {"Defaults": {"ConnectTimeoutMs": 700}}}`,
			`{"Kind": "service-defaults", "Name": "limits", "UpstreamConfig": {"Defaults": {"Limits": {"MaxConnections": 7}}}}`,
			`{"Kind": "service-defaults", "Name": "transparent", "Mode": "transparent", "UpstreamConfig": {"Overrides": [{"Name": "db", "ConnectTimeoutMs": 5}]}}`,
		)
		const exposed = "expose {\npath {\npath = \"/health\"\nlocal_path_port = 8080\nlistener_port = \"extra\"\n}\n}\n"
		m.run(map[string]string{
			"untyped":     sidecarJob("untyped", "", upstream("db", "")),
			"protocol":    sidecarJob("protocol", "", upstream("speaks", typed)),
			"timeout":     sidecarJob("timeout", "", upstream("db", typed)),
			"limits":      sidecarJob("limits", "", upstream("db", typed)),
			"transparent": sidecarJob("transparent", "", ""),
			"native":      connectJob("native", "port = \"8080\"\ntask = \"sleep\"", "native = true"),
			"exit":        gatewayJob("exit", "", "terminating {\nservice {\nname = \"db\"\n}\n}"),

			"address": sidecarJob("address", `tags = ["z", "y"]`, exposed+upstream("db", typed+`local_bind_address = "127.0.0.2"`)),
			"socket":  sidecarJob("socket", "tags = []", upstream("db", typed+"local_bind_socket_path = \"/alloc/db.sock\"\nlocal_bind_socket_mode = \"0600\"")),
			"query":   sidecarJob("query", "", upstream("nearest", `destination_type = "prepared_query"`)),
			"peer":    sidecarJob("peer", "", upstream("db", typed+`destination_peer = "east"`)),
			"entry":   gatewayJob("entry", `port = "extra"`, "ingress {\nlistener {\nport = 8080\nservice {\nname = \"db\"\n}\n}\n}"),
			"border":  gatewayJob("border", `port = "extra"`, "mesh {}"),
		})
		// An agent learns of virtual IPs only by anti-entropy, within two minutes. Nomad then finds them at its next sync.
		time.Sleep(5 * time.Second)
		var inLog []string
		for end := time.Now().Add(5 * time.Minute); time.Now().Before(end) && (!slices.Contains(inLog, "native") || !slices.Contains(inLog, "exit")); {
			inLog = slices.Compact(slices.Sorted(slices.Values(append(inLog, m.loopsWithin(oneSync)...))))
		}
		lasting := []string{"exit tagged_addresses", "native tagged_addresses", "transparent upstreams"}
		mendable := []string{
			"limits upstreams.config.limits", "protocol upstreams.config.protocol", "timeout upstreams.config.connect_timeout_ms",
			"untyped upstreams.destination_type",
		}
		loops := m.wantLoops(inLog, slices.Sorted(slices.Values(slices.Concat(lasting, mendable)))...)

		edited := m.followAdvice(loops)
		edited["timeout"] = sidecarJob("timeout", "", upstream("db", typed+"config {\nconnect_timeout_ms = 700\n}"))
		m.writeEntries(`{"Kind": "service-defaults", "Name": "limits"}`)
		edited["limits"] = sidecarJob("limits", "", upstream("db", typed+"config {\nlimits {\nmax_connections = 7\n}\n}"))
		m.run(edited)
		time.Sleep(5 * time.Second)
		goOn := slices.DeleteFunc(m.loopsWithin(oneSync), func(name string) bool { return name == "native" || name == "exit" })
		testenv.Same(m.t, goOn, []string{"transparent"})
		for _, source := range sourcesOfJobs {
			report := m.scan(source...)
			testenv.Same(m.t, withFields(ofRules(report.Findings, "reregistration-loop")), lasting)
			testenv.Same(m.t, withFields(ofRules(report.Resolved, "reregistration-loop")), mendable)
		}
	})
}

func TestLoopsFromProxyDefaultsAreConfirmedOnABusyNode(t *testing.T) {
	withMesh(t, func(m *mesh) {
		m.writeEntries(
			`{"Kind": "proxy-defaults", "Name": "global", "MeshGateway": {"Mode": "local"}, "Config": {"protocol": "grpc"}}`,
			`{"Kind": "service-defaults", "Name": "transparent", "Mode": "transparent"}`,
		)
		m.run(map[string]string{"web": sidecarJob("web", "", upstream("db", "")), "plain": sidecarJob("plain", "", "")})
		server := m.serve("--nomad", "--state", "serve.db")
		var inLog []string
		for round := 0; len(ofRules(server.live().Findings, "silent-rewrites")) == 0; round++ {
			testenv.Must(m.t, m.consul.API.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "busy", Port: 1000 + round}))
			inLog = slices.Compact(append(inLog, m.loopsWithin(15*time.Second)...))
			confirmed := ofRules(server.live().Findings, "reregistration-loop")
			if len(confirmed) == 3 && confirmed[0].Severity == finding.Warning {
				break
			}
			if round == 16 {
				m.t.Fatalf("the metrics confirm nothing: %+v", server.live())
			}
		}
		testenv.Same(m.t, ofRules(server.live().Findings, "silent-rewrites"), nil)
		loops := m.wantLoops(inLog, "web upstreams.config.protocol", "web upstreams.destination_type", "web upstreams.mesh_gateway.mode")

		jobs := m.followAdvice(loops)
		jobs["transparent"] = sidecarJob("transparent", "", "")
		m.run(jobs)
		time.Sleep(5 * time.Second)
		m.wantLoops(m.loopsWithin(oneSync), "transparent upstreams")
	})
}

// editSidecar registers a service's sidecar again with its agent, as another writer would.
func (m *mesh) editSidecar(name string, edit func(*api.AgentServiceConnectProxyConfig)) {
	m.t.Helper()
	registered, _, err := m.consul.API.Catalog().Service(name+"-sidecar-proxy", "", nil)
	testenv.Must(m.t, err)
	s, _, err := m.consul.API.Agent().Service(registered[0].ServiceID, nil)
	testenv.Must(m.t, err)
	edit(s.Proxy)
	testenv.Must(m.t, m.consul.API.Agent().ServiceRegister(&api.AgentServiceRegistration{
		Kind: s.Kind, ID: s.ID, Name: s.Service, Tags: s.Tags, Meta: s.Meta, Address: s.Address, Port: s.Port, Proxy: s.Proxy,
	}))
}

func TestEditsBehindNomadsBackAreDrift(t *testing.T) {
	withMesh(t, func(m *mesh) {
		const exposed = "expose {\npath {\npath = \"/health\"\nlocal_path_port = 8080\nlistener_port = \"extra\"\n}\n}\n"
		const listener = "ingress {\nlistener {\nport = 8080\nservice {\nname = \"synced\"\n}\n}\n}"
		m.run(map[string]string{
			"synced": sidecarJob("synced", "", upstream("kept", typed+"config {\nconnect_timeout_ms = 700\n}")),
			"kept":   sidecarJob("kept", "meta {\nv = \"1\"\n}", exposed),
			"entry":  gatewayJob("entry", `port = "extra"`, listener),
			"exit":   gatewayJob("exit", "", "terminating {\nservice {\nname = \"synced\"\nca_file = \"/ca.pem\"\n}\n}"),
		})
		drift := func(source []string) []finding.Finding {
			return ofRules(m.scan(append(source, "--no-state")...).Findings, driftRules...)
		}
		wantDrift := func(want ...string) (advice map[string]string) {
			m.t.Helper()
			advice = map[string]string{}
			for _, source := range slices.Backward(sourcesOfJobs) {
				testenv.Succeeds(m.t, func() error {
					found := drift(source)
					for _, f := range found {
						advice[strings.TrimSpace(f.Service+" "+f.Field)] = f.Advice
					}
					if got := withFields(found); !slices.Equal(got, want) {
						return fmt.Errorf("with %s, found %q and not %q", source, got, want)
					}
					return nil
				})
			}
			return advice
		}
		wantDrift()

		m.run(map[string]string{"kept": strings.Replace(m.jobs["kept"], `v = "1"`, `v = "2"`, 1)})
		m.editSidecar("kept", func(p *api.AgentServiceConnectProxyConfig) {
			p.Config["bind_port"] = 1
			p.Expose.Paths[0].Path = "/admin"
		})
		checks, _, err := m.consul.API.Health().Checks("kept-sidecar-proxy", nil)
		testenv.Must(m.t, err)
		testenv.Must(m.t, m.consul.API.Agent().CheckDeregister(checks[0].CheckID))
		m.writeEntries(`{"Kind": "ingress-gateway", "Name": "entry", "Listeners": [{"Port": 8080, "Services": [{"Name": "kept"}]}]}`)
		_, err = m.consul.API.ConfigEntries().Delete(api.TerminatingGateway, "exit", nil)
		testenv.Must(m.t, err)
		neverRepaired := []string{
			"entry Listeners[8080].Services[kept]", "entry Listeners[8080].Services[synced]", "exit",
			"kept-sidecar-proxy checks", "kept-sidecar-proxy meta.v", "kept-sidecar-proxy proxy.config.bind_port", "kept-sidecar-proxy proxy.expose.paths",
		}
		advice := wantDrift(neverRepaired...)
		testenv.Contains(m.t, advice["kept-sidecar-proxy meta.v"], "replace its allocations")
		testenv.Contains(m.t, advice["exit"], "run the job again")

		// Nomad may repair these at any moment, so they are made again until a scan has seen them.
		for _, source := range sourcesOfJobs {
			testenv.Succeeds(m.t, func() error {
				m.editSidecar("synced", func(p *api.AgentServiceConnectProxyConfig) {
					u := &p.Upstreams[0]
					u.LocalBindAddress, u.MeshGateway.Mode = "0.0.0.0", api.MeshGatewayModeRemote
					u.Config["connect_timeout_ms"], u.Config["protocol"] = 1, "http"
				})
				const synced = "synced-sidecar-proxy upstreams.kept."
				want := append(slices.Clone(neverRepaired),
					synced+"config.connect_timeout_ms", synced+"config.protocol", synced+"local_bind_address", synced+"mesh_gateway.mode")
				if got := withFields(drift(source)); !slices.Equal(got, want) {
					return fmt.Errorf("with %s, found %q", source, got)
				}
				return nil
			})
		}
		wantDrift(neverRepaired...)

		m.run(map[string]string{"entry": m.jobs["entry"], "exit": m.jobs["exit"]})
		restart := exec.Command(m.nomad.Binary, "job", "restart", "-reschedule", "-yes", "-on-error=fail", "kept")
		restart.Env = m.env
		output, err := restart.CombinedOutput()
		if err != nil {
			m.t.Fatalf("%v\n%s", err, output)
		}
		m.awaitJobs()
		wantDrift()
	})
}
