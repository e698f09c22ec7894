package config

import (
	"cmp"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/credential"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify/alertmanager"
	"consul-auditor/internal/yamlfile"
)

// Selectors pick findings. In each, * stands for any text.
type Selectors struct {
	Rule       string `yaml:"rule"`
	Service    string `yaml:"service"`
	Node       string `yaml:"node"`
	Field      string `yaml:"field"`
	Kind       string `yaml:"kind"`
	Datacenter string `yaml:"datacenter"`
	Partition  string `yaml:"partition"`
	Namespace  string `yaml:"namespace"`
}

// Selector gives them in the form that matches findings. The owner may be empty.
func (s Selectors) Selector(owner string) finding.Selector {
	return finding.Selector{
		Owner: owner, Rule: s.Rule, Service: s.Service, Node: s.Node, Field: s.Field, Kind: s.Kind,
		Scope: catalog.Scope{Datacenter: s.Datacenter, Partition: s.Partition, Namespace: s.Namespace},
	}
}

// Check refuses a rule that does not exist.
func (s Selectors) Check() (err error) {
	if s.Rule != "" && !strings.Contains(s.Rule, "*") {
		_, err = FindRule(s.Rule)
	}
	return err
}

func (s Selectors) checkAt(at *yaml.Node) *yamlfile.Error {
	if err := s.Check(); err != nil {
		return yamlfile.Errorf(at, "%v", err)
	}
	return nil
}

// Owner names the team that the findings which it selects belong to. The first that selects a finding counts.
type Owner struct {
	Owner     string `yaml:"owner" jsonschema:"required"`
	Selectors `yaml:",inline"`
}

// Route sends the findings that it selects to a Slack channel or webhook. The first that selects a finding counts.
type Route struct {
	Owner     string `yaml:"owner"`
	Selectors `yaml:",inline"`
	// MinSeverity leaves milder findings to the later routes, and replaces slack.min_severity.
	MinSeverity finding.Severity `yaml:"min_severity"`
	// WebhookURLFile holds a webhook's URL. A channel needs the bot token of the slack settings.
	WebhookURLFile string `yaml:"webhook_url_file"`
	Channel        string `yaml:"channel"`
	// Line is where the file has it.
	Line int `yaml:"-"`
}

// Alertmanager says which Prometheus Alertmanagers hear of findings.
type Alertmanager struct {
	// URLs name every member of a cluster. AUDITOR_ALERTMANAGER_URLS replaces them.
	URLs   []string `yaml:"urls"`
	Access `yaml:",inline"`
	// Lifetime is how long an alert fires after the auditor last sent it. It must be longer than the time between two scans.
	Lifetime    time.Duration    `yaml:"lifetime"`
	MinSeverity finding.Severity `yaml:"min_severity"`
	// Heartbeat sends the alert auditor-heartbeat, which fires for HeartbeatLifetime after each complete audit.
	Heartbeat         bool          `yaml:"heartbeat"`
	HeartbeatLifetime time.Duration `yaml:"heartbeat_lifetime"`
}

// minLifetime spans several of serve's renewals.
const minLifetime = 5 * time.Minute

// checkTeams is given functions that find the node of a setting, and of an item of a list.
func (c *Config) checkTeams(at func(keys ...string) *yaml.Node, item func(key string, index int) *yaml.Node) *yamlfile.Error {
	for index, o := range c.Owners {
		if fault := o.check(item("owners", index)); fault != nil {
			return fault
		}
	}
	for index, r := range c.Routes {
		node := item("routes", index)
		c.Routes[index].Line = node.Line
		if r.WebhookURLFile == "" && strings.TrimSpace(r.Channel) == "" {
			// An unquoted #channel is a comment, and leaves the key empty.
			return yamlfile.Errorf(node, `a route needs a webhook_url_file, or a channel in quotes, such as "#payments"`)
		}
		if fault := r.checkAt(node); fault != nil {
			return fault
		}
	}
	for _, address := range c.Alertmanager.URLs {
		if _, err := credential.ParseURL(alertmanager.Program, address); err != nil {
			return yamlfile.Errorf(at("alertmanager", "urls"), "%v", err)
		}
	}
	for key, lifetime := range map[string]time.Duration{"lifetime": c.Alertmanager.Lifetime, "heartbeat_lifetime": c.Alertmanager.HeartbeatLifetime} {
		if lifetime < minLifetime {
			return yamlfile.Errorf(at("alertmanager", key), "alertmanager.%s must be at least %.0f minutes", key, minLifetime.Minutes())
		}
	}
	return nil
}

func (o Owner) check(at *yaml.Node) (fault *yamlfile.Error) {
	switch {
	case strings.TrimSpace(o.Owner) == "":
		fault = yamlfile.Errorf(at, "an item of owners needs an owner")
	case o.Selectors == Selectors{}:
		fault = yamlfile.Errorf(at, "an item of owners needs a service or something else to select by")
	}
	return cmp.Or(fault, o.checkAt(at))
}

// teamPaths gives the settings of routes, Alertmanager and Traefik that name files.
func (c *Config) teamPaths() []*string {
	paths := append(c.Alertmanager.paths(), c.Traefik.paths()...)
	for at := range c.Routes {
		paths = append(paths, &c.Routes[at].WebhookURLFile)
	}
	return paths
}
