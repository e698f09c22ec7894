package main

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/slacktest"
	"consul-auditor/internal/testkit/testenv"
)

const (
	readAll = `node_prefix "" { policy = "read" } service_prefix "" { policy = "read" }`
	// standing is the one real fault in the catalog. It must be told once, and never resolve.
	standing = "field-drift shop-0"
	// calmRate, in requests a second, is far above what backing off gives and far below a busy loop.
	calmRate = 60
)

// cluster is three servers and a client agent, with ACLs on.
type cluster struct {
	servers []*consultest.Agent
	client  *consultest.Agent
	spec    string
}

func startCluster(t *testing.T) *cluster {
	c := &cluster{spec: "services:\n"}
	for n := range 3 {
		options := consultest.Options{Node: fmt.Sprint("server-", n), Servers: 3, ACL: true, HCL: "performance { raft_multiplier = 3 }"}
		if n > 0 {
			options.Join = c.servers[0]
		}
		c.servers = append(c.servers, consultest.Start(t, options))
	}
	c.client = consultest.Start(t, consultest.Options{Node: "client", Client: true, ACL: true, Join: c.servers[0]})
	for _, server := range c.servers {
		testenv.Must(t, server.WaitReady())
	}
	for n := range 12 {
		c.client.Register(t, "n1", &api.AgentService{Service: fmt.Sprint("shop-", n), Port: 8000 + n})
		c.spec += fmt.Sprintf("  - {name: shop-%d, port: %d}\n", n, 8000+max(n, 1))
	}
	return c
}

func (c *cluster) leader(t *testing.T) (at int) {
	testenv.Eventually(t, "there is a leader", func() bool {
		at = slices.IndexFunc(c.servers, func(s *consultest.Agent) bool {
			self, err := s.API.Agent().Self()
			stats, _ := self["Stats"]["consul"].(map[string]any)
			return err == nil && stats["leader"] == "true"
		})
		return at >= 0
	})
	return at
}

// trial is an auditor that is put through faults.
type trial struct {
	*workdir
	cluster *cluster
	proxy   *consultest.Proxy
	server  *process
	token   *api.ACLToken
	name    string
	probes  int
}

func (c *cluster) newTrial(t *testing.T, name string) *trial {
	tr := &trial{cluster: c, proxy: consultest.NewProxy(t, c.client.Addr), name: strings.ReplaceAll(name, " ", "-")}
	tr.workdir, tr.token = newWorkdir(t, tr.proxy.Addr, c.spec), c.client.Token(t, tr.name, readAll)
	tr.write("token", tr.token.SecretID)
	tr.server = tr.serve("--token-file", "token")
	testenv.Eventually(t, "the standing finding is announced", func() bool { return tr.told() == 1 })
	return tr
}

func (tr *trial) told() int { return tr.mentions("opened (shop-0)") }

func (tr *trial) mentions(text string) (n int) {
	for _, m := range tr.slack.Messages() {
		if strings.Contains(m.String(), text) {
			n++
		}
	}
	return n
}

// until waits for a state of the report, and holds every report on the way to the truth.
func (tr *trial) until(what string, holds func(finding.Result) bool) {
	tr.t.Helper()
	testenv.Eventually(tr.t, what, func() bool {
		r := tr.server.live()
		for _, f := range r.Findings {
			// A killed agent's node really has failed, and ACLs really do narrow the view.
			if line := brief([]finding.Finding{f})[0]; f.Severity > finding.Info && line != standing && f.Rule != "node-failed" && f.Rule != "view-incomplete" {
				tr.t.Fatalf("a false finding: %+v", f)
			}
		}
		if slices.Contains(brief(r.Resolved), standing) || r.Complete && !slices.Contains(brief(r.Findings), standing) {
			tr.t.Fatalf("a false resolve: %+v", r)
		}
		return holds(r)
	})
}

func (tr *trial) gaps() int { return strings.Count(tr.history(), `"type":"gap"`) }

// endure causes a fault that must blind the auditor, and then ends it.
func (tr *trial) endure(cause, end func()) {
	tr.t.Helper()
	gaps := tr.gaps()
	cause()
	tr.until("the report is incomplete", func(r finding.Result) bool { return !r.Complete })
	tr.sitOut()
	end()
	tr.recovers()
	if tr.gaps() <= gaps {
		tr.t.Error("no gap was recorded")
	}
}

// sitOut lets a fault last, and sees that the auditor stays calm. A write in the cluster brings a burst of reads,
// but a busy loop never lets up. So the calmest second counts.
func (tr *trial) sitOut() {
	tr.t.Helper()
	var rates []float64
	for range 5 {
		requests, since := tr.proxy.Requests.Load(), time.Now()
		tr.until("a second has passed", func(finding.Result) bool { return time.Since(since) > time.Second })
		rates = append(rates, float64(tr.proxy.Requests.Load()-requests)/time.Since(since).Seconds())
	}
	if slices.Min(rates) > calmRate {
		tr.t.Errorf("a busy loop: %.0f requests a second", rates)
	}
}

// recovers waits until a new write shows in a complete report.
func (tr *trial) recovers() {
	tr.t.Helper()
	tr.probes++
	probe := fmt.Sprint("probe-", tr.name, "-", tr.probes)
	testenv.Eventually(tr.t, "Consul takes a write", func() bool { return tr.cluster.client.Put("n2", &api.AgentService{Service: probe}) == nil })
	ended := time.Now()
	tr.until("it has recovered", func(r finding.Result) bool {
		return r.Complete && slices.Contains(brief(r.Findings), "unexpected-service "+probe)
	})
	tr.t.Logf("recovered in %.1f s", time.Since(ended).Seconds())
}

