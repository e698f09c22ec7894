package terraform_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec/terraform"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/spectest"
)

var recordings = []string{
	"testdata/recorded/terraform.tfstate", "testdata/recorded/show.json",
	"testdata/recorded/plan.create.json", "testdata/recorded/plan.tampered.json",
}

func recorded(t testing.TB) *catalog.Snapshot {
	snapshot := catalogtest.Load(t, "testdata/recorded/catalog.json", "testdata/recorded/checks.json")
	catalogtest.LoadEntries(t, snapshot, "testdata/recorded/entries.json")
	return snapshot
}

func TestRecorded(t *testing.T) {
	for _, path := range recordings {
		t.Run(filepath.Base(path), func(t *testing.T) {
			specs, snapshot := spectest.Load(t, terraform.Read, path), recorded(t)
			spectest.Expect(t, specs, snapshot)

			reverse := func(i *catalog.Instance) { slices.Reverse(i.Tags) }
			spectest.Alter(t, snapshot, "legacy-a", reverse)
			spectest.Alter(t, snapshot, "eto", func(i *catalog.Instance) { i.Tags = []string{"primary"} })
			spectest.Expect(t, specs, snapshot)

			spectest.Alter(t, snapshot, "agent-svc", reverse)
			spectest.Alter(t, snapshot, "legacy-b-1", func(i *catalog.Instance) { i.Tags = []string{"new"} })
			spectest.Alter(t, snapshot, "cache-b", func(i *catalog.Instance) { i.Port++ })
			spectest.Alter(t, snapshot, "orders-db-1", func(i *catalog.Instance) {
				reverse(i)
				i.Meta["secret"], i.Checks = "not-a-real-other", nil
			})
			snapshot.Nodes[catalog.NodeKey{Datacenter: "dc1", Partition: "default", Name: "rds"}].Address = "127.0.0.99"
			catalogtest.PutEntry(t, snapshot, `{"Kind": "service-defaults", "Name": "billing", "Protocol": "http", "MaxInboundConnections": 50}`)
			delete(snapshot.Services, catalog.ServiceKey{Scope: catalogtest.Scope, Name: "minimal"})
			delete(snapshot.Entries, catalog.EntryKey{Scope: catalogtest.Scope, Kind: "service-resolver", Name: "orders"})
			spectest.Expect(t, specs, snapshot,
				"tag-order agent-svc tags", "tag-order orders-db tags", "tag-drift legacy-b tags", "field-drift cache port",
				"meta-drift orders-db meta.secret", "check-drift orders-db checks", "node-drift node rds address", "missing-service minimal",
				"config-entry-drift service-defaults/billing MeshGateway.Mode", "config-entry-missing service-resolver/orders")
		})
	}
}

func TestSourceIsTheAttributesLine(t *testing.T) {
	lines := strings.Split(spectest.Text(t, recordings[0]), "\n")
	for _, s := range spectest.Load(t, terraform.Read, recordings[0]).Services {
		if line := lines[s.Lines["port"]-1]; !strings.Contains(line, fmt.Sprint(`"port": `, *s.Port)) {
			t.Errorf("the port of %s is not on %q", s.Name, line)
		}
	}
}

func state(kind, attributes, sensitive string) string {
	return fmt.Sprintf(`{"version": 4, "terraform_version": "1.9.0", "resources": [{"mode": "managed", "type": %q, "instances": [
		{"attributes": %s, "sensitive_attributes": [%s]}]}]}`, kind, attributes, sensitive)
}

func plan(kind, after, unknown string) string {
	return fmt.Sprintf(`{"format_version": "1.2", "terraform_version": "1.9.0", "planned_values": {}, "resource_changes": [
		{"address": "a.b", "mode": "managed", "type": %q, "change": {"after": %s, "after_unknown": %s}}]}`, kind, after, unknown)
}

