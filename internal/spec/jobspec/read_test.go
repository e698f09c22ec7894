package jobspec

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/spectest"
)

func TestKindsOfFile(t *testing.T) {
	job := inService("", "")
	const isJob, other, skipped, broken = "job", "other", "skipped", "broken"
	for _, c := range []struct{ want, path, text string }{
		{isJob, "web.job", "# A comment.\n/* Another. */ " + strings.TrimSpace(job)},
		{isJob, "WEB.NOMAD", `job "j" {}`},
		{isJob, "web.tpl", job},
		{isJob, "web.hcl", inGroup("", "task \"t\" {\ntemplate {\ndata = <<E\n{{ key \"a\" }} [[ .b ]]\nE\n}\n}")},
		{isJob, "web.hcl", inService("", `tags = ["rule=Host({{ .Name }})"]`)},
		{isJob, "web", `{"Job": {"ID": "j", "TaskGroups": []}}`},

		{other, "main.tf", "variable \"a\" {}\nresource \"nomad_job\" \"j\" {\njobspec = <<E\n" + job + "E\n}"},
		{other, "terragrunt.hcl", "locals {\njobspec = <<E\n" + job + "E\n}"},
		{other, "README.txt", "# Jobs\nRun this:\n" + job},
		{other, "run.sh", "#!/bin/sh\nnomad run - <<E\n" + job + "E\n"},
		{other, "agent.nomad.hcl", "data_dir = \"/x\"\nclient { enabled = true }"},
		{other, "volume.hcl", "type = \"csi\"\nid = \"v\""},
		{other, "policy.hcl", `namespace "*" { policy = "read" }`},
		{other, "prod.vars.hcl", `job = "web"`},
		{other, "variables.hcl", `variable "job" {}`},
		{other, "consul.hcl", `service { name = "web" }`},
		{other, "ci.hcl", `job "build" { run = "make" }`},
		{other, "ci", "job:\n  script: make"},
		{other, "deployment.json", `{"ID": "d", "JobID": "j", "TaskGroups": {"g": {}}}`},
		{other, "allocation.json", `{"ID": "a", "Job": {"ID": "j", "TaskGroups": []}}`},
		{other, "targets.json", `{"job": {"Name": 1}}`},
		{other, "empty.nomad", ""},

		{skipped, "levant.nomad", inGroup("", "count = [[ .count ]]")},
		{isJob, "levant.nomad", inGroup("", `service { name = "[[ .name ]]" }`)},
		{isJob, "levant.nomad", inService("", `tags = ["v=[[ consulKey "v" ]]"]`)},
		{skipped, "pack.nomad.tpl", "job [[ template \"job_name\" . ]] {\n}"},
		{skipped, "pack.hcl", "[[- define \"x\" -]]\n" + job},
		{isJob, "web.nomad.j2", inGroup("", `task "t" { driver = "{{ driver }}" }`)},
		{skipped, "jinja.hcl", inGroup("", "{% if a %}\ncount = 1\n{% endif %}")},
		{skipped, "jinja.hcl", inService("", `tags = ["{% if a %}b{% endif %}"]`)},
		{skipped, "jinja.hcl", inService("", `tags = ["{{ tags | join('", "') }}"]`)},
		{skipped, "web.nomad.j2", inGroup("", "# {% if a %}\nservice {}\n# {% endif %}")},
		{skipped, "web.nomad.tpl", inGroup("", "count = __COUNT__\nservice {}")},
		{isJob, "web.tftpl", inGroup("", `service { name = "web-${env}" }`)},
		{skipped, "terraform.hcl", `job "${name}" {` + "\n}"},
		{skipped, "terraform.hcl", inGroup("", "count = ${count}")},
		{skipped, "terraform.hcl", inGroup("", "%{ for s in services }\nservice {}\n%{ endfor }")},
		{skipped, "levant.json", `{"Job": {"ID": "j", "TaskGroups": [{"Count": [[ .count ]]}]}}`},

		{broken, "web.hcl", strings.TrimSuffix(job, "}\n")},
		{broken, "web.hcl", job + "}"},
		{broken, "web.hcl", inGroup("", "task \"t\" {\ntemplate {\ndata = << EOT\n{{ $x := 1 }}\nEOT\n}\n}")},
		{broken, "web.hcl", inGroup("", "task \"t\" {\ntemplate {\ndata = <EOT\n{{ range $a := ls \"a\" }}{{ end }}\nEOT\n}\n}")},
		{broken, "web.hcl", inService("", "port =")},
		{broken, "web.hcl", inService("", `tags = ["${NOMAD_DC}" "b"]`)},
		{broken, "web.hcl", inGroup("", "count = = 1\ntemplate {\ndata = <<E\n{{ key \"a\" }}\nE\n}")},
		{broken, "web.hcl", inGroup("", "count = \"many\"\nservice {}")},
		{broken, "web.json", `{"Job": {"ID": "j",`},
		{broken, "web.json", `{"ID": "j", "TaskGroups": [{"Count": "2"}]}`},
		{broken, "web.json", `{"TaskGroups": []}`},
	} {
		_, err := Read(&spec.File{Path: c.path, Text: []byte(c.text)})
		got := isJob
		if errors.Is(err, spec.ErrOtherKind) {
			got = other
		} else if _, ok := errors.AsType[*spec.Skipped](err); ok {
			got = skipped
		} else if fault, ok := errors.AsType[*spec.Error](err); ok && fault.Line > 0 {
			got = broken
		}
		if got != c.want {
			t.Errorf("%s is %s (%v), want %s:\n%s", c.path, got, err, c.want, c.text)
		}
	}
}

