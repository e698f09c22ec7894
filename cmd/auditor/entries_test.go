package main

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

func TestInitAdoptsConfigEntries(t *testing.T) {
	t.Parallel()
	agent := consultest.Start(t, consultest.Options{})
	folder := filepath.Join(t.TempDir(), "mesh")
	state := t.TempDir()
	run := func(code int, program string, args ...string) (stdout, stderr string) {
		t.Helper()
		var out, errs bytes.Buffer
		cmd := exec.Command(program, args...)
		cmd.Env = append(os.Environ(), "CONSUL_HTTP_ADDR="+agent.Addr, "XDG_STATE_HOME="+state)
		cmd.Stdout = &out
		cmd.Stderr = &errs
		if got := exitCodeOf(cmd.Run()); got != code {
			t.Fatalf("%s: exit code %d, want %d: %s%s", cmd, got, code, &out, &errs)
		}
		return out.String(), errs.String()
	}
	writeAll := func(pattern string) int {
		paths, err := filepath.Glob(pattern)
		testenv.Must(t, err)
		for _, path := range paths {
			run(0, consultest.Binary(), "config", "write", path)
		}
		return len(paths)
	}
	set := func(name string, meta map[string]string) {
		_, _, err := agent.API.ConfigEntries().Set(&api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: name, Meta: meta}, nil)
		testenv.Must(t, err)
	}
	aboutEntries := func() (subjects []string) {
		stdout, _ := run(0, "auditor", "scan", "--no-state", "--spec", folder, "--format", "json", "--fail-on", "never")
		var r finding.Result
		testenv.Must(t, json.Unmarshal([]byte(stdout), &r))
		// The entries name services and peers that this cluster lacks.
		isBesideThePoint := func(f finding.Finding) bool { return f.Kind == "" || f.Rule == "dangling-reference" }
		for _, f := range slices.DeleteFunc(r.Findings, isBesideThePoint) {
			subjects = append(subjects, f.Rule+" "+f.Subject())
		}
		return subjects
	}

	everyKind := writeAll("../../internal/spec/consulfile/testdata/mesh/*")
	// This takes the credential out of the gateway's entry.
	_, _, err := agent.API.ConfigEntries().Set(&api.IngressGatewayConfigEntry{
		Kind: api.IngressGateway, Name: "edge",
		Listeners: []api.IngressListener{{Port: 5432, Services: []api.IngressService{{Name: "payments"}}}},
	}, nil)
	testenv.Must(t, err)
	names := []string{"Mixed-Case", "../../up", "old.example", "a b\\c", "сервис", strings.Repeat("long", 100)}
	for _, name := range names {
		set(name, nil)
	}
	set("controlled", map[string]string{"external-source": "kubernetes"})
	stdout, stderr := run(0, "auditor", "init", "--config-entries", folder)
	testenv.Contains(t, stdout, "services:")
	testenv.Contains(t, stderr, "Left out 1 config entry")
	testenv.Same(t, aboutEntries(), nil)

	testenv.Same(t, writeAll(filepath.Join(folder, "*")), everyKind+len(names))
	testenv.Same(t, aboutEntries(), nil)
	rewritten, _, err := agent.API.ConfigEntries().Get(api.ServiceDefaults, "mixed-case", nil)
	testenv.Must(t, err)
	testenv.Same(t, rewritten.GetName(), "Mixed-Case")
	run(0, "auditor", "init", "--config-entries", folder)

	// It writes no credential, and replaces no file.
	set("vault", map[string]string{"db_password": "hunter2"})
	set("old.example", map[string]string{"edited": "yes"})
	_, stderr = run(2, "auditor", "init", "--config-entries", folder)
	testenv.Contains(t, stderr, `"vault" was not written: it holds a credential`, "exists, and holds something else")
	files, err := os.ReadDir(folder)
	testenv.Must(t, err)
	testenv.Same(t, len(files), everyKind+len(names))
}
