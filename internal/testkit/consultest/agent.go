// Package consultest runs throwaway Consul agents on loopback, for tests, benchmarks and the demo.
package consultest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/consul/api"
)

// RootToken manages an agent that has ACLs on.
const RootToken = "7d1c7a52-0c1e-4f6b-9a55-3b1f0e8c2d41"

// readyTimeout outlasts the wait for an agent's next full sync, which is up to two minutes.
// A server that syncs before its cluster has set up ACLs is refused, and does not try again until then.
const readyTimeout = 150 * time.Second

// Options describe an agent. The zero value is a lone server in dc1 with Consul's default limits.
type Options struct {
	Node, NodeID, Datacenter string
	// Client makes the agent no server.
	Client bool
	// Servers is the number of servers to wait for; 0 means 1.
	Servers int
	Join    *Agent
	JoinWAN *Agent
	// Refused is for an agent that will never get into the catalog, so that it is waited for only until it answers.
	Refused bool
	// ACL turns ACLs on, with a default policy of deny.
	ACL bool
	// Replicates makes a secondary datacenter with ACLs copy the primary's tokens and config entries.
	Replicates bool
	// Peering opens the gRPC port by which other clusters peer with this one.
	Peering bool
	// Old runs OldBinary, which must be on PATH.
	Old bool
	// HCL is further configuration.
	HCL string
}

// Agent is a running Consul agent.
type Agent struct {
	// Addr is the HTTP API's host and port.
	Addr string
	// API has full rights.
	API *api.Client
	Dir string

	options                      Options
	serverPort, serfLAN, serfWAN int
	process                      *exec.Cmd
	// running ends when the process does.
	running context.Context
}

// Binary finds Consul: CONSUL_BIN, or else the one that make tools builds.
func Binary() string {
	if bin := os.Getenv("CONSUL_BIN"); bin != "" {
		return bin
	}
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..", "bin", "consul")
}

// Start launches an agent that lasts as long as the test.
func Start(t testing.TB, options Options) *Agent {
	t.Helper()
	agent, err := Launch(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(agent.Close)
	return agent
}

// Launch starts an agent and, unless it must wait for more servers, waits until it is in the catalog.
func Launch(options Options) (*Agent, error) {
	if _, err := exec.LookPath(Binary()); err != nil {
		return nil, fmt.Errorf("no Consul to run; use make tools or set CONSUL_BIN: %w", err)
	}
	// Another process may take a port between its being picked and being bound.
	return backoff.Retry(context.Background(), func() (*Agent, error) {
		dir, err := os.MkdirTemp("", "consul-")
		if err != nil {
			return nil, err
		}
		a := &Agent{Dir: dir, options: options}
		if err = a.configure(); err == nil {
			err = a.Restart()
		}
		if err != nil {
			a.Close()
			return nil, err
		}
		return a, nil
	}, backoff.WithMaxTries(3))
}

type agentConfig struct {
	Node               string         `json:"node_name"`
	NodeID             string         `json:"node_id,omitempty"`
	Datacenter         string         `json:"datacenter,omitempty"`
	Server             bool           `json:"server"`
	BootstrapExpect    int            `json:"bootstrap_expect,omitempty"`
	DataDir            string         `json:"data_dir"`
	Bind               string         `json:"bind_addr"`
	DisableUpdateCheck bool           `json:"disable_update_check"`
	Ports              map[string]int `json:"ports"`
	Performance        map[string]int `json:"performance"`
	Join               []string       `json:"retry_join,omitempty"`
	JoinWAN            []string       `json:"retry_join_wan,omitempty"`
	RetryInterval      string         `json:"retry_interval"`
	LogLevel           string         `json:"log_level"`
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

func (a *Agent) configure() error {
	ports, err := FreePorts(5)
	if err != nil {
		return err
	}
	o := &a.options
	if o.Node == "" {
		o.Node = "server"
	}
	a.Addr = loopback(ports[0])
	a.serverPort = ports[1]
	a.serfLAN = ports[2]
	a.serfWAN = ports[3]
	c := agentConfig{
		Node: o.Node, NodeID: o.NodeID, Datacenter: o.Datacenter, Server: !o.Client,
		DataDir: filepath.Join(a.Dir, "data"), Bind: "127.0.0.1", DisableUpdateCheck: true,
		Ports:       map[string]int{"http": ports[0], "server": a.serverPort, "serf_lan": a.serfLAN, "serf_wan": a.serfWAN, "dns": -1, "grpc": -1},
		Performance: map[string]int{"raft_multiplier": 1}, RetryInterval: "1s", LogLevel: "warn",
	}
	rootKey := "master"
	if !Old() && !a.options.Old {
		c.Ports["grpc_tls"], rootKey = -1, "initial_management"
	}
	if o.Peering {
		c.Ports["grpc_tls"] = ports[4]
	}
	if !o.Client {
		c.BootstrapExpect = max(o.Servers, 1)
	}
	if o.Join != nil {
		c.Join = []string{loopback(o.Join.serfLAN)}
	}
	if o.JoinWAN != nil {
		c.JoinWAN = []string{loopback(o.JoinWAN.serfWAN)}
	}
	extra, token := o.HCL, ""
	if o.ACL {
		token = RootToken
		tokens := fmt.Sprintf("%s = %q, agent = %[2]q", rootKey, token)
		if o.Replicates {
			tokens += fmt.Sprintf(", replication = %q", token)
		}
		extra += fmt.Sprintf(`
primary_datacenter = "dc1"
acl { enabled = true, default_policy = "deny", enable_token_replication = %t, tokens { %s } }`, o.Replicates, tokens)
	}
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 32, MaxConnsPerHost: 32}}
	if Old() || a.options.Old {
		client.Transport = oldWriter{client.Transport}
	}
	if a.API, err = api.NewClient(&api.Config{Address: a.Addr, Scheme: "http", Token: token, HttpClient: client}); err != nil {
		return err
	}
	base, err := json.Marshal(c)
	return errors.Join(err,
		os.WriteFile(filepath.Join(a.Dir, "0-base.json"), base, 0o600),
		os.WriteFile(filepath.Join(a.Dir, "1-extra.hcl"), []byte(extra+"\n"), 0o600))
}

