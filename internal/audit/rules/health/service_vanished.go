package health

import (
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules/mesh"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/spec"
)

// ServiceVanished is the rule service-vanished.
var ServiceVanished = &audit.Rule{
	ID: "service-vanished", Severity: finding.Info, Window: time.Hour,
	Announced: "only if it was reaped or is still dialled, after the hold",
	Summary:   "A service that no spec names has lost its last instance",
	Explanation: `Fires when a service that no spec names has lost its last instance. Services are often retired on purpose, so this is info, and is dropped after the window. It is a warning, for a day, if Consul reaped the last instance after its check had failed. It is also a warning for as long as an upstream or a config entry points at the service.

It leaves out batch jobs, and an instance that was in maintenance. It waits 30 seconds after a removal that was watched.

Example: mailer is in no spec, and deregisters as it shuts down. That is info, and nobody is told.

Bring the service back, or remove what points at it. To be told when a service goes, name it in a spec.`,
	Requires: "--watch, serve or earlier scans", Needs: []evidence.Kind{evidence.History, evidence.Specs},
	Check: findVanishedServices, SidecarFollows: true, Explains: mesh.ExplainsReferences,
}

const (
	// reapedFor is how long a service that was reaped is reported.
	reapedFor = 24 * time.Hour
	reaping   = "DeregisterCriticalServiceAfter"
)

func findVanishedServices(in *audit.Input) audit.Result {
	var result audit.Result
	for key, timelines := range in.History().ByService {
		if in.Snapshot.Services[key] != nil || in.Earlier(finding.Finding{Scope: key.Scope, Service: key.Name}) != nil {
			continue
		}
		last := slices.MaxFunc(timelines, func(a, b *history.Timeline) int { return a.Last().Time.Compare(b.Last().Time) })
		if !isLoss(in.ForService(key), last) {
			continue
		}
		f := audit.AboutTimelines([]*history.Timeline{last})
		// A sidecar matters only where something dials its service.
		isSidecar := audit.WithoutSidecar(key.Name) != key.Name
		if removal := last.Last(); removal.Mechanism == catalog.Reaped && !isSidecar {
			f.Cause = reaping
		} else if history.SeenLive(removal) {
			f.MustLast(finding.Symptom{Instance: f.Instances[0], MustLast: audit.RedeployTime, Began: removal.Time}, finding.LeftPending)
		}
		result.Add(vanished(in, f))
	}
	for _, open := range in.Open {
		judgeVanished(in.ForService(open.ServiceKey()), open, &result)
	}
	return result
}

// isLoss reports whether the last change to a service, which has no instance now, is worth a finding.
func isLoss(in *audit.Subject, t *history.Timeline) bool {
	removal := t.Last()
	age := in.Now.Sub(removal.Time)
	return removal.Type == catalog.Deregistered && removal.Health != catalog.Maintenance && age < in.Window &&
		in.Snapshot.Coverage.SeesService(t.ServiceKey) && in.SpecsWhole && !isDeclared(in.Input, t.ServiceKey) &&
		in.JobKind(t.Name, t.ID) != audit.BatchJob
}

// judgeVanished keeps a finding for as long as it is true and of use. Its removal may have left the history by now.
func judgeVanished(in *audit.Subject, open *finding.Finding, result *audit.Result) {
	key := open.ServiceKey()
	age := in.Now.Sub(open.Since)
	switch {
	case in.Snapshot.Services[key] != nil:
	case !in.Snapshot.Coverage.SeesService(key):
		result.NotChecked(open, "ACLs may hide it")
	case isDeclared(in.Input, key):
		result.Drop(open, "a spec names it now")
	case age < in.Window, open.Cause == reaping && age < reapedFor, len(mesh.Dependants(in.Facts, key)) > 0:
		same := finding.Finding{Scope: open.Scope, Service: open.Service, Instances: open.Instances, Writer: open.Writer, Cause: open.Cause}
		result.Add(vanished(in.Input, audit.Draft{Finding: same}))
	default:
		result.Drop(open, "it has not come back, and nothing points at it")
	}
}

func vanished(in *audit.Input, f audit.Draft) audit.Draft {
	f.Count = 1
	f.Absent = audit.Absence{Service: f.ServiceKey(), Count: 1}
	f.Message = "its last instance has gone"
	f.Advice = "If it was retired on purpose, nothing needs doing. Name it in a spec to hear of this as missing-service."
	if in.Workload.IntentOf(f.ServiceKey()).IsStopped() {
		f.Message += ", as it was stopped or scaled to 0"
		f.Advice = "If that is meant, nothing needs doing."
	}
	if f.Cause == reaping {
		f.Message = "its last instance was removed while its check was critical, and so probably reaped by " + reaping
		f.Advice = "Repair the service and register it again: a reaped service does not come back when it recovers."
	}
	dialled := mesh.AccountFor(in.Facts, &f, f.Service)
	if dialled {
		f.Advice = "Bring the service back, or remove the upstreams and routes that point at it."
	}
	if f.Cause == reaping || dialled {
		f.Severity = max(finding.Warning, in.For(f.Finding).Severity)
	}
	return f
}

func isDeclared(in *audit.Input, key catalog.ServiceKey) bool {
	return slices.ContainsFunc(in.Specs.Services, func(e *spec.Service) bool {
		// Live Nomad still lists the allocations of a job that was stopped.
		isLeftOver := e.Origin == spec.NomadLive && e.Count.Min == 0
		return !isLeftOver && !e.Name.Vacuous() && e.Name.Match(key.Name)
	})
}
