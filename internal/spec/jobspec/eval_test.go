package jobspec

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/spectest"
)

const declarations = `
variable "unset" {}
variable "list" { type = list(string) }
variable "env" { default = "dev" }
variable "set" {
  type    = set(string)
  default = ["z", "a"]
}
variables { ports = [{ name = "http" }, { name = "grpc" }] }
locals {
  late   = "${local.early}-late"
  early  = upper(var.env)
  half   = "x-${var.unset}"
  more   = concat(["a"], var.list)
  broken = 1 + "one"
  loop   = local.loop
}`

// knownTags are expressions whose value is known. A test with real Nomad checks each.
var knownTags = map[string]string{
	`[local.late, 1, true, 1.50]`: "DEV-late | 1 | true | 1.5",
	`var.set`:                     "a | z",
	`var.ports[*].name`:           "http | grpc",
	`var.ports.*.name`:            "http | grpc",
	`[var.ports[1 - 1].name, var["env"], var.ports.1.name]`:      "http | dev | grpc",
	`[for k, v in { b = 1, a = 2 } : "${k}=${v}" if v > 0]`:      "a=2 | b=1",
	`{ for p in ["ab", "ac"] : substr(p, 0, 1) => p... }["a"]`:   "ab | ac",
	`["%{for p in var.ports}${p.name},%{endfor}"]`:               "http,grpc,",
	`["%{if var.env == "dev"}d%{else}p%{endif}"]`:                "d",
	`[try(var.ports[9].name, "none"), can(var.ports[0])]`:        "none | true",
	`[max([1, 3]...), -(2 * 3), !false, 1 < 2 && 2 < 1]`:         "3 | -6 | true | false",
	`formatlist("%s=%02d", ["a", "b"], 7)`:                       "a=07 | b=07",
	`[regex_replace("a1", "[0-9]", "x"), title("a b")]`:          "ax | A B",
	`[sha1("a"), base64decode(base64encode("b")), strrev("ab")]`: "86f7e437faa5a7fce15d1ddcb9eaeaea377667b8 | b | ba",
	`[urlencode("a b/"), jsondecode(jsonencode({ k = "v" })).k]`: "a+b%2F | v",
	`[lookup(merge({ a = "1" }, { a = "2" }), "a", "none")]`:     "2",
	`distinct(compact(flatten([["a", ""], ["a", "b"]])))`:        "a | b",
	`[NOMAD_DC == "dc1" ? "yes" : "no"]`:                         "no",
	`["${meta["a-b"]}", "$${1}", "${JOB}"]`:                      `${meta["a-b"]} | ${1} | ${JOB}`,
	`["${ NOMAD_DC }"]`:                                          "${ NOMAD_DC }",
	`null`:                                                       "",
}

func TestExpressions(t *testing.T) {
	partlyKnown := map[string]string{
		`["v=${var.unset}", local.half]`:                 "v=<var.unset> | x-<var.unset>",
		`[format("%s-%s", "a", var.unset)]`:              "a-<var.unset>",
		`[format("%5s", local.half), upper(local.half)]`: "<unknown> | <unknown>",
		`[join(",", ["a", local.half])]`:                 "a,x-<var.unset>",
		`[local.half == "x-1" ? "a" : "b", "c"]`:         "<unknown> | c",
		`[lookup({ k = "v" }, local.half, "no")]`:        "<unknown>",
		`[try("a${var.unset.k}", "b")]`:                  "<unknown>",
		`["u=${uuidv4()}", "${nosuch(1)}!"]`:             "u=<uuidv4()> | <nosuch()>!",
		`concat(local.more, ["z"])`:                      "a | z | ...",
		`[length(local.more)]`:                           "<unknown>",
		`sort([local.half, "a"])`:                        "...",
		`[for t in ["a", "b"] : t if t != var.unset]`:    "...",
		`var.list`: "...",
		`[NOMAD_DC, "${attr.unique.network.ip-address}"]`:  "<NOMAD_DC> | <attr.unique.network.ip-address>",
		`["${attr.a.0.b}", "$${NOMAD_GROUP_NAME}"]`:        "<attr.a.0.b> | g",
		`[var.env == "dev" ? "ok" : local.broken]`:         "ok",
		`["${NOMAD_JOB_NAME}.${NOMAD_NAMESPACE}.example"]`: "j.<NOMAD_NAMESPACE>.example",
	}
	for _, table := range []map[string]string{knownTags, partlyKnown} {
		for expr, want := range table {
			set, err := Read(jobFile(inService(declarations, "tags = "+expr)))
			if err != nil {
				t.Errorf("%s: %v", expr, err)
			} else if got := spectest.ShowTags(set.Services[0].Tags); got != want {
				t.Errorf("%s:\n got %s\nwant %s", expr, got, want)
			}
		}
	}
}

