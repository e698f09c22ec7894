package consulfile_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/consulfile"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/spectest"
)

func files(t testing.TB, patterns ...string) (paths []string) {
	t.Helper()
	for _, pattern := range patterns {
		found, err := filepath.Glob(filepath.Join("testdata", pattern))
		if err != nil || len(found) == 0 {
			t.Fatalf("%s: no files: %v", pattern, err)
		}
		paths = append(paths, found...)
	}
	return paths
}

func load(t testing.TB, paths ...string) *spec.Set {
	t.Helper()
	set := spectest.Load(t, consulfile.Read, paths...)
	set.Services = consulfile.Override(set.Services)
	return set
}

func recordedAgent(t testing.TB) *catalog.Snapshot {
	return catalogtest.Load(t, "testdata/agent/catalog.json", "testdata/agent/checks.json")
}

func TestRecordedDefinitions(t *testing.T) {
	specs := load(t, files(t, "agent/conf.d/*.hcl", "agent/conf.d/*.json", "agent/conf.d/sub/*")...)
	spectest.Expect(t, specs, recordedAgent(t))

	for _, c := range []struct {
		id, want, source string
		change           func(*catalog.Instance)
	}{
		{"hcl-one", "tag-order hcl-one tags", "09-one.hcl:3", func(i *catalog.Instance) { slices.Reverse(i.Tags) }},
		{"dupe", "tag-drift dupe tags", "31-dupe.hcl:1", func(i *catalog.Instance) { i.Tags = []string{"from-30"} }},
		{"hcl-two-1", "check-drift hcl-two checks", "10-blocks.hcl:1", func(i *catalog.Instance) { i.Checks = nil }},
		{"hcl-two-1", "field-drift hcl-two weights.passing", "10-blocks.hcl:7", func(i *catalog.Instance) { i.Weights.Passing = 1 }},
		{"json-camel-1", "meta-drift json-camel meta.Key", "20-camel.json:2", func(i *catalog.Instance) { i.Meta["Key"] = "v" }},
		{"plural-a", "meta-drift plural-a meta.extra", "11-services-blocks.hcl:1", func(i *catalog.Instance) { i.Meta["extra"] = "1" }},
		{"list-v6", "field-drift list-v6 port", "12-services-list.hcl:3", func(i *catalog.Instance) { i.Port++ }},
		{"sc-empty-sidecar-proxy", "tag-drift sc-empty-sidecar-proxy tags", "21-snake.json:4", func(i *catalog.Instance) { i.Tags = nil }},
		{"sc-bare-sidecar-proxy", "check-drift sc-bare-sidecar-proxy checks", "21-snake.json:3", func(i *catalog.Instance) { i.Checks = i.Checks[:1] }},
		{"sc-own-1-sidecar-proxy", "field-drift custom-proxy upstreams", "21-snake.json:7", func(i *catalog.Instance) { i.Proxy.Upstreams = nil }},
	} {
		snapshot := recordedAgent(t)
		spectest.Alter(t, snapshot, c.id, c.change)
		if result := spectest.Expect(t, specs, snapshot, c.want); !t.Failed() && filepath.Base(result.Findings[0].Source.String()) != c.source {
			t.Errorf("%s: source %s, want %s", c.want, result.Findings[0].Source, c.source)
		}
	}

	snapshot := recordedAgent(t)
	delete(snapshot.Services, catalog.ServiceKey{Scope: catalogtest.Scope, Name: "json-single"})
	spectest.Alter(t, snapshot, "list-a", func(i *catalog.Instance) { i.Tags = []string{"overridden"} })
	spectest.Expect(t, specs, snapshot, "missing-service json-single")
}

func TestRecordedEntries(t *testing.T) {
	specs, snapshot := load(t, files(t, "entries/*")...), catalogtest.New()
	catalogtest.LoadEntries(t, snapshot, "testdata/entries.json")
	if len(specs.Entries) != len(snapshot.Entries) {
		t.Fatalf("read %d entries of %d", len(specs.Entries), len(snapshot.Entries))
	}
	spectest.Expect(t, specs, snapshot)

	catalogtest.PutEntry(t, snapshot, `{"Kind": "service-defaults", "Name": "BARE", "Protocol": "grpc"}`)
	catalogtest.PutEntry(t, snapshot, `{"Kind": "proxy-defaults", "Config": {"protocol": "http", "local_connect_timeout_ms": 1000, "Nested": {"snake_Key": [2, 1]}}}`)
	delete(snapshot.Entries, catalog.EntryKey{Scope: catalogtest.Scope, Kind: "mesh", Name: "mesh"})
	spectest.Expect(t, specs, snapshot,
		"config-entry-drift service-defaults/bare Protocol", "config-entry-missing mesh/mesh",
		"config-entry-drift proxy-defaults/global Config.Nested.snake_Key", "config-entry-drift proxy-defaults/global MeshGateway.Mode")
}

func TestEachNodesOwnConfigurationStands(t *testing.T) {
	specs := &spec.Set{}
	for port, node := range []string{"a", "b"} {
		text := fmt.Sprintf(`{"node_name": %q, "datacenter": "DC1", "service": {"name": "web", "port": %d}}`, node, port)
		specs.Merge(spectest.Parse(t, consulfile.Read, &spec.File{Path: node + ".json", Text: []byte(text)}))
	}
	specs.Services = consulfile.Override(specs.Services)
	a, b := &catalog.Instance{Service: "web", Node: "a"}, &catalog.Instance{Service: "web", Node: "b", Port: 1}
	spectest.Expect(t, specs, catalogtest.New(a, b))
	b.Port = 2
	spectest.Expect(t, specs, catalogtest.New(a, b), "field-drift web port")
}

