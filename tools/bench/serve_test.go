package bench

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/slacktest"
	"consul-auditor/internal/testkit/testenv"
)

var soak = flag.Duration("soak", 0, "how long BenchmarkSoak runs; 0 skips it")

// serve starts auditor serve, and returns when it is ready.
func (c *cluster) serve(b *testing.B, env ...string) (pid int, url string) {
	address := freeAddress(b)
	command := c.command(b, "serve", "--spec", c.spec, "--listen", address)
	command.Env = append(command.Env, env...)
	command.Stderr = nil
	pid = start(b, command)
	url = "http://" + address
	awaitOK(b, url+"/readyz")
	return pid, url
}

// metric reads one series of a server.
func metric(b *testing.B, url, series string) (value float64) {
	var page bytes.Buffer
	testenv.Must(b, fetch(http.DefaultClient, url+"/metrics", &page))
	_, rest, _ := strings.Cut(page.String(), "\n"+series+" ")
	_, err := fmt.Sscan(rest, &value)
	testenv.Must(b, err)
	return value
}

// churn re-registers one instance every 2 s, changes a check's status 5 times a second, and rewrites instances at random.
func (c *cluster) churn(b *testing.B, rewritesPerSecond int) {
	every(b, 2*time.Second, func() {
		node, s := c.Instance(0)
		if c.agent.Delete(node, s.ID) != nil || c.agent.Put(node, s) != nil {
			b.Error("a write failed")
		}
	})
	every(b, time.Second/time.Duration(rewritesPerSecond), func() {
		node, s := c.Instance(1 + rand.IntN(c.Instances-1))
		s.Meta["build"] = fmt.Sprint(time.Now().UnixNano())
		if c.agent.Put(node, s) != nil {
			b.Error("a write failed")
		}
	})
	every(b, 200*time.Millisecond, c.newWriter(b).changeHealth)
}

// BenchmarkServe measures a server that has followed steady churn for 40 seconds.
func BenchmarkServe(b *testing.B) {
	eachShape(b, []shape{usual, large}, func(b *testing.B, c *cluster) {
		pid, _ := c.serve(b)
		c.churn(b, 5)
		time.Sleep(20 * time.Second)
		var memory float64
		stop := every(b, time.Second, func() { memory = max(memory, megabytes(pid, "VmRSS")) })
		share := coreShare(sleeping(20*time.Second), pid)
		stop()
		b.ReportMetric(memory, "steady-MB")
		b.ReportMetric(share[0], "own-%core")
	})
}

// BenchmarkOutage times services that go wholly down until they are findings, amid 20 other changes of health a second.
func BenchmarkOutage(b *testing.B) {
	eachShape(b, []shape{usual, large}, func(b *testing.B, c *cluster) {
		pid, url := c.serve(b)
		w := c.newWriter(b)
		flips := 0
		every(b, 100*time.Millisecond, func() {
			// Each of 800 instances is critical for 10 s in turn, which is no flapping.
			flips++
			w.setHealth(100+flips%800, api.HealthCritical)
			if flips > 100 {
				w.setHealth(100+(flips-100)%800, api.HealthPassing)
			}
		})
		time.Sleep(30 * time.Second)
		var memory float64
		defer every(b, 250*time.Millisecond, func() { memory = max(memory, megabytes(pid, "VmRSS")) })()
		var times []time.Duration
		for service := range 8 {
			time.Sleep(3*time.Second + rand.N(2*time.Second))
			for n := service; n < c.Instances; n += c.Services {
				w.setHealth(n, api.HealthCritical)
			}
			written := time.Now()
			for metric(b, url, `auditor_findings{rule="unhealthy-service",severity="error"}`) <= float64(service) {
				if time.Since(written) > time.Minute {
					b.Fatal("the outage was never found")
				}
				time.Sleep(50 * time.Millisecond)
			}
			times = append(times, time.Since(written))
		}
		b.ReportMetric(percentile(times, 50), "p50-ms")
		b.ReportMetric(percentile(times, 100), "worst-ms")
		b.ReportMetric(memory, "steady-MB")
	})
}

// BenchmarkAlert times a tag reorder in a quiet catalog until Slack has it, with no hold.
func BenchmarkAlert(b *testing.B) {
	eachShape(b, []shape{usual}, func(b *testing.B, c *cluster) {
		slack := slacktest.New(b)
		c.serve(b, "AUDITOR_SLACK_WEBHOOK_URL="+slack.WebhookURL(), "AUDITOR_SLACK_HOLD=0s")
		var times []time.Duration
		w := c.newWriter(b)
		for n := range 6 {
			time.Sleep(c.quietPause())
			written := time.Now()
			w.change(n * 97)
			for len(slack.Messages()) <= n && time.Since(written) < time.Minute {
				time.Sleep(5 * time.Millisecond)
			}
			times = append(times, time.Since(written))
		}
		b.ReportMetric(percentile(times, 50), "p50-ms")
		b.ReportMetric(percentile(times, 100), "worst-ms")
	})
}

// BenchmarkStalledReaders gives the peak memory of a server with 20,000 findings, while 60 clients ask for its report and read nothing.
func BenchmarkStalledReaders(b *testing.B) {
	drifted := shape{name: "20k-findings", Shape: consultest.Shape{Instances: 10_000, Services: 10_000, Nodes: 500}}
	eachShape(b, []shape{drifted}, func(b *testing.B, c *cluster) {
		c.spec = c.driftedSpec(b, "team: team-", "team: crew-")
		pid, url := c.serve(b)
		for _, rule := range []string{`"tag-drift",severity="error"`, `"meta-drift",severity="warning"`} {
			testenv.Same(b, metric(b, url, "auditor_findings{rule="+rule+"}"), 10_000)
		}
		b.ReportMetric(megabytes(pid, "VmHWM"), "before-MB")
		for n := range 60 {
			connection, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
			testenv.Must(b, err)
			b.Cleanup(func() { _ = connection.Close() })
			path := []string{"/", "/report.html", "/report.json"}[n%3]
			_, err = fmt.Fprintf(connection, "GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n", path)
			testenv.Must(b, err)
		}
		time.Sleep(15 * time.Second)
		started := time.Now()
		testenv.Must(b, fetch(http.DefaultClient, url+"/report.json", io.Discard))
		b.ReportMetric(time.Since(started).Seconds()*1000, "other-reader-ms")
		b.ReportMetric(megabytes(pid, "VmHWM"), "peak-MB")
	})
}

// BenchmarkSoak gives the most memory, goroutines and sockets in each quarter of a long run under churn.
func BenchmarkSoak(b *testing.B) {
	if *soak == 0 {
		b.Skip("make soak runs it")
	}
	eachShape(b, []shape{usual}, func(b *testing.B, c *cluster) {
		pid, url := c.serve(b, "AUDITOR_SCHEDULE=@every 2m")
		c.churn(b, 75) // Enough to fill the memory of recent changes in the first quarter.
		for quarter := 1; quarter <= 4; quarter++ {
			samples := map[string][]float64{}
			for end := time.Now().Add(*soak / 4); time.Now().Before(end); time.Sleep(2 * time.Second) {
				samples["MB"] = append(samples["MB"], megabytes(pid, "VmRSS"))
				samples["goroutines"] = append(samples["goroutines"], metric(b, url, "go_goroutines"))
				samples["sockets"] = append(samples["sockets"], float64(sockets(pid)))
			}
			for name, values := range samples {
				b.ReportMetric(slices.Max(values), fmt.Sprintf("%s-q%d", name, quarter))
			}
		}
	})
}
