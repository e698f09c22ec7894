package history

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/phrase"
)

const (
	// deployPause is the longest time between the steps of one deploy.
	deployPause = 2 * time.Minute
	// maxLabels bounds the labels that name a release.
	maxLabels = 3
)

// Item is a line of history: a change, or a deploy that stands for several.
type Item struct {
	Change *catalog.Change
	Deploy *Deploy
}

// Changes lists those that it stands for.
func (item Item) Changes() []*catalog.Change {
	switch {
	case item.Deploy != nil:
		return item.Deploy.Changes
	case item.Change != nil:
		return []*catalog.Change{item.Change}
	}
	return nil
}

// Deploy is a run of instances of one service that gave way to others.
type Deploy struct {
	catalog.ServiceKey
	From, To time.Time
	// Changes are its registrations and removals, and the changes of health that go with starting and stopping, oldest first.
	Changes []*catalog.Change
}

// Summary reads "3 replaced, version=1 to version=2". It names the releases if the changes say what they held.
func (d *Deploy) Summary() string {
	var before, after []*catalog.Holds
	replaced := 0
	for _, c := range d.Changes {
		if c.Type == catalog.Deregistered {
			replaced++
		}
		switch {
		case c.Holds == nil:
		case c.Type == catalog.Deregistered:
			before = append(before, c.Holds)
		default:
			after = append(after, c.Holds)
		}
	}
	return strings.TrimSuffix(phrase.Number(replaced)+" replaced, "+ReleaseChange(before, after), ", ")
}

// ReleaseChange reads "version=1 to version=2", or is empty if tags and meta do not tell two groups' releases apart.
func ReleaseChange(before, after []*catalog.Holds) string {
	if len(before) == 0 || len(after) == 0 {
		return ""
	}
	old, current := releaseLabels(before), releaseLabels(after)
	only := func(own, others []string) string {
		labels := slices.DeleteFunc(slices.Clone(own), func(label string) bool {
			_, shared := slices.BinarySearch(others, label)
			return shared
		})
		if len(labels) > maxLabels {
			labels = append(labels[:maxLabels], "...")
		}
		return strings.Join(labels, " ")
	}
	from, to := only(old, current), only(current, old)
	if from == "" && to == "" {
		return ""
	}
	return cmp.Or(from, strings.Join(old, " "), "no version") + " to " + cmp.Or(to, strings.Join(current, " "), "no version")
}

func releaseLabels(group []*catalog.Holds) []string {
	type label struct {
		name, value string
		isMeta      bool
	}
	seen := map[label]bool{}
	for _, h := range group {
		for _, tag := range h.Tags {
			seen[label{name: tag}] = true
		}
		for key, value := range h.Meta {
			seen[label{key, value, true}] = true
		}
	}
	var labels []string
	for l := range seen {
		switch {
		case !catalog.NamesRelease(l.name):
		case l.isMeta:
			labels = append(labels, l.name+"="+l.value)
		default:
			labels = append(labels, l.name)
		}
	}
	slices.Sort(labels)
	return slices.Compact(labels)
}

// Fold puts each deploy in the place of its first change, and leaves out its others. The changes are oldest first.
// What points to a fault is never folded: an instance that comes back, is reaped, or goes with its node.
func Fold(changes []catalog.Change) []Item {
	byService := map[catalog.ServiceKey][]*catalog.Change{}
	for at := range changes {
		if c := &changes[at]; c.Object() == catalog.InstanceObject {
			byService[c.ServiceKey()] = append(byService[c.ServiceKey()], c)
		}
	}
	deployOf := map[*catalog.Change]*Deploy{}
	for _, own := range byService {
		markDeploys(pairUp(own), deployOf)
	}
	var items []Item
	for at := range changes {
		c := &changes[at]
		d := deployOf[c]
		if d == nil {
			items = append(items, Item{Change: c})
			continue
		}
		if len(d.Changes) == 0 {
			d.From = Earliest(c)
			items = append(items, Item{Deploy: d})
		}
		d.To = c.Time
		d.Changes = append(d.Changes, c)
	}
	return items
}

// markDeploys groups the replacements from one release to another that follow each other closely.
func markDeploys(replacements []replacement, deployOf map[*catalog.Change]*Deploy) {
	var runs [][]replacement
	latest := map[[2]uint16]int{}
	for _, r := range replacements {
		releases := [2]uint16{r.old.removal.Release, r.next.arrival.Release}
		at, found := latest[releases]
		if !found || Earliest(r.old.removal).Sub(runs[at][len(runs[at])-1].old.removal.Time) > deployPause {
			at = len(runs)
			latest[releases] = at
			runs = append(runs, nil)
		}
		runs[at] = append(runs[at], r)
	}
	for _, run := range runs {
		// One instance that gives way to its like is a restart.
		if len(run) == 1 && run[0].old.removal.Release == run[0].next.arrival.Release {
			continue
		}
		d := &Deploy{ServiceKey: run[0].old.removal.ServiceKey()}
		for _, r := range run {
			for _, c := range r.changes() {
				deployOf[c] = d
			}
		}
	}
}