func wantError(t *testing.T, file *spec.File, line int, message string) {
	t.Helper()
	_, err := Read(file)
	if fault, ok := errors.AsType[*spec.Error](err); !ok || line > 0 && fault.Line != line || !strings.Contains(fault.Message, message) {
		t.Errorf("got %v, want an error at line %d with %q", err, line, message)
	}
}

func TestFaultsNameTheirLine(t *testing.T) {
	use := strings.Count(declarations, "\n") + 6
	for expr, want := range map[string]struct {
		line    int
		message string
	}{
		`[var.nosuch]`:   {use, "var.nosuch is not declared"},
		`[local.broken]`: {15, "Invalid operand"},
		`[local.loop]`:   {16, "depends on itself"},
		`"a"`:            {use, "must be a list"},
		`[["a"]]`:        {use, "must be text"},
		`[upper([])]`:    {use, "upper() cannot take"},
		`["a" "b"]`:      {use, "Missing item separator"},
	} {
		wantError(t, jobFile(inService(declarations, "tags = "+expr)), want.line, want.message)
	}
}

func TestAFaultElsewhereDoesNotMatter(t *testing.T) {
	set := mustRead(t, jobFile(inGroup(declarations, `
		meta { owner = local.broken }
		task "t" {
		  config { image = var.nosuch }
		  env { A = file("/etc/passwd") }
		  dynamic "template" {
		    for_each = local.broken
		    content {}
		  }
		  service { tags = ["o=${NOMAD_META_owner}"] }
		}`)))
	if got := spectest.ShowTags(set.Services[0].Tags); got != "o=<local.broken>" {
		t.Errorf("got %s", got)
	}
}

func write(t testing.TB, path, text string) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestVariablePrecedence(t *testing.T) {
	dir := t.TempDir()
	top := "variable \"list\" { type = list(string) }\n"
	for _, name := range strings.Split("abcde", "") {
		top += fmt.Sprintf("variable %q { default = \"default\" }\n", name)
	}
	file := jobFile(inService(top, "tags = concat([var.a, var.b, var.c, var.d, var.e], var.list)"))
	file.Options = spec.Options{
		Vars:    map[string]string{"a": "flag", "list": `["x", "y"]`, "ofAnotherJob": "1"},
		EnvVars: map[string]string{"a": "env", "b": "env", "c": "env", "d": "env"},
		VarFiles: []string{
			write(t, dir+"/1.hcl", "\ufeffa = \"first\"\r\nb = \"first\"\r\nc = \"first\"\r\n"),
			write(t, dir+"/2.json", `{"b": "second"}`),
		},
	}
	if got, want := spectest.ShowTags(mustRead(t, file).Services[0].Tags), "flag | second | first | env | default | x | y"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	write(t, dir+"/2.json", `{"b": "edited"}`)
	if got := spectest.ShowTags(mustRead(t, file).Services[0].Tags); !strings.Contains(got, "edited") {
		t.Errorf("after an edit, got %s", got)
	}
	write(t, dir+"/1.hcl", "a = 1\nb = \n")
	wantError(t, file, 2, "Invalid expression")
	file.VarFiles = []string{dir + "/absent.hcl"}
	wantError(t, file, 0, "read variable file")
}

func TestFileStaysInsideTheRoot(t *testing.T) {
	dir := t.TempDir()
	outside := write(t, dir+"/outside.txt", "outside")
	write(t, dir+"/repo/top.txt", "top")
	write(t, dir+"/repo/jobs/near.txt", "near")
	if err := os.Symlink(outside, dir+"/repo/jobs/link.txt"); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{
		"near.txt": "near", "../top.txt": "top", "top.txt": "top", dir + "/repo/top.txt": "top",
		"../../outside.txt": "", "../outside.txt": "", outside: "", "link.txt": "", "absent.txt": "", ".": "",
	} {
		file := jobFile(inService("", fmt.Sprintf(`tags = ["=${file(%q)}"]`, path)))
		file.Path, file.Root = dir+"/repo/jobs/job.hcl", dir+"/repo"
		set, unchecked := mustRead(t, file), 0
		if want == "" {
			want, unchecked = "<file()>", 1
		}
		if got := spectest.ShowTags(set.Services[0].Tags); got != "="+want || len(set.Unchecked) != unchecked {
			t.Errorf("%s: got %s and unchecked %v", path, got, set.Unchecked)
		}
	}
}

func TestWhatConsulHoldsInPlaceOfASecretIsMasked(t *testing.T) {
	file := jobFile(inService(`
		variable "db_password" { default = "hunter2!" }
		variable "api_token" { default = "k9" }`, `
		tags = ["db=app/${var.db_password}", "t=${var.api_token}", "rack=k9b"]
		meta { dsn = "app/${var.db_password}" }`))
	set := mustRead(t, file)
	m, name := secret.New(secret.NewKey(), set.Secrets, set.SecretFields), set.Services[0].Name.String()
	tags := m.List(name, "tags", []string{"db=app/hunter1!", "t=k9", "t=k8", "rack=k9b"})
	for at, start := range []string{"db=<masked:", "t=<masked:", "t=<masked:", "rack=k9b"} {
		if !strings.HasPrefix(tags[at], start) {
			t.Errorf("tag %d is %q", at, tags[at])
		}
	}
	if tags[1] == tags[2] || !slices.Equal(tags, m.List(name, "tags", tags)) {
		t.Errorf("the masks do not tell values apart, or change when masked again: %q", tags)
	}
	if got := m.Field(name, "meta.dsn", "app/hunter1!"); strings.Contains(got, "hunter") {
		t.Errorf("meta is %q", got)
	}
}

