package bench

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/errgroup"
)

const sidecarJob = `job "s%[1]d" {
  group "g" {
    count = 10
    network { mode = "bridge" }
    service {
      name = "s%[1]d"
      port = "8080"
      connect {
        sidecar_service {
          disable_default_tcp_check = true
          proxy {
            upstreams {
              destination_name = "s0"
              local_bind_port  = 9000
            }
            upstreams {
              destination_name = "s1"
              local_bind_port  = 9001
            }
          }
        }
      }
    }
  }
}
`

// BenchmarkLoops times a scan of job files that have ten sidecars each, with and without reregistration-loop.
func BenchmarkLoops(b *testing.B) {
	mended := strings.ReplaceAll(sidecarJob, "upstreams {", "upstreams {\ndestination_type = \"service\"")
	b.Run("500-jobs/none-loops", func(b *testing.B) { timeLoopRule(b, mended, 500, 0) })
	for _, jobs := range []int{10, 500, 5000} {
		b.Run(fmt.Sprint(jobs, "-jobs/all-loop"), func(b *testing.B) { timeLoopRule(b, sidecarJob, jobs, jobs) })
	}
}

func timeLoopRule(b *testing.B, job string, jobs, looping int) {
	const replicas = 10
	c := &cluster{agent: consultest.Start(b, consultest.Options{}), dir: b.TempDir()}
	c.addr, c.spec = c.agent.Addr, source{item: job}.write(b, jobs)
	var writers errgroup.Group
	writers.SetLimit(32)
	for n := range jobs * replicas {
		writers.Go(func() error { return putAllocation(c.agent, fmt.Sprint("s", n%jobs), n) })
	}
	testenv.Must(b, writers.Wait())
	off := filepath.Join(c.dir, "off.yaml")
	testenv.Must(b, os.WriteFile(off, []byte("rules: {reregistration-loop: {severity: off}}"), 0o600))
	scan := []string{"scan", "--no-state", "--spec", c.spec, "--format", "json"}
	report, err := c.command(b, scan...).Output()
	testenv.Must(b, err)
	testenv.Same(b, bytes.Count(report, []byte(`"rule": "reregistration-loop"`)), looping)
	ms := race(roundsFor(2*jobs*replicas), map[string]func(){"on": c.run(b, scan...), "off": c.run(b, append(scan, "--config", off)...)})
	b.ReportMetric(ms["on"], "scan-ms")
	b.ReportMetric(ms["on"]/ms["off"], "on/off")
	b.ReportMetric(0, "ns/op")
}

func putAllocation(agent *consultest.Agent, name string, n int) error {
	node := fmt.Sprint("node-", n%499)
	service := &api.AgentService{
		ID: catalog.NomadTaskPrefix + catalogtest.AllocationID(n) + "-group-g-" + name + "-8080", Service: name, Port: 8080,
		Address: fmt.Sprintf("2001:db8::%x", n+1),
	}
	sidecar := &api.AgentService{
		Kind: api.ServiceKindConnectProxy, ID: service.ID + catalog.SidecarSuffix, Service: name + catalog.SidecarSuffix,
		Address: service.Address, Port: 20000,
		Proxy: &api.AgentServiceConnectProxyConfig{
			DestinationServiceName: name, DestinationServiceID: service.ID, LocalServicePort: 8080, Config: map[string]any{"bind_port": 20000},
			Upstreams: []api.Upstream{{DestinationName: "s0", LocalBindPort: 9000}, {DestinationName: "s1", LocalBindPort: 9001}},
		},
	}
	alias := consultest.Check(node, sidecar, api.HealthPassing)
	alias.Name = "Connect Sidecar Aliasing " + service.ID
	return errors.Join(agent.Put(node, service), agent.Put(node, sidecar, alias))
}