func TestHCL1(t *testing.T) {
	set := mustRead(t, jobFile(`job "old" {
	  meta { "cost-centre" = "cc1" }
	  task "t" {
	    driver = "docker"
	    config { image = "x", port_map { http = 80 } }
	    template { data = "${HOME:-/root}" }
	    resources { network { port "http" { static = "8080" } } }
	    service {
	      port = "http", tags = ["${NOMAD_META_cost_centre}", 1, "${lower("A")}",]
	      meta { "a-b" = true }
	    }
	  }
	}`))
	s := set.Services[0]
	got := fmt.Sprintln(s.Name, spectest.ShowTags(s.Tags), s.Meta.Values, *s.Port, s.Source.Line, s.Lines["meta.a-b"])
	if want := "old-t-t cc1 | 1 | <text> map[a-b:true] 8080 8 10\n"; got != want {
		t.Errorf("got %s", got)
	}
}

func TestCounts(t *testing.T) {
	const many = spec.Unbounded
	for _, c := range []struct {
		job, group string
		min, max   int
	}{
		{"", "", 1, 1},
		{"", "count = 0\nupdate { canary = 1 }", 0, 0},
		{"update { canary = 2 }", "count = 3", 3, 5},
		{"update { canary = 2 }", "count = 3\nupdate { canary = 0 }", 3, 3},
		{"update { canary = var.unset }", "count = 3", 3, many},
		{"", "count = 3\nscaling {\nmin = 2\nmax = 9\n}", 2, 9},
		{"", "count = 3\nscaling { max = 9 }", 3, 9},
		{"", "count = var.unset", 0, many},
		{`type = "system"`, "", 1, many},
		{`type = "batch"`, "", 0, many},
		{`type = var.unset`, "", 0, many},
		{"parameterized {}", "", 0, many},
		{"multiregion {}", "count = 4", 1, many},
		{"", `consul { cluster = "other" }`, 0, many},
	} {
		text := fmt.Sprintf("variable \"unset\" {}\njob \"j\" {\n%s\ngroup \"g\" {\n%s\nservice {}\n}\n}", c.job, c.group)
		if got := mustRead(t, jobFile(text)).Services[0].Count; got != (spec.Range{Min: c.min, Max: c.max}) {
			t.Errorf("%s / %s: got %v", c.job, c.group, got)
		}
	}
}

