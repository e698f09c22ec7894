package terraform_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/terraform"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/spectest"
	"consul-auditor/internal/testkit/testenv"
)

// workspace is a folder in which OpenTofu manages one throwaway Consul.
type workspace struct {
	tofu, dir string
	agent     *consultest.Agent
}

func newWorkspace(t testing.TB, write func(dir string) error) *workspace {
	t.Helper()
	tofu, err := filepath.EvalSymlinks(testenv.SlowTool(t, "tofu"))
	if err != nil {
		t.Fatal(err)
	}
	w := &workspace{tofu: tofu, dir: t.TempDir(), agent: consultest.Start(t, consultest.Options{})}
	if err := write(w.dir); err != nil {
		t.Fatal(err)
	}
	w.run(t, "init", "-plugin-dir", filepath.Join(filepath.Dir(tofu), "..", "plugins"))
	return w
}

func (w *workspace) run(t testing.TB, args ...string) []byte {
	t.Helper()
	var problems bytes.Buffer
	command := exec.CommandContext(t.Context(), w.tofu, args...)
	command.Dir, command.Stderr = w.dir, &problems
	command.Env = []string{"HOME=" + w.dir, "TF_CLI_CONFIG_FILE=" + os.DevNull, "TF_INPUT=0", "TF_CLI_ARGS=-no-color", "CHECKPOINT_DISABLE=1", "CONSUL_HTTP_ADDR=" + w.agent.Addr}
	out, err := command.Output()
	if err != nil {
		t.Fatalf("tofu %s: %v\n%s", args[0], err, &problems)
	}
	return out
}

func (w *workspace) plan(t testing.TB, name string) *spec.Set {
	w.run(t, "plan", "-out", name)
	return parse(t, name, w.run(t, "show", "-json", name))
}

func (w *workspace) state(t testing.TB) *spec.Set {
	return spectest.Load(t, terraform.Read, filepath.Join(w.dir, "terraform.tfstate"))
}

func parse(t testing.TB, name string, text []byte) *spec.Set {
	t.Helper()
	return spectest.Parse(t, terraform.Read, &spec.File{Path: name, Text: text})
}

func TestAppliedByOpenTofu(t *testing.T) {
	w := newWorkspace(t, func(dir string) error { return os.CopyFS(dir, os.DirFS("testdata/live")) })
	sources := []*spec.Set{w.plan(t, "first.plan")}
	w.run(t, "apply", "first.plan")
	sources = append(sources, w.state(t), parse(t, "show", w.run(t, "show", "-json")), w.plan(t, "second.plan"))

	snapshot := spectest.Scan(t, w.agent)
	for _, specs := range sources {
		if len(specs.Services) != 6 || len(specs.Nodes) != 2 || len(specs.Entries) != 7 {
			t.Errorf("%s: %d services, %d nodes and %d entries", specs.Files, len(specs.Services), len(specs.Nodes), len(specs.Entries))
		}
		spectest.Expect(t, specs, snapshot)
	}

	w.agent.Deregister(t, "legacy", "")
	if _, _, err := w.agent.API.ConfigEntries().Set(&api.ProxyConfigEntry{
		Kind: api.ProxyDefaults, Name: "global", Config: map[string]any{"protocol": "http", "envoy_dogstatsd_url": "udp://not-a-real-other:1"},
	}, nil); err != nil {
		t.Fatal(err)
	}
	snapshot = spectest.Scan(t, w.agent)
	for _, specs := range sources {
		result := spectest.Expect(t, specs, snapshot,
			"node-drift node legacy", "missing-service legacy", "config-entry-drift proxy-defaults/global Config.envoy_dogstatsd_url")
		if report, err := json.Marshal(result); err != nil || bytes.Contains(report, []byte("not-a-real")) {
			t.Errorf("%s: a sensitive value shows (%v): %s", specs.Files, err, report)
		}
	}
}

// BenchmarkAgainstRefresh reads the state, scans Consul and audits, beside OpenTofu's own way to find drift.
func BenchmarkAgainstRefresh(b *testing.B) {
	const services = 1000
	w := newWorkspace(b, func(dir string) error {
		module := spectest.Text(b, "testdata/live/caches/main.tf")
		module = strings.NewReplacer("count      = 2", fmt.Sprint("count = ", services), `= "cache"`, `= "cache-${count.index}"`).Replace(module)
		return os.WriteFile(filepath.Join(dir, "main.tf"), []byte(module), 0o600)
	})
	w.agent.Register(b, "rds", nil)
	w.run(b, "apply", "-auto-approve", "-var", "node=rds")
	start := time.Now()
	w.run(b, "plan", "-refresh-only", "-var", "node=rds")
	refresh := time.Since(start)

	for b.Loop() {
		specs := w.state(b)
		if result := spectest.Audit(b, specs, spectest.Scan(b, w.agent)); len(specs.Services) != services || len(result.Findings) > 0 {
			b.Fatalf("%d services, findings %v", len(specs.Services), result.Findings)
		}
	}
	b.ReportMetric(refresh.Seconds(), "refresh-s")
	b.ReportMetric(float64(refresh)*float64(b.N)/float64(b.Elapsed()), "times-faster")
}
