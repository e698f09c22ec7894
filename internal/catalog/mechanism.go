package catalog

import "time"

// Mechanism is the likely way in which an instance was removed.
type Mechanism string

// The mechanisms. The last two say only what was seen.
const (
	NodeLeft      Mechanism = "node left"
	Reaped        Mechanism = "reaped after going critical"
	AntiEntropy   Mechanism = "removed by anti-entropy"
	Replaced      Mechanism = "replaced by a deploy"
	WhileCritical Mechanism = "deregistered while critical"
	WhilePassing  Mechanism = "deregistered while passing"
)

const (
	// replacementWindow is how far apart a removal and the arrival of its replacement may be.
	replacementWindow = 2 * time.Minute
	// WithItsNode is how far apart a watcher may see a node come or go, and the instances on it.
	WithItsNode = 10 * time.Second
	// soonestReaping is Consul's least DeregisterCriticalServiceAfter, less the time that a watcher may lag.
	soonestReaping = 50 * time.Second
)

// ViaCatalogAPI reports whether the writer registers past the agent, which then removes its work.
func (w Writer) ViaCatalogAPI() bool {
	return w == WriterTerraform || w == WriterK8sSync || w == WriterCatalogAPI
}

// removesItsOwn reports whether the writer deregisters what has ended, and leaves nothing to be reaped.
func (w Writer) removesItsOwn() bool {
	return w == WriterNomad || w == WriterK8sInject || w == WriterK8sSync || w == WriterTerraform
}

func mechanism(removal *Change, after *Snapshot) Mechanism {
	switch {
	case after.Nodes[removal.NodeKey()] == nil:
		return NodeLeft
	case removal.NodeID != "" && removal.Writer.ViaCatalogAPI():
		return AntiEntropy
	case removal.Health != Critical:
		return WhilePassing
	case removal.Writer.removesItsOwn():
		return WhileCritical
	}
	return Reaped
}

// MarkMechanisms sets Replaced on each removal for which an instance of another release arrived at about
// the same time, and NodeLeft on each whose node went with it. Changes are in order of time.
func MarkMechanisms(changes []Change) {
	arrivals := map[ServiceKey][]*Change{}
	removed := map[InstanceKey]bool{}
	nodeGone := map[NodeKey]time.Time{}
	nodeBack := map[NodeKey]time.Time{}
	returned := map[InstanceKey]bool{}
	for i := range changes {
		switch c := &changes[i]; {
		case c.Type == Deregistered && c.Object() == InstanceObject:
			removed[c.InstanceKey()] = true
		case c.Type == Deregistered && c.Object() == NodeObject:
			nodeGone[c.NodeKey()] = c.Time
			delete(nodeBack, c.NodeKey())
		case c.Type == Registered && c.Object() == NodeObject:
			nodeBack[c.NodeKey()] = c.Time
		case c.Type == Registered && removed[c.InstanceKey()]:
			returned[c.InstanceKey()] = true
		case c.Type == Registered && c.Object() == InstanceObject:
			arrivals[c.ServiceKey()] = append(arrivals[c.ServiceKey()], c)
		}
	}
	for i := range changes {
		c := &changes[i]
		if c.Mechanism != WhilePassing && c.Mechanism != WhileCritical && c.Mechanism != Reaped {
			continue
		}
		backAt, isBack := nodeBack[c.NodeKey()]
		outlasted := isBack && c.Time.After(backAt)
		if at, gone := nodeGone[c.NodeKey()]; gone && !outlasted && at.Sub(c.Time).Abs() < WithItsNode {
			c.Mechanism = NodeLeft
			continue
		}
		waiting := arrivals[c.ServiceKey()]
		for len(waiting) > 0 && (c.Time.Sub(waiting[0].Time) > replacementWindow || waiting[0].InstanceKey() == c.InstanceKey()) {
			waiting = waiting[1:]
		}
		inTime := len(waiting) > 0 && waiting[0].Time.Sub(c.Time) <= replacementWindow
		if inTime && c.Mechanism != Reaped && !returned[c.InstanceKey()] && waiting[0].Release != c.Release {
			c.Mechanism = Replaced
			waiting = waiting[1:]
		}
		arrivals[c.ServiceKey()] = waiting
	}
}

// CriticalTimes holds when a watcher saw each instance go critical.
type CriticalTimes map[InstanceKey]time.Time

// Note takes changes as they are seen. It takes Reaped off a removal that came too soon for Consul to have made it.
func (times CriticalTimes) Note(changes []Change) {
	for at := range changes {
		c := &changes[at]
		key := c.InstanceKey()
		switch {
		case c.Object() != InstanceObject, c.Type == Changed:
		case c.Type != Deregistered && c.Health == Critical && c.Since.IsZero():
			times[key] = c.Time
		case c.Mechanism == Reaped && c.Time.Sub(times[key]) < soonestReaping:
			c.Mechanism = WhileCritical
			delete(times, key)
		default:
			delete(times, key)
		}
	}
}