func TestServices(t *testing.T) {
	port := func(s *spec.Service) string {
		if s.Port == nil {
			return "unchecked"
		}
		return fmt.Sprint(*s.Port)
	}
	id := func(s *spec.Service) string { return spectest.Show(*s.ID) + " " + *s.Kind }
	tags := func(s *spec.Service) string { return spectest.ShowTags(s.Tags) }
	least := func(s *spec.Service) string { return fmt.Sprint(s.Count.Min) }
	const network = "network {\nport \"http\" {\nstatic = 80\nto = 8080\n}\nport \"any\" {}\n}\n"
	docker := func(config string) string {
		return network + "task \"t\" {\ndriver = \"docker\"\nconfig {" + config + "}\nservice { port = \"http\" }\n}"
	}
	sidecar := func(service, body string) string {
		return "service {\n" + service + "\nconnect {\nsidecar_service {\n" + body + "\n}\n}\n}"
	}
	for _, c := range []struct {
		group string
		// field is read from the last service.
		field func(*spec.Service) string
		want  string
	}{
		{network + `service { port = "http" }`, port, "80"},
		{network + `service { port = "any" }`, port, "unchecked"},
		{network + "service {\nport = \"http\"\naddress_mode = \"alloc\"\n}", port, "8080"},
		{network + "service {\nport = \"http\"\naddress_mode = var.unset\n}", port, "unchecked"},
		{network + `service { port = 9000 }`, port, "9000"},
		{docker(""), port, "80"},
		{docker(`network_mode = "macvlan"`), port, "unchecked"},
		{network + sidecar("", `port = "http"`), port, "80"},

		{"service {\nconnect {\ngateway {\nterminating {}\n}\n}\n}", id, "_nomad-task-<alloc>-group-g-j-g-connect-terminating-j-g terminating-gateway"},
		{"service {\nport = 80\nconnect {\ngateway {\ningress {}\n}\n}\n}", id, "_nomad-task-<alloc>-group-g-j-g-80 ingress-gateway"},
		{"service {\nport = \"wan\"\nconnect {\ngateway {\nmesh {}\n}\n}\n}", id, "_nomad-task-<alloc>-group-g-j-g-wan mesh-gateway"},
		{sidecar(`name = "${JOB}-${meta.zone}"`, ""), id, "_nomad-task-<alloc>-group-g-j-<meta.zone>--sidecar-proxy connect-proxy"},

		{sidecar(`tags = ["${NOMAD_GROUP_NAME}"]`, ""), tags, "g"},
		{sidecar("enable_tag_override = true", ""), tags, "unchecked"},
		{"service { enable_tag_override = var.unset }", tags, "unchecked"},
		{"service { name = var.unset }", tags, "unchecked"},
		{"task \"t\" {\nenv { A = \"${NOMAD_TASK_NAME}\" }\nservice { tags = [\"${A}\", \"${B}\"] }\n}", tags, "t | <B>"},
		{"task \"t\" {\nenv { A = 1 }\ntemplate { env = true }\nservice { tags = [\"${A}\"] }\n}", tags, "<A>"},
		{"meta {\na = 1\nA = 2\n}\nservice { tags = [\"${NOMAD_META_a}\", \"${NOMAD_META_A}\"] }", tags, "1 | <NOMAD_META_A>"},
		{"meta { a = 1 }\ntask \"t\" {\nmeta = var.unset\nservice { tags = [\"${NOMAD_META_a}\"] }\n}", tags, "<NOMAD_META_a>"},
		{"update { canary = 1 }\n" + sidecar(`canary_tags = ["c"]`, ""), func(s *spec.Service) string { return spectest.ShowTags(s.Canary.Tags) }, "c"},
		{sidecar("", "proxy {\ndynamic \"upstreams\" {\nfor_each = var.unset\ncontent {}\n}\n}"), func(s *spec.Service) string { return fmt.Sprint(s.Proxy.OpenUpstreams) }, "true"},
		{"service {\nweights {\npassing = -3\nwarning = 0\n}\n}", func(s *spec.Service) string { return fmt.Sprint(*s.Weights) }, "{1 1}"},
		{"service {\nname = \"${JOB}\"\ncheck {}\n}", func(s *spec.Service) string { return spectest.Show(*s.Checks[0].Name) }, `service: "j" check`},

		{"dynamic \"service\" {\nfor_each = var.unset\ncontent { name = \"s\" }\n}", least, "0"},
		{"dynamic \"service\" {\nfor_each = [1]\niterator = i\ncontent { name = i.value }\n}", least, "1"},
		{"service { provider = var.unset }", least, "0"},
		{"task \"t\" {\nlifecycle { hook = \"poststart\" }\nservice {}\n}", least, "0"},
		{"task \"t\" {\nlifecycle {\nhook = \"prestart\"\nsidecar = true\n}\nservice {}\n}", least, "1"},
	} {
		services := mustRead(t, jobFile(inGroup(`variable "unset" {}`, c.group))).Services
		if got := c.field(services[len(services)-1]); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.group, got, c.want)
		}
	}
}

func TestLines(t *testing.T) {
	want := map[string]int{"count": 3, "tags": 5, "port": 6, "meta.Team": 8}
	for _, text := range []string{
		"job \"j\" {\ngroup \"g\" {\ncount = 1\nservice {\ntags = []\nport = 1\nmeta {\nTeam = 1\n}\n}\n}\n}",
		"{\"Job\": {\"ID\": \"j\",\n\"TaskGroups\": [{\n\"Count\": 1, \"Services\": [\n{\n\"Tags\": [],\n\"PortLabel\": \"1\",\n\"Meta\": {\n\"Team\": \"1\"}}]}]}}",
	} {
		if s := mustRead(t, jobFile(text)).Services[0]; s.Source.Line != 4 || s.Job.Source.Line != 1 || !maps.Equal(s.Lines, want) {
			t.Errorf("job at %d, service at %d, fields at %v:\n%s", s.Job.Source.Line, s.Source.Line, s.Lines, text)
		}
	}
}

func TestWhatATemplateMakesKnownIsCompared(t *testing.T) {
	marks := map[string]string{
		"a.nomad": "{{ domain }}", "b.nomad": "[[ .domain ]]", "c.nomad": "${domain}", "d.nomad.j2": `{{ hosts["web"] | default("a") }}`,
		"e.nomad.tpl": "@DOMAIN@", "f.nomad.erb": "<%= domain %>", "g.nomad.tpl": `[[ var "domain" . ]]`,
	}
	for path, mark := range marks {
		set := mustRead(t, &spec.File{Path: path, Named: true, Text: []byte(inService("", "tags = [\"host="+mark+".com\", \"v1\"]"))})
		for tags, want := range map[string][]string{"host=a.com v1": nil, "host=a.org v1": {"tag-drift s tags"}, "host=a.com v2": {"tag-drift s tags"}} {
			snapshot := catalogtest.New(&catalog.Instance{Service: "s", ID: catalog.NomadTaskPrefix + catalogtest.AllocationID(1) + "-group-g-s-", Tags: strings.Fields(tags)})
			spectest.WantVerdicts(t, spectest.Verdicts(set, snapshot, finding.Info), want...)
		}
	}
}
