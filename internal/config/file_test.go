package config_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/config"
	"consul-auditor/internal/finding"
)

func load(t *testing.T, text string) (config.Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "auditor.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return config.Load(path)
}

func TestLoad(t *testing.T) {
	got, err := load(t, "\ufeff---\r\n"+`specs: [specs, {path: /jobs, vars: {version: 1.10}}]
rules: {tag-order: off, meta-drift: {severity: Info}, flapping: {threshold: 010, window: 1d}}
waivers:
  - {rule: meta-drift, service: "legacy-*", reason: moving, until: 2027-03-01}
slack: {hold: 0}
state:
`)
	if err != nil {
		t.Fatal(err)
	}
	want := config.Default()
	want.Path, want.Slack.Hold = got.Path, 0
	want.Specs = []config.SpecPath{{Path: filepath.Join(filepath.Dir(got.Path), "specs")}, {Path: "/jobs", Vars: map[string]string{"version": "1.10"}}}
	want.Audit = audit.Settings{
		Rules: map[string]audit.RuleSettings{"tag-order": {Off: true}, "meta-drift": {Severity: finding.Info}, "flapping": {Threshold: 10, Window: 24 * time.Hour}},
	}
	want.Waived = []finding.Waiver{{
		Selector: finding.Selector{Rule: "meta-drift", Service: "legacy-*"}, Reason: "moving",
		Until: time.Date(2027, 3, 2, 0, 0, 0, 0, time.UTC), Source: finding.Source{File: got.Path, Line: 5},
	}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestFaultsNameLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"\nwaiver: []":                                                `:2: unknown key "waiver"; the nearest is "waivers"`,
		"rules:\n  tag_order: off":                                    `:2: unknown rule "tag_order"; the nearest is "tag-order"`,
		"rules:\n  tag-order: loud":                                   `:2: the severity of tag-order must be`,
		"rules:\n  tag-order: {threshold: 2}":                         `:2: tag-order takes no threshold`,
		"rules:\n  flapping: {window: 30}":                            `:2: window: "30" is not a duration`,
		"rules:\n  flapping: {threshold: 0}":                          `:2: the threshold and window of flapping must be above 0`,
		"overrides:\n  - {service: web, threshold: 9}":                `:2: an override needs a rule`,
		"overrides:\n  - {rule: flapping, threshold: 9}":              `:2: an override needs a service`,
		"overrides:\n  - {rule: flapping, service: web}":              `:2: an override needs a severity`,
		"overrides:\n  - {rule: tag-order, service: web, window: 1h}": `:2: tag-order takes no window`,
		"waivers:\n  - {rule: flapping}":                              `:2: a waiver needs a reason`,
		"waivers:\n  - {reason: all}":                                 `:2: a waiver needs a rule, service`,
		"waivers:\n  - {node: a, reason: b, until: 1/2/3}":            `:2: until must be a date`,
		"specs:\n  - {path: a, exclude: ['[']}":                       `:2: "[" is not a valid glob`,
		"\nfail_on: sometimes":                                        `:2: fail_on: "sometimes" is not`,
		"slack:\n  min_severity: loud":                                `:2: min_severity: "loud" is not`,
		"nomad: maybe":                                                `:1: nomad must be true or false`,
		"nomad: true\n---\nquiet: true":                               `:3: a config file holds one document`,
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), "auditor.yaml"+want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add("specs: [a, {path: b}]\nrules: {flapping: &r {window: 1d}, rewrite-churn: *r}\n<<: {waivers: [{rule: flapping, reason: r, until: 2027-01-01}]}")
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := load(t, text); err == nil && c.Check() != nil {
			t.Errorf("a config with a wrong value was loaded: %v", c.Check())
		}
	})
}
