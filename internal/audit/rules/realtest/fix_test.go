package realtest_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/load"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/kubetest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/workload"
)

// hostileNames would each leave a file behind, or change the command, if a shell took them for more than text.
var hostileNames = []string{
	"it's", `a"b\c`, "$(touch ran)", "`touch ran`", "a; touch ran", "a' && touch ran #",
	"-id=x", "*", "a?b#c%2F d", "<a>&!", "сервис",
}

// runFix runs a finding's fix in a shell with Consul's usual variables, and in a folder that must stay empty.
func (l *liveAuditor) runFix(f finding.Finding, env ...string) {
	l.t.Helper()
	testenv.Tool(l.t, "curl")
	if f.Fix == "" {
		l.t.Fatalf("no fix in %+v", f)
	}
	bin := l.t.TempDir()
	consul, err := exec.LookPath(consultest.Binary())
	l.must(err)
	consul, err = filepath.Abs(consul)
	l.must(err)
	l.must(os.Symlink(consul, filepath.Join(bin, "consul")))
	shell := exec.Command("sh", "-c", f.Fix)
	shell.Dir = l.t.TempDir()
	shell.Env = append([]string{"PATH=" + bin + ":" + os.Getenv("PATH"), "CONSUL_HTTP_ADDR=" + l.Addr}, env...)
	if output, err := shell.CombinedOutput(); err != nil {
		l.t.Fatalf("%s: %v: %s", f.Fix, err, output)
	}
	left, err := os.ReadDir(shell.Dir)
	l.must(err)
	testenv.Same(l.t, len(left), 0)
}

func serious(r *finding.Result) []finding.Finding {
	return slices.DeleteFunc(r.Findings, func(f finding.Finding) bool { return f.Severity == finding.Info })
}

func TestRealFixWritesAnEntry(t *testing.T) {
	l := startLiveAuditor(t)
	folder := t.TempDir()
	for at, name := range hostileNames {
		entry := fmt.Sprint("web-", at)
		l.must(os.WriteFile(filepath.Join(folder, name+".json"), []byte(catalogtest.EntryDoc("service-defaults", entry, `"Protocol": "http"`)), 0o600))
		if at%2 == 0 {
			_, _, err := l.API.ConfigEntries().Set(&api.ServiceConfigEntry{Kind: "service-defaults", Name: entry, Protocol: "grpc"}, nil)
			l.must(err)
		}
	}
	// Consul takes the router only once the protocol is written.
	l.must(os.WriteFile(filepath.Join(folder, "router.hcl"), []byte("kind = \"service-router\"\r\nname = \"web-1\"\r\n"), 0o600))
	audit := func() []finding.Finding {
		return serious(audittest.Run(audittest.Input{Snapshot: l.snapshot(), Specs: loadSpecs(folder)}))
	}
	findings := audit()
	testenv.Same(t, len(findings), len(hostileNames)+1)
	for _, f := range findings {
		if f.Kind == "service-router" {
			testenv.Same(t, f.Fix, "")
			continue
		}
		testenv.Contains(t, f.Advice, f.Source.File)
		l.runFix(f)
	}
	l.runFix(audit()[0])
	testenv.Same(t, audit(), nil)
}

func orphan(id string) *api.AgentService {
	sidecar := withSidecar("web", "gone")[1]
	sidecar.ID = id
	return sidecar
}

func TestRealFixDeregistersFromTheCatalog(t *testing.T) {
	t.Parallel()
	l := auditorOf(t, consultest.Start(t, consultest.Options{ACL: true}), consultest.RootToken)
	for at, name := range append(hostileNames, "a//../b") {
		sidecar := orphan(name + "\n")
		sidecar.Port += at
		l.Register(t, "node "+name, sidecar, consultest.Check("node "+name, sidecar, api.HealthCritical))
		l.Register(t, "node "+name, liveService("bystander", "bystander"))
	}
	f := audittest.FindingOf(t, l.scan(), "orphan-sidecar")
	testenv.Same(t, strings.Contains(f.Fix, consultest.RootToken), false)
	l.runFix(f, "CONSUL_HTTP_TOKEN="+consultest.RootToken)
	result := l.scan()
	testenv.Same(t, serious(result), nil)
	testenv.Same(t, result.Summary.Instances, 1+len(hostileNames)+1)
	testenv.Same(t, result.Resolved[0].Fix, "")
}

