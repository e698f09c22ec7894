package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/slacktest"
	"consul-auditor/internal/testkit/testenv"
)

// BenchmarkRoutes gives the CPU time that owners, routes and their delivery add to a first scan with 20,000 findings.
// Each of 10,000 services differs from its spec in two fields, and belongs to one of 50 teams by the last digits
// of its name. The owner that its meta names is recorded too.
func BenchmarkRoutes(b *testing.B) {
	const rounds = 5
	const services = 10_000
	many := shape{name: "20000-findings", Shape: consultest.Shape{Instances: services, Services: services, Nodes: 100}}
	eachShape(b, []shape{many}, func(b *testing.B, c *cluster) {
		slack := slacktest.New(b)
		var spec strings.Builder
		spec.WriteString("services:\n")
		for n := range services {
			fmt.Fprintf(&spec, "  - {name: %s, port: 1, meta: {absent: key}}\n", c.ServiceName(n))
		}
		routes := "slack: {hold: 0s}\n" + routesOfTeams(b, slack)
		specPath := writeFile(b, "spec.yaml", spec.String())
		seconds := func(config string) float64 {
			scan := c.command(b, "scan", "--spec", specPath, "--config", writeFile(b, "auditor.yaml", config), "--fail-on", "never", "--quiet",
				"--state", filepath.Join(b.TempDir(), "state.db"))
			testenv.Must(b, scan.Run())
			return (scan.ProcessState.UserTime() + scan.ProcessState.SystemTime()).Seconds()
		}
		var plain, routed []float64
		for range rounds {
			plain = append(plain, seconds("owner_keys: []"))
			routed = append(routed, seconds(routes))
		}
		testenv.Same(b, []int{len(slack.Messages()), slack.Throttled()}, []int{rounds * teams, 0})
		for _, m := range slack.Messages() {
			testenv.Contains(b, m.Text, "400 findings opened")
		}
		b.ReportMetric(slices.Min(plain), "plain-cpu-s")
		b.ReportMetric(slices.Min(routed)-slices.Min(plain), "added-cpu-s")
	})
}

const teams = 50

func writeFile(b *testing.B, name, text string) (path string) {
	path = filepath.Join(b.TempDir(), name)
	testenv.Must(b, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// routesOfTeams gives the part of a config in which each team has a channel, and owns services by the last digits of their names.
func routesOfTeams(b *testing.B, slack *slacktest.Server) string {
	var config strings.Builder
	config.WriteString("owners:\n")
	for n := range 2 * teams {
		fmt.Fprintf(&config, "  - {owner: team-%d, service: '*%02d'}\n", n%teams, n)
	}
	config.WriteString("routes:\n")
	for n := range teams {
		team := fmt.Sprint("team-", n)
		fmt.Fprintf(&config, "  - {owner: %s, webhook_url_file: %s}\n", team, writeFile(b, team, slack.AddChannel("#"+team)))
	}
	return config.String()
}

// BenchmarkFailedNodes gives the CPU time that serve takes from the failure of two nodes in five until all teams have heard.
func BenchmarkFailedNodes(b *testing.B) {
	const hold = 10 * time.Second
	eachShape(b, []shape{small, usual, large}, func(b *testing.B, c *cluster) {
		slack := slacktest.New(b)
		// The leader removes such nodes when it next finds that they are no members, which is once a minute.
		setAgents := func(status string) {
			var writes api.TxnOps
			for n := range c.Nodes * 2 / 5 {
				check := api.HealthCheck{Node: consultest.NodeName(n), CheckID: catalog.AgentCheckID, Status: status}
				writes = append(writes, &api.TxnOp{Check: &api.CheckTxnOp{Verb: api.CheckSet, Check: check}})
			}
			for some := range slices.Chunk(writes, 50) {
				_, _, _, err := c.agent.API.Txn().Txn(some, nil)
				testenv.Must(b, err)
			}
		}
		setAgents(api.HealthPassing)
		pid, _ := c.serve(b, "AUDITOR_CONFIG="+writeFile(b, "auditor.yaml", routesOfTeams(b, slack)),
			"AUDITOR_SLACK_WEBHOOK_URL="+slack.WebhookURL(), "AUDITOR_SLACK_HOLD="+hold.String())
		time.Sleep(3 * time.Second)
		setAgents(api.HealthCritical)
		failedAt := time.Now()
		share := coreShare(func() {
			testenv.Eventually(b, "a team has heard", func() bool { return len(slack.Messages()) > 0 })
			b.ReportMetric((time.Since(failedAt) - hold).Seconds(), "s-beyond-hold")
			time.Sleep(hold) // Any further message would come now.
		}, pid)
		took := time.Since(failedAt)
		most := len(slack.Headlines(slacktest.Channel))
		for n := range teams {
			most = max(most, len(slack.Headlines(fmt.Sprint("#team-", n))))
		}
		b.ReportMetric(share[0]/100*took.Seconds(), "cpu-s")
		b.ReportMetric(float64(len(slack.Messages())), "messages")
		b.ReportMetric(float64(most), "most-to-one")
	})
}
