package config

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules"
	"consul-auditor/internal/credential"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/report"
	"consul-auditor/internal/yamlfile"
)

// maxRate is far above what any Consul can answer.
const maxRate = 1_000_000

// Fault is a setting with a wrong value.
type Fault struct {
	// Key is as in the config file, such as "serve.public_url".
	Key string
	Err error
}

func (f *Fault) Error() string { return f.Key + ": " + f.Err.Error() }

// Check finds the first wrong value, wherever it was set.
func (c *Config) Check() *Fault {
	if _, err := report.ParseFormat(c.Format); err != nil {
		return &Fault{"format", err}
	}
	for _, output := range c.Outputs {
		if _, err := report.FormatOf(output); err != nil {
			return &Fault{"outputs", err}
		}
	}
	if _, fails := c.FailsAt(); !fails && c.FailOn != "never" {
		return &Fault{"fail_on", fmt.Errorf("%q is not error, warning, info or never", c.FailOn)}
	}
	for key, names := range map[string][]string{"datacenters": c.Datacenters, "partitions": c.Partitions, "namespaces": c.Namespaces} {
		if slices.Contains(names, "") {
			return &Fault{key, errors.New(`a name is empty; "*" means all`)}
		}
	}
	for _, key := range c.Secrets.Keys {
		if _, err := path.Match(key, ""); err != nil || key == "" {
			return &Fault{"secrets.keys", fmt.Errorf("%q is not a key, or a key with *", key)}
		}
	}
	for _, address := range c.Traefik.URLs {
		if _, err := credential.ParseURL("Traefik", address); err != nil {
			return &Fault{"traefik.urls", err}
		}
	}
	if c.Serve.PublicURL != "" && !isWebAddress(c.Serve.PublicURL) {
		return &Fault{"serve.public_url", errors.New("must be a URL such as https://auditor.example.com")}
	}
	if c.Consul.MaxRate < 0 || c.Consul.MaxRate > maxRate {
		return &Fault{"consul.max_rate", fmt.Errorf("must be from 1 to %d requests a second, or 0 for no cap", maxRate)}
	}
	for key, value := range map[string]int64{
		"state.retention": int64(c.State.Retention), "state.max_size_mb": int64(c.State.MaxSizeMB),
	} {
		if value <= 0 {
			return &Fault{key, errors.New("must be above 0")}
		}
	}
	return nil
}

// isWebAddress reports a URL of http or https that names a host, and no user.
func isWebAddress(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Host != "" && u.User == nil && slices.Contains([]string{"http", "https"}, u.Scheme)
}

// FailsAt gives the severity from which a finding fails a scan, if any does.
func (c *Config) FailsAt() (severity finding.Severity, fails bool) {
	err := severity.UnmarshalText([]byte(c.FailOn))
	return severity, err == nil
}

// NewsFrom gives the lowest severity at which a finding matters to whoever runs a scan.
func (c *Config) NewsFrom() finding.Severity {
	if failsAt, fails := c.FailsAt(); fails {
		return min(failsAt, finding.Warning)
	}
	return finding.Warning
}

// FindRule looks a rule up by ID, and names the nearest if there is none.
func FindRule(id string) (*audit.Rule, error) {
	var ids []string
	for _, rule := range rules.All {
		if rule.ID == id {
			return rule, nil
		}
		ids = append(ids, rule.ID)
	}
	nearest, _ := yamlfile.Nearest(id, ids)
	return nil, fmt.Errorf("unknown rule %q; the nearest is %q", id, nearest)
}
