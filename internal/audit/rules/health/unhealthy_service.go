package health

import (
	"cmp"
	"fmt"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/group"
	"consul-auditor/internal/phrase"
)

// UnhealthyService is the rule unhealthy-service.
var UnhealthyService = &audit.Rule{
	ID: "unhealthy-service", Severity: finding.Error,
	Announced: "after the hold; after 2 minutes, and at most 5, for new instances that have never passed",
	Summary:   "A service has instances, and Consul would hand out none, or too few",
	Explanation: `Fires when every instance of a service is critical, by its own checks or by those of its node. If a spec file sets healthy, it fires when fewer instances than that are in service. An instance with a warning is in service, as it is in Consul's DNS.

It leaves out maintenance, batch jobs, and what a live scheduler is stopping on purpose. A new instance, or one whose agent has just come back, gets two minutes to pass, and five in all if new ones keep coming. A pod that was seen to go critical gets a minute to end. Services that one node's check takes out are one finding on that node. A service that was down for the hold stays an error for up to a week after it loses its last instance, unless a scheduler no longer wants it.

Example: both instances of checkout start to answer their checks with 503. That is an error at once, and is announced 60 seconds later.

Repair what the failing checks report. The finding names them.`,
	Needs: []evidence.Kind{evidence.Specs}, Check: findUnhealthyServices,
	Outage: true, SidecarFollows: true, Worsens: finding.ByDistance,
	Explains: audit.Effects{Rules: []*audit.Rule{RoleCount, ServiceVanished}},
}

// shortage is a service with too few healthy instances.
type shortage struct {
	*match.Service
	want, healthy int
	source        finding.Source
	failing       []*catalog.Instance
}

func findUnhealthyServices(in *audit.Input) audit.Result {
	var result audit.Result
	var shortages []shortage
	for _, s := range in.Services {
		short, isShort := shortageOf(in, s)
		switch {
		case !isShort:
		case in.JobKind(s.Name, s.Instances[0].ID) == audit.BatchJob:
			result.Drop(earlierOn(in, s), "it is batch work")
		case !in.Snapshot.Coverage.SeesService(s.ServiceKey):
			result.Verify = append(result.Verify, s.ServiceKey)
			result.Note("the health of "+s.Name, "no healthy instance shows, but ACLs may hide one")
			result.NotChecked(earlierOn(in, s), "ACLs may hide its healthy instances")
		case !slices.ContainsFunc(s.Instances, isInUse(in)):
			result.Drop(earlierOn(in, s), "it was put in maintenance")
		case short.isExcused(in):
			result.NotChecked(earlierOn(in, s), "its instances are stopping or in maintenance")
		default:
			shortages = append(shortages, short)
		}
	}
	for _, same := range group.InOrder(shortages, func(s shortage) catalog.NodeKey { return s.nodeToBlame(in) }) {
		node := same[0].nodeToBlame(in)
		earlier := in.Earlier(finding.Finding{Scope: node.Scope(), Node: node.Name})
		isToldAsNode := len(same) > 1 || earlier != nil
		var whole *finding.Finding
		if node.Name != "" && isToldAsNode {
			f := nodeFinding(in, node, same)
			whole = &f.Finding
			result.Add(f)
		}
		for _, short := range same {
			f := short.finding(in)
			f.PartOf = whole
			f.ToldByCause = whole != nil
			result.Add(f)
		}
	}
	for _, open := range in.Open {
		judgeGone(in, open, &result)
	}
	return result
}

func earlierOn(in *audit.Input, s *match.Service) *finding.Finding {
	return in.Earlier(finding.Finding{Scope: s.Scope, Service: s.Name})
}

func shortageOf(in *audit.Input, s *match.Service) (short shortage, isShort bool) {
	short = shortage{Service: s, want: 1}
	for _, e := range s.Expected {
		if e.Healthy == nil {
			continue
		}
		wanted := cmp.Or(in.Workload.IntentOf(s.ServiceKey).Wanted(), max(e.Count.Min, len(s.Instances)))
		if least := e.Healthy.Of(wanted); short.source.File == "" || least > short.want {
			short.want = least
			short.source = e.Source
		}
	}
	for _, i := range s.Instances {
		if short.healthy >= short.want {
			break
		}
		if in.InService(i) {
			short.healthy++
		} else {
			short.failing = append(short.failing, i)
		}
	}
	return short, short.healthy < short.want
}