func TestSensitiveValuesStayMasked(t *testing.T) {
	const attribute = `[{"type": "get_attr", "value": %q}, {"type": "index", "value": {"value": %s}}]`
	snapshot := catalogtest.New(&catalog.Instance{Service: "db", Tags: []string{"a", "QZ2"}, Meta: map[string]string{"pin": "QZ4"}, Port: 97532})
	snapshot.Nodes[catalog.NodeKey{Datacenter: "dc1", Partition: "default", Name: "n1"}].Address = "QZ6"
	for want, text := range map[string]string{
		"tag-drift":  state("consul_service", `{"name": "db", "node": "n1", "port": 97532, "meta": {"pin": "QZ4"}, "tags": ["a", "QZ1"]}`, fmt.Sprintf(attribute, "tags", "1")),
		"meta-drift": state("consul_service", `{"name": "db", "node": "n1", "port": 97532, "meta": {"pin": "QZ3"}, "tags": ["a", "QZ2"]}`, fmt.Sprintf(attribute, "meta", `"pin"`)),
		"field-drift": state("consul_service", `{"name": "db", "node": "n1", "port": 97531, "meta": {"pin": "QZ4"}, "tags": ["a", "QZ2"]}`,
			`[{"type": "get_attr", "value": "port"}]`),
		"node-drift": state("consul_node", `{"name": "n1", "address": "QZ5"}`, `[{"type": "get_attr", "value": "address"}]`),
		"config-entry-drift": state("consul_config_entry_service_router", `{"name": "db", "routes": [{"match": [{"http": [{"path_exact": "QZ7"}]}]}]}`,
			fmt.Sprintf(attribute, "routes", "0")),
	} {
		clear(snapshot.Entries)
		if want == "config-entry-drift" {
			catalogtest.PutEntry(t, snapshot,
				`{"Kind": "service-router", "Name": "db", "Routes": [{"Destination": {"Service": "QZ8", "PrefixRewrite": "/"}}]}`)
		}
		result := spectest.Audit(t, parse(t, want, []byte(text)), snapshot)
		report, err := json.Marshal(result)
		if err != nil || result.Findings[0].Rule != want || strings.Contains(string(report), "QZ") || strings.Contains(string(report), ":9753") {
			t.Errorf("%s: %v: %s", want, err, report)
		}
	}
}

func TestUnknownIsNeverDrift(t *testing.T) {
	snapshot := catalogtest.New(&catalog.Instance{Service: "db", ID: "db-7", Port: 1, Tags: []string{"a", "b"}, Meta: map[string]string{"k": "v"}})
	catalogtest.PutEntry(t, snapshot, `{"Kind": "service-defaults", "Name": "db", "Protocol": "http", "Meta": {"k": "v"}}`)
	const unnamed = "unexpected-service db"
	for _, c := range []struct {
		kind, after, unknown string
		unchecked            int
		want                 []string
	}{
		{"consul_service", `{"name": "db", "tags": ["a", null], "meta": {}}`, `{"node": true, "service_id": true, "port": true, "tags": [false, true], "meta": {"k": true}}`, 0, nil},
		{"consul_service", `{"name": "db", "tags": ["x", null]}`, `{"service_id": true, "port": true, "tags": [false, true], "meta": true}`, 0, []string{"tag-drift db tags"}},
		{"consul_service", `{}`, `{"name": true}`, 1, []string{unnamed}},
		{"consul_config_entry", `{"kind": "service-defaults", "name": "db"}`, `{"config_json": true}`, 1, []string{unnamed}},
		{"consul_config_entry_service_defaults", `{"name": "db", "meta": {}}`, `{"id": true, "protocol": true, "meta": {"k": true}}`, 1, []string{unnamed}},
		{"consul_config_entry_service_defaults", `{"name": "db"}`, `{"protocol": true}`, 1, []string{unnamed, "config-entry-drift service-defaults/db Meta.k"}},
	} {
		specs := parse(t, c.after, []byte(plan(c.kind, c.after, c.unknown)))
		if spectest.Expect(t, specs, snapshot, c.want...); len(specs.Unchecked) != c.unchecked {
			t.Errorf("%s: unchecked %v", c.unknown, specs.Unchecked)
		}
	}
}

