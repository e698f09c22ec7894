// Package enginetest runs the engine on sources that a test controls. It is for use inside testing/synctest,
// where time is fake. The state file, the spec files and the rules are real.
package enginetest

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/wait"
)

// Cluster is a Consul catalog in memory. It is safe for concurrent use.
type Cluster struct {
	mu        sync.Mutex
	index     uint64
	instances map[catalog.InstanceKey]catalog.Instance
	// agents holds the health of each node that has an agent.
	agents map[string]catalog.Health
	// nodeChecks holds the status of one further check on some of those nodes.
	nodeChecks  map[string]catalog.Health
	datacenters []string
	// server is the node ID of its only server.
	server string
	away   bool
	// hidden reports what ACLs keep from every read, and torn what only a consistent read sees. Both may be nil.
	hidden, torn func(*catalog.Instance) bool
	following    map[*view]bool
	// rereads counts the second reads that processes have asked for.
	rereads map[stretch]int
}

// stretch is a minute of one process's life, or less if the catalog changes in it.
type stretch struct {
	view   *view
	index  uint64
	minute int64
}

// NewCluster has the datacenter dc1, and nothing in it.
func NewCluster() *Cluster {
	return &Cluster{
		instances: map[catalog.InstanceKey]catalog.Instance{}, agents: map[string]catalog.Health{}, nodeChecks: map[string]catalog.Health{},
		datacenters: []string{"dc1"}, server: rand.Text(), following: map[*view]bool{}, rereads: map[stretch]int{},
	}
}

func (c *Cluster) write(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.index++
	change()
	for v := range c.following {
		v.read(c.torn)
	}
}

// Put registers instances. What they leave out is filled in as by catalogtest.New.
func (c *Cluster) Put(instances ...catalog.Instance) {
	c.write(func() {
		for _, i := range instances {
			catalogtest.New(&i)
			c.index++
			i.Indexes = catalog.Indexes{Create: c.index, Modify: c.index}
			if old, known := c.instances[i.Key()]; known {
				i.Create = old.Create
			}
			c.instances[i.Key()] = i
		}
	})
}

// Remove deregisters instances.
func (c *Cluster) Remove(instances ...catalog.Instance) {
	c.write(func() {
		for _, i := range instances {
			catalogtest.New(&i)
			delete(c.instances, i.Key())
		}
	})
}

// SetHealth gives an instance one check with a status. As in Consul, that is no write to the instance.
func (c *Cluster) SetHealth(i catalog.Instance, status catalog.Health) {
	c.write(func() {
		catalogtest.New(&i)
		stored := c.instances[i.Key()]
		stored.Checks = []catalog.Check{{ID: "service:" + i.ID, Name: "http", Status: status}}
		c.instances[i.Key()] = stored
	})
}

// SetAgent gives a node an agent, in some state of health.
func (c *Cluster) SetAgent(node string, status catalog.Health) {
	c.write(func() { c.agents[node] = status })
}

// SetNodeCheck gives a node that has an agent a check of its own, named "disk".
func (c *Cluster) SetNodeCheck(node string, status catalog.Health) {
	c.write(func() { c.nodeChecks[node] = status })
}

// Leave takes a node out of the catalog with all that is on it, as an agent does that stops in good order.
func (c *Cluster) Leave(node string) {
	c.write(func() {
		delete(c.agents, node)
		maps.DeleteFunc(c.instances, func(_ catalog.InstanceKey, i catalog.Instance) bool { return i.Node == node })
	})
}

// SetDatacenters says which datacenters Consul lists.
func (c *Cluster) SetDatacenters(names ...string) { c.write(func() { c.datacenters = names }) }

// SetAway makes every read fail, or work again.
func (c *Cluster) SetAway(away bool) { c.write(func() { c.away = away }) }

// Hide makes ACLs hide some instances, or none if hidden is nil.
func (c *Cluster) Hide(hidden func(*catalog.Instance) bool) { c.write(func() { c.hidden = hidden }) }

// Tear makes every read but a consistent one miss some instances, or none if torn is nil.
func (c *Cluster) Tear(torn func(*catalog.Instance) bool) { c.write(func() { c.torn = torn }) }