func TestSecretsAreNotedAndNeverQuoted(t *testing.T) {
	const top = `
		variable "db_password" {}
		variable "pin" {
		  sensitive = true
		  default   = 987654
		}
		variable "db" { default = { user = "app", token = "t0ps3cret" } }
		variable "api_token" { type = list(number) }`
	withSecret := func(body string) *spec.File {
		file := jobFile(inService(top, body))
		file.Vars = map[string]string{"db_password": "hunter2!", "api_token": "hunter2!"}
		return file
	}
	secrets := mustRead(t, withSecret(`tags = [var.db.user, base64encode("app:${var.db_password}")]`)).Secrets
	for _, want := range []string{"hunter2!", "987654", "t0ps3cret", "YXBwOmh1bnRlcjIh"} {
		if !slices.Contains(secrets, want) {
			t.Errorf("%q is not among %q", want, secrets)
		}
	}
	if slices.Contains(secrets, "app") {
		t.Error("a plain value is taken for a secret")
	}
	for _, body := range []string{
		`tags = [parseint(var.db_password, 10)]`, `tags = [{ a = 1 }[var.db_password]]`, `tags = var.api_token`,
		`tags = [jsondecode(var.db_password)]`, `weights { passing = var.db_password }`, `tags = [var.db_password + 1]`,
	} {
		if _, err := Read(withSecret(body)); err == nil || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%s: got %v", body, err)
		}
	}
}

func TestLimits(t *testing.T) {
	doubling := func(first, step string) string {
		text := "locals {\nv0 = " + first + "\n"
		for i := range 60 {
			text += fmt.Sprintf("v%d = %s\n", i+1, strings.ReplaceAll(step, "@", fmt.Sprint("local.v", i)))
		}
		return inService(text+"}", "tags = [length(local.v60)]")
	}
	tags := func(expr string) string { return inService("", "tags = "+expr) }
	dynamic := func(kind, content string) string {
		return fmt.Sprintf("dynamic %q {\nfor_each = range(1000)\ncontent {\n%s\n}\n}", kind, content)
	}
	for name, c := range map[string]struct{ text, message string }{
		"size":           {tags("[]") + strings.Repeat(" ", maxHCLSize), "larger than 4 MiB"},
		"brackets":       {tags(strings.Repeat("[", 100_000)), "nested more than 200"},
		"templates":      {tags(strings.Repeat(`"${`, 1000)), "nested more than 200"},
		"negations":      {tags(strings.Repeat("!", 100_000) + "true"), "10000 operators"},
		"sum":            {tags("[1" + strings.Repeat("+1", 50_000) + "]"), "levels deep"},
		"dynamic":        {inGroup("", dynamic("service", dynamic("check", ""))), "more than 5000 blocks"},
		"loops":          {tags("[for a in range(1000) : [for b in range(1000) : [for c in range(1000) : 1 if false]]]"), "steps"},
		"doubled text":   {doubling(`"xx"`, `"${@}${@}"`), "steps"},
		"doubled list":   {doubling(`["x"]`, `[@, @]`), "steps"},
		"long list":      {doubling(`["x"]`, `concat(@, @)`), "5000 items"},
		"replace":        {doubling(`"xxxx"`, `replace(@, "x", @)`), "steps"},
		"product":        {tags("setproduct(range(999), range(999), range(999))"), "steps"},
		"width":          {tags(`[format("%999999999d", 1)]`), "steps"},
		"number":         {tags("[1e99999999]"), "1024 bits"},
		"caught":         {tags(`[try(1e99999999, "x")]`), "1024 bits"},
		"interpolations": {inGroup("", fmt.Sprintf("meta { a = %q }\nservice { tags = [%q] }", strings.Repeat("x", 1<<20), strings.Repeat("${NOMAD_META_a}", 99))), "16 MiB"},
		"JSON":           {`{"TaskGroups": ` + strings.Repeat("[", 100_000), "exceeded max depth"},
	} {
		t.Run(name, func(t *testing.T) { wantError(t, jobFile(c.text), 0, c.message) })
	}
	if set := mustRead(t, jobFile(inGroup("", dynamic("service", "name = \"s${service.key}\"\ncheck {}")))); len(set.Services) != 1000 {
		t.Errorf("a large job gave %d services", len(set.Services))
	}
}