func TestWhatAFileIs(t *testing.T) {
	rejected := func(name string) string { return spectest.Text(t, "testdata/agent/rejected/"+name) }
	const web, template = "service {\n  name = \"web\"\n}\n", "skipped: a template"
	spectest.Outcomes(t, consulfile.Read, []spectest.Outcome{
		{Path: "web.conf", Text: web, Want: "1 services"},
		{Path: "agent.hcl", Text: "bind_addr = \"{{ GetPrivateIP }}\"\nretry_join = [\"a\"]\n" + web, Want: "1 services"},
		{Path: "list.json", Text: `[{"Kind": "mesh"}, {"Kind": "service-defaults", "Name": "a"}]`, Want: "0 services, 0 nodes, 2 entries"},
		{Path: "server.hcl", Text: `config_entries { bootstrap = [{ kind = "proxy-defaults" }] }`, Want: "0 services, 0 nodes, 1 entries"},

		{Path: "server.json", Text: `{"server": true, "bootstrap_expect": 3}`, Want: "skipped: a Consul agent configuration"},
		{Path: "web.hcl.tftpl", Text: `service { name = "web", port = "${port}" }`, Want: template},
		{Path: "variable.hcl", Text: `service { name = "${name}" }`, Want: template},
		{Path: "bare.hcl", Text: "service {\n name = \"web\"\n port = ${port}\n}", Want: template},
		{Path: "jinja.json", Text: `{"service": {"name": "web", "port": {{ port }}}}`, Want: template},
		{Path: "guarded.json.j2", Text: "{% if on %}\n{\n  \"service\": {\"name\": \"web\"}}\n{% endif %}", Want: template},
		{Path: "entry.hcl", Text: "Kind = \"service-defaults\"\nName = \"{{ key \"name\" }}\"", Want: template},

		{Path: "two.hcl", Text: rejected("10-blocks.hcl"), Want: `line 5: a file may hold only one "service"`},
		{Path: "types.hcl", Text: rejected("11-services-blocks.hcl"), Want: "line 7: tags must be a list"},
		{Path: "camel.json", Text: rejected("20-camel.json"), Want: `line 1: Consul does not accept "EnableTagOverride" here; write enable_tag_override`},
		{Path: "nameless.hcl", Text: "\nservice { port = 1 }", Want: "line 2: the service has no name"},
		{Path: "typo.hcl", Text: "service {\n name = \"a\"\n prot = 1\n}", Want: `line 3: a service definition has no key "prot"`},
		{Path: "function.hcl", Text: "service {\n name = \"${a}\"\n tags = concat([])\n}", Want: "line 3: invalid HCL"},
		{Path: "comma.json", Text: "{\"service\": {\n\"name\": \"a\"\n\"port\": 1}}", Want: "line 3: invalid JSON"},
		{Path: "early.json", Text: "{\"datacenter\": \"dc1\"\n\"service\": {\"name\": \"a\"}}", Want: "line 2: invalid JSON"},
		{Path: "comment.json", Text: "// web\n{\"service\": {\"name\": \"a\"}}", Want: "line 1: invalid JSON"},
		{Path: "cut.json", Text: "{\"Kind\": \"mesh\",\n\"TLS\": {", Want: "line 2: invalid JSON: the document ends too soon"},
		{Path: "kind.hcl", Text: "Name = \"a\"\nKind = \"service-default\"", Want: `line 2: "service-default" is no kind`},
		{Path: "unnamed.hcl", Text: `Kind = "service-defaults"`, Want: "line 1: the config entry has no Name"},
		{Path: "deep.hcl", Text: "service { tags = " + strings.Repeat("[", 1<<16), Want: "line 1: nested more than 200"},
		{Path: "labels.hcl", Text: "service { " + strings.Repeat("a ", 1000) + "{} }", Want: "line 1: nested more than 200"},
		{Path: "deep.json", Text: `{"Kind": "mesh", "TLS": ` + strings.Repeat("[", 1<<20), Want: "line 1: nested more than 200"},

		{Path: "policy.hcl", Text: `service "web" { policy = "write" }` + "\n" + `service "name" { policy = "read" }`, Want: "other"},
		{Path: "cts.hcl", Text: "task { name = \"t\" }\n" + web, Want: "other"},
		{Path: "nomad.hcl", Text: "datacenter = \"dc1\"\nserver { bootstrap_expect = 3 }\nconsul { server_service_name = \"nomad\" }", Want: "other"},
		{Path: "compose.json", Text: `{"services": {"web": {"image": "nginx"}}}`, Want: "other"},
		{Path: "compose.yaml", Text: "services:\n  web:\n    image: nginx\n", Want: "other"},
		{Path: "values.json", Text: `{"replicas": 2, "service": {"type": "ClusterIP", "port": 80}}`, Want: "other"},
		{Path: "package.json", Text: `{"name": "web", "version": "1.0.0", "service": {"name": "web"}}`, Want: "other"},
		{Path: "event.json", Text: `{"message": "up", "service": {"name": "web"}}`, Want: "other"},
		{Path: "README.md", Text: "# Web\n\nRegister it:\n```\n" + web + "```\n", Want: "other"},
	})
}

func TestFaultsQuoteNoValue(t *testing.T) {
	for _, text := range []string{"service {\n token = hunter2secret\n}", "service {\n token \"hunter2secret\"\n}", `{"service": {"name": "a", "token": hunter2secret}}`} {
		if _, err := consulfile.Read(&spec.File{Path: "a.hcl", Text: []byte(text)}); err == nil || !strings.Contains(err.Error(), "invalid") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	snapshot := recordedAgent(f)
	catalogtest.LoadEntries(f, snapshot, "testdata/entries.json")
	spectest.Fuzz(f, consulfile.Read, snapshot, files(f, "agent/conf.d/*.*", "entries/*", "mesh/*")...)
}
