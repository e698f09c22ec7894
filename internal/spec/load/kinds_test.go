package load_test

import (
	"fmt"
	"maps"
	"runtime"
	"strings"
	"testing"

	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/filekind"
	"consul-auditor/internal/spec/load"
	"consul-auditor/internal/testkit/testenv"
)

const (
	webSpec       = "services:\n  - name: web\n"
	webDefinition = "service {\n  name = \"web\"\n}\n"
	webJob        = "job \"web\" {\n  group \"g\" {\n    service {}\n  }\n}\n"
	crdHead       = "apiVersion: consul.hashicorp.com/v1alpha1\n"
	webDefaults   = crdHead + "kind: ServiceDefaults\nmetadata: {name: web}\n"
)

func state(kind, attributes string) string {
	return fmt.Sprintf(`{"version": 4, "terraform_version": "1.9.0",
		"resources": [{"mode": "managed", "type": %q, "instances": [{"attributes": %s}]}]}`, kind, attributes)
}

// inFolder loads some files from beside one good spec.
func inFolder(t *testing.T, files map[string]string) *spec.Set {
	t.Chdir(t.TempDir())
	files = maps.Clone(files)
	files["good.yaml"] = "services: []"
	write(t, files)
	return load.Load([]load.Path{{Path: "."}}, nil)
}

// verdict says what became of the one other file in such a folder.
func verdict(set *spec.Set) string {
	expectations := len(set.Services) + len(set.Nodes) + len(set.Entries)
	switch {
	case len(set.Errors) > 0:
		return fmt.Sprintf("error %d: %s", set.Errors[0].Line, set.Errors[0].Message)
	case len(set.Unchecked) > 0:
		return fmt.Sprintf("%d read, unchecked: %s", expectations, set.Unchecked[0].Why)
	case len(set.Skipped) > 0:
		return fmt.Sprintf("skipped, deliberate %t", set.Skipped[0].Deliberate)
	}
	return fmt.Sprintf("%d read.", expectations)
}

