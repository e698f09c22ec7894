package main

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/secrettest"
	"consul-auditor/internal/testkit/testenv"
)

// object is a JSON object of a spec or a config entry.
type object = map[string]any

func (s *workdir) writeJSON(name string, value object) {
	text, err := json.Marshal(value)
	testenv.Must(s.t, err)
	testenv.Must(s.t, os.MkdirAll(filepath.Join(s.dir, filepath.Dir(name)), 0o700))
	s.write(name, string(text))
}

// showsNoCredential searches what the processes printed, what Slack got, and every file outside the specs.
func (s *workdir) showsNoCredential(processes ...*process) {
	s.t.Helper()
	for _, p := range processes {
		secrettest.NoneIn(s.t, strings.Join(p.Args, " "), p.stdout.String()+p.stderr.String())
	}
	secrettest.NoneIn(s.t, "Slack", fmt.Sprint(s.slack.Messages()))
	testenv.Must(s.t, fs.WalkDir(os.DirFS(s.dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasPrefix(path, "spec") {
			return err
		}
		content, err := os.ReadFile(filepath.Join(s.dir, path))
		secrettest.NoneIn(s.t, path, string(content))
		return err
	}))
}

// plant fills each text of the catalog and the specs with credentials. Each round has others, except in the IDs.
func plant(s *workdir, consul *consultest.Agent, round int) {
	seed := 0
	for n, form := range secrettest.Forms {
		name := fmt.Sprint("s", n)
		id := form.With(secrettest.Credential().Example(n))
		credential := func() string {
			seed++
			return secrettest.Credential().Example(1000*round + seed)
		}
		text := func() string { return form.With(credential()) }
		node := "n" + name
		_, err := consul.API.Catalog().Register(&api.CatalogRegistration{
			Node: node, Address: "127.0.0.1", NodeMeta: map[string]string{"note": text(), "api_keys": credential()},
			Service: &api.AgentService{
				ID: id, Service: name, Address: text(), Port: 80, Tags: []string{text(), text()},
				Meta: map[string]string{"note": text(), "master_key": credential(), "dsn": credential()},
			},
			Check: &api.AgentCheck{CheckID: text(), Name: text(), ServiceID: id, Status: api.HealthCritical, Output: text(), Notes: text()},
		}, nil)
		testenv.Must(s.t, err)
		consul.Register(s.t, node, &api.AgentService{ID: text(), Service: name + "-proxy", Kind: api.ServiceKindConnectProxy, Port: 81,
			Proxy: &api.AgentServiceConnectProxyConfig{
				DestinationServiceName: "gone", DestinationServiceID: text(), Config: object{"envoy_tracing_json": text()},
			}})
		s.writeJSON("specs/"+name+".json", object{"services": []object{{
			"name": name, "id": id, "port": 80, "address": text(), "tags": []string{text()},
			"meta":   object{"note": text(), "master_key": credential(), "dsn": credential()},
			"checks": []object{{"name": text(), "ttl": "5s", "token": credential()}},
		}, {"name": name + "-absent", "id": text(), "token": credential()}}})

		s.writeJSON("specs/"+name+"-native.json", object{"services": []object{{"name": name + "-proxy", "tags": []string{text()}}}})
		s.writeJSON("specs/"+name+"-job.json", object{"Job": object{"ID": name, "TaskGroups": []object{{
			"Name": name, "Services": []object{{"Name": name + "-proxy", "Meta": object{"note": text()}}},
		}}}})

		labelled := func() object {
			return object{"name": name, "tags": []string{text()}, "meta": object{"note": text(), "dsn": credential()}, "address": text()}
		}
		attributes := labelled()
		attributes["node"] = node
		attributes["service_id"] = id
		s.writeJSON("specs/"+name+".tfstate", object{"version": 4, "terraform_version": "1.9.0", "resources": []object{
			{"mode": "managed", "type": "consul_service", "name": name, "instances": []object{{"attributes": attributes}}},
			{"mode": "managed", "type": "consul_node", "name": name, "instances": []object{
				{"attributes": object{"name": node, "address": "127.0.0.1", "meta": object{"note": text(), "api_keys": credential()}}},
			}},
		}})
		service := labelled()
		service["id"] = id
		s.writeJSON("specs/"+name+"-resource.json", object{
			"apiVersion": "consul.hashicorp.com/v1alpha1", "kind": "Registration", "metadata": object{"name": name},
			"spec": object{"node": node, "address": "127.0.0.1", "nodeMeta": object{"note": text()}, "service": service},
		})

		router := func() object {
			return object{"Kind": "service-router", "Name": name, "Meta": object{"note": text(), "dsn": credential()}, "Routes": []object{{
				"Match":       object{"HTTP": object{"Header": []object{{"Name": "Authorization", "Exact": credential()}}}},
				"Destination": object{"RequestHeaders": object{"Set": object{"Cookie": credential(), "X-Note": text()}}},
			}}}
		}
		_, err = consul.API.Raw().Write("/v1/config", router(), nil, nil)
		testenv.Must(s.t, err)
		s.writeJSON("specs/"+name+"-router.json", router())
	}
}

