// Package patronitest runs a real Patroni cluster on loopback, which keeps its lock in Consul and registers itself there.
package patronitest

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

// config keeps Patroni's default timings.
const config = `scope: pg
name: %[1]s
restapi: {listen: "127.0.0.1:%[2]d", connect_address: "127.0.0.1:%[2]d"}
consul: {url: "http://%[4]s", register_service: true}
bootstrap:
  dcs: {}
  initdb: [no-sync]
postgresql:
  listen: 127.0.0.1:%[3]d
  connect_address: 127.0.0.1:%[3]d
  data_dir: %[5]s/data
  bin_dir: %[6]s
  pgpass: %[5]s/pgpass
  authentication: {superuser: {username: postgres}, replication: {username: replicator}}
  parameters: {unix_socket_directories: %[5]s, fsync: "off", shared_buffers: 16MB}
  basebackup: {checkpoint: fast}
`

// nobody runs the member under root, which PostgreSQL refuses.
const nobody = 65534

// Member is one Patroni with its PostgreSQL, in the service pg. It ends with the test.
type Member struct {
	t        testing.TB
	url, dir string
	process  *exec.Cmd
}

// Start needs Debian's patroni, python3-consul and postgresql.
func Start(t testing.TB, name string, consul *consultest.Agent) *Member {
	t.Helper()
	patroni := testenv.SlowTool(t, "patroni")
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	initdb := testenv.Tool(t, append(installed, "initdb")[0])
	ports, err := consultest.FreePorts(2)
	testenv.Must(t, err)
	dir, err := os.MkdirTemp("", "patroni") // Another user cannot enter a test's own folder.
	testenv.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	file := filepath.Join(dir, "patroni.yaml")
	testenv.Must(t, os.WriteFile(file, fmt.Appendf(nil, config, name, ports[0], ports[1], consul.Addr, dir, filepath.Dir(initdb)), 0o600))

	m := &Member{t: t, url: fmt.Sprint("http://127.0.0.1:", ports[0]), dir: dir, process: exec.Command(patroni, file)}
	m.process.Dir = dir
	m.process.Env = []string{"PATH=/usr/bin:/bin", "HOME=" + dir}
	if os.Geteuid() == 0 {
		testenv.Must(t, os.Chown(dir, nobody, nobody))
		testenv.Must(t, os.Chown(file, nobody, nobody))
		m.process.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	testenv.Must(t, m.process.Start())
	t.Cleanup(m.Kill)
	return m
}

// Call sends a request to the member's REST API, until that is taken.
func (m *Member) Call(method, path, body string) {
	m.t.Helper()
	testenv.Succeeds(m.t, func() error {
		request, err := http.NewRequestWithContext(m.t.Context(), method, m.url+path, strings.NewReader(body))
		if err != nil {
			return err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s %s: %s", method, path, response.Status)
		}
		return nil
	})
}

// Kill ends Patroni and its PostgreSQL at once, as the loss of their host would.
func (m *Member) Kill() {
	if m.process.ProcessState != nil {
		return
	}
	_ = m.process.Process.Kill()
	_ = m.process.Wait()
	text, _ := os.ReadFile(filepath.Join(m.dir, "data", "postmaster.pid"))
	first, _, _ := strings.Cut(string(text), "\n")
	if pid, err := strconv.Atoi(first); err == nil && pid > 0 {
		_ = syscall.Kill(pid, syscall.SIGQUIT)
	}
}
