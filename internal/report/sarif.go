package report

import (
	"cmp"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// GitHub refuses a run with more results, and a longer description of a rule.
const (
	sarifResults     = 25_000
	sarifDescription = 1024
)

// RuleText describes a rule, for a format that lists them.
type RuleText struct {
	ID, Summary, Explanation string
	Severity                 finding.Severity
}

type sarifLog struct {
	Schema  string     `json:"$schema"`
	Version string     `json:"version"`
	Runs    []sarifRun `json:"runs"`
}

type sarifRun struct {
	Tool struct {
		Driver sarifDriver `json:"driver"`
	} `json:"tool"`
	Invocations []sarifInvocation `json:"invocations"`
	Results     []sarifResult     `json:"results"`
}

type sarifDriver struct {
	Name    string      `json:"name"`
	Version string      `json:"version,omitempty"`
	Rules   []sarifRule `json:"rules"`
}

type sarifRule struct {
	ID      string    `json:"id"`
	Short   sarifText `json:"shortDescription"`
	Full    sarifText `json:"fullDescription"`
	Help    sarifText `json:"help"`
	Default struct {
		Level string `json:"level"`
	} `json:"defaultConfiguration"`
}

type sarifText struct {
	Text string `json:"text"`
}

type sarifInvocation struct {
	Successful    bool                `json:"executionSuccessful"`
	Notifications []sarifNotification `json:"toolExecutionNotifications"`
}

type sarifNotification struct {
	Level   string    `json:"level"`
	Message sarifText `json:"message"`
}

type sarifResult struct {
	RuleID       string            `json:"ruleId"`
	Level        string            `json:"level"`
	Message      sarifText         `json:"message"`
	Locations    []sarifLocation   `json:"locations"`
	Fingerprints map[string]string `json:"partialFingerprints"`
	Baseline     string            `json:"baselineState,omitempty"`
}

type sarifLocation struct {
	Physical struct {
		Artifact struct {
			URI string `json:"uri"`
		} `json:"artifactLocation"`
		Region sarifRegion `json:"region"`
	} `json:"physicalLocation"`
}

type sarifRegion struct {
	StartLine   int `json:"startLine"`
	StartColumn int `json:"startColumn"`
	EndLine     int `json:"endLine"`
	EndColumn   int `json:"endColumn"`
}

var (
	sarifLevels = map[finding.Severity]string{finding.Info: "note", finding.Warning: "warning", finding.Error: "error"}
	sarifStates = map[finding.Comparison]string{
		finding.NewSinceBaseline: "new", finding.WorseSinceBaseline: "updated", finding.ChangedSinceBaseline: "updated",
		finding.InBaseline: "unchanged",
	}
	// sarifEscapes keeps text from becoming one of SARIF's links or placeholders.
	sarifEscapes = strings.NewReplacer(`\`, `\\`, "[", `\[`, "]", `\]`, "{", "{{", "}", "}}")
)

func sarifMessage(lines ...string) sarifText {
	for at, text := range lines {
		lines[at] = sarifEscapes.Replace(Printable(text))
	}
	return sarifText{joinSet("\n", lines...)}
}

// writeSARIF leaves waived findings out, since GitHub ignores a result's suppressions.
func writeSARIF(w io.Writer, r *finding.Result, o Options) error {
	folder, err := os.Getwd()
	if err != nil {
		return err
	}
	listed, cut := head(r.Findings, sarifResults)
	run := sarifRun{Results: make([]sarifResult, len(listed)), Invocations: []sarifInvocation{sarifInvocationOf(r, cut)}}
	run.Tool.Driver = sarifDriver{Name: "auditor", Version: o.Version, Rules: make([]sarifRule, len(o.Rules))}
	for at, rule := range o.Rules {
		run.Tool.Driver.Rules[at] = sarifRuleOf(rule)
	}
	n := namerOf(r)
	for at := range listed {
		f := &listed[at]
		level := sarifLevels[f.Severity]
		if isMeant := f.Plan != "" && f.Plan != finding.PlanBreak; isMeant {
			level = sarifLevels[finding.Info]
		}
		run.Results[at] = sarifResult{
			RuleID: f.Rule, Level: level, Message: n.sarifFinding(f),
			Locations: []sarifLocation{sarifLocationOf(f, folder)},
			// GitHub tells alerts apart by this alone, and several findings can be on one line.
			Fingerprints: map[string]string{"primaryLocationLineHash": f.ID + ":1"}, Baseline: sarifStates[f.Baseline],
		}
	}
	return writeIndented(w, &sarifLog{Schema: "https://json.schemastore.org/sarif-2.1.0.json", Version: "2.1.0", Runs: []sarifRun{run}})
}

func sarifRuleOf(text RuleText) sarifRule {
	opening, _, _ := strings.Cut(text.Explanation, "\n")
	if len(opening) > sarifDescription {
		opening = text.Summary
	}
	rule := sarifRule{
		ID: text.ID, Short: sarifMessage(text.Summary), Full: sarifMessage(opening), Help: sarifText{sarifEscapes.Replace(text.Explanation)},
	}
	rule.Default.Level = sarifLevels[text.Severity]
	return rule
}

func sarifInvocationOf(r *finding.Result, cut int) sarifInvocation {
	invocation := sarifInvocation{Successful: r.Complete, Notifications: []sarifNotification{}}
	notify := func(level string, texts ...string) {
		for _, text := range texts {
			invocation.Notifications = append(invocation.Notifications, sarifNotification{level, sarifMessage(text)})
		}
	}
	failed, skipped := splitUnchecked(r)
	notify("error", reasons(failed)...)
	notify("note", slices.Concat(reasons(skipped), r.Notices)...)
	if cut > 0 {
		notify("warning", phrase.Count(cut, "more finding")+" not listed. The JSON report has them all.")
	}
	return invocation
}

func (n namer) sarifFinding(f *finding.Finding) sarifText {
	lines := []string{n.placed(f.Subject(), f.Scope) + ": " + f.Message + "."}
	for _, r := range tight.values(f) {
		lines = append(lines, r.Label+": "+r.Value.render(false))
	}
	if why := whyUnchecked(f); why != "" {
		lines = append(lines, "unchecked: "+why)
	}
	return sarifMessage(append(lines, f.Advice)...)
}

// sarifLocationOf gives the spec's line, with a path from the folder if it is in it. GitHub refuses a result with
// no location, so a finding with no line gets a path that stands for its subject.
func sarifLocationOf(f *finding.Finding, folder string) sarifLocation {
	var l sarifLocation
	line := max(f.Source.Line, 1)
	l.Physical.Region = sarifRegion{StartLine: line, StartColumn: 1, EndLine: line, EndColumn: 1}
	if f.Source.Line == 0 {
		l.Physical.Artifact.URI = "consul-catalog/" + url.PathEscape(cmp.Or(f.Datacenter, "any")+"/"+f.Subject())
		return l
	}
	path := filepath.Clean(f.Source.File)
	if relative, err := filepath.Rel(folder, path); err == nil && filepath.IsLocal(relative) {
		path = relative
	}
	location := url.URL{Path: filepath.ToSlash(path)}
	if filepath.IsAbs(path) {
		location.Scheme = "file"
	}
	l.Physical.Artifact.URI = location.String()
	return l
}
