// Package configs_test loads every example that the project ships or prints, and proves the Consul policy.
package configs_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/hashicorp/hcl"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"consul-auditor/internal/config"
	"consul-auditor/internal/daemon"
	"consul-auditor/internal/setup"
	"consul-auditor/internal/spec/load"
)

const (
	configSchema = "auditor.schema.json"
	specSchema   = "services.schema.json"
)

var (
	yamlBlock = regexp.MustCompile("(?ms)^( *)```ya?ml[^\n]*\n(.*?)^ *```")
	// foreign is a first-line comment which says that a block is neither a config nor a spec.
	foreign   = regexp.MustCompile(`(?i)\A#.*(workflow|manifest|kustomization|helm|compose|prometheus|gitlab)`)
	holdsSpec = regexp.MustCompile(`(?m)^services:`)
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func read(path string) string { return string(must(os.ReadFile(path))) }

func saved(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "example.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// documents reads YAML as an editor does: into JSON's types.
func documents(text string) (values []any, err error) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var value any
		if err := decoder.Decode(&value); errors.Is(err, io.EOF) {
			return values, nil
		} else if err != nil {
			return nil, err
		}
		values = append(values, must(jsonschema.UnmarshalJSON(strings.NewReader(string(must(json.Marshal(value)))))))
	}
}

// judge gives what the auditor and the schema say of a config or a spec.
func judge(t *testing.T, text string) (byAuditor, bySchema error) {
	t.Helper()
	path, schema := saved(t, text), configSchema
	if holdsSpec.MatchString(text) {
		schema = specSchema
		for _, err := range load.Load([]load.Path{{Path: path}}, nil).Errors {
			byAuditor = errors.Join(byAuditor, err)
		}
	} else if c, err := config.Load(path); err != nil {
		byAuditor = err
	} else {
		_, byAuditor = daemon.ParseSchedule(c.Serve.Schedule)
	}
	values, bySchema := documents(text)
	for _, value := range values {
		bySchema = errors.Join(bySchema, must(jsonschema.NewCompiler().Compile(schema)).Validate(value))
	}
	return byAuditor, bySchema
}

func wantLoads(t *testing.T, text string, ours bool) {
	t.Helper()
	_, err := documents(text)
	if ours {
		err = errors.Join(judge(t, text))
	}
	if err != nil {
		t.Error(err)
	}
}

func glob(t *testing.T, pattern string) []string {
	t.Helper()
	paths := must(doublestar.FilepathGlob(pattern))
	if len(paths) == 0 {
		t.Fatalf("nothing matches %s", pattern)
	}
	return paths
}

