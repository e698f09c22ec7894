package rules_test

import (
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
)

// fataler is the part of a test that rapid's and testing's have in common.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

// simCluster is a catalog with a clock, and an auditor that watches or scans it.
type simCluster struct {
	audittest.Input
	index        uint64
	instances    map[catalog.InstanceKey]catalog.Instance
	nodes        map[string]catalog.Node
	watching     bool
	wentCritical catalog.CriticalTimes
}

func newSimCluster() *simCluster {
	return &simCluster{
		Input: audittest.Input{Now: catalogtest.Time}, wentCritical: catalog.CriticalTimes{},
		instances: map[catalog.InstanceKey]catalog.Instance{}, nodes: map[string]catalog.Node{},
	}
}

func simInstance(node, service, id string, tags ...string) catalog.Instance {
	return catalog.Instance{Node: node, Service: service, ID: id, Tags: tags}
}

func simNomadTask(node, service string, allocation int) catalog.Instance {
	return simInstance(node, service, catalogtest.NomadTaskID(service, allocation))
}

func simNomadClient(node string, n int) catalog.Instance {
	return simAt(simInstance(node, "nomad-client", fmt.Sprint("_nomad-client-", n)), fmt.Sprint("10.9.0.", n), 4646)
}

func simSidecar(of catalog.Instance) catalog.Instance {
	i := simInstance(of.Node, of.Service+catalog.SidecarSuffix, of.ID+catalog.SidecarSuffix, of.Tags...)
	i.Kind, i.Meta, i.Proxy = catalog.KindSidecar, of.Meta, &catalog.Proxy{DestinationService: of.Service, DestinationID: of.ID}
	return i
}

func simAt(i catalog.Instance, address string, port int) catalog.Instance {
	i.Address, i.Port = address, port
	return i
}

func simMeta(i catalog.Instance, pairs ...string) catalog.Instance {
	i.Meta = map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		i.Meta[pair[0]] = pair[1]
	}
	return i
}

func simCheck(i catalog.Instance, id string, status catalog.Health) catalog.Instance {
	i.Checks = []catalog.Check{{ID: id, Status: status}}
	return i
}

func simCritical(i catalog.Instance) catalog.Instance { return simCheck(i, "http", catalog.Critical) }

// agent gives a node an agent in some state of health, and any further checks.
func (c *simCluster) agent(name string, status catalog.Health, checks ...catalog.Check) {
	c.nodes[name] = catalog.Node{ID: "id-" + name, Checks: append(checks, catalog.Check{ID: catalog.AgentCheckID, Status: status})}
}

func (c *simCluster) put(instances ...catalog.Instance) {
	for _, i := range instances {
		c.index++
		i.Indexes = catalog.Indexes{Create: c.index, Modify: c.index}
		if old, ok := c.instances[i.Key()]; ok {
			i.Create = old.Create
		}
		if _, ok := c.nodes[i.Node]; !ok {
			c.nodes[i.Node] = catalog.Node{}
		}
		c.instances[i.Key()] = i
	}
	c.wait(time.Millisecond)
}

// setHealth writes to the instances' checks, and not to their registrations.
func (c *simCluster) setHealth(status catalog.Health, instances ...catalog.Instance) {
	for _, i := range instances {
		c.instances[i.Key()] = simCheck(c.instances[i.Key()], "http", status)
	}
	c.wait(time.Millisecond)
}

func (c *simCluster) remove(instances ...catalog.Instance) {
	for _, i := range instances {
		delete(c.instances, i.Key())
	}
	c.wait(time.Millisecond)
}

// flap removes the instances and registers them again, some times over.
func (c *simCluster) flap(times int, up, down time.Duration, instances ...catalog.Instance) {
	c.put(instances...)
	for range times {
		c.wait(up)
		c.remove(instances...)
		c.wait(down)
		c.put(instances...)
	}
}

// swap has two instances take each other's place, until each has been back a few times.
func (c *simCluster) swap(up, between time.Duration, a, b catalog.Instance) {
	c.put(a)
	for range 14 {
		c.wait(up)
		c.remove(a)
		c.wait(between)
		c.put(b)
		a, b = b, a
	}
}

func (c *simCluster) wait(d time.Duration) {
	c.Now = c.Now.Add(d)
	if c.watching {
		c.look(time.Time{})
		c.Past.Intervals[len(c.Past.Intervals)-1].To = c.Now
	}
}

func (c *simCluster) look(since time.Time) {
	var instances []*catalog.Instance
	for _, i := range c.instances {
		instances = append(instances, &i)
	}
	now := catalogtest.New(instances...)
	now.Time = c.Now
	for name, node := range c.nodes {
		node.NodeKey = catalog.NodeKey{Datacenter: "dc1", Partition: catalog.Default, Name: name}
		now.Nodes[node.NodeKey] = &node
	}
	if c.Snapshot != nil {
		changes := catalog.Diff(c.Snapshot, now, configentry.Compare)
		for at := range changes {
			changes[at].Since = since
		}
		c.wentCritical.Note(changes)
		for _, change := range changes {
			if change.Type == catalog.HealthChanged {
				c.Past.HealthChanges = append(c.Past.HealthChanges, change)
			} else {
				c.Past.Changes = append(c.Past.Changes, change)
			}
		}
	}
	c.Snapshot = now
}

// scan takes one look, and ends any watch.
func (c *simCluster) scan() {
	var since time.Time
	if c.Snapshot != nil {
		since = c.Snapshot.Time
	}
	c.look(since)
	c.Past.Intervals = append(c.Past.Intervals, history.Interval{Site: catalogtest.Scope.Site(), From: c.Now, To: c.Now})
	c.watching = false
}

func (c *simCluster) watch() {
	c.scan()
	c.watching = true
}

func (c *simCluster) gap() {
	c.Past.Changes = append(c.Past.Changes, catalog.NewGap(catalog.Scope{Datacenter: "dc1", Partition: catalog.Default}, c.Snapshot.Time, c.Now, "restored"))
	c.Snapshot = nil
}

func (c *simCluster) audit() *finding.Result {
	if c.Snapshot == nil {
		c.scan()
	}
	return audittest.Run(c.Input)
}

// remember audits, and keeps the findings open.
func (c *simCluster) remember() *finding.Result {
	if c.Snapshot == nil {
		c.scan()
	}
	return c.Advance()
}

func resolves(result *finding.Result, f finding.Finding) bool {
	return slices.ContainsFunc(result.Resolved, func(resolved finding.Finding) bool { return resolved.ID == f.ID })
}

// criticalSince says that instances have been critical since a time.
func (c *simCluster) criticalSince(since time.Time, instances ...catalog.Instance) {
	c.Past.Critical = history.CriticalSince{}
	for _, i := range instances {
		created := c.instances[i.Key()].Create
		i.Scope = catalogtest.Scope
		c.Past.Critical[i.Key()] = history.CriticalPeriod{CreateIndex: created, Since: since}
	}
}
