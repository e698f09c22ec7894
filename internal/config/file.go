package config

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"go.yaml.in/yaml/v3"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/textfile"
	"consul-auditor/internal/yamlfile"
)

// File is the config file as it is written.
type File struct {
	Config `yaml:",inline"`
	// Exhaustive makes a service that no spec names a warning, and a job of which nothing runs an error.
	Exhaustive bool `yaml:"exhaustive"`
	// Rules holds settings by rule ID.
	Rules   map[string]Rule `yaml:"rules"`
	Waivers []Waiver        `yaml:"waivers"`
}

// Rule tunes one rule. A plain word gives only the severity.
type Rule struct {
	Severity string `yaml:"severity" jsonschema:"enum=error,enum=warning,enum=info,enum=off"`
	// Threshold events within Window make a finding, for the rules that count.
	Threshold *int           `yaml:"threshold"`
	Window    *time.Duration `yaml:"window"`
}

// Waiver sets findings aside. In what it selects by, * stands for any text.
type Waiver struct {
	Rule       string `yaml:"rule"`
	Service    string `yaml:"service"`
	Node       string `yaml:"node"`
	Field      string `yaml:"field"`
	Kind       string `yaml:"kind"`
	Datacenter string `yaml:"datacenter"`
	Partition  string `yaml:"partition"`
	Namespace  string `yaml:"namespace"`
	Reason     string `yaml:"reason" jsonschema:"required"`
	// Until is the last day, in UTC, on which the waiver holds, or an RFC 3339 time.
	Until string `yaml:"until"`
}

// UnmarshalYAML also takes a plain severity.
func (r *Rule) UnmarshalYAML(n *yaml.Node) error {
	type plain Rule
	return decodeEither(n, &r.Severity, (*plain)(r))
}

// UnmarshalYAML also takes a plain path.
func (p *SpecPath) UnmarshalYAML(n *yaml.Node) error {
	type plain SpecPath
	return decodeEither(n, &p.Path, (*plain)(p))
}

func decodeEither[T any](n *yaml.Node, short *string, long *T) error {
	if n.Kind == yaml.ScalarNode {
		*short = n.Value
		return nil
	}
	return n.Decode(long)
}

// Load reads a config file over the defaults. Paths in it are relative to its folder. Faults are *spec.Error.
func Load(path string) (Config, error) {
	text, err := textfile.ReadFile(path)
	if err != nil {
		return Config{}, spec.FileError(path, err)
	}
	if line := textfile.NotUTF8(text); line > 0 {
		return Config{}, &spec.Error{File: path, Line: line, Message: textfile.WhyNotUTF8}
	}
	c, fault := parse(path, text)
	if fault != nil {
		return Config{}, &spec.Error{File: path, Line: fault.Line, Message: fault.Message}
	}
	c.Path = path
	c.resolvePaths(filepath.Dir(path))
	return c, nil
}

func parse(path string, text []byte) (Config, *yamlfile.Error) {
	file := File{Config: Default()}
	roots, err := yamlfile.Documents(text)
	if err != nil || len(roots) == 0 {
		return file.Config, err
	}
	if len(roots) > 1 {
		return file.Config, yamlfile.Errorf(roots[1], "a config file holds one document")
	}
	root := roots[0]
	if err := yamlfile.Decode(root, &file); err != nil {
		return file.Config, err
	}
	// The nearest node stands in where a key came from a merge.
	at := func(keys ...string) *yaml.Node {
		n := root
		for _, key := range keys {
			n = cmp.Or(yamlfile.Value(n, key), n)
		}
		return n
	}
	item := func(key string, index int) *yaml.Node {
		if list := at(key); list.Kind == yaml.SequenceNode {
			return list.Content[index]
		}
		return root
	}
	c := file.Config
	c.Audit = audit.Settings{Exhaustive: file.Exhaustive, Rules: map[string]audit.RuleSettings{}}
	for _, id := range slices.Sorted(maps.Keys(file.Rules)) {
		if c.Audit.Rules[id], err = file.Rules[id].settings(id, at("rules", id)); err != nil {
			return c, err
		}
	}
	for index, w := range file.Waivers {
		waiver, err := w.waiver(item("waivers", index))
		if err != nil {
			return c, err
		}
		waiver.Source.File = path
		c.Waived = append(c.Waived, waiver)
	}
	for index, p := range c.Specs {
		if p.Path == "" {
			return c, yamlfile.Errorf(item("specs", index), "a spec needs a path")
		}
		if bad := slices.IndexFunc(p.Exclude, func(glob string) bool { return !doublestar.ValidatePattern(glob) }); bad >= 0 {
			return c, yamlfile.Errorf(item("specs", index), "%q is not a valid glob", p.Exclude[bad])
		}
	}
	if fault := c.Check(); fault != nil {
		return c, yamlfile.Errorf(at(strings.Split(fault.Key, ".")...), "%v", fault)
	}
	return c, nil
}

