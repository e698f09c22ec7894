// Package spectest holds what the tests of the Terraform, Consul and Kubernetes readers share.
package spectest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/scan"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/consultest"
)

// Text reads a file.
func Text(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// Parse reads a file that must be a spec.
func Parse(t testing.TB, read spec.Reader, f *spec.File) *spec.Set {
	t.Helper()
	set, err := read(f)
	if err != nil {
		t.Fatalf("%s: %v", f.Path, err)
	}
	set.Files = []string{f.Path}
	return set
}

// Load reads files as if they were found in a folder, and passes over those that are skipped.
func Load(t testing.TB, read spec.Reader, paths ...string) *spec.Set {
	t.Helper()
	all := &spec.Set{Files: paths}
	for _, path := range paths {
		set, err := read(&spec.File{Path: path, Text: []byte(Text(t, path))})
		if skipped, ok := errors.AsType[*spec.Skipped](err); ok {
			all.Skipped = append(all.Skipped, *skipped)
			continue
		}
		if err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		all.Merge(set)
	}
	return all
}

// Scan reads a real Consul.
func Scan(t testing.TB, agent *consultest.Agent) *catalog.Snapshot {
	t.Helper()
	client, err := scan.New(scan.Config{Address: agent.Addr})
	if err != nil {
		t.Fatal(err)
	}
	snapshot, err := client.Snapshot(t.Context(), scan.Scope{})
	if err != nil {
		t.Fatal(err)
	}
	return snapshot
}

// Audit runs an audit that must be complete.
func Audit(t testing.TB, specs *spec.Set, snapshot *catalog.Snapshot) *finding.Result {
	t.Helper()
	result := audittest.Run(audittest.Input{Specs: specs, Snapshot: snapshot, Now: snapshot.Time})
	if !result.Complete {
		t.Fatalf("the audit is incomplete: %v", result.Unchecked)
	}
	return result
}

// Expect audits, and wants exactly these findings of the rules on specs, each as "RULE SUBJECT FIELD".
// It returns a result that holds only those.
func Expect(t testing.TB, specs *spec.Set, snapshot *catalog.Snapshot, want ...string) *finding.Result {
	t.Helper()
	result := Audit(t, specs, snapshot)
	var got []string
	var details strings.Builder
	result.Findings = slices.DeleteFunc(result.Findings, func(f finding.Finding) bool {
		// A test's catalog often has more config entries than one case declares.
		return f.Rule == "unexpected-config-entry" ||
			!slices.ContainsFunc(rules.All, func(r *audit.Rule) bool { return r.ID == f.Rule && audittest.IsAboutSpecs(r) })
	})
	for _, f := range result.Findings {
		got = append(got, strings.TrimSpace(f.Rule+" "+f.Subject()+" "+f.Field))
		fmt.Fprintf(&details, "\n%s: expected %s, actual %s", got[len(got)-1], f.Expected, f.Actual)
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("%v: want %q, got:%s", specs.Files, want, details.String())
	}
	return result
}

// Alter changes the instance with an ID, in a snapshot that nothing else uses.
func Alter(t testing.TB, snapshot *catalog.Snapshot, id string, change func(*catalog.Instance)) {
	t.Helper()
	for _, instances := range snapshot.Services {
		if at := slices.IndexFunc(instances, func(i *catalog.Instance) bool { return i.ID == id }); at >= 0 {
			change(instances[at])
			return
		}
	}
	t.Fatalf("no instance %s", id)
}

// Outcome is a file in a folder, and how a reader's answer to it starts: "other", "skipped: WHY",
// "line N: MESSAGE" or "N services, N nodes, N entries, N unchecked".
type Outcome struct{ Path, Text, Want string }

// Outcomes checks what a reader makes of each file.
func Outcomes(t *testing.T, read spec.Reader, cases []Outcome) {
	t.Helper()
	for _, c := range cases {
		if got := describe(read(&spec.File{Path: c.Path, Text: []byte(c.Text)})); !strings.HasPrefix(got, c.Want) {
			t.Errorf("%s: got %q, want %q", c.Path, got, c.Want)
		}
	}
}

func describe(set *spec.Set, err error) string {
	if skipped, ok := errors.AsType[*spec.Skipped](err); ok {
		return "skipped: " + skipped.Why
	}
	if fault, ok := errors.AsType[*spec.Error](err); ok {
		return fmt.Sprintf("line %d: %s", fault.Line, fault.Message)
	}
	switch {
	case errors.Is(err, spec.ErrOtherKind):
		return "other"
	case err != nil:
		return "unexpected: " + err.Error()
	}
	return fmt.Sprintf("%d services, %d nodes, %d entries, %d unchecked", len(set.Services), len(set.Nodes), len(set.Entries), len(set.Unchecked))
}

// Fuzz checks that a reader keeps its contract on any text, and that what it reads can be audited.
func Fuzz(f *testing.F, read spec.Reader, snapshot *catalog.Snapshot, seedPaths ...string) {
	for _, path := range seedPaths {
		f.Add(Text(f, path))
	}
	f.Fuzz(func(t *testing.T, text string) {
		set, err := read(&spec.File{Path: "spec", Named: true, Text: []byte(strings.ToValidUTF8(text, "?"))})
		if got := describe(set, err); strings.HasPrefix(got, "unexpected") {
			t.Fatal(got)
		}
		if err != nil {
			return
		}
		for _, e := range set.Entries {
			if !json.Valid(e.Body) || e.Kind == "" || e.Name == "" {
				t.Fatalf("entry %v: %s", e.EntryKey, e.Body)
			}
		}
		if _, err := json.Marshal(audittest.Run(audittest.Input{Specs: set, Snapshot: snapshot})); err != nil {
			t.Fatal(err)
		}
	})
}
