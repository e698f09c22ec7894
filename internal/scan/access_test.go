package scan_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

const (
	readAll = `node_prefix "" { policy = "read" } service_prefix "" { policy = "read" }`
	narrow  = `node_prefix "" { policy = "read" } service "web" { policy = "read" } service "consul" { policy = "read" }`
)

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestACLs(t *testing.T) {
	t.Parallel()
	agent := consultest.Start(t, consultest.Options{ACL: true})
	agent.Register(t, "n1", &api.AgentService{Service: "web"})
	agent.Register(t, "n1", &api.AgentService{Service: "db"})
	whole, part := catalog.Full, catalog.Filtered
	if consultest.Old() {
		whole, part = catalog.Unverifiable, catalog.Unverifiable
	}
	const unknown = "11111111-2222-4333-8444-555555555555"
	for name, c := range map[string]struct {
		token string
		want  catalog.Visibility
	}{
		"least policy": {agent.Token(t, "all", readAll).SecretID, whole},
		"narrow":       {agent.Token(t, "narrow", narrow).SecretID, part},
		"none":         {"", catalog.Filtered},
		"unknown":      {unknown, catalog.Unread},
	} {
		view := newClient(t, scan.Config{Address: agent.Addr, Token: c.token}).NewView(scan.Scope{})
		_ = view.Refresh(t.Context())
		view.Confirm(t.Context(), catalog.Recheck{Services: []catalog.ServiceKey{service("db"), service("gone")}})
		snapshot := view.Snapshot()
		coverage := snapshot.Coverage
		if len(coverage.Sites) == 0 || coverage.Sites[0].Visibility != c.want || strings.Contains(fmt.Sprint(coverage), unknown) {
			t.Errorf("%s: coverage is %+v, want visibility %d", name, coverage, c.want)
		}
		if snapshot.Services[service("db")] == nil && coverage.SeesService(service("db")) {
			t.Errorf("%s: a hidden service passes for absent", name)
		}
		if name == "narrow" && !consultest.Old() && !coverage.SeesService(service("gone")) {
			t.Error("a narrow token cannot tell that a service is really absent")
		}
	}

	policy, _, err := agent.API.ACL().PolicyReadByName("all", nil)
	if consultest.Old() {
		return // It cannot look a policy up by name.
	}
	if err == nil {
		anonymous := &api.ACLToken{AccessorID: "00000000-0000-0000-0000-000000000002", Policies: []*api.ACLTokenPolicyLink{{ID: policy.ID}}}
		_, _, err = agent.API.ACL().TokenUpdate(anonymous, nil)
	}
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "an anonymous reader's visibility", read(t, scan.Config{Address: agent.Addr}, scan.Scope{}).Coverage.Sites[0].Visibility, catalog.Unverifiable)
}

func TestRotatedTokenFileChangesNothing(t *testing.T) {
	t.Parallel()
	agent := consultest.Start(t, consultest.Options{ACL: true})
	first, second := agent.Token(t, "first", readAll), agent.Token(t, "second", readAll)
	path := writeFile(t, filepath.Join(t.TempDir(), "token"), "\ufeff"+first.SecretID+"\r\n")
	f := follow(t, scan.Config{Address: agent.Addr, TokenFile: path})

	writeFile(t, path, second.SecretID)
	if _, err := agent.API.ACL().TokenDelete(first.AccessorID, nil); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"web", "db"} {
		agent.Register(t, "n1", &api.AgentService{Service: name})
		f.expect(t, "registered default/"+name)
	}
}

func TestTLSAndUnixSocket(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "tls") // A socket's path must be short.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	for _, args := range [][]string{{"tls", "ca", "create"}, {"tls", "cert", "create", "-server"}, {"tls", "cert", "create", "-cli"}} {
		command := exec.Command(consultest.Binary(), args...)
		command.Dir = dir
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
	}
	ports, err := consultest.FreePorts(1)
	if err != nil {
		t.Fatal(err)
	}
	in := func(name string) string { return filepath.Join(dir, name) }
	consultest.Start(t, consultest.Options{HCL: fmt.Sprintf(
		"ports { https = %d }\naddresses { http = \"127.0.0.1 unix://%s\" }\nverify_incoming_https = true\nca_file = %q\ncert_file = %q\nkey_file = %q",
		ports[0], in("s"), in("consul-agent-ca.pem"), in("dc1-server-consul-0.pem"), in("dc1-server-consul-0-key.pem"))})

	mutual := scan.Config{
		Address: fmt.Sprint("https://127.0.0.1:", ports[0]), CAFile: in("consul-agent-ca.pem"), TLSServerName: "server.dc1.consul",
		ClientCert: in("dc1-cli-consul-0.pem"), ClientKey: in("dc1-cli-consul-0-key.pem"),
	}
	for _, config := range []scan.Config{mutual, {Address: "unix://" + in("s")}} {
		equal(t, "services at "+config.Address, names(read(t, config, scan.Scope{})), []string{"default/default/consul"})
	}
	noCertificate, wrongName := mutual, mutual
	noCertificate.ClientCert, noCertificate.ClientKey, wrongName.TLSServerName = "", "", "other.test"
	for _, config := range []scan.Config{noCertificate, wrongName} {
		if _, err := newClient(t, config).Snapshot(t.Context(), scan.Scope{}); err == nil {
			t.Errorf("%+v was let in", config)
		}
	}
}

