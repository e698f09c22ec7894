package health

import (
	"cmp"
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

// UnhealthyService is the rule unhealthy-service.
var UnhealthyService = &audit.Rule{
	ID: "unhealthy-service", Severity: finding.Error,
	Summary: "A service has instances, and Consul would hand out none, or too few",
	Explanation: `Fires when every instance of a service is critical, by its own checks or by those of its node. With healthy: N in a spec file, it fires when fewer than N are not. An instance with a warning still counts as healthy, as it does in Consul's DNS.

It stays silent about maintenance and batch jobs. It gives a new instance, and those on a node that it has seen leave and return, two minutes to pass their checks, and a Kubernetes pod that it has seen go critical 45 seconds to end. With --kubernetes, a terminating pod gets as long as it takes. Services that one node's check takes out are one finding, and those on a failed node are folded into node-failed.

Look at the failing checks that the finding names.`,
	Needs: []evidence.Kind{evidence.Specs}, Check: findUnhealthyServices,
	Outage: true, AboutFailures: true, SidecarFollows: true,
	Explains: audit.Effects{Rules: []*audit.Rule{RoleCount}},
}

const (
	// startUp is how long a new instance may take to pass its checks, which start as critical.
	startUp = 2 * time.Minute
	// termination is a pod's usual grace period, and a little more. consul-k8s marks it critical meanwhile.
	termination = 45 * time.Second
	// comeBack is how long a service that was down and has lost its last instance is waited for.
	comeBack = 15 * time.Minute
)

// shortage is a service with too few healthy instances.
type shortage struct {
	*audit.Service
	want, healthy int
	source        finding.Source
	failing       []*catalog.Instance
}

func findUnhealthyServices(in *audit.Input) audit.Result {
	var result audit.Result
	var shortages []shortage
	var starting []string
	for _, s := range in.Services {
		short, isShort := shortageOf(in, s)
		switch {
		case !isShort:
		case !in.Snapshot.Coverage.SeesService(s.ServiceKey):
			result.Verify = append(result.Verify, s.ServiceKey)
			result.Note("the health of "+s.Name, "no healthy instance shows, but ACLs may hide one")
			result.NotChecked(earlierOn(in, s), "ACLs may hide its healthy instances")
		case short.isExcused(in):
			result.NotChecked(earlierOn(in, s), "its instances are starting, stopping or in maintenance")
			if slices.ContainsFunc(short.failing, func(i *catalog.Instance) bool { return isStarting(in, i) }) {
				starting = append(starting, s.Name)
			}
		default:
			shortages = append(shortages, short)
		}
	}
	if len(starting) > 0 {
		result.Note("the health of "+phrase.Names(starting), "new checks get "+phrase.Duration(startUp)+" to pass for the first time")
	}
	for _, same := range audit.GroupInOrder(shortages, func(s shortage) catalog.NodeKey { return s.nodeToBlame(in) }) {
		node := same[0].nodeToBlame(in)
		earlier := in.Earlier(finding.Finding{Scope: node.Scope(), Node: node.Name})
		if node.Name != "" && (len(same) > 1 || earlier != nil) {
			result.Add(nodeFinding(in, node, same))
			continue
		}
		for _, short := range same {
			result.Add(short.finding(in))
		}
	}
	for _, open := range in.Open {
		judgeGone(in, open, &result)
	}
	return result
}

func earlierOn(in *audit.Input, s *audit.Service) *finding.Finding {
	return in.Earlier(finding.Finding{Scope: s.Scope, Service: s.Name})
}

func shortageOf(in *audit.Input, s *audit.Service) (short shortage, isShort bool) {
	short = shortage{Service: s, want: 1}
	for _, e := range s.Expected {
		if e.Healthy != nil && (short.source.File == "" || *e.Healthy > short.want) {
			short.want = *e.Healthy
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
	return short, short.healthy < short.want && in.JobKind(s.Name, s.Instances[0].ID) != audit.BatchJob
}

// isExcused reports whether there would be enough, but for the instances that are out of service for a good reason.
func (s shortage) isExcused(in *audit.Input) bool {
	// A new instance is no excuse for a service that was already down.
	wasDown := earlierOn(in, s.Service) != nil
	excused := 0
	for _, i := range s.failing {
		comesOrGoes := isStarting(in, i) || isTerminating(in, i) || in.PodComesOrGoes(i, startUp)
		if in.Snapshot.Health(i) == catalog.Maintenance || !wasDown && comesOrGoes {
			excused++
		}
	}
	return s.healthy+excused >= s.want
}

// isStarting reports a new instance, or one with new checks, that has not had the time to pass them.
func isStarting(in *audit.Input, i *catalog.Instance) bool {
	if hasJustRejoined(in, i.NodeKey()) {
		return true
	}
	arrival := arrivalOf(in, i)
	// An agent, and consul-k8s, write a check again as soon as it passes.
	isKeptUp := in.Snapshot.Nodes[i.NodeKey()].HasAgent() || in.Snapshot.Writer(i) == catalog.WriterK8sInject
	hasFailed := func(c catalog.Check) bool { return c.Status == catalog.Critical && !c.NeverPassed }
	if (isKeptUp || arrival != nil) && i.Health() == catalog.Critical && !slices.ContainsFunc(i.Checks, hasFailed) {
		return in.Now.Sub(cmp.Or(in.Past.Critical[i.Key()].Since, in.Now)) < startUp
	}
	if arrival == nil || isKeptUp && !history.SeenLive(arrival) {
		return false
	}
	hasPassed := arrival.Health != catalog.Critical
	if health := in.History().Health[history.InstanceKey(i)]; health != nil {
		hasPassed = hasPassed || health.Last().Time.After(arrival.Time)
	}
	return !hasPassed && in.Now.Sub(arrival.Time) < startUp
}

// hasJustRejoined reports a node that was seen to leave lately. An agent that starts sets its checks back to critical.
func hasJustRejoined(in *audit.Input, node catalog.NodeKey) bool {
	t := in.History().ByKey[history.NodeKey(node)]
	return t != nil && slices.ContainsFunc(t.From(in.Now.Add(-startUp)), func(c *catalog.Change) bool {
		return history.SeenLive(c) && (c.Type == catalog.Deregistered || c.Type == catalog.Recreated)
	})
}

func arrivalOf(in *audit.Input, i *catalog.Instance) *catalog.Change {
	if t := in.History().ByKey[history.InstanceKey(i)]; t != nil {
		for _, c := range slices.Backward(t.Changes) {
			if c.Type != catalog.Changed {
				return c
			}
		}
	}
	return nil
}

func isTerminating(in *audit.Input, i *catalog.Instance) bool {
	health := in.History().Health[history.InstanceKey(i)]
	return health != nil && in.Snapshot.Writer(i) == catalog.WriterK8sInject &&
		history.SeenLive(health.Last()) && in.Now.Sub(health.Last().Time) < termination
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
	f.Message = fmt.Sprintf("Consul would hand out %d of its %s", s.healthy, phrase.Count(len(s.Instances), "instance"))
	if s.healthy == 0 {
		f.Message = "the service is down: Consul would hand out none of its " + phrase.Count(len(s.Instances), "instance")
	}
	if s.source.File != "" {
		f.Message += fmt.Sprintf(", and %d must be healthy", s.want)
	}
	f.Advice = "Start more instances, or lower healthy in the spec."
	if len(s.failing) > 0 {
		f.Message += "; failing: " + phrase.Names(failingChecks(in, s.failing))
		f.Advice = "Look at the output of the failing checks, in Consul's UI or at /v1/health/state/critical, and repair what they report."
	}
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
	f.Message = fmt.Sprintf("the node's own checks leave %s without enough healthy instances; failing: %s",
		phrase.Names(audit.ServiceNames(failing)), phrase.Names(failingChecks(in, failing)))
	f.Advice = "A node's check takes every instance on it out of service. Repair what it reports, or tie it to one service with service_id."
	for _, i := range failing {
		f.AccountsFor = append(f.AccountsFor, audit.Target{Node: i.NodeKey(), ID: i.ID})
	}
	for _, s := range shortages {
		f.Replace(earlierOn(in, s.Service))
	}
	return f
}

func failingChecks(in *audit.Input, instances []*catalog.Instance) []string {
	var names []string
	for _, i := range instances[:min(len(instances), finding.MaxInstances)] {
		checks := i.Checks
		if node := in.Snapshot.Nodes[i.NodeKey()]; node != nil {
			checks = slices.Concat(checks, node.Checks)
		}
		for _, c := range checks {
			if c.Status == catalog.Critical {
				names = append(names, cmp.Or(c.Name, c.ID))
			}
		}
	}
	return names
}

// judgeGone keeps a service from passing for healthy because its last instance has gone too.
func judgeGone(in *audit.Input, open *finding.Finding, result *audit.Result) {
	for _, key := range evidence.ServicesOf(open) {
		goneLately := func(t *history.Timeline) bool { return in.Now.Sub(t.Last().Time) < comeBack }
		switch {
		case in.Service(key) != nil:
		case slices.ContainsFunc(in.History().ByService[key], goneLately):
			result.NotChecked(open, "it has no instance left")
			return
		default:
			result.Drop(open, "it has no instance left")
		}
	}
}
