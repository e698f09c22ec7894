package audit

import (
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

var massRemovalRule = Rule{
	ID: massRemovalID, Severity: finding.Error, Basis: OnChanges, Threshold: 10, Window: churnWindow,
	Summary: "Much of the catalog vanished at once",
	Explanation: `Fires when, within two minutes or between two scans, a datacenter or partition loses more than half of its instances across three or more services, or a third of them with three or more services gone altogether. Between scans that are further apart than the window, it takes more than half, with three services gone. The threshold is the fewest instances that count. The removals are confirmed with a consistent read, and the missing services are folded into this finding until the window has passed.

Instances that came back or were replaced do not count, so a deploy does not. Nor do batch jobs, maintenance, scaling down one service, a snapshot restore or a change in what ACLs show.

Look for a catalog sync or Terraform run against the wrong cluster, agents that lost their token, or many nodes leaving together.`,
	whole: findMassRemoval,
}

const (
	// atOnce is how long a mass removal may take.
	atOnce = 2 * time.Minute
	// severalServices tells a loss to the catalog from one team's doing.
	severalServices = 3
)

func findMassRemoval(p *pass, set RuleSettings) []finding.Finding {
	start := p.Now.Add(-set.Window)
	var found []finding.Finding
	for _, lost := range groupInOrder(p.lostInstances(start), func(t *trail) *catalog.Site { return p.Snapshot.Coverage.Site(t.Scope) }) {
		if lost = densestLoss(lost); len(lost) < set.Threshold {
			continue
		}
		site := p.Snapshot.Coverage.Site(lost[0].Scope)
		before := len(lost)
		for _, s := range p.services {
			if site.Holds(s.Scope) {
				before += len(s.instances)
			}
		}
		var hit, gone []string
		for _, same := range groupInOrder(lost, func(t *trail) catalog.ServiceKey { return t.ServiceKey }) {
			if key := same[0].ServiceKey; withoutSidecar(key.Name) == key.Name {
				if hit = append(hit, key.Name); p.Snapshot.Services[key] == nil {
					gone = append(gone, key.Name)
				}
			}
		}
		overHalf := 2*len(lost) > before && len(hit) >= severalServices
		emptied := 3*len(lost) >= before && len(gone) >= severalServices
		first, last := lost[0].last(), lost[len(lost)-1].last()
		mass := overHalf || emptied
		if earliestTime(first).Before(start) {
			mass = overHalf && emptied
		}
		if !mass {
			continue
		}

		f := aboutTrails(lost)
		moveToNode(&f, nodeIn(f.Scope, ""))
		f.Count = len(lost)
		if slices.ContainsFunc(lost, func(t *trail) bool { return t.last().Writer != f.Writer }) {
			f.Writer = catalog.WriterUnknown
		}
		f.Message = fmt.Sprintf("at least %d of %d instances, of %d services, were removed within %s and are still gone",
			len(lost), before, len(hit), roughly(max(last.Time.Sub(earliestTime(first)), time.Second)))
		if len(gone) > 0 {
			f.Message += "; nothing is left of " + firstNames(gone)
		}
		f.Advice = "Look for a catalog sync or Terraform run against the wrong cluster, agents that lost their token, or nodes that left together. auditor history lists the removals."
		id := idUnder(massRemovalID, f)
		for _, t := range lost {
			p.blame(massRemovalID, id, t.last().NodeKey(), t.id)
		}
		found = append(found, f)
	}
	return found
}

// lostInstances lists, in order of removal, what was removed since start and is neither back nor replaced.
func (p *pass) lostInstances(start time.Time) []*trail {
	var lost []*trail
	kindOf := p.jobKinds()
	for key, trails := range p.history().byService {
		if !p.Snapshot.Coverage.SeesAll(key.Scope) {
			continue
		}
		var removed []*trail
		var arrived []time.Time
		for _, t := range trails {
			if t.changes[0].Type == catalog.Registered {
				arrived = append(arrived, t.changes[0].Time)
			}
			last := t.last()
			if last.Type != catalog.Deregistered || last.Time.Before(start) || last.Health == catalog.Maintenance ||
				kindOf(t) == batchJob || p.Snapshot.Find(key, t.node, t.id) != nil {
				continue
			}
			// One that flaps is between two returns.
			if len(flapsOf(t, start).returns) < 2 {
				removed = append(removed, t)
			}
		}
		slices.SortStableFunc(removed, byLastChange)
		lost = append(lost, notReplaced(removed, arrived)...)
	}
	slices.SortFunc(lost, byLastChange)
	return lost
}

// notReplaced drops a removal for each arrival of another instance since, or shortly before. An arrival
// together with the removed instance's own is a sibling's, and replaces nothing.
func notReplaced(removed []*trail, arrived []time.Time) []*trail {
	return slices.DeleteFunc(removed, func(t *trail) bool {
		from := t.last().Time.Add(-shortLife)
		if own := t.changes[0]; own.Type == catalog.Registered && own.Time.Add(sameMoment).After(from) {
			from = own.Time.Add(min(sameMoment, t.last().Time.Sub(own.Time)/2))
		}
		for len(arrived) > 0 && arrived[0].Before(from) {
			arrived = arrived[1:]
		}
		if len(arrived) == 0 {
			return false
		}
		arrived = arrived[1:]
		return true
	})
}

func byLastChange(a, b *trail) int {
	if c := a.last().Time.Compare(b.last().Time); c != 0 {
		return c
	}
	return a.Compare(b.ServiceKey)
}

// densestLoss picks the largest run of removals that came at once.
func densestLoss(lost []*trail) []*trail {
	var densest []*trail
	first := 0
	for n, t := range lost {
		for t.last().Time.Sub(lost[first].last().Time) > atOnce {
			first++
		}
		if n+1-first > len(densest) {
			densest = lost[first : n+1]
		}
	}
	return densest
}
