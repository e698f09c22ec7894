package churn

import (
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/group"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
)

// DoomedRegistration is the rule doomed-registration.
var DoomedRegistration = &audit.Rule{
	ID: doomedRegistrationID, Severity: finding.Error,
	Summary: "A catalog-API registration sits on a node whose agent will remove it",
	Explanation: `Fires when Terraform or the catalog sync of consul-k8s has put an instance on a node that has a running agent. Every minute or two, the agent removes whatever was not registered through it, and the instance comes back when its writer next runs. The finding explains the flapping and the missing service that follow.

The rule knows those writers by their meta. It leaves out an instance that was seen to last 20 minutes, since that only carries the same meta.

Example: a consul_service resource has node = "worker-1", where an agent runs. That is an error, even before the first removal.

Register through the agent, or on a node name that no agent uses.`,
	Check: findDoomedRegistrations, Worsens: finding.ByRepeats, SidecarFollows: true,
	Explains: audit.Effects{Rules: []*audit.Rule{Flapping, InstanceChurn}, Removals: true, Failures: true},
}

const doomedRegistrationID = "doomed-registration"

// outlivesAntiEntropy is longer than the time between an agent's full syncs, even in the largest cluster.
const outlivesAntiEntropy = 20 * time.Minute

func findDoomedRegistrations(in *audit.Input) audit.Result {
	doomed, flapping := doomedInstances(in)
	crowded := crowdedNodes(in, doomed)
	subjectOf := func(t *history.Timeline) history.Key {
		if crowded[t] {
			return history.NodeKey(t.Last().NodeKey())
		}
		return history.Key{ServiceKey: t.ServiceKey}
	}
	var result audit.Result
	for _, same := range group.InOrder(doomed, subjectOf) {
		f := audit.AboutTimelines(same)
		if crowded[same[0]] {
			f.MoveToNode(same[0].Last().NodeKey())
		}
		var nodes, services []string
		var flappers []*flapper
		for _, t := range same {
			f.AccountsFor = append(f.AccountsFor, audit.Target{Node: t.Last().NodeKey(), ID: t.ID})
			f.Replace(in.Earlier(finding.Finding{Scope: t.Scope, Service: t.Name}))
			nodes = append(nodes, t.Node)
			services = append(services, t.Name)
			if flapper := flapping[t.Key]; flapper != nil {
				flappers = append(flappers, flapper)
			}
		}
		f.Count = len(same)
		f.Cause = againstAntiEntropy.name
		f.Advice = againstAntiEntropy.advice
		f.Message = fmt.Sprintf("the catalog API put %s on %s, whose agent removes such registrations by anti-entropy",
			phrase.Names(services), phrase.Names(nodes))
		if len(flappers) > 0 {
			f.Count = len(mostFlapped(flappers).returns)
			f.Message += "; " + sayFlapping(flappers)
		}
		result.Add(f)
	}
	for _, open := range in.Open {
		judgeDisappearance(in, open, &result)
	}
	return result
}

// doomedInstances also gives those among them that flap, which are doomed while they are away too.
func doomedInstances(in *audit.Input) ([]*history.Timeline, map[history.Key]*flapper) {
	var doomed []*history.Timeline
	flapping := map[history.Key]*flapper{}
	for _, g := range flapGroups(in.Facts) {
		for _, f := range g.flappers {
			last := f.Last()
			if g.cause == againstAntiEntropy && last.Writer.ViaCatalogAPI() && in.Snapshot.Nodes[last.NodeKey()].HasAgent() {
				flapping[f.Key] = f
				doomed = append(doomed, f.Timeline)
			}
		}
	}
	for _, t := range in.History().Instances {
		if t.Last().Mechanism == catalog.AntiEntropy && flapping[t.Key] == nil && stillExpected(in, t) {
			doomed = append(doomed, t)
		}
	}
	for _, s := range in.Services {
		for _, i := range pastTheirAgents(in, s) {
			key := history.InstanceKey(i)
			if flapping[key] == nil && !hasLasted(in, key) {
				sighting := &catalog.Change{Scope: i.Scope, Node: i.Node, Writer: in.Snapshot.Writer(i)}
				doomed = append(doomed, &history.Timeline{Key: key, Changes: []*catalog.Change{sighting}})
			}
		}
	}
	return doomed, flapping
}