func (l *liveAuditor) registerWithAgent(agent *consultest.Agent, services ...*api.AgentService) {
	for _, s := range services {
		registration := &api.AgentServiceRegistration{Kind: s.Kind, ID: s.ID, Name: s.Service, Port: s.Port, Proxy: s.Proxy}
		l.must(agent.API.Agent().ServiceRegister(registration))
	}
}

func TestRealFixDeregistersThroughTheAgent(t *testing.T) {
	l := startLiveAuditor(t)
	for at, name := range hostileNames {
		sidecar := orphan(name)
		sidecar.Port += at
		l.registerWithAgent(l.Agent, sidecar)
		l.must(l.API.Agent().CheckRegister(&api.AgentCheckRegistration{
			ID: fmt.Sprint(at), Name: "proxy", ServiceID: name, AgentServiceCheck: api.AgentServiceCheck{TTL: "1h"},
		}))
	}
	testenv.Eventually(t, "the catalog has them", func() bool {
		failing, _, err := l.API.Health().State(api.HealthCritical, nil)
		return err == nil && len(failing) == len(hostileNames)
	})
	l.runFix(audittest.FindingOf(t, l.scan(), "orphan-sidecar"), "CONSUL_HTTP_ADDR=")
	testenv.Eventually(t, "the scan is clean", func() bool { return len(serious(l.scan())) == 0 })
}

func TestRealFixDeregistersAZombieOnItsNode(t *testing.T) {
	l := startLiveAuditor(t)
	client := l.join(consultest.Options{Node: "box"})
	for at, name := range hostileNames[:6] {
		zombie := withSidecar("web", "v1")
		zombie[0].ID = catalogtest.NomadTaskID("web", 1) + name
		zombie[1].ID = zombie[0].ID + catalog.SidecarSuffix
		zombie[1].Port += at
		zombie[1].Proxy.DestinationServiceID = zombie[0].ID
		l.registerWithAgent(client, zombie...)
	}
	ended := audittest.Allocations(true, map[int]workload.Replica{1: {Ended: true}})
	audit := func() *finding.Result { return audittest.Run(audittest.Input{Snapshot: l.snapshot(), Live: ended}) }
	testenv.Eventually(t, "the catalog has them", func() bool { return audit().Summary.Instances == 1+2*6 })
	f := audittest.WantVerdict(t, audit(), "zombie-instance web allocation")
	testenv.Contains(t, f.Fix, "# on the node box")
	l.runFix(f, "CONSUL_HTTP_ADDR="+client.Addr)
	testenv.Eventually(t, "the scan is clean", func() bool { return len(audit().Findings) == 0 })
}

func TestRealFixDeregistersAPodThatHasGone(t *testing.T) {
	l := startLiveAuditor(t)
	for _, registration := range slices.Concat(new(kubetest.Web(0)).Injected("passing"), new(kubetest.Web(1)).Injected("passing")) {
		_, err := l.API.Catalog().Register(registration, nil)
		l.must(err)
	}
	cluster := kubetest.Cluster(kubetest.Web(0))
	l.runFix(audittest.WantVerdict(t, audittest.Run(audittest.Input{Snapshot: l.snapshot(), Live: cluster}), "zombie-instance web pod"))
	after := audittest.Run(audittest.Input{Snapshot: l.snapshot(), Live: cluster})
	audittest.WantVerdict(t, after, "")
	testenv.Same(t, after.Summary.Instances, 3)
}

// loadSpecs reads files and folders.
func loadSpecs(paths ...string) *spec.Set {
	var list []load.Path
	for _, path := range paths {
		list = append(list, load.Path{Path: path})
	}
	return load.Load(list, nil)
}
