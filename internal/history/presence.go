package history

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
)

// Presence is an instance's time in the catalog. Its arrival or its removal may lie outside what is known.
type Presence struct {
	*Timeline
	// Health holds its changes of health, and may be nil.
	Health *Timeline
}

// Arrival is its first registration, or nil.
func (p Presence) Arrival() *catalog.Change {
	if first := p.Changes[0]; first.Type == catalog.Registered {
		return first
	}
	return nil
}

// Removal is nil while it is registered.
func (p Presence) Removal() *catalog.Change {
	if last := p.Last(); last.Type == catalog.Deregistered {
		return last
	}
	return nil
}

// Length is the longest that it can have lasted. It is known only if it was seen to come and to go.
func (p Presence) Length() (length time.Duration, known bool) {
	if p.Arrival() == nil || p.Removal() == nil {
		return 0, false
	}
	return p.Removal().Time.Sub(Earliest(p.Arrival())), true
}

// hasReturned reports an instance that came back after a removal.
func (p Presence) hasReturned() bool {
	return slices.ContainsFunc(p.Changes[:len(p.Changes)-1], func(c *catalog.Change) bool { return c.Type == catalog.Deregistered })
}

// WasFailing reports whether an instance was critical at a removal, other than in a graceful shutdown.
func (x *Index) WasFailing(removal *catalog.Change) bool {
	if removal.Health != catalog.Critical {
		return false
	}
	key := keyOf(removal)
	arrival := x.ByKey[key].LastBefore(removal.Time, func(c *catalog.Change) bool { return c != removal && CameOrWent(c) })
	fall := x.Health[key].LastBefore(removal.Time, func(c *catalog.Change) bool { return c.Health == catalog.Critical })
	if fall != nil && arrival != nil && fall.Time.Before(arrival.Time) {
		fall = nil // It is from before the instance last came back.
	}
	if removal.Writer == catalog.WriterK8sInject {
		criticalFrom := cmp.Or(fall, arrival)
		return criticalFrom != nil && removal.Time.Sub(criticalFrom.Time) > PodTermination
	}
	if neverPassed := fall == nil; neverPassed {
		return true
	}
	// A program that drains its clients fails its check for a moment, at the end of its life.
	critical := removal.Time.Sub(fall.Time)
	forMuchOfItsLife := arrival != nil && 4*critical > removal.Time.Sub(arrival.Time)
	return critical > PodTermination || forMuchOfItsLife
}

// NearAgentRestart reports whether a change to an instance came at about the time that its agent left or joined.
// It goes by the node's own changes, since a watcher may see an instance go before its node.
func (x *Index) NearAgentRestart(c *catalog.Change) bool {
	return x.ByKey[NodeKey(c.NodeKey())].LastBefore(c.Time.Add(catalog.WithItsNode), func(ofNode *catalog.Change) bool {
		// An agent that has just joined has its ID before the leader gives it a serfHealth check.
		hasAgent := c.NodeID != "" || ofNode.NodeID != ""
		return hasAgent && CameOrWent(ofNode) && ofNode.Time.Sub(c.Time).Abs() < catalog.WithItsNode
	}) != nil
}

// wentWithItsNode reports whether the node was removed at about that time, and had not come back before the instance went.
func (x *Index) wentWithItsNode(removal *catalog.Change) bool {
	node := x.ByKey[NodeKey(removal.NodeKey())]
	gone := node.LastBefore(removal.Time.Add(catalog.WithItsNode), func(c *catalog.Change) bool { return c.Type == catalog.Deregistered })
	if gone == nil || removal.Time.Sub(gone.Time) >= catalog.WithItsNode {
		return false
	}
	back := node.LastBefore(removal.Time, func(c *catalog.Change) bool { return c.Type == catalog.Registered })
	return back == nil || back.Time.Before(gone.Time) || back.Time.Equal(removal.Time)
}

// wasEmptied reports whether a removal looks like part of emptying a node that has an agent:
// the node went afterwards, or other work left it at about the same time.
func (x *Index) wasEmptied(removal *catalog.Change) bool {
	if removal.NodeID == "" {
		return false
	}
	if node := x.ByKey[NodeKey(removal.NodeKey())]; node != nil && node.Last().Type == catalog.Deregistered {
		return true
	}
	service := strings.TrimSuffix(removal.Service, catalog.SidecarSuffix)
	allocation := catalog.AllocationID(removal.ID)
	return slices.ContainsFunc(x.ByNode[removal.NodeKey()], func(t *Timeline) bool {
		leftWithIt := t.Last().Type == catalog.Deregistered && t.Last().Time.Sub(removal.Time).Abs() < time.Minute
		sameAllocation := allocation != "" && catalog.AllocationID(t.ID) == allocation
		return leftWithIt && !sameAllocation && strings.TrimSuffix(t.Name, catalog.SidecarSuffix) != service
	})
}
