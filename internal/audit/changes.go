package audit

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// changeIndex holds the remembered changes by what they happened to, and what the rules make of them.
type changeIndex struct {
	// all holds the changes that this audit may speak of, gaps included.
	all                []catalog.Change
	gaps               []*catalog.Change
	instances, entries []*trail
	nodes              []*trail
	byService          map[catalog.ServiceKey][]*trail
	byNode             map[catalog.NodeKey][]*trail
	byKey              map[trailKey]*trail

	// These are nil until they are first asked for.
	removed      map[string][]*trail
	flapping     []*flapGroup
	nomadClients map[catalog.NodeKey][]*catalog.Instance
	// blames gives the ID of the finding that accounts for the state of a node or an instance.
	blames map[blameKey]string
}

type trailKey struct {
	catalog.ServiceKey
	kind, node, id string
}

func nodeTrailKey(node catalog.NodeKey) trailKey {
	return trailKey{ServiceKey: catalog.ServiceKey{Scope: node.Scope()}, node: node.Name}
}

func nodeIn(scope catalog.Scope, name string) catalog.NodeKey {
	return catalog.NodeKey{Datacenter: scope.Datacenter, Partition: scope.Partition, Name: name}
}

// trail is the changes to one instance, config entry or node, oldest first. It is never empty.
type trail struct {
	trailKey
	changes []*catalog.Change
}

func (t *trail) last() *catalog.Change { return t.changes[len(t.changes)-1] }

// from gives the changes that are known to have happened at or after a time.
func (t *trail) from(start time.Time) []*catalog.Change {
	at := slices.IndexFunc(t.changes, func(c *catalog.Change) bool { return !earliestTime(c).Before(start) })
	if at < 0 {
		return nil
	}
	return t.changes[at:]
}

// add takes a change, unless its index shows that it is not a further write: one write was reported twice,
// or something that seemed gone came back untouched.
func (t *trail) add(c *catalog.Change) {
	n := len(t.changes)
	switch {
	case n == 0 || c.Index == 0 || c.Index != t.last().Index:
		t.changes = append(t.changes, c)
	case c.Type == catalog.Deregistered && t.last().Type != catalog.Deregistered:
		t.changes = append(t.changes, c)
	case c.Type != catalog.Deregistered && t.last().Type == catalog.Deregistered:
		t.changes = t.changes[:n-1]
	}
}

// earliestTime is the first moment at which the change can have happened.
func earliestTime(c *catalog.Change) time.Time {
	if seenLive(c) {
		return c.Time
	}
	return c.Since
}

// seenLive reports whether the change's time is when it happened, and not just when a scan came across it.
func seenLive(c *catalog.Change) bool { return c.Since.IsZero() }

// history indexes Memory.Changes, once.
func (p *pass) history() *changeIndex {
	if p.changes != nil {
		return p.changes
	}
	h := &changeIndex{
		all: p.visibleChanges(), byService: map[catalog.ServiceKey][]*trail{}, byNode: map[catalog.NodeKey][]*trail{},
		byKey: map[trailKey]*trail{}, blames: map[blameKey]string{},
	}
	var trails []*trail
	for n := range h.all {
		c := &h.all[n]
		if c.Type == catalog.Gap {
			h.gaps = append(h.gaps, c)
			continue
		}
		key := trailKey{c.ServiceKey(), c.Kind, c.Node, c.ID}
		t := h.byKey[key]
		if t == nil {
			t = &trail{trailKey: key}
			h.byKey[key], trails = t, append(trails, t)
		}
		t.add(c)
	}
	for _, t := range trails {
		switch {
		case len(t.changes) == 0:
			delete(h.byKey, t.trailKey)
		case t.kind != "":
			h.entries = append(h.entries, t)
		case t.id == "":
			h.nodes = append(h.nodes, t)
		default:
			node := t.last().NodeKey()
			h.instances = append(h.instances, t)
			h.byService[t.ServiceKey] = append(h.byService[t.ServiceKey], t)
			h.byNode[node] = append(h.byNode[node], t)
		}
	}
	p.changes = h
	return h
}

// visibleChanges leaves out what belongs to a scope that was not read, and what ACLs may hide by now.
func (p *pass) visibleChanges() []catalog.Change {
	coverage := p.Snapshot.Coverage
	narrowed := map[*catalog.Site]time.Time{}
	for n := range p.Memory.Changes {
		if c := &p.Memory.Changes[n]; c.Type == catalog.Gap && !coverage.SeesAll(c.Scope) {
			narrowed[coverage.Site(c.Scope)] = c.Time
		}
	}
	hidden := func(c catalog.Change) bool {
		if c.Type == catalog.Gap {
			return c.Datacenter != "" && !slices.ContainsFunc(coverage.Sites, func(z catalog.Site) bool { return gapTouches(&c, z.Datacenter, z.Partition) })
		}
		site := coverage.Site(c.Scope)
		return site == nil || site.Visibility == catalog.Unread ||
			c.Time.Before(narrowed[site]) && p.Snapshot.Services[c.ServiceKey()] == nil
	}
	if !slices.ContainsFunc(p.Memory.Changes, hidden) {
		return p.Memory.Changes
	}
	return slices.DeleteFunc(slices.Clone(p.Memory.Changes), hidden)
}

func gapTouches(gap *catalog.Change, datacenter, partition string) bool {
	return cmp.Or(gap.Datacenter, datacenter) == datacenter && cmp.Or(gap.Partition, partition) == partition
}

// gapSince reports whether changes in the scope's site may have been lost at or after a time.
func (h *changeIndex) gapSince(scope catalog.Scope, start time.Time) bool {
	return slices.ContainsFunc(h.gaps, func(gap *catalog.Change) bool {
		return gapTouches(gap, scope.Datacenter, scope.Partition) && !gap.Time.Before(start)
	})
}

// seenChanging reports whether the service was watched changing in the last while.
func (p *pass) seenChanging(key catalog.ServiceKey, while time.Duration) bool {
	return slices.ContainsFunc(p.history().byService[key], func(t *trail) bool {
		return seenLive(t.last()) && p.Now.Sub(t.last().Time) < while
	})
}

// aboutTrails starts a finding on the histories of some instances, which need not exist any more.
func aboutTrails(trails []*trail) finding.Finding {
	f := finding.Finding{Scope: trails[0].Scope, Service: trails[0].Name, Writer: trails[0].last().Writer}
	sorted := slices.SortedFunc(slices.Values(trails), func(a, b *trail) int {
		return cmp.Or(strings.Compare(a.node, b.node), strings.Compare(a.id, b.id))
	})
	for _, t := range sorted[:min(len(sorted), finding.MaxInstances)] {
		f.Instances = append(f.Instances, finding.Instance{Node: t.node, ID: t.id})
	}
	return f
}

// moveToNode makes a node the subject of the finding.
func moveToNode(f *finding.Finding, node catalog.NodeKey) {
	f.Scope, f.Service, f.Node = node.Scope(), "", node.Name
}

// idUnder gives the ID that the finding will have as one of the rule's.
func idUnder(rule string, f finding.Finding) string {
	f.Rule = rule
	return f.Identify()
}

// groupInOrder splits items by key. Groups and their items keep the order in which they came.
func groupInOrder[T any, K comparable](items []T, key func(T) K) [][]T {
	var groups [][]T
	at := map[K]int{}
	for _, item := range items {
		k := key(item)
		n, known := at[k]
		if !known {
			n, at[k], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[n] = append(groups[n], item)
	}
	return groups
}
