package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/slacktest"
	"consul-auditor/internal/testkit/testenv"
)

// BenchmarkRoutes gives the CPU time that owners, routes and their delivery add to a first scan with 20,000 findings.
// Each of 10,000 services differs from its spec in two fields, and belongs to one of 50 teams by the last digits
// of its name. The owner that its meta names is recorded too.
func BenchmarkRoutes(b *testing.B) {
	const rounds = 5
	const services, teams = 10_000, 50
	many := shape{name: "20000-findings", Shape: consultest.Shape{Instances: services, Services: services, Nodes: 100}}
	eachShape(b, []shape{many}, func(b *testing.B, c *cluster) {
		slack := slacktest.New(b)
		var spec, routes strings.Builder
		spec.WriteString("services:\n")
		for n := range services {
			fmt.Fprintf(&spec, "  - {name: %s, port: 1, meta: {absent: key}}\n", c.ServiceName(n))
		}
		routes.WriteString("slack: {hold: 0s}\nowners:\n")
		for n := range 2 * teams {
			fmt.Fprintf(&routes, "  - {owner: team-%d, service: '*%02d'}\n", n%teams, n)
		}
		routes.WriteString("routes:\n")
		dir := b.TempDir()
		write := func(name, text string) string {
			testenv.Must(b, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
			return filepath.Join(dir, name)
		}
		for n := range teams {
			team := fmt.Sprint("team-", n)
			fmt.Fprintf(&routes, "  - {owner: %s, webhook_url_file: %s}\n", team, write(team, slack.AddChannel("#"+team)))
		}
		specPath := write("spec.yaml", spec.String())
		seconds := func(config string) float64 {
			scan := c.command(b, "scan", "--spec", specPath, "--config", write("auditor.yaml", config), "--fail-on", "never", "--quiet",
				"--state", filepath.Join(b.TempDir(), "state.db"))
			testenv.Must(b, scan.Run())
			return (scan.ProcessState.UserTime() + scan.ProcessState.SystemTime()).Seconds()
		}
		var plain, routed []float64
		for range rounds {
			plain = append(plain, seconds("owner_keys: []"))
			routed = append(routed, seconds(routes.String()))
		}
		testenv.Same(b, []int{len(slack.Messages()), slack.Throttled()}, []int{rounds * teams, 0})
		for _, m := range slack.Messages() {
			testenv.Contains(b, m.Text, "400 findings opened")
		}
		b.ReportMetric(slices.Min(plain), "plain-cpu-s")
		b.ReportMetric(slices.Min(routed)-slices.Min(plain), "added-cpu-s")
	})
}
