package churn

import (
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/group"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
)

// MassRemoval is the rule mass-removal.
var MassRemoval = &audit.Rule{
	ID: "mass-removal", Severity: finding.Error, Threshold: 10, Window: churnWindow,
	AlsoTells: "the owner of each service of which nothing is left",
	Summary:   "Much of the catalog vanished at once",
	Explanation: `Fires when a datacenter or partition loses at least 10 instances (the threshold) within two minutes, or between two scans, and they are a large part of it. That means more than half of its instances, across three or more services, or a third of them, with three or more services gone altogether. If the scans are further apart than the window, it takes both. The finding explains the missing services until the window has passed.

Instances that came back or were replaced do not count. Nor do batch jobs, jobs that a live scheduler says were stopped, maintenance, a snapshot restore, or a change in what ACLs show.

Example: a sync is pointed at the wrong cluster, and removes 40 of 60 instances, of eight services. That is one error.

Look for a catalog sync or a Terraform run against the wrong cluster, for agents that lost their token, or for many nodes that left together.`,
	Requires: watchOrScans, Needs: []evidence.Kind{evidence.History},
	Check: findMassRemoval, Explains: audit.Effects{Removals: true},
}

const (
	// atOnce is how long a mass removal may take.
	atOnce = 2 * time.Minute
	// severalServices tells a loss to the catalog from one team's doing.
	severalServices = 3
)

func findMassRemoval(in *audit.Input) audit.Result {
	var result audit.Result
	siteOf := func(t *history.Timeline) *catalog.Site { return in.Snapshot.Coverage.Site(t.Scope) }
	for _, lost := range group.InOrder(lostInstances(in), siteOf) {
		l := lossOf(in, densestLoss(lost))
		own := in.ForSite(lost[0].Scope)
		if len(l.instances) >= own.Threshold && l.isMass(own.WindowStart()) {
			f := l.finding()
			if !l.isMassWithoutRestarts(own) {
				f.Wait = finding.Wait{For: audit.RedeployTime, Meanwhile: finding.Awaited}
			}
			result.Add(f)
		}
	}
	for _, open := range in.Open {
		judgeRepair(in.For(*open), open, &result)
	}
	return result
}

// loss is some instances of one site that were removed at once.
type loss struct {
	instances []*history.Timeline
	// before is how many instances the site had.
	before int
	// hit are the services that lost any, and emptied those that lost all.
	hit, emptied []catalog.ServiceKey
}

func lossOf(in *audit.Input, lost []*history.Timeline) loss {
	l := loss{instances: lost, before: len(lost)}
	site := in.Snapshot.Coverage.Site(lost[0].Scope)
	for _, s := range in.Services {
		if site.Holds(s.Scope) {
			l.before += len(s.Instances)
		}
	}
	for _, same := range group.InOrder(lost, func(t *history.Timeline) catalog.ServiceKey { return t.ServiceKey }) {
		key := same[0].ServiceKey
		if audit.WithoutSidecar(key.Name) != key.Name {
			continue
		}
		l.hit = append(l.hit, key)
		if in.Snapshot.Services[key] == nil {
			l.emptied = append(l.emptied, key)
		}
	}
	return l
}

func (l loss) began() time.Time { return history.Earliest(l.instances[0].Last()) }

func (l loss) isMass(windowStart time.Time) bool {
	overHalf := 2*len(l.instances) > l.before && len(l.hit) >= severalServices
	servicesGone := 3*len(l.instances) >= l.before && len(l.emptied) >= severalServices
	if l.began().Before(windowStart) {
		return overHalf && servicesGone
	}
	return overHalf || servicesGone
}

// isMassWithoutRestarts leaves out the instances that have just gone with their agent, which may be restarting.
func (l loss) isMassWithoutRestarts(in *audit.Subject) bool {
	lasting := slices.DeleteFunc(slices.Clone(l.instances), func(t *history.Timeline) bool { return in.JustLeftWithItsAgent(t.Last()) })
	return len(lasting) >= in.Threshold && lossOf(in.Input, lasting).isMass(in.WindowStart())
}