func TestShippedFilesLoad(t *testing.T) {
	for _, path := range glob(t, "../{configs,deploy}/**/*.yaml") {
		name, _, _ := strings.Cut(filepath.Base(path), ".")
		t.Run(path, func(t *testing.T) { wantLoads(t, read(path), name == "auditor" || name == "services") })
	}
	// Consul reads its policies as HCL 1.
	for _, path := range glob(t, "*-policy*.hcl") {
		if _, err := hcl.Parse(read(path)); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestYAMLInTheDocsLoads(t *testing.T) {
	for _, path := range glob(t, "../{*.md,docs/**/*.md}") {
		page := read(path)
		for _, at := range yamlBlock.FindAllStringSubmatchIndex(page, -1) {
			indent, block := page[at[2]:at[3]], page[at[4]:at[5]]
			block = strings.ReplaceAll("\n"+block, "\n"+indent, "\n")[1:]
			t.Run(fmt.Sprint(path, ":", strings.Count(page[:at[0]], "\n")+1), func(t *testing.T) {
				wantLoads(t, block, !foreign.MatchString(block))
			})
		}
	}
}

func TestSchemasAgreeWithTheAuditor(t *testing.T) {
	for text, valid := range map[string]bool{
		"specs: [jobs, {path: terraform, exclude: [old]}]":          true,
		"rules: {tag-order: off, flapping: {window: 1h30m}}":        true,
		"state: {retention: 30d}\nslack: {reminder: 0, hold: 1.5s}": true,
		"vars: {version: 1.10, canary: true, empty: }":              true,
		"slack:\nwaivers:": true,
		"waivers: [{rule: flapping, reason: known, until: 2027-03-01}]": true,
		"services: [{name: web, count: 3, tags: [1.10, no, true]}]":     true,
		"services: [{name: web, count: {min: 0}, sidecar: }]":           true,

		"slack: {hodl: 1m}":                          false,
		"slack: {hold: 60}":                          false,
		"slack: {min_severity: 2}":                   false,
		"fail_on: always":                            false,
		"format: xml":                                false,
		"specs: [{exclude: [old]}]":                  false,
		"rules: {tag-order: loud}":                   false,
		"rules: {tag-ordre: info}":                   false,
		"waivers: [{rule: flapping}]":                false,
		"services: [{port: 80}]":                     false,
		"services: [{name: web, count: -1}]":         false,
		"services: [{name: web, port: 70000}]":       false,
		"services: [{name: web, tags: http}]":        false,
		"services: [{name: web, tag_order: sorted}]": false,
	} {
		if byAuditor, bySchema := judge(t, text); (byAuditor == nil) != valid || (bySchema == nil) != valid {
			t.Errorf("%q: want valid=%t\nthe auditor: %v\nthe schema: %v", text, valid, byAuditor, bySchema)
		}
	}
}

// schemaNode is the part of a schema that says which keys there are.
type schemaNode struct {
	Ref                  string                `json:"$ref"`
	Definitions          map[string]schemaNode `json:"$defs"`
	Properties           map[string]schemaNode
	AnyOf                []schemaNode
	Items                *schemaNode
	AdditionalProperties json.RawMessage
}

// missing lists the keys of the schema that none of the values has.
func (s schemaNode) missing(definitions map[string]schemaNode, path string, values []any) (keys []string) {
	if s.Ref != "" {
		s = definitions[filepath.Base(s.Ref)]
	}
	var items []any
	byKey := map[string][]any{}
	for _, value := range values {
		list, _ := value.([]any)
		mapping, _ := value.(map[string]any)
		items = append(items, list...)
		for key, inner := range mapping {
			byKey[key], items = append(byKey[key], inner), append(items, inner)
		}
	}
	for key, inner := range s.Properties {
		if byKey[key] == nil {
			keys = append(keys, path+key)
		}
		keys = append(keys, inner.missing(definitions, path+key+".", byKey[key])...)
	}
	for _, form := range s.AnyOf {
		keys = append(keys, form.missing(definitions, path, values)...)
	}
	if s.Items == nil && json.Unmarshal(s.AdditionalProperties, &s.Items) != nil {
		return keys
	}
	return append(keys, s.Items.missing(definitions, path, items)...)
}

func TestExamplesShowEveryKey(t *testing.T) {
	for example, schema := range map[string]string{"auditor.example.yaml": configSchema, "services.example.yaml": specSchema} {
		var root schemaNode
		if err := json.Unmarshal([]byte(read(schema)), &root); err != nil {
			t.Fatal(err)
		}
		if keys := root.missing(root.Definitions, "", must(documents(read(example)))); len(keys) > 0 {
			t.Errorf("%s lacks %q", example, slices.Sorted(slices.Values(keys)))
		}
	}
}

func TestExampleConfigShowsTheDefaults(t *testing.T) {
	example := must(config.Load("auditor.example.yaml"))
	if set := (setup.Options{Config: example}).SpecFiles().Load(); len(set.Errors) > 0 || len(set.Services) == 0 {
		t.Errorf("its specs give %d services and the errors %v", len(set.Services), set.Errors)
	}
	samples := cmpopts.IgnoreFields(example, "Path", "Specs", "Audit", "Waived", "Owners", "Routes")
	if diff := cmp.Diff(config.Default(), example, cmpopts.EquateEmpty(), samples); diff != "" {
		t.Error(diff)
	}
}