// judgeDisappearance keeps a finding from resolving because the agent has done what it warned of.
func judgeDisappearance(in *audit.Input, open *finding.Finding, result *audit.Result) {
	for _, key := range evidence.ServicesOf(open) {
		switch {
		case in.Service(key) != nil:
		case len(in.History().ByService[key]) > 0:
			result.NotChecked(open, "it has been removed, and its writer may register it there again")
			return
		default:
			result.Drop(open, "it was removed, and has not been registered again")
		}
	}
}

// stillExpected reports whether a spec asks for a removed instance, which was then not removed on purpose.
func stillExpected(in *audit.Input, t *history.Timeline) bool {
	return in.Snapshot.Coverage.SeesService(t.ServiceKey) && in.Snapshot.Find(t.ServiceKey, t.Node, t.ID) == nil &&
		slices.ContainsFunc(in.Specs.Services, func(e *spec.Service) bool {
			noneIsLeft := e.Node == "" && in.Service(t.ServiceKey) == nil
			meansThisOne := e.Node == t.Node || noneIsLeft
			return meansThisOne && e.Count.Min > 0 && e.Name.Match(t.Name)
		})
}

// crowdedNodes marks the instances that one writer put on one node under several names. That is one mistake.
func crowdedNodes(in *audit.Input, doomed []*history.Timeline) map[*history.Timeline]bool {
	type origin struct {
		node   catalog.NodeKey
		writer catalog.Writer
	}
	crowded := map[*history.Timeline]bool{}
	for _, same := range group.InOrder(doomed, func(t *history.Timeline) origin { return origin{t.Last().NodeKey(), t.Last().Writer} }) {
		if toldAsNode(in, same) {
			for _, t := range same {
				crowded[t] = true
			}
		}
	}
	return crowded
}

// pastTheirAgents lists the instances that bear the marks of a catalog writer, on nodes with a running agent.
func pastTheirAgents(in *audit.Input, s *match.Service) []*catalog.Instance {
	var past []*catalog.Instance
	for alike := range audit.RunsOf(s.Instances, audit.SameMeta) {
		if !hasCatalogWritersMarks(alike[0]) {
			continue
		}
		for _, i := range alike {
			if node := in.Snapshot.Nodes[i.NodeKey()]; node.HasAgent() && !node.AgentFailed() {
				past = append(past, i)
			}
		}
	}
	return past
}

func hasCatalogWritersMarks(i *catalog.Instance) bool {
	writer := catalog.WriterOf(i, nil)
	if writer == catalog.WriterK8sSync {
		return i.Meta["external-k8s-ns"] != ""
	}
	return writer == catalog.WriterTerraform
}

// IsDoomed reports whether DoomedRegistration speaks for an instance that its node's agent does not have.
func IsDoomed(facts *audit.Facts, i *catalog.Instance) bool {
	return hasCatalogWritersMarks(i) && !hasLasted(facts.InputOf(doomedRegistrationID), history.InstanceKey(i))
}

// hasLasted reports whether a live instance is known to have been there, unbroken, since a read long enough ago.
func hasLasted(in *audit.Input, key history.Key) bool {
	since := in.Now.Add(-outlivesAntiEntropy)
	for _, interval := range slices.Backward(in.Observed(key.Scope)) {
		if interval.From.After(since) {
			continue
		}
		if interval.To.Before(since) {
			since = interval.To
		}
		t := in.History().ByKey[key]
		broken := t != nil && slices.ContainsFunc(t.Changes, func(c *catalog.Change) bool { return history.CameOrWent(c) && c.Time.After(since) })
		return !broken && in.History().GapSince(key.Scope, since.Add(audit.SameMoment)) == nil
	}
	return false
}