func TestGeneratedCredentialsAppearNowhere(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "")
	s.write("auditor.yaml", "secrets: {keys: [DSN]}")
	s.env = append(s.env, "AUDITOR_SPEC=specs", "AUDITOR_CONFIG=auditor.yaml", "AUDITOR_LOG_LEVEL=debug")
	defaults := object{"Kind": "proxy-defaults", "Name": "global", "Config": object{"protocol": "http"}}
	_, err := consul.API.Raw().Write("/v1/config", defaults, nil, nil)
	testenv.Must(t, err)

	plant(s, consul, 1)
	first := s.start("scan", "--format", "json", "--output", "report.html", "--output", "report.md").exits(1)
	testenv.Contains(t, first.stdout.String(),
		"tag-drift", "meta-drift", "field-drift", "check-drift", "config-entry-drift", "missing-service", "node-drift", "s0.tfstate", "s0-resource.json")

	watch := s.start("watch", "--verbose")
	watch.awaitLog("watching")
	plant(s, consul, 2)
	last := fmt.Sprint("service-router/s", len(secrettest.Forms)-1)
	testenv.Eventually(t, "watch has seen the last write", func() bool { return strings.Contains(watch.stdout.String(), last) })
	second := s.start("scan", "--verbose").exits(1)

	server := s.serve()
	plant(s, consul, 3)
	server.signal(syscall.SIGHUP).awaitLog("reloaded")
	for _, path := range []string{"/", "/report.json", "/metrics"} {
		_, body := server.get(path)
		secrettest.NoneIn(t, path, body)
	}
	history := s.start("history", "--format", "json", "--limit", "0").exits(0)
	testenv.Contains(t, history.stdout.String(), `"field":"tags"`, `"field":"meta.dsn"`, `"field":"Meta.note"`)
	testenv.Eventually(t, "Slack has heard", func() bool { return len(s.slack.Messages()) > 0 })
	s.showsNoCredential(first, second, history, s.start("init").exits(0), s.start("validate", "--verbose").exits(0),
		watch.signal(syscall.SIGTERM).exits(0), server.signal(syscall.SIGTERM).exits(0))
}

func TestErrorsInSpecsRepeatNoCredential(t *testing.T) {
	t.Parallel()
	s := newWorkdir(t, "127.0.0.1:1", "")
	for n, form := range secrettest.Forms {
		text := form.With(secrettest.Credential().Example(n))
		quoted, _ := json.Marshal(text)
		for kind, broken := range map[string]string{
			"key.yaml":   "services: [{name: a, %s: 1}]",
			"port.yaml":  "services: [{name: a, port: %s}]",
			"count.yaml": "services: [{name: a, instances: %s}]",
			"port.json":  `{"service": {"name": "a", "port": %s}}`,
			"port.hcl":   "service { name = \"a\"\n port = %s }",
			"stray.hcl":  "service { name = \"a\"\n tags = [\"a\" %s] }",
			"job.nomad":  "job \"a\" {\n group \"a\" {\n count = %s\n service {\n name = \"a\"\n}\n}\n}",
			"entry.json": `{"Kind": "service-resolver", "Name": "a", "ConnectTimeout": %s}`,
		} {
			s.write(fmt.Sprint("spec", n, kind), fmt.Sprintf(broken, quoted))
		}
	}
	validate := s.start("validate", "--spec", ".", "--verbose").exits(2)
	testenv.Contains(t, validate.stderr.String(), "<masked:")
	s.showsNoCredential(validate, s.start("validate", "--spec", ".", "--format", "json").exits(2))
}

func TestInstanceWithACredentialInItsIDIsFollowedAcrossRuns(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "services: [{name: db}]")
	db := &api.AgentService{Service: "db", ID: "https://user:QZXJ@db/health"}
	consul.Register(t, "n1", db)
	s.start("scan").exits(0)
	consul.Register(t, "n1", &api.AgentService{Service: "db", ID: "https://user:A@db"})
	var scan *process
	for _, code := range []int{0, 0, 1} {
		consul.Deregister(t, "n1", db.ID)
		consul.Register(t, "n1", db)
		scan = s.start("scan", "--format", "json", "--fail-on", "info").exits(code)
	}
	testenv.Same(t, brief(scan.result().Findings), []string{"flapping db"})
	testenv.Same(t, scan.result().Findings[0].Writer, "catalog-api")
	testenv.Same(t, strings.Count(s.history(), `"type":"recreated"`), 3)
	testenv.Same(t, strings.Count(s.history(), `"type":"deregistered"`), 0)
	s.showsNoCredential(scan)
}

