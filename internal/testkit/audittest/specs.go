package audittest

import (
	"testing"

	"consul-auditor/internal/configentry"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/native"
	"consul-auditor/internal/testkit/testenv"
)

// EntrySpecs expects config entries that are given as JSON, each from a file of its own.
func EntrySpecs(t *testing.T, docs ...string) *spec.Set {
	t.Helper()
	set := &spec.Set{Files: []string{"entries.hcl"}}
	for at, doc := range docs {
		entry, err := configentry.Parse([]byte(doc))
		if err != nil {
			t.Fatal(err)
		}
		set.Entries = append(set.Entries, &spec.Entry{Origin: spec.ConsulFile, Source: finding.Source{File: "entries.hcl", Line: at + 1}, Entry: entry})
	}
	return set
}

// SpecFile reads the text of a spec file.
func SpecFile(t testenv.Fataler, text string) *spec.Set {
	t.Helper()
	set, err := native.Read(&spec.File{Path: "spec.yaml", Text: []byte(text), Named: true})
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	set.Files = []string{"spec.yaml"}
	return set
}
