package rules_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

func (c *simCluster) members(list ...catalog.Member) {
	c.Members = &catalog.Members{Site: catalogtest.Scope.Site(), List: list}
}

// readAgent reads the agent on a1, which holds these instances.
func (c *simCluster) readAgent(instances ...catalog.Instance) {
	services := map[string]catalog.AgentService{}
	for _, i := range instances {
		services[i.ID] = catalog.AgentService{Name: i.Service, Tags: i.Tags, Port: i.Port, Health: i.Health()}
	}
	if c.AgentStates == nil {
		c.AgentStates = catalog.AgentStates{{}}
	}
	c.AgentStates = catalog.AgentStates{c.AgentStates[0].Next(catalogtest.Scope.Node("a1"), services, c.Now, time.Hour)}
}

func TestNodeIdentityAndItsTwins(t *testing.T) {
	listing := func(list ...catalog.Member) func(*simCluster) { return func(c *simCluster) { c.members(list...) } }
	own := catalog.Member{Name: "a1", ID: "id-a1", Alive: true}
	runSimCases(t, false, []simCase{
		{"rebuilt", "node-identity node a1 id", listing(catalog.Member{Name: "a1", ID: "new", Alive: true})},
		{"a clone", "node-identity node a1 id", listing(own, catalog.Member{Name: "a2", ID: "id-a1", Alive: true})},
		{"a departed namesake", "node-identity node a1 name", listing(catalog.Member{Name: "A1", ID: "old"}, own)},
		{"renamed, with its ID", "", listing(catalog.Member{Name: "old", ID: "id-a1"}, own)},
		{"not yet in the catalog", "", listing(own, catalog.Member{Name: "a2", ID: "id-a2", Alive: true})},
		{"what the rebuilt agent cannot register", "node-identity node a1 id", func(c *simCluster) {
			c.members(catalog.Member{Name: "a1", ID: "new", Alive: true})
			c.put(simInstance("a1", "old", "old"))
			c.readAgent(simInstance("a1", "web", "web"))
			c.wait(time.Minute)
		}},
	})
}

func TestAgentOutOfSyncAndItsTwins(t *testing.T) {
	const outOfSync = "agent-out-of-sync node a1"
	web := simInstance("a1", "web", "web")
	comesToHold := func(after time.Duration, instances ...catalog.Instance) func(*simCluster) {
		return func(c *simCluster) {
			c.readAgent()
			c.wait(time.Second)
			c.put(web)
			c.readAgent(web)
			c.wait(time.Minute)
			c.readAgent(instances...)
			c.remember()
			c.wait(after)
		}
	}
	runSimCases(t, true, []simCase{
		{"dropped", outOfSync, comesToHold(15 * time.Second)},
		{"failing", outOfSync, comesToHold(15*time.Second, simCritical(web))},
		{"other tags", outOfSync, comesToHold(15*time.Second, simInstance("a1", "web", "web", "v2"))},
		{"never registered", outOfSync, comesToHold(15*time.Second, web, simInstance("a1", "api", "api"))},
		{"missing because of it", outOfSync, func(c *simCluster) {
			c.expect("api", 1)
			comesToHold(15*time.Second, web, simInstance("a1", "api", "api"))(c)
		}},
		{"a write on its way", "", comesToHold(3 * time.Second)},
		{"in line", "", comesToHold(time.Hour, web)},
		{"written past the agent, which will remove it", "", func(c *simCluster) {
			c.readAgent()
			c.wait(time.Second)
			c.put(web)
			c.wait(time.Minute)
		}},
	})
}

func TestScansAddUpToAnAgentOutOfSync(t *testing.T) {
	c := newSimCluster()
	c.agent("a1", catalog.Passing)
	for _, want := range []string{"agent-out-of-sync node a1 [info]", "agent-out-of-sync node a1", "agent-out-of-sync node a1"} {
		c.AgentStates = nil
		c.readAgent(simInstance("a1", "web", "web"))
		c.scan()
		audittest.WantVerdict(t, c.remember(), want)
		c.wait(15 * time.Minute)
	}
}

func TestAnAbsenceThatAnAgentExplainsGetsItsAdvice(t *testing.T) {
	c := newSimCluster()
	c.agent("a1", catalog.Passing)
	c.expect("web", 1)
	c.readAgent(simInstance("a1", "web", "web"))
	for _, f := range c.audit().Findings {
		if !strings.Contains(f.Advice, "ACL not found") {
			t.Errorf("%s advises %q", f.Rule, f.Advice)
		}
	}
}

func TestAChangeSinceTheAgentWasReadIsNoDifference(t *testing.T) {
	web := simInstance("a1", "web", "web")
	c := newSimCluster()
	c.agent("a1", catalog.Passing)
	c.put(web)
	c.watch()
	c.readAgent(web)
	readAt := c.Now
	c.wait(time.Second)
	c.setHealth(catalog.Warning, web)
	set := c.Evidence()
	set.Of(evidence.AgentStates).ReadAt = readAt
	result, _ := c.Step(c.Auditor(), set)
	testenv.Same(t, slices.Concat(result.Pending, ofRule(result, "agent-out-of-sync")), nil)
}
