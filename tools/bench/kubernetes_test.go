package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/errgroup"

	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/kubetest"
	"consul-auditor/internal/testkit/testenv"
)

// BenchmarkKubernetes gives what --kubernetes adds to a scan, for 10,000 injected pods of 1,000 services on 500 nodes.
// Each pod is registered with its sidecar.
func BenchmarkKubernetes(b *testing.B) {
	const pods, services, nodes, namespaces = 10_000, 1000, 500, 20
	server := kubetest.Start(b)
	agent := consultest.Start(b, consultest.Options{})
	kubeconfig := server.Kubeconfig(server.AuditorToken(b), "auditor")
	for kind := range kubetest.Plurals {
		server.Define(b, kind)
	}
	for n := range namespaces {
		server.AddNamespace(b, fmt.Sprint("team-", n))
	}
	var seeding errgroup.Group
	seeding.SetLimit(8)
	for n := range pods {
		seeding.Go(func() error {
			pod := kubetest.Pod{
				Namespace: fmt.Sprint("team-", n%namespaces), App: fmt.Sprint("app-", n%services),
				Name: fmt.Sprintf("app-%d-5d4f8c7b9-%d", n%services, n),
				Node: fmt.Sprint("node-", n%nodes), NodeAddress: address("192.168", n%nodes), Address: address("10.244", n),
			}
			return addRegisteredPod(server, agent, &pod, n < services)
		})
	}
	testenv.Must(b, seeding.Wait())

	c := &cluster{addr: agent.Addr, dir: b.TempDir()}
	cpu := map[string]time.Duration{}
	peak := map[string]float64{}
	scan := func(name string, args ...string) func() {
		return func() {
			command := c.command(b, append([]string{"scan", "--no-state"}, args...)...)
			command.Env = append(command.Env, "KUBECONFIG="+kubeconfig)
			peak[name] = max(peak[name], peakMemory(b, command))
			cpu[name] = command.ProcessState.UserTime() + command.ProcessState.SystemTime()
		}
	}
	testenv.Auditor(b)
	ms := race(5, map[string]func(){"without": scan("without"), "with": scan("with", "--kubernetes")})
	b.ReportMetric(ms["without"], "without-ms")
	b.ReportMetric(ms["with"]-ms["without"], "added-ms")
	b.ReportMetric((cpu["with"]-cpu["without"]).Seconds()*1000, "added-cpu-ms")
	b.ReportMetric(peak["without"], "without-MB")
	b.ReportMetric(peak["with"]-peak["without"], "added-MB")
	b.ReportMetric(0, "ns/op")
}

func address(network string, n int) string { return fmt.Sprintf("%s.%d.%d", network, n/250, n%250+1) }

func addRegisteredPod(server *kubetest.Server, agent *consultest.Agent, pod *kubetest.Pod, withService bool) error {
	if err := server.AddPod(pod); err != nil {
		return err
	}
	for _, registration := range pod.Injected(api.HealthPassing) {
		if _, err := agent.API.Catalog().Register(registration, nil); err != nil {
			return err
		}
	}
	if withService {
		return server.AddService(pod.Namespace, pod.App)
	}
	return nil
}
