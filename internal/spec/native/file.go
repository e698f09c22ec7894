// Package native reads and writes the auditor's own spec file.
package native

import (
	"go.yaml.in/yaml/v3"

	"consul-auditor/internal/yamlfile"
)

// File is a spec file as it is written.
type File struct {
	// Exhaustive makes a service that no spec names a warning.
	Exhaustive bool      `yaml:"exhaustive,omitempty"`
	Services   []Service `yaml:"services"`
}

// Service is one entry. What it leaves out is not checked, and ${name} stands for any text.
type Service struct {
	Name       string `yaml:"name" jsonschema:"required"`
	Namespace  string `yaml:"namespace,omitempty"`
	Partition  string `yaml:"partition,omitempty"`
	Datacenter string `yaml:"datacenter,omitempty"`
	// Count is a number, or a range. By default it is at least one.
	Count *Count `yaml:"count,omitempty"`
	// Tags are all of the tags. An empty list expects none.
	Tags     *[]string `yaml:"tags,omitempty,flow"`
	TagOrder string    `yaml:"tag_order,omitempty" jsonschema:"enum=strict,enum=ignore"`
	// Meta lists the keys that are checked.
	Meta    map[string]string `yaml:"meta,omitempty"`
	Port    *int              `yaml:"port,omitempty"`
	Address *string           `yaml:"address,omitempty"`
	// Checks are the names of health checks that each instance must have.
	Checks []string `yaml:"checks,omitempty,flow"`
	// Sidecar expects NAME-sidecar-proxy, which inherits tags and meta unless it has its own.
	Sidecar *Sidecar `yaml:"sidecar,omitempty"`
	// Healthy is the fewest instances that Consul must be willing to hand out. It is a number, or a share such as "50%". The default is 1.
	Healthy string `yaml:"healthy,omitempty" jsonschema:"oneof_type=integer;string"`
	// Roles is the number of passing instances that must carry each tag.
	Roles map[string]int `yaml:"roles,omitempty"`
}

// Sidecar is a service's sidecar proxy.
type Sidecar struct {
	Tags *[]string         `yaml:"tags,omitempty,flow"`
	Meta map[string]string `yaml:"meta,omitempty"`
	Port *int              `yaml:"port,omitempty"`
}

// Count is a range of instances, both ends included.
type Count struct {
	Min *int `yaml:"min"`
	Max *int `yaml:"max"`
}

// UnmarshalYAML also takes a plain number.
func (c *Count) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind != yaml.ScalarNode {
		type plain Count
		return n.Decode((*plain)(c))
	}
	exactly, err := yamlfile.WholeNumber(n, "count")
	if err != nil {
		return err
	}
	c.Min, c.Max = &exactly, &exactly
	return nil
}
