package history

import (
	"iter"
	"slices"
	"sort"
	"time"

	"consul-auditor/internal/catalog"
)

// Index holds recent changes by what they happened to.
type Index struct {
	// All holds the changes that an audit may speak of, gaps included.
	All                       []catalog.Change
	Gaps                      []*catalog.Change
	Instances, Entries, Nodes []*Timeline
	// ByService and ByNode hold the timelines of instances.
	ByService map[catalog.ServiceKey][]*Timeline
	ByNode    map[catalog.NodeKey][]*Timeline
	ByKey     map[Key]*Timeline

	// AllHealth holds the changes of health, which are in none of the above. The next two hold their timelines.
	AllHealth     []catalog.Change
	HealthInOrder []*Timeline
	Health        map[Key]*Timeline

	// replacements holds those of each service that has been asked about.
	replacements map[catalog.ServiceKey][]Replacement
}

// Key names an instance, a config entry or a node.
type Key struct {
	catalog.ServiceKey
	Kind, Node, ID string
}

// InstanceKey names an instance.
func InstanceKey(i *catalog.Instance) Key {
	return Key{ServiceKey: i.ServiceKey(), Node: i.Node, ID: i.ID}
}

// NodeKey names a node.
func NodeKey(node catalog.NodeKey) Key {
	return Key{ServiceKey: catalog.ServiceKey{Scope: node.Scope()}, Node: node.Name}
}

// Timeline is the changes to one instance, config entry or node, oldest first. It is never empty.
type Timeline struct {
	Key
	Changes []*catalog.Change
}

// Last gives the latest change.
func (t *Timeline) Last() *catalog.Change { return t.Changes[len(t.Changes)-1] }

// From gives the changes that are known to have happened at or after a time.
func (t *Timeline) From(start time.Time) []*catalog.Change {
	at := slices.IndexFunc(t.Changes, func(c *catalog.Change) bool { return !Earliest(c).Before(start) })
	if at < 0 {
		return nil
	}
	return t.Changes[at:]
}

// LastBefore gives the last change that passes a test and is no later than a time, or nil. The timeline may be nil.
func (t *Timeline) LastBefore(limit time.Time, test func(*catalog.Change) bool) *catalog.Change {
	if t == nil {
		return nil
	}
	end := sort.Search(len(t.Changes), func(n int) bool { return t.Changes[n].Time.After(limit) })
	for _, c := range slices.Backward(t.Changes[:end]) {
		if test(c) {
			return c
		}
	}
	return nil
}

// CameOrWent reports a registration, a removal or both.
func CameOrWent(c *catalog.Change) bool { return c.Type != catalog.Changed }

// add takes a change, unless its index shows that it is not a further write: one write was reported twice,
// or something that seemed gone came back untouched.
func (t *Timeline) add(c *catalog.Change) {
	n := len(t.Changes)
	switch {
	case n == 0 || c.Index == 0 || c.Index != t.Last().Index:
		t.Changes = append(t.Changes, c)
	case c.Type == catalog.Deregistered && t.Last().Type != catalog.Deregistered:
		t.Changes = append(t.Changes, c)
	case c.Type != catalog.Deregistered && t.Last().Type == catalog.Deregistered:
		t.Changes = t.Changes[:n-1]
	}
}

// Earliest is the first moment at which the change can have happened.
func Earliest(c *catalog.Change) time.Time {
	if SeenLive(c) {
		return c.Time
	}
	return c.Since
}

// SeenLive reports whether the change's time is when it happened, and not just when a scan came across it.
func SeenLive(c *catalog.Change) bool { return c.Since.IsZero() }

// NewIndex indexes the changes of which a snapshot's reader may know.
func NewIndex(past *Past, snapshot *catalog.Snapshot) *Index {
	all := visible(past.Changes, snapshot)
	allHealth := visible(past.HealthChanges, snapshot)
	x := indexOf(all, allHealth)
	x.All = all
	x.AllHealth = allHealth
	return x
}