func TestTypedBlocks(t *testing.T) {
	snapshot := catalogtest.New()
	catalogtest.PutEntry(t, snapshot, `{"Kind": "service-defaults", "Name": "db", "MutualTLSMode": "strict", "UpstreamConfig": {"Overrides": [
		{"Name": "a", "Limits": {"MaxConnections": null, "MaxPendingRequests": 5}, "PassiveHealthCheck": {"BaseEjectionTime": 30000000000}}]}}`)
	spectest.Expect(t, parse(t, "defaults", []byte(state("consul_config_entry_service_defaults", `{"id": "db", "name": "db", "mutual_tls_mode": "strict",
		"upstream_config": [{"defaults": [], "overrides": [{"name": "a", "limits": [{"max_connections": 0, "max_pending_requests": 5}],
		"passive_health_check": [{"base_ejection_time": "30s", "interval": "0s", "enforcing_consecutive_5xx": 0}]}]}]}`, ""))), snapshot)

	catalogtest.PutEntry(t, snapshot, `{"Kind": "service-intentions", "Name": "db", "Sources": [{"Name": "a", "Permissions": [{"HTTP": {"Header": [{"Name": "x", "Exact": "0"}]}}]}]}`)
	spectest.Expect(t, parse(t, "intentions", []byte(state("consul_config_entry_service_intentions", `{"name": "db", "jwt": [],
		"sources": [{"name": "a", "precedence": 9, "type": "", "permissions": [{"http": [{"headers": [{"name": "x", "exact": "0", "invert": false}]}]}]}]}`, ""))), snapshot)
}

func TestWhatAFileIs(t *testing.T) {
	node := state("consul_node", `{"name": "n"}`, "")
	const nothing = "skipped: Terraform state or a plan without"
	spectest.Outcomes(t, terraform.Read, []spectest.Outcome{
		{Path: "state.txt", Text: node, Want: "0 services, 1 nodes"},
		{Path: "MAIN.TF", Text: `resource "consul_node" "n" {}`, Want: "skipped: Terraform configuration, whose values only Terraform can work out; pass the output of `terraform show -json`"},
		{Path: "refresh.json", Text: spectest.Text(t, "testdata/recorded/plan.refresh-only.json"), Want: "skipped: a refresh-only plan"},
		{Path: "log.json", Text: `{"@module": "tofu.ui"}` + "\n{}", Want: "skipped: Terraform's log"},
		{Path: "sealed.tfstate", Text: `{"serial": 1, "lineage": "a", "encrypted_data": "YQ=="}`, Want: "skipped: encrypted"},
		{Path: "old.tfstate", Text: `{"version": 3, "terraform_version": "0.11.0"}`, Want: "skipped: Terraform state in a format other"},
		{Path: "empty.json", Text: `{"format_version": "1.0"}`, Want: nothing},
		{Path: "data.tfstate", Text: strings.Replace(node, "managed", "data", 1), Want: nothing},
		{Path: "mode.tfstate", Text: strings.Replace(node, "managed", "Managed", 1), Want: "line 1: the resource's mode"},
		{Path: "deposed.tfstate", Text: strings.Replace(node, `{"attributes"`, `{"deposed": "a1", "attributes"`, 1), Want: nothing},
		{Path: "destroy.json", Text: plan("consul_node", "null", "{}"), Want: nothing},
		{Path: "failed.json", Text: `{"format_version": "1.2", "terraform_version": "1.9.0", "errored": true}`, Want: "line 1: the plan failed"},
		{Path: "cut.tfstate", Text: node[:len(node)-3], Want: "line 2: invalid JSON"},
		{Path: "entry.tfstate", Text: state("consul_config_entry", `{"kind": "mesh", "name": "mesh", "config_json": "{"}`, ""), Want: "line 2: config_json is not"},
		{Path: "package.json", Text: `{"version": "1.0.0", "description": "lineage"}`, Want: "other"},
	})
}

func FuzzRead(f *testing.F) {
	f.Add(state("consul_config_entry_service_resolver", `{"name": "a", "subsets": [{"name": "v1"}]}`, `[{"value": "subsets"}, {"value": {"value": 0}}]`))
	f.Add(plan("consul_catalog_entry", `{"node": "n", "service": [{"name": "a", "tags": [null]}]}`, `{"service": [{"id": true, "tags": [true]}]}`))
	spectest.Fuzz(f, terraform.Read, recorded(f), recordings[1:3]...)
}