func (tr *trial) finish() {
	tr.t.Helper()
	tr.server.signal(syscall.SIGTERM).exits(0)
	if tr.told() != 1 || tr.mentions("missing-service")+tr.mentions("field-drift") > 1 {
		tr.t.Errorf("Slack has %q", tr.slack.Messages())
	}
	for line := range strings.Lines(tr.history()) {
		isRemoval := strings.Contains(line, `"type":"deregistered"`) || strings.Contains(line, `"type":"recreated"`)
		// Autopilot may really remove a server that was killed.
		if isRemoval && !strings.Contains(line, `"node":"server-`) {
			tr.t.Errorf("a removal was recorded: %s", line)
		}
	}
	if peak := tr.proxy.PeakConnections.Load(); peak > 32 {
		tr.t.Errorf("%d connections were open at once", peak)
	}
}

func TestFaultsOnTheWayToConsul(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	c := startCluster(t)
	// Consistent reads get past this fault, so the auditor goes on following every write. The trial therefore
	// runs alone: the requests that follow the others' writes would pass for a busy loop.
	t.Run("stale and empty", func(t *testing.T) {
		tr := c.newTrial(t, "stale and empty")
		tr.recovers()
		tr.proxy.Break(consultest.Stale)
		tr.sitOut()
		tr.proxy.Set(nil)
		tr.recovers()
		tr.finish()
	})
	trials := map[string]func(*trial){
		"token revoked": func(tr *trial) {
			tr.endure(tr.revoke, func() { tr.write("token", c.client.Token(tr.t, "replacement", readAll).SecretID) })
		},
		"token narrowed": func(tr *trial) {
			rules := func(text string) func() {
				return func() {
					_, _, err := c.client.API.ACL().PolicyUpdate(&api.ACLPolicy{ID: tr.token.Policies[0].ID, Name: tr.name, Rules: text}, nil)
					testenv.Must(tr.t, err)
				}
			}
			tr.endure(rules(`node_prefix "" { policy = "read" } service "shop-3" { policy = "read" }`), rules(readAll))
		},
		"token rotated": func(tr *trial) {
			tr.write("token", c.client.Token(tr.t, "rotated", readAll).SecretID)
			tr.revoke()
			if tr.recovers(); tr.gaps() != 1 || len(tr.slack.Messages()) != 1 {
				tr.t.Errorf("it was noticed: %s", tr.history())
			}
		},
	}
	for name, fault := range map[string]consultest.Fault{
		"429": consultest.Status(429), "500": consultest.Status(500), "503": consultest.Status(503), "cut": consultest.Cut, "hung": consultest.Hang,
		"truncated": consultest.Truncate, "index of zero": consultest.Index(0), "index goes backwards": consultest.Index(2),
	} {
		trials[name] = func(tr *trial) { tr.endure(func() { tr.proxy.Break(fault) }, func() { tr.proxy.Set(nil) }) }
	}
	for name, run := range trials {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tr := c.newTrial(t, name)
			run(tr)
			tr.finish()
		})
	}
}

func (tr *trial) revoke() {
	_, err := tr.cluster.client.API.ACL().TokenDelete(tr.token.AccessorID, nil)
	testenv.Must(tr.t, err)
}

func TestFaultsOfTheCluster(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	c := startCluster(t)
	tr := c.newTrial(t, "cluster")

	t.Log("the leader is killed")
	first := c.servers[c.leader(t)]
	first.Kill()
	tr.recovers()

	t.Log("quorum is lost and regained")
	second := c.servers[c.leader(t)]
	tr.endure(second.Kill, func() {
		testenv.Must(t, first.Restart())
		testenv.Must(t, second.Restart())
	})

	t.Log("the agent is restarted")
	tr.endure(c.client.Kill, func() { testenv.Must(t, c.client.Restart()) })

	t.Log("a snapshot is restored")
	saved, gaps := c.client.Save(t), tr.gaps()
	for range 15 {
		tr.recovers()
	}
	c.client.Restore(t, saved)
	if tr.recovers(); tr.gaps() <= gaps {
		t.Error("no gap was recorded")
	}
	tr.finish()
}

func TestAFullDiskIsExit2WithTheReportAndLosesNoAlert(t *testing.T) {
	testenv.Slow(t)
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "services: []")
	s.start("scan").exits(0)
	testenv.Must(t, consul.Seed(consultest.Shape{Instances: 3000, Services: 1000, Nodes: 10}))
	s.write("spec.yaml", "services: [{name: web}]")
	for range 2 {
		full := s.launch(exec.Command("sh", "-c", "ulimit -f 128 && exec auditor scan --format json")).exits(2)
		if r := full.result(); r.Findings[0].Rule != "missing-service" || !strings.Contains(full.stderr.String(), "disk is full") {
			t.Errorf("it said %s", full.stderr.String())
		}
	}
	s.start("scan").exits(1)
	s.awaitHeadlines("audit incomplete", "audit incomplete", "audit complete again", "1 finding opened (web)")
}

func TestSlackDownOrAKillDuringDeliveryLosesNoAlert(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "services: [{name: web}]")
	s.slack.Fail(slacktest.Fault{Hang: true})
	scan := s.start("scan")
	testenv.Eventually(t, "the message is on its way", func() bool { return s.slack.Requests() > 0 })
	scan.signal(syscall.SIGKILL).exits(-1)

	s.slack.Refuse()
	server := s.serve()
	server.awaitLog("Slack was not told")
	s.slack.Recover()
	s.awaitMessages(1)
	server.signal(syscall.SIGTERM).exits(0)
	s.start("scan").exits(1)
	s.awaitMessages(1)
}
