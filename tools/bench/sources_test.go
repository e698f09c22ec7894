package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

// source makes specs for n services: a file for each, or one file that holds them all between head and tail.
type source struct{ item, head, between, tail string }

var sources = map[string]source{
	"spec-file": {head: "services:\n", item: "  - name: s%[1]d\n    tags: [http, v1]\n    meta: {team: shop}\n"},
	"nomad": {item: `job "j%[1]d" {
  group "g" {
    count = 2
    network {
      port "http" {}
    }
    service {
      name = "s%[1]d"
      port = "http"
      tags = ["http", "dc=${NOMAD_DC}"]
    }
    task "t" {
      driver = "docker"
      config {
        image = "shop/s%[1]d"
      }
    }
  }
}
`},
	"terraform": {
		head: `{"version": 4, "terraform_version": "1.11.5", "resources": [`, between: ",\n", tail: "]}",
		item: `{"mode": "managed", "type": "consul_service", "name": "s%[1]d", "instances": [{"attributes": {"name": "s%[1]d", "node": "n", "port": 80, "tags": ["http"]}}]}`,
	},
	"consul": {item: "Kind = \"service-defaults\"\nName = \"s%[1]d\"\nProtocol = \"http\"\n"},
	"kubernetes": {
		head: "---\n", between: "---\n",
		item: "apiVersion: consul.hashicorp.com/v1alpha1\nkind: ServiceDefaults\nmetadata:\n  name: s%[1]d\nspec:\n  protocol: http\n",
	},
}

func (s source) write(b *testing.B, n int) (dir string) {
	dir = b.TempDir()
	items := make([]string, n)
	for at := range items {
		items[at] = fmt.Sprintf(s.item, at)
	}
	if s.head != "" {
		items = []string{s.head + strings.Join(items, s.between) + s.tail}
	}
	for at, text := range items {
		testenv.Must(b, os.WriteFile(filepath.Join(dir, fmt.Sprint("spec-", at)), []byte(text), 0o600))
	}
	return dir
}

// BenchmarkSources times auditor validate on each kind of spec, for 1,000 services and ten times that.
func BenchmarkSources(b *testing.B) {
	for name, s := range sources {
		b.Run(name, func(b *testing.B) {
			noConsul := &cluster{}
			ms := race(5, map[string]func(){
				"usual": noConsul.run(b, "validate", "--spec", s.write(b, 1000)), "tenfold": noConsul.run(b, "validate", "--spec", s.write(b, 10_000)),
			})
			b.ReportMetric(ms["usual"], "1000-ms")
			b.ReportMetric(ms["tenfold"]/ms["usual"], "10000/1000")
			b.ReportMetric(0, "ns/op")
		})
	}
}

const megabyte = 1 << 20

func fill(text string, size int) string { return strings.Repeat(text, size/len(text)) }

func numbered(format string, n int) string {
	var text strings.Builder
	for at := range n {
		fmt.Fprintf(&text, format, at)
	}
	return text.String()
}

// largeFiles make a file of so many tenths of its full size. Those named "limit" are then just under their limit.
var largeFiles = map[string]func(tenths int) string{
	"aliases.yaml": func(tenths int) string {
		return "services:\n  - name: &a \"" + fill("${a}", tenths*10_000) + "\"\n" + fill("  - name: *a\n", tenths*2500)
	},
	"unrelated.json": func(tenths int) string {
		return "[" + fill(`{"service": "web", "kind": "event"},`, tenths*32*megabyte/10) + "{}]"
	},
	"spec.yaml": func(tenths int) string { return "services:\n" + numbered(sources["spec-file"].item, tenths*17_500) },
	"job.nomad": func(tenths int) string { return "job \"j\" {\n a = [" + fill("1,", tenths*3*megabyte/10) + "]\n}" },

	"limit-spec.yaml":  func(tenths int) string { return "services:\n" + numbered(sources["spec-file"].item, tenths*2350) },
	"limit-dense.yaml": func(tenths int) string { return "services: [" + strings.Repeat("name: a,", tenths*12_490) + "]" },
	"limit-job.nomad":  func(tenths int) string { return "job \"j\" {\n a = [" + strings.Repeat("[1],", tenths*4990) + "]\n}" },
	"limit-consul.hcl": func(tenths int) string { return numbered("services{name=\"s%d\"}", tenths*4990) },
	"limit-consul.json": func(tenths int) string {
		return `{"service": {"name": "a", "tags": [` + strings.Repeat(`"a",`, tenths*49_990) + `"a"]}}`
	},
	"limit-manifests.yaml": func(tenths int) string { return numbered("---\n"+sources["kubernetes"].item, tenths*7100) },
	"limit.tfstate": func(tenths int) string {
		other := `{"mode": "managed", "type": "aws_instance", "instances": [{"attributes": {"arn": "arn:aws:ec2:eu-west-1:1:instance/i-1"}}]},`
		s := sources["terraform"]
		return s.head + fill(other, tenths*57*megabyte/10) + numbered(s.item+",", tenths*4100) + "{}" + s.tail
	},
}

