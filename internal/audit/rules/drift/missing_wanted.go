package drift

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/workload"
)

// restartTime is how long a scheduler may take to restart or replace a replica. Nomad waits 30 seconds to reschedule one.
const restartTime = 45 * time.Second

// askScheduler adds to the draft on an absent service what a live scheduler says of it, as its cause.
// It is false if the scheduler's own expectation speaks for the service, so that one from a file need not.
func (a *absences) askScheduler(f *audit.Draft, b *match.ServiceBinding) (isNeeded bool) {
	if g := a.Workload.GroupWanting(b.Want); g != nil {
		a.explainWanted(f, g)
		return true
	}
	if why := a.Workload.WhyNotWanted(b.Want); why != "" {
		f.Severity = finding.Info
		f.Cause = why
		f.Wait = finding.Wait{}
		f.Advice = "If that is meant, nothing needs doing. Otherwise run it as it is written."
		return true
	}
	intent := a.Workload.IntentFor(b.Want)
	switch {
	case !intent.IsKnown():
	case a.absentByScheduler[strings.ToLower(f.Service)]:
		return false
	case !f.Down:
		f.Severity = finding.Info
		f.Cause = intent[0].Title + " registers it in another way"
	default:
		f.Wait = finding.Wait{For: restartTime, Meanwhile: finding.Awaited} // A replica has only just started.
	}
	return true
}

// explainWanted says why nothing of a group runs, and how long that may take while all is well.
func (a *absences) explainWanted(f *audit.Draft, g *workload.Group) {
	f.Count = g.Wanted
	f.Expected = catalog.Number(g.Wanted)
	f.Advice = "See why it does not run or register: " + g.Inspect + ". If it is retired, stop it."
	f.Cause = fmt.Sprintf("%s wants %d, and none runs", g.Title, g.Wanted)
	if g.Unplaced != "" {
		f.Cause = fmt.Sprintf("%s wants %d, and cannot be placed: %s", g.Title, g.Wanted, g.Unplaced)
	}
	if g.Job == nil {
		f.Writer = catalog.WriterK8sInject
	}
	if !f.Down {
		f.Severity = finding.Info // Another group serves it.
		return
	}
	f.Wait.AtMost = audit.StartUpInAll
	for _, replica := range g.Replicas {
		if replica.IsOnItsFirstRun() && a.Now.Sub(replica.Created) < audit.StartUp {
			starting := finding.Symptom{Instance: finding.Instance{ID: replica.ID}, MustLast: audit.StartUp, Began: replica.Created}
			f.MustLast(starting, finding.LeftPending)
		}
	}
	isBetweenReplicas := g.Unplaced == "" && a.Now.Sub(g.Changed) < restartTime
	if len(f.Wait.Symptoms) == 0 && isBetweenReplicas {
		f.Wait = finding.Wait{For: restartTime, Meanwhile: finding.Awaited}
	}
}

// keepSchedulersLastWord keeps what was stopped on purpose from becoming an error while its scheduler cannot be asked.
func (a *absences) keepSchedulersLastWord() {
	hasFailed := func(source *evidence.Source[*workload.View]) bool { return a.Evidence.Of(source).Err != nil }
	if !slices.ContainsFunc(evidence.Schedulers, hasFailed) {
		return
	}
	a.Findings = slices.DeleteFunc(a.Findings, func(f audit.Draft) bool {
		earlier := a.Earlier(f.Finding)
		return earlier != nil && earlier.Severity == finding.Info && earlier.Cause != "" && f.Cause == ""
	})
}