func (l loss) finding() audit.Draft {
	f := audit.AboutTimelines(l.instances)
	f.MoveToNode(f.Scope.Node(""))
	f.Count = len(l.instances)
	for _, t := range l.instances {
		f.AccountsFor = append(f.AccountsFor, audit.Target{Node: t.Last().NodeKey(), ID: t.ID})
		if t.Last().Writer != f.Writer {
			f.Writer = catalog.WriterUnknown
		}
	}
	took := max(l.instances[len(l.instances)-1].Last().Time.Sub(l.began()), time.Second)
	f.Message = fmt.Sprintf("at least %d of %d instances, of %d services, were removed within %s and are still gone",
		len(l.instances), l.before, len(l.hit), phrase.Duration(took))
	var emptied []string
	for _, key := range l.emptied {
		emptied = append(emptied, key.Name)
		f.Affected = append(f.Affected, finding.Affected{Scope: key.Scope, Service: key.Name, Down: true})
	}
	if len(emptied) > 0 {
		f.Message += "; nothing is left of " + phrase.Names(emptied)
	}
	f.Advice = "Look for a catalog sync or Terraform run against the wrong cluster, agents that lost their token, " +
		"or nodes that left together. auditor history lists the removals."
	return f
}

// judgeRepair lets a finding resolve only if enough came back. That its removals have grown old repairs nothing.
func judgeRepair(in *audit.Subject, open *finding.Finding, result *audit.Result) {
	if !in.Snapshot.Coverage.SeesAll(open.Scope) {
		result.NotChecked(open, "ACLs may hide what is back")
		return
	}
	// What is still gone is told from the catalog as it is now, whatever gaps came between.
	forgotten := func(i finding.Instance) bool {
		return !slices.ContainsFunc(in.History().ByNode[open.Scope.Node(i.Node)], func(t *history.Timeline) bool {
			return t.ID == i.ID && !t.Last().Time.Before(in.WindowStart())
		})
	}
	if !slices.ContainsFunc(open.Instances, forgotten) {
		return
	}
	if in.History().GapSince(open.Scope, in.WindowStart()) != nil {
		result.NotChecked(open, "its removals were lost in a gap")
		return
	}
	result.Drop(open, "its window has passed, and what is still missing is reported by itself")
}

// lostInstances lists, in order of removal, what was removed in the window and is neither back nor replaced.
func lostInstances(in *audit.Input) []*history.Timeline {
	var lost []*history.Timeline
	for key, timelines := range in.History().ByService {
		if !in.Snapshot.Coverage.SeesAll(key.Scope) || in.Workload.IntentOf(key).IsStopped() {
			continue
		}
		start := in.ForSite(key.Scope).WindowStart()
		var removed []*history.Timeline
		var arrived []time.Time
		for _, t := range timelines {
			if t.Changes[0].Type == catalog.Registered {
				arrived = append(arrived, t.Changes[0].Time)
			}
			last := t.Last()
			if last.Type != catalog.Deregistered || last.Time.Before(start) || last.Health == catalog.Maintenance ||
				in.JobKind(t.Name, t.ID) == audit.BatchJob || in.Snapshot.Find(key, t.Node, t.ID) != nil {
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
func notReplaced(removed []*history.Timeline, arrived []time.Time) []*history.Timeline {
	return slices.DeleteFunc(removed, func(t *history.Timeline) bool {
		from := t.Last().Time.Add(-shortLife)
		if own := t.Changes[0]; own.Type == catalog.Registered && own.Time.Add(audit.SameMoment).After(from) {
			from = own.Time.Add(min(audit.SameMoment, t.Last().Time.Sub(own.Time)/2))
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

func byLastChange(a, b *history.Timeline) int {
	if c := a.Last().Time.Compare(b.Last().Time); c != 0 {
		return c
	}
	return a.Compare(b.ServiceKey)
}

// densestLoss picks the largest run of removals that came at once.
func densestLoss(lost []*history.Timeline) []*history.Timeline {
	var densest []*history.Timeline
	first := 0
	for n, t := range lost {
		for t.Last().Time.Sub(lost[first].Last().Time) > atOnce {
			first++
		}
		if n+1-first > len(densest) {
			densest = lost[first : n+1]
		}
	}
	return densest
}