func TestNoSpecIsSkippedInSilence(t *testing.T) {
	const unchecked, copied, other = "0 read, unchecked: ", "skipped, deliberate true", "skipped, deliberate false"
	conflict := func(text string) string { return "<<<<<<< HEAD\n" + text + "=======\n" + text + ">>>>>>> topic\n" }
	for _, c := range []struct{ name, text, want string }{
		{"limit.hcl", "Kind = \"rate-limit\"\nName = \"global\"", "1 read."},
		{"later.json", `{"Kind": "grpc-firewall", "Name": "a"}`, unchecked + `a config entry of the kind "grpc-firewall"`},
		{"limit.tfstate", state("consul_config_entry", `{"kind": "grpc-firewall", "name": "a"}`), unchecked + "a config entry of the kind"},
		{"v2.tfstate", state("consul_config_entry_v2_exported_services", `{}`), unchecked + "a resource of the type"},
		{"limit.yaml", crdHead + "kind: RateLimit", "1 read."},
		{"later.yaml", crdHead + "kind: Firewall", unchecked + `a consul-k8s resource of the kind "Firewall"`},
		{"port.json.tpl", `{"service": {"name": "books", "port": __PORT__}}`, unchecked + "a template"},
		{"id.json.tpl", `{"service": {"name": "books", "id": "books-@HOST@"}}`, "1 read, unchecked: what is left to fill in"},
		{"server.hcl.j2", "{% if server %}\nconfig_entries {\n bootstrap { kind = \"mesh\" }\n}\n{% endif %}", unchecked + "a template"},
		{"server.json.j2", `{"datacenter": {{ dc }}, "config_entries": {"bootstrap": []}}`, unchecked + "a template"},
		{"vars.yml", "ntp: on\nconsul_services:\n  - name: web", unchecked + "Ansible variables"},
		{"task.yml", "- name: Register\n  community.general.consul:\n    service_name: web", unchecked + "an Ansible task"},
		{"compose.yaml", "services:\n  web:\n    image: web\n    labels:\n      - SERVICE_80_NAME=web", unchecked + "Compose labels"},
		{"app.yaml", "apiVersion: v1\nkind: Pod\nmetadata:\n  annotations:\n    consul.hashicorp.com/connect-inject: \"true\"", unchecked + "a workload"},
		{"both.yaml", webDefaults + "---\napiVersion: v1\nkind: Pod\nmetadata: {annotations: {consul.hashicorp.com/connect-service: web}}", "1 read, unchecked: a workload"},
		{"job.tf", `resource "nomad_job" "a" {}`, unchecked + "Terraform configuration"},
		{"job.tfstate", state("nomad_job", fmt.Sprintf(`{"jobspec": %q}`, webJob)), "1 read."},
		{"odd.tfstate", state("nomad_job", `{"jobspec": "job \"a\" {"}`), unchecked + "a nomad_job"},
		{"sealed.tfstate", `{"serial": 1, "lineage": "a", "encrypted_data": "YQ=="}`, unchecked + "encrypted"},
		{"plan.json", `{"format_version": "2.0", "terraform_version": "3.0.0"}`, unchecked + "Terraform's JSON in a format newer"},
		{"tfplan", "PK\x03\x04" + strings.Repeat("\x00", 26) + "tfplan", unchecked + "a saved Terraform plan"},
		{"main.tf", `resource "consul_service" "a" {}`, unchecked + "Terraform configuration"},
		{"web.nomad.tpl", "job [[ .name ]] {\n}", unchecked + "a Nomad job template"},
		{"job.json", `{"job": {"web": {"group": {"g": {"task": {}}}}}}`, unchecked + "a Nomad job in HCL's JSON syntax"},
		{"web.hcl.j2", `service { name = "{{ name }}" }`, unchecked + "a template"},
		{"web.yaml.j2", "{% if on %}\n" + webSpec + "{% endif %}", unchecked + "a template"},
		{"quoted.yaml", "services:\n  - name: \"{{ name }}\"", unchecked + "a template"},
		{"chart.yaml", crdHead + "kind: Mesh\nmetadata:\n  name: {{ .Values.name }}", unchecked + "a template"},
		{"versioned.yaml", "version: 1\n" + webSpec + "    count: 2", unchecked + "a list of services among keys"},
		{"agent.json", `{"Name": "web", "Port": 80}`, unchecked + "a request to an agent's service API"},
		{"ai.hcl", "service {\n name = \"web\"\n ai { role = \"x\" }\n}", `1 read, unchecked: the unknown key "ai"`},
		{"newer.hcl", "Kind = \"mesh\"\nQuantumTunnels = true", `1 read, unchecked: the unknown key "QuantumTunnels"`},

		{"register.json", `{"Node": "n", "Address": "10.0.0.1", "Service": {"Service": "db"}}`, "2 read."},
		{"intention.tfstate", state("consul_intention", `{"source_name": "a", "destination_name": "b", "action": "allow"}`), "1 read."},

		{"heredoc.nomad", "job \"j\" {\n template {\n  data = << EOT\n{{ $x := 1 }}\nEOT\n }\n}", "error 3: Invalid expression"},
		{"conflict.yaml", conflict(webSpec), "error 1: a merge conflict"},
		{"conflict.hcl", conflict(webDefinition), "error 1: a merge conflict"},
		{"conflict.nomad", "# Web\n" + conflict(webJob), "error 2: a merge conflict"},
		{"conflict.tfstate", conflict(state("consul_node", `{"name": "n"}`) + "\n"), "error 1: a merge conflict"},
		{"bare.yaml", webSpec + "    tags: [zone=${any}]", "error "},
		{"nul.hcl", webDefinition + "\x00", "error 4: this is not UTF-8"},
		{"cut.json", `{"services": [{"count": 2, "name": "web"`, "error 1: "},
		{"cut-register.json", `{"Node": "n", "Service": {"Service": "db"`, "error 1: invalid JSON"},
		{"slip.hcl", "Kind = \"service-routr\"\nName = \"a\"", `error 1: "service-routr" is no kind of config entry; the nearest is "service-router"`},
		{"slip.yaml", webDefaults + "spec:\n  protokol: http", `error 5: service-defaults has no key "protokol" here; the nearest is "Protocol"`},
		{"upstream.json", `{"service": {"name": "a", "proxy": {"upstreams": [{"datacentre": "b"}]}}}`, `error 1: an upstream has no key "datacentre"`},

		{"services.yaml.example", webSpec, copied},
		{"old.yaml.disabled", webSpec, copied},
		{"web.nomad.bak", webJob, copied},
		{"web.sample.hcl", webDefinition, copied},
		{"terraform.tfstate.backup", state("consul_node", `{"name": "n"}`), copied},
		{"pod.yaml", "apiVersion: v1\nkind: Pod", copied},
		{"keys.tfstate", state("consul_keys", `{}`), copied},
		{"aws.tf", `resource "aws_instance" "a" {}`, other},
		{"conflict.txt", conflict("prose\n"), other},
		{"deregister.json", `{"Node": "n", "ServiceID": "db"}`, other},
		{"nodes.json", `[{"Node": "n", "Address": "10.0.0.1", "CreateIndex": 3}]`, other},
		{"package.json", `{"name": "web", "port": 80}`, other},
		{"event.json", `{"kind": "page-view", "name": "home"}`, other},
	} {
		if got := verdict(inFolder(t, map[string]string{c.name: c.text})); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestWhatIsNotComparedIsOneLine(t *testing.T) {
	files := map[string]string{
		"a.tfstate": `{"lineage": "a", "encrypted_data": "YQ=="}`, "b.hcl": `Kind = "service-firewall"`,
		"main.tf": `resource "consul_node" "n" {}`, "main.tfstate": state("consul_node", `{"name": "n"}`),
	}
	for n := range 20 {
		files[fmt.Sprintf("t%02d.hcl.tpl", n)] = `service { name = "${name}" }`
	}
	set := inFolder(t, files)
	testenv.Same(t, len(set.Unchecked), 1)
	testenv.Contains(t, set.Unchecked[0].What, "22 spec files (a.tfstate, b.hcl, t00.hcl.tpl and 19 more)")
	testenv.Contains(t, set.Unchecked[0].Why, "encrypted", "service-firewall", "a template")
}

func TestASampleIsReadWhenNamed(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, map[string]string{"services.yaml.example": webSpec})
	testenv.Same(t, summary(load.Load([]load.Path{{Path: "services.yaml.example"}}, nil)), []string{"services.yaml.example:2 web"})
}

func TestKustomizeFolders(t *testing.T) {
	const (
		base  = webDefaults + "spec: {protocol: http}\n---\n" + crdHead + "kind: ServiceResolver\nmetadata: {name: web}\n"
		patch = webDefaults + "spec: {protocol: grpc}\n"
	)
	both, resolver := []string{"service-defaults", "service-resolver"}, []string{"service-resolver"}
	for overlay, want := range map[string][]string{
		"":                                           both,
		"patches: [{path: pod.yaml}]":                both,
		"namespace: shop":                            both,
		"patches: [{target: {kind: Service}}]":       both,
		"patches: [{path: patch.yaml}]":              resolver,
		"patchesStrategicMerge: [patch.yaml]":        resolver,
		"components: [../component]":                 resolver,
		fmt.Sprintf("patches: [{patch: %q}]", patch): resolver,
		"patchesJson6902: [{target: {group: consul.hashicorp.com, kind: ServiceDefaults, name: web}}]": resolver,
		"patches: [{target: {kind: Service.*}}]":                                                       nil,
		"namePrefix: prod-":                                                                            nil,
	} {
		files := map[string]string{
			"base/kustomization.yaml": "resources: [web.yaml, ../prod]", "base/web.yaml": base,
			"prod/kustomization.yaml": "resources: [../base]\n" + overlay, "prod/pod.yaml": "apiVersion: v1\nkind: Pod\nmetadata: {name: web}",
			"component/kustomization.yaml": "patches: [{path: patch.yaml}]", "component/patch.yaml": patch,
		}
		if strings.Contains(overlay, "patch.yaml") {
			files["prod/patch.yaml"] = patch
		}
		set := inFolder(t, files)
		var got []string
		for _, e := range set.Entries {
			got = append(got, e.Kind)
		}
		if fmt.Sprint(got) != fmt.Sprint(want) || len(set.Errors) > 0 || !strings.Contains(fmt.Sprint(set.Unchecked), "Kustomize") {
			t.Errorf("%s: compared %v, want %v; errors %v, unchecked %v", overlay, got, want, set.Errors, set.Unchecked)
		}
	}
}

func TestALargeSpecIsFoundWhereverItsMarkIs(t *testing.T) {
	padding := strings.Repeat("x", 3*filekind.HeadSize)
	for name, text := range map[string]string{
		"spec.yaml":     webSpec + "# " + padding,
		"manifest.yaml": "apiVersion: v1\nkind: ConfigMap\ndata: {a: " + padding + "}\n---\n" + webDefaults,
		"sorted.json":   `{"outputs": {"a": "` + padding + `"}, ` + state("consul_node", `{"name": "n"}`)[1:],
		"web.hcl":       "variable \"a\" {\n default = \"" + padding + "\"\n}\n" + webJob,
		"cut.hcl":       "service {\n name = \"web\"\n tags = [\"${A}" + padding + "\"]\n}",
		"service.json":  `{"service": {"name": "web", "tags": ["` + padding + `"]}}`,
	} {
		if got := verdict(inFolder(t, map[string]string{name: text})); got != "1 read." {
			t.Errorf("%s: %s", name, got)
		}
	}
}

// What is allocated in all bounds the peak, and unlike the peak it does not depend on when the collector runs.
func TestLargeFilesCostLittle(t *testing.T) {
	const megabyte = 1 << 20
	fill := func(line string, size int) string { return strings.Repeat(line, size/len(line)) }
	for _, c := range []struct {
		name, text, want string
		megabytes        uint64
	}{
		{"data.json", "[" + fill(`{"service": "web", "kind": "event"},`, 32*megabyte) + "{}]", "skipped", 16},
		{"alias.yaml", "services:\n  - name: &a \"" + fill("${a}", 100<<10) + "\"\n" + fill("  - name: *a\n", 25<<10), "error 5: aliases add", 16},
		{"spec.yaml", "services:\n" + fill("  - name: web\n", 10*megabyte), "error 1: is over the limit of 500,000", 48},
		{"job.nomad", "job \"j\" {\n a = [" + fill("1,", 3*megabyte) + "]\n}", "error 1: is over the limit of 200,000", 128},
		{"job.json", `{"ID": "j", "TaskGroups": [` + fill("{},", 3*megabyte) + "{}]}", "error 1: is over the limit of 200,000", 32},
		{"web.hcl", "service {\n tags = [" + fill("1,", 3*megabyte) + "]\n}", "error 1: is over the limit of 400,000", 32},
		{"list.yaml", webDefaults + "---\na: [" + fill("1,", 3*megabyte) + "]", "error 4: invalid YAML: the document is over the limit", 32},
		{"dense.tfstate", state("consul_service", "["+fill("1,", 3*megabyte)+"1]"), "error 2: is over the limit of 500,000 values", 100},
	} {
		t.Chdir(t.TempDir())
		write(t, map[string]string{"good.yaml": "services: []", c.name: c.text})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got := verdict(load.Load([]load.Path{{Path: "."}}, nil))
		runtime.ReadMemStats(&after)
		if used := (after.TotalAlloc - before.TotalAlloc) / megabyte; !strings.HasPrefix(got, c.want) || used > c.megabytes {
			t.Errorf("%s took %d MiB of %d, and gave %q", c.name, used, c.megabytes, got)
		}
	}
}

func TestOtherProvidersResourcesDoNotCountTowardsTheLimit(t *testing.T) {
	other := `{"mode": "managed", "type": "aws_thing", "instances": [` + strings.Repeat("1,", 999) + `1]},`
	text := strings.Replace(state("consul_node", `{"name": "n"}`), `"resources": [`, `"resources": [`+strings.Repeat(other, 600), 1)
	testenv.Same(t, verdict(inFolder(t, map[string]string{"large.tfstate": text})), "1 read.")
}
