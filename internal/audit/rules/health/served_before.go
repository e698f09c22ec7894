package health

import (
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
)

const (
	// steady is how long a number of instances must have served to count. While a role is handed over, both may pass.
	steady = time.Minute
	// severalSpells of being down tell a fault from a restart or two.
	severalSpells = 3
)

// stretch is a time in which the number of a service's instances that served did not change.
type stretch struct {
	served   int
	from, to time.Time
}

func servicesWithHealthChanges(in *audit.Input) map[catalog.ServiceKey]bool {
	services := map[catalog.ServiceKey]bool{}
	for _, t := range in.History().HealthInOrder {
		services[t.ServiceKey] = true
	}
	return services
}

func serves(health catalog.Health) bool {
	return health == catalog.Passing || health == catalog.Warning
}

// stretches plays the changes of health of the present instances backwards. The latest comes first, and the earliest has no start.
// It also gives when the last of the instances was registered.
func (c capacity) stretches(in *audit.Input) (stretches []stretch, lastArrival time.Time) {
	var changes []*catalog.Change
	for _, i := range c.Instances {
		var arrived time.Time
		if arrival := arrivalOf(in, i); arrival != nil {
			arrived = arrival.Time
			changes = append(changes, arrival)
		}
		if arrived.After(lastArrival) {
			lastArrival = arrived
		}
		if t := in.History().Health[history.InstanceKey(i)]; t != nil {
			changes = append(changes, slices.DeleteFunc(slices.Clone(t.Changes), func(c *catalog.Change) bool { return c.Time.Before(arrived) })...)
		}
	}
	slices.SortStableFunc(changes, func(a, b *catalog.Change) int { return a.Time.Compare(b.Time) })
	present := stretch{served: c.served, to: in.Now}
	for _, change := range slices.Backward(changes) {
		earlier := stretch{served: present.served, to: change.Time}
		if serves(change.Health) {
			earlier.served--
		}
		if change.Type == catalog.HealthChanged && serves(change.HealthBefore()) {
			earlier.served++
		}
		if earlier.served != present.served {
			present.from = change.Time
			stretches = append(stretches, present)
			present = earlier
		}
	}
	return append(stretches, present), lastArrival
}

// servedBefore is the most of the present instances that are known to have served together. An open finding remembers it.
func (c capacity) servedBefore(in *audit.Input) int {
	most := 0
	if earlier := earlierOn(in, c.Service); earlier != nil {
		most = earlier.ServedBefore
	}
	stretches, _ := c.stretches(in)
	for _, s := range stretches {
		if s.to.Sub(s.from) >= steady {
			most = max(most, s.served)
		}
	}
	return min(most, c.served+len(c.failing))
}

// spellsFinding is for a service that keeps going down, although never for long.
func (c capacity) spellsFinding(in *audit.Subject) (f audit.Draft, isUnsteady bool) {
	stretches, lastArrival := c.stretches(in.Input)
	spells := 0
	var down time.Duration
	for _, s := range stretches {
		// What came before the last registration is a restart or a deploy, and has rules of its own.
		if s.served > 0 || s.to.Before(in.WindowStart()) || !s.from.After(lastArrival) {
			continue
		}
		spells++
		down += min(s.to.Sub(s.from), s.to.Sub(in.WindowStart()))
	}
	if spells < severalSpells || 3*down < in.Window || c.excused > 0 {
		return f, false
	}
	message := fmt.Sprintf("the service was down for at least a third of the last %s, in several spells", phrase.Duration(in.Window))
	f = c.draft(in.Input, nil, message)
	f.Failing = true
	f.QuietTime = in.Window
	return f, true
}

// judgeSpells keeps such a finding open while its spells may have gone on unseen.
func judgeSpells(in *audit.Input, open *finding.Finding, result *audit.Result) {
	if open.QuietTime == 0 {
		return
	}
	if why := in.Evidence.Of(evidence.History).WhyUnchecked(open); why != "" {
		result.NotChecked(open, why)
	}
	if gap := in.History().GapSince(open.Scope, in.Now.Add(-open.QuietTime)); gap != nil {
		result.NotChecked(open, "it may have gone on in a gap: "+gap.Why)
	}
}