func TestFieldThatASpecMarkedStaysMaskedWithoutIt(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "services: [{name: db, meta: {conn: other}}]")
	s.write("spec.tfstate", `{"version": 4, "terraform_version": "1.9.0", "resources": [{
		"mode": "managed", "type": "consul_service", "name": "db", "provider": "provider[\"registry.terraform.io/hashicorp/consul\"]",
		"instances": [{"attributes": {"name": "db", "service_id": "db", "node": "n1", "meta": {"conn": "QZXJ-1"}},
			"sensitive_attributes": [[{"type": "get_attr", "value": "meta"}, {"type": "index", "value": {"value": "conn", "type": "string"}}]]}]}]}`)
	rotate := func(value string) {
		consul.Register(t, "n1", &api.AgentService{Service: "db", Meta: map[string]string{"conn": value}})
	}
	rotate("QZXJ-1")
	marking := s.start("scan", "--spec", "spec.tfstate", "--fail-on", "never").exits(0)

	watch := s.start("watch")
	watch.awaitLog("watching")
	rotate("QZXJ-2")
	testenv.Eventually(t, "watch has seen it", func() bool { return strings.Contains(watch.stdout.String(), "meta.conn") })
	other := s.start("scan").exits(1)
	testenv.Contains(t, other.stdout.String(), "meta-drift", "<masked:")
	testenv.Contains(t, s.history(), `"field":"meta.conn"`)
	s.showsNoCredential(marking, other, s.start("history").exits(0), s.start("init").exits(0), watch.signal(syscall.SIGTERM).exits(0))
}

func TestConfigNamesNomadVariablesAndKeysToMask(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "")
	s.write("spec.nomad.hcl", `variable "conn" { default = "QZXJ-new" }
job "db" {
  group "db" {
    service {
      name = "db"
      tags = ["conn=${var.conn}"]
    }
  }
}`)
	s.write("auditor.yaml", "specs: [spec.nomad.hcl]")
	s.env = append(s.env, "AUDITOR_SPEC=spec.nomad.hcl", "AUDITOR_CONFIG=auditor.yaml", "AUDITOR_SLACK_WEBHOOK_URL=")
	consul.Register(t, "n1", &api.AgentService{
		Service: "db", ID: "_nomad-task-6f1e2d3c-1111-2222-3333-444455556666-group-db-db-",
		Tags: []string{"conn=QZXJ-old", "licence_a=QZXJ"},
	})
	testenv.Contains(t, s.start("scan", "--fail-on", "never", "-v").exits(0).stdout.String(), "QZXJ-new", "QZXJ-old")

	// What the first run stored is masked too.
	s.write("auditor.yaml", `secrets: {nomad_variables: [conn], keys: ["licence_*"]}`)
	scan := s.start("scan", "--fail-on", "never", "-v").exits(0)
	testenv.Contains(t, scan.stdout.String(), "conn=<masked:", "licence_a=<masked:")
	s.showsNoCredential(scan, s.start("history", "-v").exits(0))
}

func TestProxysErrorPageIsMaskedEverywhere(t *testing.T) {
	consul := startConsul(t)
	proxy := consultest.NewProxy(t, consul.Addr)
	s := newWorkdir(t, proxy.Addr, "services: []")
	s.env = append(s.env, "AUDITOR_LOG_LEVEL=debug")
	s.start("scan").exits(0)
	proxy.Set(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		http.Error(w, "no way to http://admin:QZXJ@consul:8500", http.StatusUnauthorized)
	})
	scan := s.start("scan").exits(2)
	testenv.Contains(t, scan.stderr.String(), "http://admin:<masked:")
	s.awaitMessages(1)
	s.showsNoCredential(scan, s.start("init").exits(2), s.start("watch").exits(2), s.start("history").exits(0))
}

func TestCredentialInPlaceOfItsFileIsNotRepeated(t *testing.T) {
	t.Parallel()
	s := newWorkdir(t, "127.0.0.1:1", "services: []")
	base := slices.Concat(s.env, []string{"AUDITOR_SLACK_WEBHOOK_URL="})
	for _, variable := range []string{
		"AUDITOR_SLACK_WEBHOOK_URL_FILE=https://chat.example/hooks/QZXJ", "AUDITOR_SLACK_TOKEN_FILE=QZXJ",
		"CONSUL_HTTP_TOKEN_FILE=QZXJ", "AUDITOR_TOKEN_FILE=QZXJ",
	} {
		s.env = slices.Concat(base, []string{variable})
		scan := s.start("scan").exits(2)
		testenv.Contains(t, scan.stderr.String(), "the name is not shown")
		s.showsNoCredential(scan)
	}
}

func TestTheManualsBackupIsPrivate(t *testing.T) {
	testenv.Tool(t, "sqlite3")
	s := newWorkdir(t, startConsul(t).Addr, "services: []")
	s.start("scan").exits(0)
	manual, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", "history.md"))
	testenv.Must(t, err)
	s.launch(exec.Command("sh", "-c", "umask 022; "+string(regexp.MustCompile(`(?m)^.*\.backup.*$`).Find(manual)))).exits(0)
	info, err := os.Stat(filepath.Join(s.dir, "copy.db"))
	testenv.Must(t, err)
	testenv.Same(t, info.Mode().Perm(), 0o600)
}
