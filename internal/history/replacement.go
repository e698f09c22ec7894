package history

import (
	"slices"
	"time"

	"consul-auditor/internal/catalog"
)

// Label says what a replacement was.
type Label string

// The labels.
const (
	// Deploy brought another release.
	Deploy Label = "deploy"
	// Failure is that of an instance that was failing its checks.
	Failure Label = "failure"
	// Drain is that of an instance that was in maintenance, or left as its node did or was emptied.
	Drain Label = "drain"
	// Restart brought the same release.
	Restart Label = "restart"
	// Unknown is any other, between instances that do not say which release they run.
	Unknown Label = "unknown"
)

const (
	// LongestAbsence is the longest wait for a replacement. A scheduler backs off after failures.
	LongestAbsence = 5 * time.Minute
	// Prompt is how long before its removal an instance that has crashed may be seen to have a replacement.
	Prompt = 15 * time.Second
	// deployPause is the longest time between the steps of one deploy.
	deployPause = 2 * time.Minute
	// progressDeadline is how long Nomad and Kubernetes let a rollout stand still, by default.
	progressDeadline = 10 * time.Minute
)

// Replacement is an instance that went, and the one that took its place.
type Replacement struct {
	Old, Next Presence
	Label     Label
}

// Replacements pairs the removals of a service's instances with arrivals, in order of removal.
// It is the one account of what replaced what: the mechanisms, the timeline and the churn rules all read it.
func (x *Index) Replacements(service catalog.ServiceKey) []Replacement {
	replacements, known := x.replacements[service]
	if !known {
		replacements = x.pair(x.ByService[service])
		x.replacements[service] = replacements
	}
	return replacements
}

func (x *Index) pair(timelines []*Timeline) []Replacement {
	var arrived, removed []Presence
	for _, t := range timelines {
		p := Presence{t, x.Health[t.Key]}
		if p.Arrival() != nil {
			arrived = append(arrived, p)
		}
		if p.Removal() != nil {
			removed = append(removed, p)
		}
	}
	if len(arrived) == 0 || len(removed) == 0 {
		return nil
	}
	slices.SortStableFunc(removed, func(a, b Presence) int { return a.Removal().Time.Compare(b.Removal().Time) })
	free := newArrivals(arrived)
	var replacements []Replacement
	for _, old := range removed {
		if next := x.successorOf(old, free); next != nil {
			next.isTaken = true
			replacements = append(replacements, Replacement{old, next.Presence, x.labelOf(old.Removal(), next.Arrival())})
		}
	}
	return replacements
}

// successorOf picks the first free arrival that can have taken an instance's place, or nil.
func (x *Index) successorOf(old Presence, free *arrivals) *arrival {
	removal := old.Removal()
	// What came with the instance, or before it, is a sibling.
	var notBefore time.Time
	earliestStart := deployPause
	if length, known := old.Length(); known {
		notBefore = old.Arrival().Time.Add(time.Nanosecond)
		earliestStart = min(earliestStart, length/4)
	}
	likeFrom := func(before time.Duration) *arrival {
		from := Earliest(removal).Add(-before)
		if from.Before(notBefore) {
			from = notBefore
		}
		return free.ofRelease(removal, from)
	}
	like := likeFrom(min(Prompt, earliestStart))
	// A canary may wait for its promotion for any length of time.
	unlike := free.ofOtherRelease(removal, notBefore)
	switch {
	case unlike == nil && like == nil:
		return likeFrom(earliestStart)
	case unlike == nil:
		return like
	case like == nil:
		return unlike
	case like.Arrival().Time.Before(unlike.Arrival().Time), x.WasFailing(removal):
		return like
	}
	return unlike
}

func (x *Index) labelOf(removal, arrival *catalog.Change) Label {
	switch {
	case arrival.Release != removal.Release:
		return Deploy
	case removal.Health == catalog.Maintenance, removal.Mechanism == catalog.NodeLeft, x.NearAgentRestart(removal):
		return Drain
	case x.WasFailing(removal):
		return Failure
	case arrival.Node != removal.Node && x.wasEmptied(removal):
		return Drain
	case removal.Release != 0:
		return Restart
	}
	return Unknown
}
