package config

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"go.yaml.in/yaml/v3"

	"consul-auditor/internal/audit"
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
	Rules     map[string]Rule `yaml:"rules"`
	Overrides []Override      `yaml:"overrides"`
	Waivers   []Waiver        `yaml:"waivers"`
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
	if err != nil {
		return file.Config, err
	}
	if len(roots) == 0 {
		return file.Config, &yamlfile.Error{Line: 1, Message: "the config file is empty; write {} for the defaults"}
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
	for index, o := range file.Overrides {
		override, err := o.override(item("overrides", index))
		if err != nil {
			return c, err
		}
		c.Audit.Overrides = append(c.Audit.Overrides, override)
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
	if fault := c.checkTeams(at, item); fault != nil {
		return c, fault
	}
	if fault := c.Check(); fault != nil {
		return c, yamlfile.Errorf(at(strings.Split(fault.Key, ".")...), "%v", fault)
	}
	return c, nil
}

func (c *Config) resolvePaths(dir string) {
	paths := []*string{
		&c.Consul.TokenFile, &c.Consul.CAFile, &c.Consul.CAPath, &c.Consul.ClientCert, &c.Consul.ClientKey,
		&c.State.File, &c.Slack.WebhookURLFile, &c.Slack.TokenFile, &c.Serve.ReportDir,
	}
	paths = append(paths, c.teamPaths()...)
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