// view is an engine.Catalog. The cluster's lock guards it.
type view struct {
	*Cluster
	// only names the one datacenter that is read, or is "" for all.
	only     string
	now      func() time.Time
	snapshot *catalog.Snapshot
	changes  []catalog.Change
	verified map[catalog.ServiceKey]bool
	changed  chan struct{}
}

func (v *view) read(missed func(*catalog.Instance) bool) {
	defer wait.Signal(v.changed)
	before := v.snapshot
	if v.away {
		v.snapshot = unread(before)
		return
	}
	v.snapshot = v.current(missed)
	if before == nil || len(before.Coverage.Sites) == 0 {
		return
	}
	if !before.Coverage.ReadAny() {
		v.changes = append(v.changes, catalog.NewGap(catalog.Scope{}, before.Time, v.snapshot.Time, "Consul could not be read"))
	}
	changes := catalog.Diff(before, v.snapshot, configentry.Compare)
	v.changes = append(v.changes, catalog.ReplaceBreaksWithGaps(before.Coverage.Sites, v.snapshot, changes)...)
}

func unread(before *catalog.Snapshot) *catalog.Snapshot {
	const why = "connection refused"
	if before == nil || len(before.Coverage.Sites) == 0 {
		snapshot := catalog.NewSnapshot(time.Time{})
		snapshot.Coverage.Unreachable = why
		return snapshot
	}
	snapshot := *before
	snapshot.Coverage.Sites = slices.Clone(before.Coverage.Sites)
	for at := range snapshot.Coverage.Sites {
		snapshot.Coverage.Sites[at].Visibility = catalog.Unread
		snapshot.Coverage.Sites[at].Why = why
	}
	return &snapshot
}

func (v *view) current(missed func(*catalog.Instance) bool) *catalog.Snapshot {
	datacenters := v.datacenters
	if v.only != "" {
		datacenters = []string{v.only}
	}
	var instances []*catalog.Instance
	verified := maps.Clone(v.verified)
	for _, i := range v.instances {
		switch {
		case v.hidden != nil && v.hidden(&i):
			delete(verified, i.ServiceKey())
		case slices.Contains(datacenters, i.Datacenter) && (missed == nil || !missed(&i)):
			instances = append(instances, &i)
		}
	}
	snapshot := catalogtest.New(instances...)
	snapshot.Time = v.now()
	snapshot.Coverage = catalog.Coverage{Verified: verified}
	for _, name := range datacenters {
		site := catalog.Site{Datacenter: name, Partition: catalog.Default, EntryKinds: configentry.KindNames(), Index: v.index, Servers: []string{v.server}}
		if v.hidden != nil {
			site.Visibility = catalog.Filtered
			site.Why = "ACLs hide some services"
		}
		snapshot.Coverage.Sites = append(snapshot.Coverage.Sites, site)
	}
	for name, status := range v.agents {
		key := catalogtest.Scope.Node(name)
		snapshot.Nodes[key] = &catalog.Node{NodeKey: key, ID: "id-" + name, Checks: []catalog.Check{{ID: catalog.AgentCheckID, Status: status}}}
		if own, hasOne := v.nodeChecks[name]; hasOne {
			snapshot.Nodes[key].Checks = append(snapshot.Nodes[key].Checks, catalog.Check{ID: "disk", Status: own})
		}
	}
	return snapshot
}

func (v *view) Refresh(context.Context) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.read(v.torn)
	return nil
}

func (v *view) Confirm(_ context.Context, recheck catalog.Recheck) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.rereads[stretch{v, v.index, time.Now().Unix() / 60}]++
	for _, key := range recheck.Services {
		key.Scope = catalogtest.Scope
		v.verified[key] = true
	}
	v.read(nil)
}

func (v *view) Follow(ctx context.Context) {
	v.mu.Lock()
	v.following[v] = true
	v.read(v.torn)
	v.mu.Unlock()
	<-ctx.Done()
	v.mu.Lock()
	delete(v.following, v)
	v.mu.Unlock()
}

func (v *view) Changed() <-chan struct{} { return v.changed }

func (v *view) Drain() (*catalog.Snapshot, []catalog.Change) {
	v.mu.Lock()
	defer v.mu.Unlock()
	snapshot := *v.snapshot
	if v.following[v] && !v.away {
		snapshot.Time = v.now()
	}
	changes := v.changes
	v.changes = nil
	return &snapshot, changes
}
