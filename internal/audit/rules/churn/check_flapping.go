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

// CheckFlapping is the rule check-flapping.
var CheckFlapping = &audit.Rule{
	ID: "check-flapping", Severity: finding.Warning, Threshold: churnThreshold, Window: churnWindow,
	Announced: "one hold after the 6th failure, or after the 3rd if they are under 20 seconds apart",
	Summary:   "A check keeps going between passing and critical",
	Explanation: `Fires when one instance has gone critical 3 times (the threshold) within the window. A few restarts by hand look the same, so it is info until there are twice as many, unless a watch sees them come less than 20 seconds apart. Services that fail together on one node are one finding on that node, and so is an agent that keeps dropping out of gossip.

It leaves out one long outage, a new instance whose check starts as critical, maintenance, batch jobs, and a role that moves between instances. A watch also gives info for a check whose output is rewritten every few seconds while its status stays the same.

Example: a check fails for ten seconds every five minutes. That is info at the third failure, and a warning at the sixth.

Find out why the check fails, or give it failures_before_critical and success_before_passing.`,
	Requires: watchOrScans, Needs: []evidence.Kind{evidence.History, evidence.Outputs},
	Check: findFlappingChecks, Topic: topic, Worsens: finding.ByRepeats, SidecarFollows: true,
	Explains: audit.Effects{Failures: true},
}

const (
	// quickerThanByHand is a period that no operator's restarts have.
	quickerThanByHand = 20 * time.Second
	// handover is how far apart one instance may lose a role and another take it.
	handover = 15 * time.Second
)

// flipper is an instance with the times that it went critical.
type flipper struct {
	*history.Timeline
	falls repeats
}

func (f flipper) fallsWithItsAgent() bool {
	return mostOf(f.falls, func(c *catalog.Change) bool { return c.AgentFailed })
}

func findFlappingChecks(in *audit.Input) audit.Result {
	var flippers []flipper
	for _, t := range in.History().HealthInOrder {
		own := in.ForTimeline(t)
		if len(t.Changes) < own.Threshold {
			continue
		}
		falls := fallsOf(own, t)
		if len(falls) >= own.Threshold && !falls.areOver(own) && in.JobKind(t.Name, t.ID) != audit.BatchJob {
			flippers = append(flippers, flipper{t, falls})
		}
	}
	var result audit.Result
	type moment struct {
		node catalog.NodeKey
		at   time.Time
	}
	var alone []flipper
	for _, together := range group.InOrder(flippers, func(f flipper) moment { return moment{f.Last().NodeKey(), f.falls.last().Time} }) {
		isOfSeveral := len(together) > 1 && flipAsOne(together) && toldAsNode(in, timelinesOfFlippers(together))
		if isOfSeveral || together[0].fallsWithItsAgent() {
			result.Add(flipFinding(in, together, true))
		} else {
			alone = append(alone, together...)
		}
	}
	for _, same := range group.InOrder(alone, func(f flipper) catalog.ServiceKey { return f.ServiceKey }) {
		result.Add(flipFinding(in, same, false))
	}
	dropInMaintenance(in, &result)
	counting{counts: func(*catalog.Change) bool { return false }}.describe(in, &result)
	allowForDroppedChanges(in, &result)
	reportNoisyOutput(in, &result)
	return result
}

// allowForDroppedChanges treats the changes of health that there was no room for as a gap.
func allowForDroppedChanges(in *audit.Input, result *audit.Result) {
	const why = "there were too many changes of health to keep"
	dropped := in.Past.HealthDroppedUntil
	if dropped.After(in.ForSite(catalog.Scope{}).WindowStart()) {
		result.Note("some checks' flapping in a gap until "+dropped.UTC().Format("15:04:05 UTC"), why)
	}
	for _, open := range in.Open {
		if in.Now.Sub(dropped) < open.QuietTime {
			result.NotChecked(open, "it may have gone on in a gap: "+why)
		}
	}
}

func fallsOf(in *audit.Subject, t *history.Timeline) repeats {
	var falls repeats
	for _, c := range t.From(in.WindowStart()) {
		switch {
		case c.Health != catalog.Critical, c.HealthBefore() == catalog.Maintenance:
		case cameWithArrival(in.Input, t, c), in.History().NearAgentRestart(c), handedOver(in.Input, c):
		default:
			falls = append(falls, c)
		}
	}
	return falls.latestRun(in, earlierOn(in.Input, t))
}

// cameWithArrival reports the start of a check that was registered just after its instance, as Nomad does.
func cameWithArrival(in *audit.Input, t *history.Timeline, fall *catalog.Change) bool {
	arrival := in.History().ByKey[t.Key].LastBefore(fall.Time, history.CameOrWent)
	return arrival != nil && history.SeenLive(arrival) && fall.Time.Sub(arrival.Time) < audit.SameMoment
}