// indexOf points into the lists, each of which is oldest first. It leaves All and AllHealth unset.
func indexOf(lists ...[]catalog.Change) *Index { return indexEach(eachOf(lists...)) }

func eachOf(lists ...[]catalog.Change) iter.Seq[*catalog.Change] {
	return func(yield func(*catalog.Change) bool) {
		for _, changes := range lists {
			for at := range changes {
				if !yield(&changes[at]) {
					return
				}
			}
		}
	}
}

func indexEach(changes iter.Seq[*catalog.Change]) *Index {
	x := &Index{
		ByService: map[catalog.ServiceKey][]*Timeline{}, ByNode: map[catalog.NodeKey][]*Timeline{},
		ByKey: map[Key]*Timeline{}, Health: map[Key]*Timeline{}, replacements: map[catalog.ServiceKey][]Replacement{},
	}
	var timelines []*Timeline
	for c := range changes {
		switch c.Type {
		case catalog.Gap:
			x.Gaps = append(x.Gaps, c)
		case catalog.HealthChanged:
			t := timelineOf(c, x.Health, &x.HealthInOrder)
			t.Changes = append(t.Changes, c)
		default:
			timelineOf(c, x.ByKey, &timelines).add(c)
		}
	}
	for _, t := range timelines {
		x.file(t)
	}
	return x
}

// timelineOf finds the timeline for a change, or starts one.
func timelineOf(c *catalog.Change, byKey map[Key]*Timeline, inOrder *[]*Timeline) *Timeline {
	key := keyOf(c)
	t := byKey[key]
	if t == nil {
		t = &Timeline{Key: key}
		byKey[key] = t
		*inOrder = append(*inOrder, t)
	}
	return t
}

func keyOf(c *catalog.Change) Key { return Key{c.ServiceKey(), c.Kind, c.Node, c.ID} }

func (x *Index) file(t *Timeline) {
	if len(t.Changes) == 0 {
		delete(x.ByKey, t.Key)
		return
	}
	switch t.Last().Object() {
	case catalog.EntryObject:
		x.Entries = append(x.Entries, t)
	case catalog.NodeObject:
		x.Nodes = append(x.Nodes, t)
	default:
		node := t.Last().NodeKey()
		x.Instances = append(x.Instances, t)
		x.ByService[t.ServiceKey] = append(x.ByService[t.ServiceKey], t)
		x.ByNode[node] = append(x.ByNode[node], t)
	}
}

// visible leaves out what belongs to a scope that was not read, and what ACLs may hide by now.
func visible(changes []catalog.Change, snapshot *catalog.Snapshot) []catalog.Change {
	coverage := snapshot.Coverage
	narrowedAt := map[*catalog.Site]time.Time{}
	for at := range changes {
		if c := &changes[at]; c.Type == catalog.Gap && !coverage.SeesAll(c.Scope) {
			narrowedAt[coverage.Site(c.Scope)] = c.Time
		}
	}
	hidden := func(c catalog.Change) bool {
		if c.Type == catalog.Gap {
			return c.Datacenter != "" && !slices.ContainsFunc(coverage.Sites, func(site catalog.Site) bool { return Touches(&c, site.Scope()) })
		}
		site := coverage.Site(c.Scope)
		if site == nil || !site.Readable() {
			return true
		}
		return c.Time.Before(narrowedAt[site]) && snapshot.Services[c.ServiceKey()] == nil
	}
	if !slices.ContainsFunc(changes, hidden) {
		return changes
	}
	return slices.DeleteFunc(slices.Clone(changes), hidden)
}

// Touches reports whether a gap is in the site of a scope.
func Touches(gap *catalog.Change, scope catalog.Scope) bool { return gap.Site().Admits(scope.Site()) }

// GapSince gives a gap in which changes in the scope's site may have been lost at or after a time, or nil.
func (x *Index) GapSince(scope catalog.Scope, start time.Time) *catalog.Change {
	for _, gap := range slices.Backward(x.Gaps) {
		if Touches(gap, scope) && !gap.Time.Before(start) {
			return gap
		}
	}
	return nil
}
