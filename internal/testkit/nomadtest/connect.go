package nomadtest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

const (
	cniPath        = "/usr/lib/cni"
	insideVariable = "NOMADTEST_PRIVATE_NAMESPACES"
)

// SleepingProxy is a sidecar_task block that stands in for Envoy.
const SleepingProxy = `
sidecar_task {
  driver         = "raw_exec"
  shutdown_delay = "0s"
  config {
    command = "/bin/sleep"
    args    = ["900"]
  }
  resources {
    cpu    = 20
    memory = 32
  }
}
`

// WithConnect runs a test again, in a process with network, mount and PID namespaces of its own. There, Nomad may make
// bridges and firewall rules, and so can run sidecars and gateways. Its log has every comparison of its sync with Consul.
func WithConnect(t *testing.T, test func(*consultest.Agent, *Agent)) {
	t.Helper()
	if os.Getenv(insideVariable) == "" {
		rerunInNamespaces(t)
		return
	}
	for _, command := range [][]string{
		{"mount", "-t", "tmpfs", "none", "/run"}, {"mount", "-t", "tmpfs", "none", "/var/lib"}, {"ip", "link", "set", "lo", "up"},
	} {
		if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", command, err, output)
		}
	}
	// Nomad calls Consul to make Envoy's configuration.
	t.Setenv("PATH", filepath.Dir(consultest.Binary())+":"+os.Getenv("PATH"))
	consul := consultest.Start(t, consultest.Options{HCL: "ports { grpc = 8502 }\nconnect { enabled = true }"})
	test(consul, Start(t, Options{Consul: consul, HCL: fmt.Sprintf("log_level = \"trace\"\nclient { cni_path = %q }", cniPath)}))
}

func rerunInNamespaces(t *testing.T) {
	t.Helper()
	t.Parallel()
	testenv.Slow(t)
	if os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("namespaces need root")
	}
	for _, tool := range []string{"nomad", "ip", "iptables", cniPath + "/bridge"} {
		testenv.Tool(t, tool)
	}
	self, err := os.Executable()
	testenv.Must(t, err)
	command := exec.CommandContext(t.Context(), testenv.Tool(t, "unshare"), "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child",
		self, "-test.run=^"+t.Name()+"$", "-test.v", "-test.timeout=15m")
	command.Env = append(os.Environ(), insideVariable+"=1")
	output, err := command.CombinedOutput()
	if err != nil || !bytes.Contains(output, []byte("--- PASS: "+t.Name())) {
		t.Fatalf("in private namespaces: %v\n%s", err, output)
	}
	t.Logf("in private namespaces:\n%s", output)
}

var difference = regexp.MustCompile(`registrations different: id=(\S+)`)

// DifferencesWithin waits, and gives the ID of a service for each time that Nomad's sync found it to differ meanwhile.
func (a *Agent) DifferencesWithin(t testing.TB, span time.Duration) (ids []string) {
	t.Helper()
	path := filepath.Join(a.Dir, "nomad.log")
	before, err := os.Stat(path)
	testenv.Must(t, err)
	time.Sleep(span)
	log, err := os.ReadFile(path)
	testenv.Must(t, err)
	for _, match := range difference.FindAllSubmatch(log[before.Size():], -1) {
		ids = append(ids, string(match[1]))
	}
	return ids
}
