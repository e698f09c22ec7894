package catalog

import (
	"cmp"
	"slices"
	"strings"
)

// HealthField is the one field of a change of type HealthChanged.
const HealthField = "health"

// DiffHealth lists the instances that are in both lists of a service, and whose overall status differs.
// Of the snapshots it uses only the nodes and the later time.
func DiffHealth(old, current []*Instance, before, after *Snapshot) []Change {
	var changes []Change
	for _, i := range current {
		at, found := 0, len(old) > 0 && CompareInstances(old[0], i) == 0
		if !found {
			at, found = slices.BinarySearchFunc(old, i, CompareInstances)
		}
		old = old[at:]
		if !found {
			continue
		}
		if earlier := before.Health(old[0]); old[0].Create == i.Create && earlier != after.Health(i) {
			c := instanceChange(HealthChanged, i, after, after)
			c.Index = 0 // The write was to a check.
			c.Checks = namesOf(after.FailingChecks(i))
			c.AgentFailed = after.Nodes[i.NodeKey()].AgentFailed()
			c.Fields = []FieldChange{{Field: HealthField, Before: Text(string(earlier)), After: Text(string(c.Health))}}
			changes = append(changes, c)
		}
		old = old[1:]
	}
	return changes
}

// HealthBefore is the status that a change of type HealthChanged came from.
func (c *Change) HealthBefore() Health { return Health(c.Fields[0].Before.Text) }

// HealthRepeats finds each change of health that says the same as the instance's one before it.
// That happens where several audits follow one catalog.
type HealthRepeats map[InstanceKey]FieldChange

// Has must be shown the changes oldest first.
func (last HealthRepeats) Has(c *Change) bool {
	if c.Type != HealthChanged || c.Flaps != nil {
		delete(last, c.InstanceKey())
		return false
	}
	earlier := last[c.InstanceKey()]
	last[c.InstanceKey()] = c.Fields[0]
	return earlier.Before.Equal(c.Fields[0].Before) && earlier.After.Equal(c.Fields[0].After)
}

// WithoutRepeatedHealth drops the repeats, in place.
func WithoutRepeatedHealth(changes []Change) []Change {
	repeats := HealthRepeats{}
	return slices.DeleteFunc(changes, func(c Change) bool { return repeats.Has(&c) })
}

// DiffHealthOfNodes lists what the checks of the nodes in before did to the instances that are on them in after.
// It passes over some services.
func DiffHealthOfNodes(before, after *Snapshot, except map[ServiceKey]bool) []Change {
	nodesBySite := map[Scope][]string{}
	for node := range before.Nodes {
		nodesBySite[node.Scope()] = append(nodesBySite[node.Scope()], node.Name)
	}
	for _, names := range nodesBySite {
		slices.Sort(names)
	}
	var changes []Change
	for key, instances := range after.Services {
		if affected := onNodes(instances, nodesBySite[key.Site()]); len(affected) > 0 && !except[key] {
			changes = append(changes, DiffHealth(affected, affected, before, after)...)
		}
	}
	slices.SortFunc(changes, func(a, b Change) int {
		return cmp.Or(a.ServiceKey().Compare(b.ServiceKey()), strings.Compare(a.Node, b.Node), strings.Compare(a.ID, b.ID))
	})
	return changes
}

// onNodes gives the part of a service's list that is on some sorted nodes. It walks the shorter list, and searches the longer.
func onNodes(instances []*Instance, nodes []string) (found []*Instance) {
	if len(nodes) < len(instances) {
		for _, node := range nodes {
			found = append(found, OnNode(instances, node)...)
		}
		return found
	}
	for _, i := range instances {
		if _, isOnOne := slices.BinarySearch(nodes, i.Node); isOnOne {
			found = append(found, i)
		}
	}
	return found
}

// MergeByTime joins changes and those of health. Both lists are in order of time.
func MergeByTime(changes, health []Change) []Change {
	merged := make([]Change, 0, len(changes)+len(health))
	for _, c := range changes {
		for len(health) > 0 && health[0].Time.Before(c.Time) {
			merged = append(merged, health[0])
			health = health[1:]
		}
		merged = append(merged, c)
	}
	return append(merged, health...)
}
