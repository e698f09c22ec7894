package notify

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// MaxPublicURL bounds the start of each link.
const MaxPublicURL = 250

// LinkBase makes the public URL of the report fit to start a link. It may be empty.
func LinkBase(raw string) (string, error) {
	if raw == "" {
		return "", nil
	}
	parsed, err := url.Parse(raw)
	isWebAddress := err == nil && parsed.Host != "" && slices.Contains([]string{"http", "https"}, parsed.Scheme)
	if !isWebAddress || parsed.User != nil || len(raw) > MaxPublicURL || strings.ContainsAny(raw, "?#<>|& ") {
		return "", fmt.Errorf("the public URL must be like https://auditor.example.com/path, "+
			"with no credentials or query, in at most %d characters", MaxPublicURL)
	}
	return strings.TrimRight(raw, "/"), nil
}

// Link gives the address of a finding's page, or "" without a base.
func Link(base string, f *finding.Finding) string {
	if base == "" {
		return ""
	}
	return base + "/findings/" + url.PathEscape(f.ID)
}

// Subject names what a finding is about, with the node where that is part of it. It is catalog text.
func Subject(f *finding.Finding) string {
	if f.Service != "" && f.Node != "" {
		return f.Subject() + " on " + f.Node
	}
	return f.Subject()
}

// Value is one side of a finding's comparison.
type Value struct{ Label, Text string }

// Values gives what was expected and what was found, or nothing if the finding compares no values.
func Values(f *finding.Finding) []Value {
	if f.Expected.Kind == catalog.AbsentValue && f.Actual.Kind == catalog.AbsentValue {
		return nil
	}
	labels := cmp.Or(f.ValueLabels, [2]string{"expected", "actual"})
	return []Value{{labels[0], valueText(f, f.Expected)}, {labels[1], valueText(f, f.Actual)}}
}

// valueText does not quote a part of a config entry, which is JSON already.
func valueText(f *finding.Finding, v catalog.Value) string {
	hasParts := strings.HasPrefix(v.Text, "{") || strings.HasPrefix(v.Text, "[")
	if f.Kind != "" && hasParts && json.Valid([]byte(v.Text)) {
		return v.Text
	}
	return v.String()
}