func findRule(id string, at *yaml.Node) (*audit.Rule, *yamlfile.Error) {
	rule, err := FindRule(id)
	if err != nil {
		return rule, yamlfile.Errorf(at, "%v", err)
	}
	return rule, nil
}

func (r Rule) settings(id string, at *yaml.Node) (s audit.RuleSettings, fault *yamlfile.Error) {
	rule, fault := findRule(id, at)
	if fault != nil {
		return s, fault
	}
	if s.Off = strings.EqualFold(r.Severity, "off"); !s.Off && r.Severity != "" && s.Severity.UnmarshalText([]byte(r.Severity)) != nil {
		return s, yamlfile.Errorf(at, "the severity of %s must be error, warning, info or off", id)
	}
	switch {
	case r.Threshold != nil && rule.Threshold == 0:
		return s, yamlfile.Errorf(at, "%s takes no threshold", id)
	case r.Window != nil && rule.Window == 0:
		return s, yamlfile.Errorf(at, "%s takes no window", id)
	case r.Threshold != nil && *r.Threshold == 0, r.Window != nil && *r.Window == 0:
		return s, yamlfile.Errorf(at, "the threshold and window of %s must be above 0", id)
	}
	s.Threshold, s.Window = *cmp.Or(r.Threshold, new(int)), *cmp.Or(r.Window, new(time.Duration))
	return s, nil
}

func (w Waiver) waiver(at *yaml.Node) (finding.Waiver, *yamlfile.Error) {
	waiver := finding.Waiver{Reason: strings.TrimSpace(w.Reason), Source: finding.Source{Line: at.Line}}
	waiver.Selector = finding.Selector{
		Rule: w.Rule, Service: w.Service, Node: w.Node, Field: w.Field, Kind: w.Kind,
		Scope: catalog.Scope{Datacenter: w.Datacenter, Partition: w.Partition, Namespace: w.Namespace},
	}
	switch {
	case waiver.Reason == "":
		return waiver, yamlfile.Errorf(at, "a waiver needs a reason")
	case w == Waiver{Reason: w.Reason, Until: w.Until}:
		return waiver, yamlfile.Errorf(at, "a waiver needs a rule, service or something else to select by")
	case w.Rule != "" && !strings.Contains(w.Rule, "*"):
		if _, fault := findRule(w.Rule, at); fault != nil {
			return waiver, fault
		}
	}
	if day, err := time.Parse(time.DateOnly, w.Until); err == nil {
		waiver.Until = day.AddDate(0, 0, 1)
	} else if waiver.Until, err = time.Parse(time.RFC3339, w.Until); err != nil && w.Until != "" {
		return waiver, yamlfile.Errorf(cmp.Or(yamlfile.Value(at, "until"), at), "until must be a date such as 2027-03-01, not %q", w.Until)
	}
	return waiver, nil
}

func (c *Config) resolvePaths(dir string) {
	paths := []*string{
		&c.Consul.TokenFile, &c.Consul.CAFile, &c.Consul.CAPath, &c.Consul.ClientCert, &c.Consul.ClientKey,
		&c.State.File, &c.Slack.WebhookURLFile, &c.Slack.TokenFile, &c.Serve.ReportDir,
	}
	lists := [][]string{c.VarFiles, c.Outputs}
	for at := range c.Specs {
		paths, lists = append(paths, &c.Specs[at].Path), append(lists, c.Specs[at].VarFiles)
	}
	for _, list := range lists {
		for at := range list {
			paths = append(paths, &list[at])
		}
	}
	for _, path := range paths {
		if *path != "" && *path != "-" && !filepath.IsAbs(*path) {
			*path = filepath.Join(dir, *path)
		}
	}
}