// isExcused reports whether there would be enough, but for the instances that were taken out of service on purpose.
func (s shortage) isExcused(in *audit.Input) bool { return s.lacking(in) <= 0 }

// lacking is how many more instances it would need, even with those that were taken out on purpose.
func (s shortage) lacking(in *audit.Input) int {
	lacking := s.want - s.healthy
	for _, i := range s.failing {
		if isOutOnPurpose(in, i) {
			lacking--
		}
	}
	return lacking
}

func isOutOnPurpose(in *audit.Input, i *catalog.Instance) bool {
	return in.Snapshot.Health(i) == catalog.Maintenance || in.Workload.IsStoppedOnPurpose(i)
}

// wait lasts for as long as enough of the failing instances may still come good.
func (s shortage) wait(in *audit.Input) finding.Wait {
	wait := finding.Wait{AtMost: audit.StartUpInAll}
	for _, i := range s.failing {
		if !isOutOnPurpose(in, i) {
			wait.Symptoms = append(wait.Symptoms, symptomOf(in, i))
		}
	}
	wait.Needed = len(wait.Symptoms) - s.lacking(in) + 1
	if tooFewAreRegistered := wait.Needed < 1; tooFewAreRegistered {
		return finding.Wait{}
	}
	return wait
}

// nodeToBlame gives the first node, if the service is down only by the checks of its nodes, and their agents are up.
func (s shortage) nodeToBlame(in *audit.Input) catalog.NodeKey {
	otherCause := func(i *catalog.Instance) bool {
		return i.Health() == catalog.Critical || in.Snapshot.Nodes[i.NodeKey()].AgentFailed()
	}
	if len(s.failing) == 0 || slices.ContainsFunc(s.failing, otherCause) {
		return catalog.NodeKey{}
	}
	return s.failing[0].NodeKey()
}

func (s shortage) finding(in *audit.Input) audit.Draft {
	named := s.failing
	if len(named) == 0 {
		named = s.Instances
	}
	f := in.About(named...)
	f.Source = s.source
	f.Failing = true
	f.Down = s.healthy == 0
	f.Wait = s.wait(in)
	f.Message = fmt.Sprintf("Consul would hand out %d of its %s", s.healthy, phrase.Count(len(s.Instances), "instance"))
	if s.healthy == 0 {
		f.Message = "the service is down: Consul would " + sayHandsOutNone(s.Instances)
	}
	if s.source.File != "" {
		f.Message += fmt.Sprintf(", and %d must be healthy", s.want)
		f.Expected = catalog.Text(fmt.Sprint("at least ", s.want))
		f.Actual = catalog.Number(s.healthy)
	}
	f.Advice = "Start more instances, or lower healthy in the spec."
	if len(s.failing) > 0 {
		sayFailingChecks(in, &f, s.failing)
		f.Advice = repairAdvice
		if in.Snapshot.Nodes[s.failing[0].NodeKey()].AgentFailed() {
			f.Advice = "Bring the node or its Consul agent back, or run the service elsewhere."
		}
	}
	f.LastChange = in.LastChange(s.ServiceKey)
	for _, i := range s.Instances {
		f.AccountsFor = append(f.AccountsFor, audit.Target{Node: i.NodeKey(), ID: i.ID})
	}
	return f
}

func nodeFinding(in *audit.Input, node catalog.NodeKey, shortages []shortage) audit.Draft {
	var failing []*catalog.Instance
	for _, s := range shortages {
		failing = append(failing, s.failing...)
	}
	f := in.About(failing...)
	f.MoveToNode(node)
	f.Failing = true
	f.Message = "the node's own checks leave " + phrase.Names(audit.ServiceNames(failing)) + " without enough healthy instances"
	sayFailingChecks(in, &f, failing)
	f.Advice = "A node's check takes every instance on it out of service. Repair what it reports, or tie it to one service with service_id."
	for _, i := range failing {
		f.AccountsFor = append(f.AccountsFor, audit.Target{Node: i.NodeKey(), ID: i.ID})
	}
	f.Wait.AtMost = audit.StartUpInAll
	for _, s := range shortages {
		f.Wait.Symptoms = append(f.Wait.Symptoms, s.wait(in).Symptoms...)
	}
	return f
}
