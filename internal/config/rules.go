package config

import (
	"cmp"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/yamlfile"
)

// Rule tunes one rule. A plain word gives only the severity.
type Rule struct {
	Severity string `yaml:"severity" jsonschema:"enum=error,enum=warning,enum=info,enum=off"`
	// Threshold events within Window make a finding, for the rules that count.
	Threshold *int           `yaml:"threshold"`
	Window    *time.Duration `yaml:"window"`
	// Hold is how long a finding must last before anybody is told. The default is slack.hold.
	Hold *time.Duration `yaml:"hold"`
}

// Override changes a rule's settings for some subjects. The first that selects a subject counts, and * stands for any text.
type Override struct {
	Rule       string         `yaml:"rule" jsonschema:"required"`
	Service    string         `yaml:"service"`
	Node       string         `yaml:"node"`
	Kind       string         `yaml:"kind"`
	Datacenter string         `yaml:"datacenter"`
	Partition  string         `yaml:"partition"`
	Namespace  string         `yaml:"namespace"`
	Severity   string         `yaml:"severity" jsonschema:"enum=error,enum=warning,enum=info,enum=off"`
	Threshold  *int           `yaml:"threshold"`
	Window     *time.Duration `yaml:"window"`
	Hold       *time.Duration `yaml:"hold"`
}

// Waiver sets findings aside. In what it selects by, * stands for any text.
type Waiver struct {
	Selectors `yaml:",inline"`
	Owner     string `yaml:"owner"`
	Reason    string `yaml:"reason" jsonschema:"required"`
	// Until is the last day, in UTC, on which the waiver holds, or an RFC 3339 time.
	Until string `yaml:"until"`
}

// UnmarshalYAML also takes a plain severity.
func (r *Rule) UnmarshalYAML(n *yaml.Node) error {
	type plain Rule
	return decodeEither(n, &r.Severity, (*plain)(r))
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
	s.Hold = r.Hold
	return s, nil
}

func (o Override) override(at *yaml.Node) (override audit.Override, fault *yamlfile.Error) {
	override.Selector = finding.Selector{
		Rule: o.Rule, Service: o.Service, Node: o.Node, Kind: o.Kind,
		Scope: catalog.Scope{Datacenter: o.Datacenter, Partition: o.Partition, Namespace: o.Namespace},
	}
	settings := Rule{Severity: o.Severity, Threshold: o.Threshold, Window: o.Window, Hold: o.Hold}
	switch {
	case o.Rule == "":
		return override, yamlfile.Errorf(at, "an override needs a rule")
	case override.Selector == finding.Selector{Rule: o.Rule}:
		return override, yamlfile.Errorf(at, "an override needs a service or something else to select by; settings for all go under rules")
	case settings == Rule{}:
		return override, yamlfile.Errorf(at, "an override needs a severity, a threshold, a window or a hold")
	}
	override.RuleSettings, fault = settings.settings(o.Rule, at)
	return override, fault
}

func (w Waiver) waiver(at *yaml.Node) (finding.Waiver, *yamlfile.Error) {
	waiver := finding.Waiver{Reason: strings.TrimSpace(w.Reason), Source: finding.Source{Line: at.Line}}
	waiver.Selector = w.Selector(w.Owner)
	switch {
	case waiver.Reason == "":
		return waiver, yamlfile.Errorf(at, "a waiver needs a reason")
	case w == Waiver{Reason: w.Reason, Until: w.Until}:
		return waiver, yamlfile.Errorf(at, "a waiver needs a rule, service or something else to select by")
	}
	if fault := w.checkAt(at); fault != nil {
		return waiver, fault
	}
	if day, err := time.Parse(time.DateOnly, w.Until); err == nil {
		waiver.Until = day.AddDate(0, 0, 1)
	} else if waiver.Until, err = time.Parse(time.RFC3339, w.Until); err != nil && w.Until != "" {
		return waiver, yamlfile.Errorf(cmp.Or(yamlfile.Value(at, "until"), at), "until must be a date such as 2027-03-01, not %q", w.Until)
	}
	return waiver, nil
}
