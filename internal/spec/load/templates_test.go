package load_test

import (
	"fmt"
	"strings"
	"testing"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/spectest"
	"consul-auditor/internal/testkit/testenv"
)

func TestWhatADefinitionsTemplateMakesKnownIsCompared(t *testing.T) {
	const definition = `{"service": {"name": "books", "id": "books-MARK", "port": 80, "tags": ["on=MARK", "v1"], "check": {"ttl": "MARK"}}}`
	for name, mark := range map[string]string{
		"a.json.tpl": "@HOST@", "b.json.j2": `{{ facts["host"] }}`, "c.json": "${HOST}", "d.json.erb": "<%= host %>",
		"e.json.in": "@HOST@", "f.json.template": "$HOST", "g.json.in": "__HOST__", "h.json.template": "%%HOST%%",
	} {
		set := inFolder(t, map[string]string{name: strings.ReplaceAll(definition, "MARK", mark)})
		live := &catalog.Instance{Service: "books", ID: "books-a", Port: 80, Tags: []string{"on=a", "v1"}, Checks: []catalog.Check{{ID: "service:books-a"}}}
		spectest.Expect(t, set, catalogtest.New(live))
		live.Tags, live.Port = []string{"on=a", "v2"}, 81
		spectest.Expect(t, set, catalogtest.New(live), "tag-drift books tags", "field-drift books port")
	}
}

func TestWhatCannotBeComparedIsListedAndNeverDrift(t *testing.T) {
	const tags = `["${join("\",\"", tags)}"]`
	const workload = `{"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"template": {"metadata":
		{"annotations": {"consul.hashicorp.com/connect-inject": "true"}}}}}`
	for name, text := range map[string]string{
		"a.json.tftpl":    `{"service": {"name": "books", "tags": ` + tags + `}}`,
		"b.hcl.tftpl":     "service {\n name = \"books\"\n tags = " + tags + "\n}",
		"c.nomad.tftpl":   "job \"books\" {\n group \"g\" {\n service {\n name = \"books\"\n tags = " + tags + "\n}\n}\n}",
		"d.json.j2":       "{# one for each host #}\n" + `{"service": {"name": "books", "tags": ["{{ host }}"]}}`,
		"deployment.json": workload,
	} {
		set := inFolder(t, map[string]string{name: text})
		if len(set.Services)+len(set.Errors) > 0 || len(set.Uncompared) != 1 {
			t.Errorf("%s: %s", name, verdict(set))
		}
	}
}

func TestAJobsPlaceholdersAreNoDrift(t *testing.T) {
	live := &catalog.Instance{Service: "web", ID: catalog.NomadTaskPrefix + catalogtest.AllocationID(1) + "-group-g-web-", Tags: []string{"v=2"}}
	for name, mark := range map[string]string{"a.nomad.in": "@VERSION@", "b.nomad.template": "$VERSION"} {
		job := "job \"web\" {\n group \"g\" {\n service {\n name = \"web\"\n tags = [\"v=" + mark + "\"]\n}\n}\n}"
		set := inFolder(t, map[string]string{name: job})
		testenv.Same(t, len(set.Services), 1)
		spectest.Expect(t, set, catalogtest.New(live))
	}
}

func TestAJobInTerraformIsComparedWithItsVariables(t *testing.T) {
	const job = "variable \"v\" {}\njob \"web\" {\n group \"g\" {\n service {\n name = \"web\"\n tags = [var.v]\n }\n }\n}\n"
	values := fmt.Sprintf(`{"jobspec": %q, "hcl2": [{"allow_fs": false, "vars": {"v": "v1"}}]}`, job)
	const plan = `{"format_version": "1.2", "terraform_version": "1.9.0", "planned_values": {},
		"resource_changes": [{"address": "nomad_job.web", "mode": "managed", "type": "nomad_job", "change": {"after": %s, "after_unknown": %s}}]}`
	live := &catalog.Instance{Service: "web", ID: catalog.NomadTaskPrefix + catalogtest.AllocationID(1) + "-group-g-web-", Tags: []string{"v2"}}
	for name, text := range map[string]string{"terraform.tfstate": state("nomad_job", values), "plan.json": fmt.Sprintf(plan, values, "{}")} {
		found := spectest.Expect(t, inFolder(t, map[string]string{name: text}), catalogtest.New(live), "tag-drift web tags").Findings[0]
		testenv.Same(t, found.Source, finding.Source{File: name, Line: 2})
	}
	unknown := inFolder(t, map[string]string{"plan.json": fmt.Sprintf(plan, "{}", `{"jobspec": true}`)})
	testenv.Same(t, verdict(unknown), "0 read, unchecked: its jobspec is known only after apply")
}

func TestFieldsOfNewerConsulsAreCompared(t *testing.T) {
	const definition = `service {
		name = "web"
		ports = [{ name = "http", port = 80, default = true }, { name = "admin", port = 81 }]
	}
	services {
		name = "proxy"
		kind = "connect-proxy"
		proxy { upstreams = [{ destination_name = "db", destination_port = "sql", local_bind_port = 1 }] }
	}`
	set := inFolder(t, map[string]string{"web.hcl": definition, "limit.hcl": "Kind = \"rate-limit\"\nName = \"global\"\nconfig { readRate = 100 }"})
	catalogWith := func(adminPort int, destinationPort, writeRate string) *catalog.Snapshot {
		db := catalog.Upstream{Name: "db", LocalPort: 1, Settings: map[string]string{catalog.SettingDestinationPort: destinationPort}}
		s := catalogtest.New(
			&catalog.Instance{Service: "web", ID: "web", Port: 80, Ports: map[string]int{"http": 80, "admin": adminPort}},
			&catalog.Instance{Service: "proxy", ID: "proxy", Kind: catalog.KindSidecar, Proxy: &catalog.Proxy{Upstreams: []catalog.Upstream{db}}},
		)
		catalogtest.PutEntry(t, s, `{"Kind": "rate-limit", "Name": "global",
			"config": {"ReadRate": 100, "WriteRate": `+writeRate+`, "priority": false, "excludeEndpoints": null}}`)
		return s
	}
	spectest.Expect(t, set, catalogWith(81, "sql", "null"))
	spectest.Expect(t, set, catalogWith(82, "other", "0"),
		"field-drift web ports", "field-drift proxy upstreams.db.destination_port", "config-entry-drift rate-limit/global Config.WriteRate")
}
