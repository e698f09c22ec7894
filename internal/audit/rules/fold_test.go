package rules_test

import (
	"testing"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/audittest"
)

func (c *simCluster) expect(name string, count int, tags ...string) {
	e := &spec.Service{Origin: spec.Native, Name: spec.Literal(name), Count: spec.Range{Min: count, Max: count}}
	if tags != nil {
		e.Tags = &spec.Tags{}
		for _, tag := range tags {
			e.Tags.Items = append(e.Tags.Items, spec.Literal(tag))
		}
	}
	if c.Specs == nil {
		c.Specs = &spec.Set{Files: []string{"spec.yaml"}}
	}
	c.Specs.Services = append(c.Specs.Services, e)
}

func TestOneCauseIsOneFinding(t *testing.T) {
	const s, shared = time.Second, "shared-nomad-agent node a1 (two Nomad clients on one Consul agent)"
	const doomed = "doomed-registration db (anti-entropy against a catalog writer)"
	web := func(node, tag string) catalog.Instance { return simInstance(node, "web", "web", tag) }
	db := simMeta(simInstance("a1", "db", "db"), "external-source", "terraform")
	failed := func(count int, instances ...catalog.Instance) func(*simCluster) {
		return func(c *simCluster) {
			c.agent("a1", catalog.Critical)
			c.expect("web", count, "v2")
			c.put(instances...)
		}
	}
	runSimCases(t, true, []simCase{
		{"a failed node's leftovers", "node-failed node a1", failed(1, web("a1", "v1"), web("n2", "v2"), simSidecar(simInstance("a1", "api", "api")))},
		{"drift beyond the failed node", "node-failed node a1; tag-drift web tags", failed(2, web("a1", "v1"), web("n2", "v1"))},
		{"more extras than the failed node holds", "instance-count web count; node-failed node a1", failed(1, web("a1", "v2"), web("n2", "v2"), web("n3", "v2"))},
		{"too few is not the failed node's doing", "instance-count web count; node-failed node a1", failed(3, web("a1", "v2"), web("n2", "v2"))},
		{"a failed node turned down to info", "node-failed node a1; tag-drift web tags; unhealthy-service web", func(c *simCluster) {
			c.Settings.Rules = map[string]audit.RuleSettings{"node-failed": {Severity: finding.Info}}
			failed(1, web("a1", "v1"))(c)
		}},
		{"a failed node in maintenance", "", func(c *simCluster) {
			c.agent("a1", catalog.Critical, catalog.Check{ID: "_node_maintenance", Status: catalog.Critical})
			c.wait(s)
		}},
		{"what a shared agent removes", shared, func(c *simCluster) {
			c.expect("web", 2)
			c.expect("api", 1)
			c.put(simNomadClient("a1", 1), simNomadClient("a1", 2), simNomadTask("a1", "web", 1))
			c.flap(3, 30*s, 0, simNomadTask("a1", "web", 2), simNomadTask("a1", "api", 3))
			c.remove(simNomadTask("a1", "web", 2), simNomadTask("a1", "api", 3))
		}},
		{"what a shared agent never had", "missing-service api; " + shared, func(c *simCluster) {
			c.expect("api", 1)
			c.put(simNomadClient("a1", 1), simNomadClient("a1", 2))
		}},
		{"with the cause's rule off", "flapping node a1 (two Nomad clients on one Consul agent)", func(c *simCluster) {
			c.Settings.Rules = map[string]audit.RuleSettings{"shared-nomad-agent": {Off: true}}
			c.put(simNomadClient("a1", 1), simNomadClient("a1", 2))
			c.flap(3, 30*s, 0, simNomadTask("a1", "web", 2))
		}},
		{"a doomed registration that is gone", doomed, func(c *simCluster) { c.expect("db", 1); c.put(db); c.remove(db) }},
		{"a doomed registration that was moved", "", func(c *simCluster) {
			c.expect("db", 1)
			c.put(db)
			c.remove(db)
			c.put(simInstance("external", "db", "db"))
		}},
		{"between two returns", "flapping web", func(c *simCluster) {
			c.expect("web", 1)
			c.put(simSidecar(web("n1", "v1")))
			c.flap(6, s, s, web("n1", "v1"))
			c.remove(web("n1", "v1"))
		}},
		{"flapped, then stayed away", "missing-service web", func(c *simCluster) {
			c.expect("web", 1)
			c.flap(6, s, s, web("n1", "v1"))
			c.remove(web("n1", "v1"))
			c.wait(5 * time.Minute)
		}},
		{"a mass removal", "mass-removal dc1; missing-service never", func(c *simCluster) {
			c.expect("svc0", 4)
			c.expect("svc7", 4)
			c.expect("never", 1)
			c.put(simFleet(10, 4, "i")...)
			c.remove(simFleet(10, 4, "i")[:30]...)
		}},
	})
}

func TestFoldingHidesNoOutageAndResolvesNothing(t *testing.T) {
	c := newSimCluster()
	c.agent("a1", catalog.Passing)
	c.put(simCritical(simInstance("a1", "vault", "vault:10.0.0.1:8200", "active")), simInstance("n2", "vault", "vault:10.0.0.2:8200", "standby"))
	effect := audittest.WantVerdict(t, c.remember(), "role-count vault roles.active")

	c.agent("a1", catalog.Critical)
	c.scan()
	result := c.audit()
	cause := audittest.WantVerdict(t, result, "node-failed node a1")
	audittest.WantCountAndWords(t, cause, 1, `role-count on "vault"`)
	if cause.Severity != finding.Error || resolves(result, effect) {
		t.Errorf("severity %v; the folded finding resolves: %v", cause.Severity, resolves(result, effect))
	}
}
