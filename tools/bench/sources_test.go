package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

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
