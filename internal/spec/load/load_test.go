package load_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/load"
	"consul-auditor/internal/textfile"
)

func write(t testing.TB, files map[string]string) {
	t.Helper()
	for path, text := range files {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func summary(set *spec.Set) (lines []string) {
	for _, s := range set.Services {
		line := fmt.Sprintf("%s %s", s.Source, s.Name)
		if s.Tags != nil && len(s.Tags.Items) > 0 {
			line += fmt.Sprintf(" %q", s.Tags.Items)
		}
		lines = append(lines, line)
	}
	for _, err := range set.Errors {
		lines = append(lines, err.Error())
	}
	return lines
}

func fromStdin(text string) *spec.Set {
	return load.Load([]load.Path{{Path: load.Stdin}, {Path: load.Stdin}}, func() ([]byte, error) { return textfile.Read(strings.NewReader(text)) })
}

const clean = "services:\n  - name: web\n    tags: [1.10, no, 0x1, null, ~, 2027-01-02, é]\n"

func TestFilesAsUsersSaveThem(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, text := range map[string]string{
		"clean": clean, "BOM": "\ufeff" + clean, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "CR": strings.ReplaceAll(clean, "\n", "\r"), "UTF-16": utf16,
		"blank documents": clean + "---\n---\n# nothing\n", "no final newline": strings.TrimSpace(clean),
		"JSON":  "{\"services\": [\n\t{\"name\": \"web\", \"tags\": [1.10, \"no\", \"0x1\", null, \"~\", \"2027-01-02\", \"\\u00e9\"]}]}",
		"merge": "services:\n  - {<<: {tags: [1.10, no, 0x1, null, ~, 2027-01-02, é]}, name: web}",
	} {
		want := []string{`<stdin>:2 web ["1.10" "no" "0x1" "null" "~" "2027-01-02" "é"]`}
		if diff := cmp.Diff(want, summary(fromStdin(text))); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestFaultsNameLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                                                           `:1: is empty`,
		"just words":                                                 `:1: is not a spec file`,
		"servces:\n  - name: web":                                    `:1: unknown key "servces"; the nearest is "services"`,
		"services:\n  - name: web\n    tag: [a]":                     `:3: unknown key "tag"; the nearest is "tags"`,
		"services:\n  - Name: web":                                   `:2: unknown key "Name"; the nearest is "name"`,
		"services:\n  web: {}":                                       `:2: services must be a list`,
		"services:\n  - tags: [a]":                                   `:2: a service needs a name`,
		"services:\n  - name: a\n    tags: a, b":                     `:3: tags must be a list`,
		"services:\n  - name: a\n    tags: [a: b]":                   `:3: an item of tags must be one value`,
		"services:\n  - name: a\n    port: http":                     `:3: port must be a whole number`,
		"services:\n  - name: a\n    port: 70000":                    `:3: port must be at most 65535`,
		"services:\n  - name: a\n    count: -1":                      `:3: count must be a whole number`,
		"services:\n  - name: a\n    name: b":                        `:3: mapping key "name" already defined`,
		"services:\n  - name: a\n\ttags: []":                         `tab`,
		"services:\n  - name: a\n    meta: {token: *s3cret}":         `:3: an alias has no anchor; quote`,
		"services:\n  - name:\u00a0a\n    port: 1":                   `line 2 has a no-break space`,
		"services:\n  - name: caf\xe9":                               `:2: this is not UTF-8 text`,
		"services:\n  - name: a\n    tag_order: no":                  `:3: tag_order must be strict or ignore`,
		"services:\n  - name: a\n    count: {min: 3, max: 2}":        `:3: count has a min above its max`,
		"services:\n  - meta: {" + strings.Repeat("k, ", 1001) + "}": `:2: meta has more than 1000 keys`,
		"services: " + strings.Repeat("[", 20_000):                   `exceeded max depth`,
		"services: []\n" + strings.Repeat(" ", textfile.MaxSize):     `larger than the limit of 64 MiB`,
	} {
		if got := summary(fromStdin(text)); len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("%.60q gives %q, want %q", text, got, want)
		}
	}
}

func TestARepository(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, map[string]string{
		"specs/web.YML":       "services: [{name: web}]",
		"specs/web.YML.bak":   "services: [{name: old}]",
		"specs/broken.yaml":   "services:\n  - name: db\n    prot: 1",
		"jobs/api":            "job \"api\" {\n  group \"g\" {\n    service {\n      name = \"api\"\n    }\n  }\n}",
		"jobs/retired/x.yaml": "services: [{name: retired}]",
		"consul.d/cache.json": `{"service": {"name": "cache"}}`,
		".hidden/x.yaml":      "services: [{name: hidden}]",
		"compose.yaml":        "services:\n  web:\n    image: web",
		".gitlab-ci.yml":      "services:\n  - name: postgres\n    alias: db\ntest:\n  script: make",
		"README.md":           "services:\n  - name: example",
		"changes.jsonl":       "{\"Kind\": \"mesh\"}\n{\"Kind\": \"mesh\"}",
		"auditor.yaml":        "exhaustive: true\nrules: {tag-order: off}",
		"values.yaml":         "services:\n  - name: web\n    image: web\n    replicas: 2",
		"specs/slip.yaml":     "services:\n  - name: db\n    nonsense: 1",
		"logo":                "\x89PNG\x00\xff",
	})
	for link, target := range map[string]string{"specs/loop": "..", "specs/zz-twin.yaml": "web.YML", "specs/nowhere": "gone"} {
		if err := os.Symlink(target, link); err != nil {
			t.Fatal(err)
		}
	}
	set := load.Load([]load.Path{{Path: ".", Exclude: []string{"jobs/retired/"}}, {Path: "specs"}, {Path: "specs/web.YML"}, {Path: "absent"}}, nil)
	want := []string{
		"consul.d/cache.json:1 cache", "jobs/api:3 api", "specs/web.YML:1 web",
		`specs/broken.yaml:3: unknown key "prot"; the nearest is "port"`,
		`specs/slip.yaml:3: unknown key "nonsense"; the nearest is "roles"`, "absent: no such file or directory",
	}
	if diff := cmp.Diff(want, summary(set)); diff != "" {
		t.Error(diff)
	}
	if len(set.Skipped) != 10 {
		t.Errorf("skipped %+v", set.Skipped)
	}
}

