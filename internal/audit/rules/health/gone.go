package health

import (
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
)

const (
	// comeBack is how long a service that was short of instances, and has lost its last one, is waited for.
	comeBack = 15 * time.Minute
	// goneForGood is when an outage with no instance left is taken for a retirement.
	goneForGood = 7 * 24 * time.Hour
)

// judgeGone keeps a service from passing for healthy because its last instance has gone too.
func judgeGone(in *audit.Input, open *finding.Finding, result *audit.Result) {
	const why = "it has no instance left"
	for _, key := range evidence.ServicesOf(open) {
		if in.Service(key) != nil {
			continue
		}
		patience := comeBack
		if !open.HasLastedItsHold() {
			patience = audit.RedeployTime
		}
		goneLately := func(t *history.Timeline) bool { return in.Now.Sub(t.Last().Time) < patience }
		// A service that is retired also fails for a moment before it goes. One whose node has failed was not retired.
		isNoRetirement := open.HasLastedItsHold() || open.ExplainedBy != "" || len(open.Instances) == 0
		wasAnOutage := open.Down && isNoRetirement && in.Now.Sub(open.Since) < goneForGood
		parent := catalog.ServiceKey{Scope: key.Scope, Name: audit.WithoutSidecar(key.Name)}
		switch {
		case parent != key && in.Service(parent) == nil:
			result.Drop(open, "neither the sidecar nor its service is registered")
		case in.Workload.HasNoUseFor(key, open.Writer):
			result.Drop(open, "its scheduler no longer wants it")
		case wasAnOutage && !isDeclared(in, key) && in.Snapshot.Coverage.SeesService(key):
			result.Add(goneWhileDown(in, open))
		// What is declared, missing-service tells of.
		case wasAnOutage, slices.ContainsFunc(in.History().ByService[key], goneLately):
			result.NotChecked(open, why)
			return
		default:
			result.Drop(open, why)
		}
	}
}

func goneWhileDown(in *audit.Input, open *finding.Finding) audit.Draft {
	const ifRetired = "If it is retired, silence this finding, which ends a week after the outage began."
	f := audit.Draft{Finding: finding.Finding{Scope: open.Scope, Service: open.Service, Writer: open.Writer}}
	f.Down = true
	f.Message = "the service is down: it failed, and then its last instance was removed"
	f.Advice = "Start it again. " + ifRetired
	wasReaped := func(t *history.Timeline) bool { return t.Last().Mechanism == catalog.Reaped }
	if open.Cause == reaping || slices.ContainsFunc(in.History().ByService[open.ServiceKey()], wasReaped) {
		f.Cause = reaping
		f.Advice = "Repair it and register it again: a reaped service does not come back when it recovers. " + ifRetired
	}
	f.LastChange = in.LastChange(open.ServiceKey())
	f.AccountsFor = []audit.Target{audit.Lack(open.ServiceKey())}
	return f
}
