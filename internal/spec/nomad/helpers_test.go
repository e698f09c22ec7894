package nomad

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

func fileAt(t testing.TB, path string, options spec.Options) *spec.File {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return &spec.File{Path: path, Root: filepath.Dir(path), Text: text, Named: true, Options: options}
}

func jobFile(text string) *spec.File {
	return &spec.File{Path: "job.hcl", Text: []byte(text), Named: true}
}

// inGroup wraps the body of a group in a job, after the given top-level blocks.
func inGroup(top, body string) string {
	return top + "\njob \"j\" {\ngroup \"g\" {\n" + body + "\n}\n}\n"
}

func inService(top, body string) string {
	return inGroup(top, "service {\nname = \"s\"\n"+body+"\n}")
}

func mustRead(t testing.TB, file *spec.File) *spec.Set {
	t.Helper()
	set, err := Read(file)
	if err != nil {
		t.Fatal(err)
	}
	set.Files = []string{file.Path}
	return set
}

// show writes an unknown stretch as <label>, to tell it from a literal ${label}.
func show(p spec.Pattern) string {
	if p.Known() {
		return p.String()
	}
	return strings.NewReplacer("${", "<", "}", ">").Replace(p.String())
}

func showTags(tags *spec.Tags) string {
	if tags == nil {
		return "unchecked"
	}
	var items []string
	for _, item := range tags.Items {
		items = append(items, show(item))
	}
	if tags.Open {
		items = append(items, "...")
	}
	return strings.Join(items, " | ")
}

// verdicts lists the findings of at least a severity as "rule service field".
func verdicts(set *spec.Set, snapshot *catalog.Snapshot, least finding.Severity) []string {
	found := []string{}
	for _, f := range audit.Run(audit.Input{Specs: set, Snapshot: snapshot, Now: snapshot.Time}).Findings {
		// The recordings hold unexpanded variables on purpose, and that rule needs no spec.
		if f.Severity >= least && f.Rule != "unexpanded-variable" {
			found = append(found, strings.TrimSpace(fmt.Sprint(f.Rule, " ", f.Service, " ", f.Field)))
		}
	}
	slices.Sort(found)
	return found
}