func TestConsulVariables(t *testing.T) {
	agent := consultest.Start(t, consultest.Options{ACL: true})
	t.Setenv("CONSUL_HTTP_ADDR", agent.Addr)
	t.Setenv("CONSUL_HTTP_TOKEN", "loses-to-the-file")
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", writeFile(t, filepath.Join(t.TempDir(), "token"), consultest.RootToken))
	t.Setenv("CONSUL_NAMESPACE", "default")
	t.Setenv("CONSUL_PARTITION", "default")
	equal(t, "services", names(read(t, scan.Config{}, scan.Scope{})), []string{"default/default/consul"})
}

func TestDatacenters(t *testing.T) {
	t.Parallel()
	near := consultest.Start(t, consultest.Options{Datacenter: "west"})
	far := consultest.Start(t, consultest.Options{Datacenter: "east", JoinWAN: near})
	far.Register(t, "n1", &api.AgentService{Service: "web"})
	config := scan.Config{Address: near.Addr}
	testenv.Eventually(t, "both datacenters are read", func() bool { return len(read(t, config, scan.Scope{Datacenters: []string{"*"}}).Services) == 3 })

	own := read(t, config, scan.Scope{}).Coverage.Sites
	if len(own) != 1 || own[0].Datacenter != "west" {
		t.Errorf("by default it read %+v", own)
	}
	sites := read(t, config, scan.Scope{Datacenters: []string{"east", "nowhere"}}).Coverage.Sites
	equal(t, "visibility", []catalog.Visibility{sites[0].Visibility, sites[1].Visibility}, []catalog.Visibility{catalog.Full, catalog.Unread})
}

func TestNoConsul(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	closed, err := consultest.FreePorts(1)
	if err != nil {
		t.Fatal(err)
	}
	for address, want := range map[string]string{silent.Addr().String(): "no answer in time", fmt.Sprint("127.0.0.1:", closed[0]): "connection refused"} {
		_, err := newClient(t, scan.Config{Address: "http://user:hunter2@" + address}).Snapshot(t.Context(), scan.Scope{})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("error is %v, want %q", err, want)
		}
	}
}

func TestFailingReads(t *testing.T) {
	t.Parallel()
	agent := consultest.Start(t, consultest.Options{})
	agent.Register(t, "n1", &api.AgentService{Service: "web"})
	agent.Register(t, "n2", &api.AgentService{Service: "db"})
	only := consultest.Only
	var calls atomic.Int64
	for name, c := range map[string]struct {
		fault    consultest.Fault
		want     catalog.Visibility
		services int
	}{
		"a passing 429": {only("/n1", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if calls.Add(1) <= 2 {
				w.WriteHeader(http.StatusTooManyRequests)
			} else {
				next.ServeHTTP(w, r)
			}
		}), catalog.Full, 3},
		"one node":       {only("/n1", consultest.Status(500)), catalog.Partial, 2},
		"truncated":      {only("/n1", consultest.Truncate), catalog.Partial, 2},
		"all checks":     {only("health/state", consultest.Cut), catalog.Unread, 0},
		"an index of 0":  {consultest.Index(0), catalog.Unread, 0},
		"a stale server": {consultest.Stale, catalog.Full, 3},
		"a redirect away": {only("catalog/nodes", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			http.Redirect(w, r, "http://"+agent.Addr+r.URL.Path, http.StatusFound)
		}), catalog.Unread, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := consultest.NewProxy(t, agent.Addr)
			proxy.Set(c.fault)
			snapshot := read(t, scan.Config{Address: proxy.Addr}, scan.Scope{})
			equal(t, "visibility", snapshot.Coverage.Sites[0].Visibility, c.want)
			equal(t, "services", len(snapshot.Services), c.services)
			equal(t, "writes", proxy.Writes.Load(), 0)
		})
	}
}