// handedOver reports whether a sibling came up as the instance went down, in a service of which only one passes.
func handedOver(in *audit.Input, fall *catalog.Change) bool {
	return handoverAt(in.Facts, serviceMoment{fall.ServiceKey(), fall.Time})
}

type serviceMoment struct {
	service catalog.ServiceKey
	at      time.Time
}

// handoverAt is shared, since every instance of a large service may go down at one moment, and each asks about all the others.
var handoverAt = audit.SharedByKey(hasHandover)

func hasHandover(facts *audit.Facts, moment serviceMoment) bool {
	siblings := facts.Snapshot.Services[moment.service]
	first := slices.IndexFunc(siblings, facts.InService)
	if first >= 0 && slices.ContainsFunc(siblings[first+1:], facts.InService) {
		return false
	}
	return slices.ContainsFunc(siblings, func(i *catalog.Instance) bool {
		other := facts.History().Health[history.InstanceKey(i)]
		if other == nil {
			return false
		}
		// Siblings that fail and recover together hand nothing over, and neither does the instance that went down.
		near := changesNear(other.Changes, moment.at, handover)
		if len(near) == 0 {
			return false
		}
		nearest := slices.MinFunc(near, func(a, b *catalog.Change) int { return int(a.Time.Sub(moment.at).Abs() - b.Time.Sub(moment.at).Abs()) })
		return nearest.HealthBefore() == catalog.Critical
	})
}

// flipAsOne tells a check of the node from a coincidence.
func flipAsOne(flippers []flipper) bool {
	return !slices.ContainsFunc(flippers, func(f flipper) bool {
		return !mostOf(f.falls, func(c *catalog.Change) bool { return len(changesNear(flippers[0].falls, c.Time, 0)) > 0 })
	})
}

func timelinesOfFlippers(flippers []flipper) []*history.Timeline {
	timelines := make([]*history.Timeline, len(flippers))
	for n, f := range flippers {
		timelines[n] = f.Timeline
	}
	return timelines
}

func flipFinding(in *audit.Input, flippers []flipper, ofNode bool) audit.Draft {
	worst := slices.MaxFunc(flippers, func(a, b flipper) int { return len(a.falls) - len(b.falls) })
	own := in.ForTimeline(worst.Timeline)
	timelines := timelinesOfFlippers(flippers)
	f := audit.AboutTimelines(timelines)
	f.KeepsSeverity = true
	f.Message = sayOfInstances(timelines, "went critical", "went critical", worst.falls)
	f.Advice = "Find out why the check fails now and then. failures_before_critical and success_before_passing on it damp the flips."
	if ofNode {
		f.MoveToNode(worst.Last().NodeKey())
		f.Advice = "They fail together, so look at the node's own checks, and at its agent's connection to the cluster."
	}
	if ofNode && worst.fallsWithItsAgent() {
		f.Message = "the node's agent keeps dropping out of gossip: " + f.Message
		f.Advice = "Look in the agent's log, at the host's CPU and memory, and for packet loss on the gossip port."
	}
	for _, t := range timelines {
		f.AccountsFor = append(f.AccountsFor, audit.Target{Node: t.Last().NodeKey(), ID: t.ID})
	}
	isQuick := len(worst.falls) > 1 && history.SeenLive(worst.falls.last()) && worst.falls.period() < quickerThanByHand
	rate(own, &f, worst.falls, isQuick || goesOn(own, len(worst.falls)))
	return f
}

// reportNoisyOutput finds the checks whose output alone keeps waking watchers.
func reportNoisyOutput(in *audit.Input, result *audit.Result) {
	for _, noisy := range evidence.Outputs.In(in.Evidence).Value.Noisy {
		// Samples of a check that flips can all catch it in one state.
		flips := in.History().Health[history.Key{ServiceKey: noisy.Service, Node: noisy.Node, ID: noisy.InstanceID}]
		if flips != nil && len(flips.Changes) > 1 {
			continue
		}
		f := audit.Draft{Finding: finding.Finding{Writer: catalog.WriterUnknown}}
		if i := in.Snapshot.Find(noisy.Service, noisy.Node, noisy.InstanceID); i != nil {
			f = in.About(i)
		} else if node := noisy.Service.Node(noisy.Node); noisy.InstanceID == "" && in.Snapshot.Nodes[node] != nil {
			f.MoveToNode(node)
		} else {
			continue
		}
		f.Severity = finding.Info
		f.Field = "output"
		f.RestsOn(evidence.Outputs)
		f.Count = noisy.Writes
		f.Message = fmt.Sprintf("the check %q was written at least %s in %s, with no change of status",
			noisy.Name, phrase.Count(noisy.Writes, "time"), phrase.Duration(noisy.Within))
		f.Advice = "Each write wakes the watchers of the service. Keep times and counters out of the check's output, " +
			"or set discard_check_output on its agent."
		result.Add(f)
	}
}
