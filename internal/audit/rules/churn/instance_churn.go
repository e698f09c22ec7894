package churn

import (
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
)

// InstanceChurn is the rule instance-churn.
var InstanceChurn = &audit.Rule{
	ID: "instance-churn", Severity: finding.Warning, Threshold: churnThreshold, Window: churnWindow,
	Announced: "one hold after the 3rd failure; later if nothing shows that they were failures",
	Summary:   "A task keeps failing, or one generation of instances after another is replaced within minutes",
	Explanation: `Fires on a crash loop. With --nomad or --kubernetes, that is one task or container which has failed 3 times (the threshold) within the window, by the scheduler's own account. Deploys, drains and restarts by hand are not counted. It is an error once the loop has taken the whole service down, and it explains that outage.

Without a scheduler, it fires when 3 generations in a row have each lasted less than five minutes and were replaced under a new ID. That takes a watch, or scans at most two and a half minutes apart. Quick deploys can look the same, so it is info until there are twice as many at a steady pace, or four times as many at any pace. It is a warning from the threshold on if the instances were failing their checks, were restarted in place, or belong to a service job and were away for longer than they were up. A new version, scaling, drains, maintenance and batch jobs do not count.

Example: with --nomad, one of three allocations of web exits every 40 seconds. That is a warning at its third failure. If it were the only allocation, it would be an error.

Find out why the instances exit, or why the scheduler stops them.`,
	Requires: "--nomad, --kubernetes, " + watchOrScans, Needs: []evidence.Kind{evidence.History, evidence.Nomad, evidence.Kubernetes},
	Check: findInstanceChurn, Topic: topic, Worsens: finding.ByRepeats, SidecarFollows: true,
	Explains: audit.Effects{Rules: []*audit.Rule{CheckFlapping}, Removals: true, Failures: true},
}

const crashLoop = "a crash loop"

func findInstanceChurn(in *audit.Input) audit.Result {
	var result audit.Result
	for _, s := range failingSlots(in.Facts) {
		result.Add(s.finding(in.ForService(s.services[0]))...)
		// A scheduler's delay can grow longer than the window.
		if s.newest().Failures.AwaitsRetry {
			open := in.Earlier(finding.Finding{Scope: s.services[0].Scope, Service: s.services[0].Name})
			result.NotChecked(open, "its scheduler is waiting to start it again")
		}
	}
	for key, timelines := range in.History().ByService {
		if len(timelines) > 1 {
			result.Add(replacedGenerations(in.ForService(parentOf(key)), key)...)
		}
	}
	for at := range result.Findings {
		accountForOutage(in, &result.Findings[at])
	}
	for _, open := range in.Open {
		switch {
		case in.Service(open.ServiceKey()) != nil:
		case in.Workload.IntentOf(open.ServiceKey()).Wanted() > 0:
			result.NotChecked(open, "it is wanted, and nothing of it is registered")
		default:
			result.Drop(open, "nothing of it is registered any more")
		}
	}
	// A life is only known to be short if it falls between scans that are close together.
	counting{apart: shortLife / 2, counts: history.CameOrWent}.describe(in, &result)
	return result
}

func parentOf(key catalog.ServiceKey) catalog.ServiceKey {
	key.Name = audit.WithoutSidecar(key.Name)
	return key
}

// accountForOutage makes a loop one finding, although its service is gone or down between any two rounds.
func accountForOutage(in *audit.Input, f *audit.Draft) {
	if f.Severity == finding.Info {
		return
	}
	s := in.Service(f.ServiceKey())
	isDown := s == nil || !in.IsServed(s)
	if isDown {
		f.Affected = []finding.Affected{{Scope: f.Scope, Service: f.Service, Down: true}}
		f.Message = "the service is down: " + f.Message
	}
	f.LastChange = in.LastChange(f.ServiceKey())
	services := slices.Concat([]catalog.ServiceKey{f.ServiceKey()}, f.Services)
	for _, key := range services {
		f.AccountsFor = append(f.AccountsFor, audit.Target{Service: key.Name})
	}
	for _, t := range in.History().HealthInOrder {
		if slices.Contains(services, t.ServiceKey) {
			f.AccountsFor = append(f.AccountsFor, audit.Target{Node: t.Last().NodeKey(), ID: t.ID})
		}
	}
	// Once it has taken the service down, it stays an error between two rounds too.
	earlier := in.Earlier(f.Finding)
	wasAnError := earlier != nil && earlier.Severity == finding.Error
	if hasTakenItDown := isDown || wasAnError; hasTakenItDown && in.For(f.Finding).Severity == 0 {
		f.Severity = finding.Error
	}
}
