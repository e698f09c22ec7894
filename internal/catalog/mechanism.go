package catalog

import "time"

// replacementWindow is how far apart a removal and the arrival of its replacement may be.
const replacementWindow = 2 * time.Minute

// ViaCatalogAPI reports whether the writer registers past the agent, which then removes its work.
func (w Writer) ViaCatalogAPI() bool {
	return w == WriterTerraform || w == WriterK8sSync || w == WriterCatalogAPI
}

func mechanism(removal *Change, after *Snapshot) Mechanism {
	switch {
	case after.Nodes[removal.NodeKey()] == nil:
		return NodeLeft
	case removal.NodeID != "" && removal.Writer.ViaCatalogAPI():
		return AntiEntropy
	case removal.Health == Critical:
		return Reaped
	}
	return WhilePassing
}

// MarkReplaced sets Replaced on each removal for which a new instance of the service arrived at about
// the same time, and NodeLeft on each whose node went with it. Changes are in order of time.
func MarkReplaced(changes []Change) {
	arrivals := map[ServiceKey][]*Change{}
	removed := map[InstanceKey]bool{}
	nodeGone := map[NodeKey]time.Time{}
	returned := map[InstanceKey]bool{}
	for i := range changes {
		switch c := &changes[i]; {
		case c.Type == Deregistered && c.Object() == InstanceObject:
			removed[c.InstanceKey()] = true
		case c.Type == Deregistered && c.Object() == NodeObject:
			nodeGone[c.NodeKey()] = c.Time
		case c.Type == Registered && removed[c.InstanceKey()]:
			returned[c.InstanceKey()] = true
		case c.Type == Registered && c.Object() == InstanceObject:
			arrivals[c.ServiceKey()] = append(arrivals[c.ServiceKey()], c)
		}
	}
	for i := range changes {
		c := &changes[i]
		if c.Mechanism != WhilePassing && c.Mechanism != Reaped {
			continue
		}
		if at, gone := nodeGone[c.NodeKey()]; gone && at.Sub(c.Time).Abs() < 10*time.Second {
			c.Mechanism = NodeLeft
			continue
		}
		waiting := arrivals[c.ServiceKey()]
		for len(waiting) > 0 && (c.Time.Sub(waiting[0].Time) > replacementWindow || waiting[0].InstanceKey() == c.InstanceKey()) {
			waiting = waiting[1:]
		}
		if c.Mechanism == WhilePassing && !returned[c.InstanceKey()] &&
			len(waiting) > 0 && waiting[0].Time.Sub(c.Time) <= replacementWindow {
			c.Mechanism, waiting = Replaced, waiting[1:]
		}
		arrivals[c.ServiceKey()] = waiting
	}
}