// Restart starts a killed agent again, with its data and ports.
func (a *Agent) Restart() error {
	logPath := filepath.Join(a.Dir, "consul.log")
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer log.Close()
	a.process = exec.Command(a.binary(), "agent", "-config-dir", a.Dir)
	a.process.Stdout, a.process.Stderr = log, log
	if err := a.process.Start(); err != nil {
		return err
	}
	running, ended := context.WithCancel(context.Background())
	a.running = running
	go func(process *exec.Cmd) {
		_ = process.Wait()
		ended()
	}(a.process)
	ready := a.WaitReady
	if a.options.Servers > 1 || a.options.Refused {
		ready = func() error { return a.poll(func() error { _, err := a.API.Status().Leader(); return err }) }
	}
	if err := ready(); err != nil {
		output, _ := os.ReadFile(logPath)
		return fmt.Errorf("start Consul: %w\n%s", err, output)
	}
	return nil
}

// Rebuild starts a killed agent with no data, and so under a new node ID. It waits only until the agent answers.
func (a *Agent) Rebuild() error {
	a.options.Refused = true
	return errors.Join(os.RemoveAll(filepath.Join(a.Dir, "data")), a.Restart())
}

// WaitReady waits until there is a leader, and the agent has synced its own node to the catalog.
func (a *Agent) WaitReady() error {
	return a.poll(func() error {
		node, _, err := a.API.Catalog().Node(a.options.Node, nil)
		if err != nil {
			return err
		}
		checks, _, err := a.API.Health().Node(a.options.Node, nil)
		if err == nil && (node == nil || len(node.Node.TaggedAddresses) == 0 || len(checks) == 0) {
			return errors.New("the agent is not in the catalog yet")
		}
		return err
	})
}

func (a *Agent) poll(try func() error) error {
	_, err := backoff.Retry(a.running, func() (struct{}, error) { return struct{}{}, try() },
		backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)), backoff.WithMaxElapsedTime(readyTimeout))
	return err
}

// Gossip is the address by which another agent joins this one.
func (a *Agent) Gossip() string { return loopback(a.serfLAN) }

// PID is the agent's process ID.
func (a *Agent) PID() int { return a.process.Process.Pid }

// Stall stops the process in its tracks, as a long pause of its machine would.
func (a *Agent) Stall() (resume func(), err error) {
	process := a.process.Process
	return func() { _ = process.Signal(syscall.SIGCONT) }, process.Signal(syscall.SIGSTOP)
}

// Leave ends the agent gracefully, so that its node leaves the catalog.
func (a *Agent) Leave() error {
	if err := a.API.Agent().Leave(); err != nil {
		return err
	}
	<-a.running.Done()
	a.process = nil
	return nil
}

// Kill ends the agent at once, as a crash would.
func (a *Agent) Kill() {
	if a.process != nil && a.process.Process != nil {
		_ = a.process.Process.Kill()
		<-a.running.Done()
		a.process = nil
	}
}

// Close kills the agent and removes its files.
func (a *Agent) Close() {
	a.Kill()
	_ = os.RemoveAll(a.Dir)
}
