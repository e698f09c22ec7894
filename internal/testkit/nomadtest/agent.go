// Package nomadtest runs throwaway Nomad agents on loopback, for tests. Jobs can use the raw_exec driver only.
package nomadtest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/nomad/api"

	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

// RootToken manages a cluster that has ACLs on.
const RootToken = "4be1f0a3-6c2d-4e87-b1a9-0d5c7e3f9a26"

// Options describe a cluster of one agent, which is both server and client.
type Options struct {
	// Consul is where services are registered. Without it, Nomad talks to no Consul at all.
	Consul *consultest.Agent
	// ACL turns Nomad's ACLs on.
	ACL bool
	// HCL is further configuration, for every agent of the cluster.
	HCL string
}

// Agent is a running Nomad agent.
type Agent struct {
	// Addr is the HTTP API's URL, as for NOMAD_ADDR.
	Addr string
	// API has full rights.
	API *api.Client
	// Name and NodeID are the client node's.
	Name, NodeID string
	// Binary is the nomad program.
	Binary string
	Dir    string

	options Options
	rpcPort int
	process *exec.Cmd
	exited  chan struct{}
	clients []*Agent
}

// The denylist keeps a client from calling cloud metadata addresses at start.
const baseConfig = `
name                 = %q
data_dir             = %q
bind_addr            = "127.0.0.1"
disable_update_check = true
log_level            = "warn"
ports { http = %d, rpc = %d, serf = %d }
advertise { http = "127.0.0.1", rpc = "127.0.0.1", serf = "127.0.0.1" }
acl { enabled = %t }
server { enabled = %t, bootstrap_expect = 1 }
consul { address = %q, token = %q, server_auto_join = false, client_auto_join = false }
client {
  enabled                  = true
  servers                  = ["127.0.0.1:%d"]
  network_interface        = "lo"
  preferred_address_family = "ipv4"
  cpu_total_compute        = 8000
  gc_disk_usage_threshold  = 99
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,vault"
    "driver.allowlist"     = "raw_exec"
  }
}
plugin "raw_exec" {
  config { enabled = true }
}
`

// Start launches an agent that lasts as long as the test, and waits until it can run jobs.
// Without nomad on PATH the test is skipped, but in CI it fails.
func Start(t testing.TB, options Options) *Agent {
	t.Helper()
	a := launch(t, "n1", options, nil)
	t.Cleanup(func() {
		if err := a.close(); err != nil {
			t.Errorf("stop Nomad: %v", err)
		}
	})
	return a
}

// AddClient adds a client-only agent, named n2, n3 and so on, that uses the same Consul agent.
func (a *Agent) AddClient(t testing.TB) *Agent {
	t.Helper()
	return a.AddClientOn(t, a.options.Consul)
}

// AddClientOn is AddClient with a Consul agent of its own.
func (a *Agent) AddClientOn(t testing.TB, consul *consultest.Agent) *Agent {
	t.Helper()
	options := a.options
	options.Consul = consul
	client := launch(t, fmt.Sprintf("n%d", len(a.clients)+2), options, a)
	a.clients = append(a.clients, client)
	return client
}

func launch(t testing.TB, name string, options Options, server *Agent) *Agent {
	t.Helper()
	binary := testenv.SlowTool(t, "nomad")
	// Another process may take a port between its being picked and being bound.
	a, err := backoff.Retry(context.Background(), func() (*Agent, error) {
		// Not t.TempDir: the paths of Nomad's sockets must stay short.
		dir, err := os.MkdirTemp("", "nomad-")
		if err != nil {
			return nil, err
		}
		a := &Agent{Name: name, Binary: binary, Dir: dir, options: options}
		if err = a.configure(server); err == nil {
			err = a.start(server == nil)
		}
		if err != nil {
			return nil, errors.Join(err, a.kill())
		}
		return a, nil
	}, backoff.WithMaxTries(3))
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func (a *Agent) configure(server *Agent) error {
	ports, err := consultest.FreePorts(3)
	if err != nil {
		return err
	}
	a.Addr, a.rpcPort = fmt.Sprintf("http://127.0.0.1:%d", ports[0]), ports[1]
	serverPort := a.rpcPort
	if server != nil {
		serverPort = server.rpcPort
	}
	// Left empty, the address would default to a Consul that is not the test's.
	consulAddr, consulToken := "unix://"+filepath.Join(a.Dir, "no-consul.sock"), ""
	if a.options.Consul != nil {
		// A Consul without ACLs ignores the token.
		consulAddr, consulToken = a.options.Consul.Addr, consultest.RootToken
	}
	config := &api.Config{Address: a.Addr, HttpClient: &http.Client{Transport: &http.Transport{}, Timeout: time.Minute}}
	if a.options.ACL {
		config.SecretID = RootToken
	}
	if a.API, err = api.NewClient(config); err != nil {
		return err
	}
	base := fmt.Sprintf(baseConfig, a.Name, filepath.Join(a.Dir, "data"), ports[0], ports[1], ports[2],
		a.options.ACL, server == nil, consulAddr, consulToken, serverPort)
	return errors.Join(
		os.Chmod(a.Dir, 0o755),
		os.WriteFile(filepath.Join(a.Dir, "0-base.hcl"), []byte(base), 0o600),
		os.WriteFile(filepath.Join(a.Dir, "1-extra.hcl"), []byte(a.options.HCL+"\n"), 0o600))
}

func (a *Agent) start(isServer bool) error {
	logPath := filepath.Join(a.Dir, "nomad.log")
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer log.Close()
	process := exec.Command(a.Binary, "agent", "-config", a.Dir)
	// The caller's CONSUL_* and NOMAD_* variables could point at a real cluster.
	process.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + a.Dir, "CHECKPOINT_DISABLE=1"}
	process.Stdout, process.Stderr = log, log
	if err := process.Start(); err != nil {
		return err
	}
	a.process, a.exited = process, make(chan struct{})
	go func() {
		_ = process.Wait()
		close(a.exited)
	}()
	if isServer && a.options.ACL {
		err = a.poll(func() error { _, _, err := a.API.ACLTokens().BootstrapOpts(RootToken, nil); return err })
	}
	if err == nil {
		err = a.poll(a.findNode)
	}
	if err != nil {
		output, _ := os.ReadFile(logPath)
		return fmt.Errorf("start Nomad: %w\n%s", err, output)
	}
	return nil
}

func (a *Agent) findNode() error {
	nodes, _, err := a.API.Nodes().List(nil)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if driver := node.Drivers["raw_exec"]; node.Name == a.Name && node.Status == api.NodeStatusReady && driver != nil && driver.Healthy {
			a.NodeID = node.ID
			return nil
		}
	}
	return errors.New("the client is not ready yet")
}

func (a *Agent) poll(try func() error) error {
	_, err := backoff.Retry(context.Background(), func() (struct{}, error) {
		select {
		case <-a.exited:
			return struct{}{}, backoff.Permanent(errors.New("the agent has exited"))
		default:
			return struct{}{}, try()
		}
	}, backoff.WithBackOff(backoff.NewConstantBackOff(100*time.Millisecond)), backoff.WithMaxElapsedTime(90*time.Second))
	return err
}

// Wait tries again and again until try returns nil, and fails the test if that takes too long.
func (a *Agent) Wait(t testing.TB, try func() error) {
	t.Helper()
	if err := a.poll(try); err != nil {
		t.Fatal(err)
	}
}
