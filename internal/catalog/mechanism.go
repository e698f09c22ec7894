package catalog

import "time"

// Mechanism is the likely way in which an instance was removed.
type Mechanism string

// The mechanisms that one removal shows. The last two say only what was seen.
const (
	NodeLeft      Mechanism = "node left"
	Reaped        Mechanism = "reaped after going critical"
	AntiEntropy   Mechanism = "removed by anti-entropy"
	WhileCritical Mechanism = "deregistered while critical"
	WhilePassing  Mechanism = "deregistered while passing"
)

// The mechanisms of a removal whose replacement is known.
const (
	ReplacedByDeploy     Mechanism = "replaced by a deploy"
	ReplacedAfterFailure Mechanism = "replaced after it failed"
	ReplacedInRestart    Mechanism = "replaced by the same release"
	ReplacedInDrain      Mechanism = "moved off its node"
	Replaced             Mechanism = "replaced by another instance"
)

const (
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
