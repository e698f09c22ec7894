package history

import (
	"slices"

	"consul-auditor/internal/catalog"
)

// life is what some changes show of one instance. Its arrival or its removal may lie outside them.
type life struct {
	arrival, removal *catalog.Change
	health           []*catalog.Change
	// returned marks an instance that came back after a removal.
	returned bool
	// replaces and isReplaced are set once it is paired.
	replaces, isReplaced bool
}

// replacement is an instance that went, and the one that took its place.
type replacement struct{ old, next *life }

// changes gives the removal and the arrival, with the old one's last change of health and the new one's first, if those are routine.
func (r replacement) changes() []*catalog.Change {
	changes := []*catalog.Change{r.old.removal, r.next.arrival}
	if n := len(r.old.health); n > 0 && r.old.removal.Time.Sub(r.old.health[n-1].Time) <= catalog.WithItsNode {
		changes = append(changes, r.old.health[n-1])
	}
	if h := r.next.health; len(h) > 0 && h[0].Health == catalog.Passing && h[0].Time.Sub(r.next.arrival.Time) <= deployPause {
		changes = append(changes, h[0])
	}
	return changes
}

// pairUp finds the replacements among the changes to one service's instances, in order of removal.
func pairUp(changes []*catalog.Change) []replacement {
	lives := map[catalog.InstanceKey]*life{}
	var arrived, removed []*life
	for _, c := range changes {
		l := lives[c.InstanceKey()]
		if l == nil {
			l = &life{}
			lives[c.InstanceKey()] = l
		}
		switch {
		case l.removal != nil:
			l.returned = true
		case c.Type == catalog.Registered && l.arrival == nil:
			l.arrival = c
			arrived = append(arrived, l)
		case c.Type == catalog.Deregistered:
			l.removal = c
			removed = append(removed, l)
		case c.Type == catalog.HealthChanged:
			l.health = append(l.health, c)
		}
	}
	arrived = slices.DeleteFunc(arrived, func(l *life) bool { return l.returned })
	removed = slices.DeleteFunc(removed, func(l *life) bool { return l.returned || !isOrderly(l.removal.Mechanism) })

	replacements := pair(removed, arrived, func(old, next uint16) bool { return old != next })
	// Within one release, an instance that soon goes in its turn is a sign of a crash loop.
	lasting := slices.DeleteFunc(arrived, func(l *life) bool {
		return l.replaces || l.removal != nil && l.removal.Time.Sub(l.arrival.Time) <= deployPause
	})
	replacements = append(replacements, pair(removed, lasting, func(old, next uint16) bool { return old == next })...)
	slices.SortStableFunc(replacements, func(a, b replacement) int { return a.old.removal.Time.Compare(b.old.removal.Time) })
	return replacements
}

func isOrderly(m catalog.Mechanism) bool {
	return m != catalog.Reaped && m != catalog.NodeLeft && m != catalog.AntiEntropy
}

// pair gives each removal the first arrival of about that time whose release fits.
func pair(removed, arrived []*life, fits func(old, next uint16) bool) []replacement {
	var replacements []replacement
	// Each queue holds the arrivals of one release, so that a removal need not pass over those that do not fit.
	var queues [][]*life
	for _, old := range removed {
		if old.isReplaced {
			continue
		}
		for len(arrived) > 0 && Earliest(arrived[0].arrival).Sub(old.removal.Time) <= deployPause {
			queues = enqueue(queues, arrived[0])
			arrived = arrived[1:]
		}
		for at := range queues {
			for len(queues[at]) > 0 && isTooEarly(queues[at][0], old) {
				queues[at] = queues[at][1:]
			}
		}
		queues = slices.DeleteFunc(queues, func(queue []*life) bool { return len(queue) == 0 })
		at := slices.IndexFunc(queues, func(queue []*life) bool { return fits(old.removal.Release, queue[0].arrival.Release) })
		if at >= 0 {
			next := queues[at][0]
			next.replaces = true
			old.isReplaced = true
			replacements = append(replacements, replacement{old, next})
		}
	}
	return replacements
}

// maxQueues bounds the work where each instance has a release of its own. Further arrivals stay unfolded.
const maxQueues = 256

func enqueue(queues [][]*life, l *life) [][]*life {
	at := slices.IndexFunc(queues, func(queue []*life) bool { return queue[0].arrival.Release == l.arrival.Release })
	switch {
	case at >= 0:
		queues[at] = append(queues[at], l)
	case len(queues) < maxQueues:
		queues = append(queues, []*life{l})
	}
	return queues
}

// isTooEarly reports an arrival that can take the place neither of the old instance nor of one that went later.
func isTooEarly(next, old *life) bool {
	isGone := next.removal != nil && !next.removal.Time.After(old.removal.Time)
	return next.replaces || isGone || Earliest(old.removal).Sub(next.arrival.Time) > deployPause
}
