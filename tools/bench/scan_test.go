package bench

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/errgroup"

	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

const (
	// scanRounds is high, as Consul collects one contender's garbage during the next one's turn.
	scanRounds = 15
	// readers is how many requests the baselines have in flight.
	readers = 8
)

var shapes = []shape{
	usual, large, oneNode, small,
	{name: "5000-nodes", Shape: consultest.Shape{Instances: 5000, Services: 10, Nodes: 5000}},
	{name: "mesh", Shape: consultest.Shape{Instances: 10_000, Services: 1000, Nodes: 500, Tags: 30, Sidecars: true}},
	{name: "2ms-away", Shape: usual.Shape, delay: 2 * time.Millisecond},
}

// BenchmarkScan times a whole audit, with a spec for every service, beside other ways of reading the catalog.
func BenchmarkScan(b *testing.B) {
	eachShape(b, shapes, func(b *testing.B, c *cluster) {
		withState := []string{"scan", "--spec", c.spec, "--format", "json", "--fail-on", "info"}
		plain := append([]string{"scan", "--no-state"}, withState[1:]...)
		contenders := map[string]func(){
			"scan": c.run(b, plain...), "with-state": c.run(b, withState...), "per-service": c.perService(b),
			"raw-by-node":    c.raw(b, "catalog/node-services/", c.Nodes, consultest.NodeName),
			"raw-by-service": c.raw(b, "catalog/service/", c.Services, c.ServiceName),
		}
		if scrape := c.exporter(b); scrape != nil {
			contenders["exporter"] = scrape
		}
		ms := race(scanRounds, contenders)
		raw := min(ms["raw-by-node"], ms["raw-by-service"])
		b.ReportMetric(ms["scan"], "scan-ms")
		b.ReportMetric(raw, "raw-ms")
		b.ReportMetric(ms["scan"]/raw, "scan/raw")
		b.ReportMetric(ms["per-service"]/ms["scan"], "per-service/scan")
		b.ReportMetric(ms["with-state"]/ms["scan"], "with-state/scan")
		if ms["exporter"] > 0 {
			b.ReportMetric(ms["exporter"]/ms["scan"], "exporter/scan")
		}
		b.ReportMetric(peakMemory(b, c.command(b, plain...)), "peak-MB")
	})
}

// raw transfers a complete catalog and decodes nothing: the nodes, the checks, and the instances along one axis.
func (c *cluster) raw(b *testing.B, axis string, count int, name func(int) string) func() {
	return func() {
		transport := &http.Transport{MaxIdleConnsPerHost: readers + 1, DisableCompression: true}
		defer transport.CloseIdleConnections()
		get := func(path string) func() error {
			return func() error {
				return fetch(&http.Client{Transport: transport}, "http://"+c.addr+"/v1/"+path, io.Discard)
			}
		}
		var checks, instances errgroup.Group
		checks.Go(get("health/state/any"))
		testenv.Must(b, get("catalog/nodes")())
		if strings.HasSuffix(axis, "/service/") {
			testenv.Must(b, get("catalog/services")())
		}
		instances.SetLimit(readers)
		for n := range count {
			instances.Go(get(axis + name(n)))
		}
		testenv.Must(b, instances.Wait())
		testenv.Must(b, checks.Wait())
	}
}

func fetch(client *http.Client, url string, into io.Writer) error {
	response, err := client.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, response.Status)
	}
	_, err = io.Copy(into, response.Body)
	return err
}

// perService reads as a plain program would: the health of each service, through consul/api.
func (c *cluster) perService(b *testing.B) func() {
	return func() {
		transport := &http.Transport{MaxIdleConnsPerHost: readers, DisableCompression: true}
		defer transport.CloseIdleConnections()
		client, err := api.NewClient(&api.Config{Address: c.addr, Transport: transport})
		testenv.Must(b, err)
		services, _, err := client.Catalog().Services(nil)
		testenv.Must(b, err)
		var group errgroup.Group
		group.SetLimit(readers)
		for name := range services {
			group.Go(func() error { _, _, err := client.Health().Service(name, "", false, nil); return err })
		}
		testenv.Must(b, group.Wait())
	}
}

// exporter gives a scrape of consul_exporter, or nil if that is not on PATH.
func (c *cluster) exporter(b *testing.B) func() {
	path, err := exec.LookPath("consul_exporter")
	if err != nil {
		return nil
	}
	address := freeAddress(b)
	start(b, exec.Command(path, "--consul.server="+c.addr, "--consul.request-limit=8", "--consul.timeout=30s",
		"--web.listen-address="+address))
	awaitOK(b, "http://"+address+"/-/healthy")
	return func() {
		var page bytes.Buffer
		client := &http.Client{Transport: &http.Transport{DisableCompression: true, DisableKeepAlives: true}}
		testenv.Must(b, fetch(client, "http://"+address+"/metrics", &page))
		if n := bytes.Count(page.Bytes(), []byte("\nconsul_catalog_service_node_healthy{")); n < c.Instances {
			b.Fatalf("the exporter saw %d of %d instances", n, c.Instances)
		}
	}
}