// BenchmarkLargeFiles gives the time and peak memory of auditor validate on one large file, at its full size and a tenth.
func BenchmarkLargeFiles(b *testing.B) {
	for name, text := range largeFiles {
		for size, tenths := range map[string]int{"full": 10, "tenth": 1} {
			b.Run(name+"/"+size, func(b *testing.B) {
				dir := b.TempDir()
				testenv.Must(b, os.WriteFile(filepath.Join(dir, name), []byte(text(tenths)), 0o600))
				testenv.Must(b, os.WriteFile(filepath.Join(dir, "other.yaml"), []byte("services: []"), 0o600))
				measure(b, exec.Command(testenv.Auditor(b), "validate", "--spec", dir))
			})
		}
	}
}

// measure runs a command once, and reports its time, peak memory and exit code.
func measure(b *testing.B, command *exec.Cmd) {
	started := time.Now()
	testenv.Must(b, command.Start())
	done := make(chan error)
	go func() { done <- command.Wait() }()
	peak := 0.0
	for running := true; running; {
		select {
		case <-done:
			running = false
		case <-time.After(time.Millisecond):
			peak = max(peak, megabytes(command.Process.Pid, "VmHWM"))
		}
	}
	b.ReportMetric(time.Since(started).Seconds(), "s")
	b.ReportMetric((command.ProcessState.UserTime() + command.ProcessState.SystemTime()).Seconds(), "cpu-s")
	b.ReportMetric(peak, "MB")
	b.ReportMetric(float64(command.ProcessState.ExitCode()), "exit")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkSharedNames gives the time and peak memory of a scan in which very many specs name one service.
func BenchmarkSharedNames(b *testing.B) {
	scan := func(b *testing.B, agent *consultest.Agent, specs string) {
		c := &cluster{addr: agent.Addr, dir: b.TempDir()}
		measure(b, c.command(b, "scan", "--spec", specs, "--no-state", "--fail-on", "never"))
	}
	for size, tenths := range map[string]int{"full": 10, "tenth": 1} {
		b.Run("entries-that-fit-none/"+size, func(b *testing.B) {
			agent := consultest.Start(b, consultest.Options{})
			testenv.Must(b, agent.Seed(consultest.Shape{Instances: 2000 * tenths, Services: 1, Nodes: 100}))
			scan(b, agent, source{head: "services:\n", item: "  - {name: service-0000, tags: [http, shard-%d]}\n"}.write(b, 200*tenths))
		})
		b.Run("jobs-with-one-drifted/"+size, func(b *testing.B) {
			agent := consultest.Start(b, consultest.Options{})
			for n := range 1000 * tenths {
				testenv.Must(b, agent.Put(fmt.Sprint("n", n%100), &api.AgentService{
					ID:      fmt.Sprintf("_nomad-task-%08d-0000-4000-8000-000000000000-group-g-web-", n),
					Service: "web", Tags: []string{fmt.Sprint("t", (n+1)/10)},
				}))
			}
			const job = "job \"j%[1]d\" {\n group \"g\" {\n count = 10\n service {\n name = \"web\"\n tags = [\"t%[1]d\"]\n }\n }\n}"
			scan(b, agent, source{item: job}.write(b, 100*tenths))
		})
	}
}