func TestAFolderWithoutSpecsIsAnError(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, map[string]string{"main.tf": `resource "consul_service" "a" {}`})
	if got := summary(load.Load([]load.Path{{Path: "."}}, nil)); len(got) != 1 || !strings.Contains(got[0], "no spec was found") || !strings.Contains(got[0], "show -json") {
		t.Errorf("got %q", got)
	}
}

func TestAVariableFileThatCannotBeReadIsOneError(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, map[string]string{"a.nomad": "job \"a\" {\n  group \"g\" {}\n}", "b.nomad": "job \"b\" {\n  group \"g\" {}\n}"})
	set := load.Load([]load.Path{{Path: ".", Options: spec.Options{VarFiles: []string{"absent.hcl"}}}}, nil)
	if len(set.Errors) != 1 || set.Errors[0].File != "absent.hcl" {
		t.Errorf("got %q", summary(set))
	}
}

func TestAPathFillsTheScopeThatItsSpecsLeaveOpen(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, map[string]string{"a.yaml": "services: [{name: web, namespace: own}]"})
	var got []catalog.Scope
	for _, s := range load.Load([]load.Path{
		{Path: "a.yaml", Scope: catalog.Scope{Datacenter: "east", Namespace: "shop"}}, {Path: "a.yaml", Scope: catalog.Scope{Datacenter: "west"}},
	}, nil).Services {
		got = append(got, s.Scope)
	}
	if diff := cmp.Diff([]catalog.Scope{{Datacenter: "east", Namespace: "own"}, {Datacenter: "west", Namespace: "own"}}, got); diff != "" {
		t.Error(diff)
	}
}

// FuzzLoad reaches every reader. Any text gives either a spec or a located error.
func FuzzLoad(f *testing.F) {
	f.Add(clean)
	f.Add("exhaustive: true\nservices:\n  - &a {name: a, count: {min: 1}, meta: {k: v}, sidecar: {tags: []}, roles: {p: 1}, checks: [c]}\n  - *a\n  - {<<: [*a], count: 2}\n")
	f.Add("<<: {services: [{name: a}]}\nexhaustive: no")
	f.Fuzz(func(t *testing.T, text string) {
		set := fromStdin(text)
		if len(set.Files) == 0 && len(set.Errors) == 0 {
			t.Error("it was neither read nor refused")
		}
		for _, err := range set.Errors {
			if err.File == "" || err.Message == "" {
				t.Errorf("the error is %+v", err)
			}
		}
	})
}