func freeAddress(b *testing.B) string {
	ports, err := consultest.FreePorts(1)
	testenv.Must(b, err)
	return fmt.Sprint("127.0.0.1:", ports[0])
}

func awaitOK(b *testing.B, url string) {
	for deadline := time.Now().Add(time.Minute); fetch(http.DefaultClient, url, io.Discard) != nil; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("%s does not answer", url)
		}
	}
}

// BenchmarkCommands times the other commands, and each format of a scan in which every service has drifted.
func BenchmarkCommands(b *testing.B) {
	eachShape(b, []shape{usual, large}, func(b *testing.B, c *cluster) {
		drifted := c.driftedSpec(b)
		contenders := map[string]func(){
			"scan": c.run(b, "scan", "--no-state", "--spec", c.spec), "init": c.run(b, "init"),
			"validate":   c.run(b, "validate", "--spec", c.spec),
			"first-scan": func() { c.run(b, "scan", "--spec", c.spec, "--state", filepath.Join(b.TempDir(), "new.db"))() },
		}
		for _, format := range []string{"table", "json", "html", "markdown"} {
			contenders["all-drifted-"+format] = c.run(b, "scan", "--no-state", "--spec", drifted, "--fail-on", "never", "--format", format)
		}
		ms := race(3, contenders)
		for name, took := range ms {
			if name != "scan" {
				b.ReportMetric(took/ms["scan"], name+"/scan")
			}
		}
		b.ReportMetric(ms["scan"], "scan-ms")
	})
}

// BenchmarkMemory gives the peak of a clean scan. With state and every service drifted, it gives that of the worse of two scans,
// and those of the shipped manifests' commands: a scan that watches, and a server after its second full audit.
func BenchmarkMemory(b *testing.B) {
	eachShape(b, []shape{usual, large}, func(b *testing.B, c *cluster) {
		b.ReportMetric(peakMemory(b, c.command(b, "scan", "--no-state", "--spec", c.spec, "--format", "json")), "clean-MB")
		drifted := []string{"scan", "--spec", c.driftedSpec(b), "--fail-on", "never", "--format", "json"}
		first := peakMemory(b, c.command(b, drifted...))
		b.ReportMetric(max(first, peakMemory(b, c.command(b, drifted...))), "all-drifted-MB")
		b.ReportMetric(peakMemory(b, c.command(b, append(drifted, "--name", "watch", "--watch", "2s")...)), "all-drifted-watch-MB")

		c.spec = c.driftedSpec(b)
		pid, url := c.serve(b, "AUDITOR_SCHEDULE=@every 2s", "AUDITOR_MAX_RATE=0")
		const audits = `auditor_full_reads_total{reason="audit"}`
		testenv.Eventually(b, "a third audit has begun", func() bool { return metric(b, url, audits) >= 3 })
		testenv.Must(b, fetch(http.DefaultClient, url+"/report.json", io.Discard))
		b.ReportMetric(megabytes(pid, "VmHWM"), "all-drifted-serve-MB")
	})
}

// BenchmarkScanLoad counts the requests of a scan, near and far.
func BenchmarkScanLoad(b *testing.B) {
	eachShape(b, []shape{usual, far}, func(b *testing.B, c *cluster) {
		proxy := c.throughProxy(b)
		scan := c.run(b, "scan", "--no-state", "--spec", c.spec)
		scan()
		b.ReportMetric(float64(proxy.Requests.Load()), "requests")
		b.ReportMetric(100*float64(proxy.ToLeader.Load())/float64(proxy.Requests.Load()), "%-to-leader")
		b.ReportMetric(race(3, map[string]func(){"scan": scan})["scan"], "scan-ms")
	})
}

// BenchmarkNamespaces counts the requests of a scan and of an idle watch, on the double of Enterprise.
func BenchmarkNamespaces(b *testing.B) {
	const namespaces, nodes = 300, 100
	enterprise := consultest.NewEnterprise(b)
	for n := range 3 * namespaces {
		s := api.AgentService{ID: fmt.Sprint(n), Service: fmt.Sprint("service-", n), Namespace: fmt.Sprint("team-", n%namespaces)}
		enterprise.Put(fmt.Sprint("node-", n%(nodes-1)), s, api.HealthPassing)
	}
	c := &cluster{addr: enterprise.Addr, dir: b.TempDir()}
	proxy := c.throughProxy(b)
	c.run(b, "scan", "--no-state")()
	b.ReportMetric(float64(proxy.Requests.Load()-nodes), "scan-requests-beyond-nodes")
	c.newWriter(b).watch()
	reportLoad(b, proxy, sleeping(30*time.Second))
	b.ReportMetric(0, "ns/op")
}
