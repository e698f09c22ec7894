package audit

import (
	"cmp"
	"iter"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
)

// removedByName lists the instances whose last change is their removal, by the name of their service.
var removedByName = Shared(func(facts *Facts) map[string][]*history.Timeline {
	removed := map[string][]*history.Timeline{}
	for _, t := range facts.History().Instances {
		if t.Last().Type == catalog.Deregistered {
			removed[t.Name] = append(removed[t.Name], t)
		}
	}
	return removed
})

// removalsBehind gives the removed instances that may be the absent ones.
func (r *run) removalsBehind(absent Absence) iter.Seq[*history.Timeline] {
	return func(yield func(*history.Timeline) bool) {
		for _, t := range removedByName(r.Facts)[absent.Service.Name] {
			if absent.mayBe(t) && !yield(t) {
				return
			}
		}
	}
}

// mayBe reports whether a removed instance can be one of those that are absent.
func (a Absence) mayBe(t *history.Timeline) bool {
	if !a.Service.Admits(t.Scope) {
		return false
	}
	isNamed := func(i finding.Instance) bool { return i.ID == t.ID && cmp.Or(i.Node, t.Node) == t.Node }
	return len(a.Instances) == 0 || slices.ContainsFunc(a.Instances, isNamed)
}

// allowForAgentRestarts makes a finding wait while all that it lacks has just left with an agent.
// An agent that restarts leaves the catalog, and brings its services back within seconds.
func (r *run) allowForAgentRestarts() {
	for _, d := range r.drafts {
		if d.Absent.Count == 0 || d.Wait.For > 0 {
			continue
		}
		var justLeft []finding.Symptom
		for t := range r.removalsBehind(d.Absent) {
			removal := t.Last()
			if r.JustLeftWithItsAgent(removal) {
				instance := finding.Instance{Node: t.Node, ID: t.ID}
				justLeft = append(justLeft, finding.Symptom{Instance: instance, MustLast: RedeployTime, Began: removal.Time})
			}
		}
		switch {
		case len(justLeft) < d.Absent.Count:
		case len(d.Wait.Symptoms) == 0:
			d.Wait = finding.Wait{Symptoms: justLeft, Meanwhile: finding.Awaited}
		default:
			for at := range d.Wait.Symptoms {
				d.Wait.Symptoms[at].MustLast = max(d.Wait.Symptoms[at].MustLast, RedeployTime)
			}
		}
	}
}

// JustLeftWithItsAgent reports a removal that a restart of the agent would soon undo.
func (facts *Facts) JustLeftWithItsAgent(removal *catalog.Change) bool {
	return history.SeenLive(removal) && facts.Now.Sub(removal.Time) < RedeployTime && facts.History().NearAgentRestart(removal)
}
