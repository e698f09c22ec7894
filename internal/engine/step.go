package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/notify"
)

// How long a step waits for a source that it reads again.
const (
	briefly                 = 2 * time.Second
	untilDone time.Duration = math.MaxInt64
)

// Step is what one evaluation gave.
type Step struct {
	Events []lifecycle.Event
	// Report lists what is open, and what has closed lately. It does not change afterwards.
	Report *finding.Result
	// ReadAny is false if nothing of the catalog could be read.
	ReadAny bool
	// StateErr says why the step was not recorded, and NotifyErr why a receiver is not being notified.
	StateErr, NotifyErr error
	// Failing lists the kinds of those receivers.
	Failing []notify.Kind
}

// evaluation is a step that has not been taken yet.
type evaluation struct {
	outcome *audit.Outcome
	update  lifecycle.Update
}

// Step audits the evidence as it stands, records the result and hands it to the dispatcher.
// It gives nil, and moves no finding, if ctx ends first. Read must have been called.
func (e *Engine) Step(ctx context.Context) *Step {
	next := e.evaluate(ctx, briefly)
	if ctx.Err() != nil {
		return nil
	}
	return e.take(ctx, next)
}

func (e *Engine) evaluate(ctx context.Context, patience time.Duration) *evaluation {
	if ends := e.dispatcher.HoldEnds(); len(ends) > 0 && !ends[0].After(e.clock.now()) {
		e.config.Log.Debug("reading the specs again", "why", "a finding is about to be announced")
		refreshAll(ctx, patience, e.expectations())
	}
	next := e.audit(ctx)
	for range recheckRounds {
		if ctx.Err() != nil || !e.recheck(ctx, next, patience) {
			break
		}
		next = e.audit(ctx)
	}
	noteUnconfirmed(ctx, &next.update)
	return next
}

func (e *Engine) audit(ctx context.Context) *evaluation {
	set, ids, now := e.gather(ctx)
	e.readSilences(ctx)
	outcome := e.auditor.Run(set, ids.inFindings(e.state.Open), e.state.Pending, e.masker, now)
	if len(ids) > 0 {
		outcome.Report.Changes = e.masker.Changes(outcome.Report.Changes)
		outcome.Report.HealthChanges = e.masker.Changes(outcome.Report.HealthChanges)
	}
	outcome.Report.Consul = e.config.Address
	e.dropFindingsOfAnotherCluster(&outcome.Outcome)
	update := e.stepLifecycle(outcome)
	e.forgetRechecks(slices.Concat(update.Events, update.Unconfirmed))
	return &evaluation{outcome: outcome, update: update}
}

func (e *Engine) stepLifecycle(outcome *audit.Outcome) lifecycle.Update {
	in := lifecycle.Input{
		Outcome: &outcome.Outcome, Waivers: e.waivers(), OwnersOf: e.owners.OwnersOf,
		Hold: e.config.Hold, IsConfirmed: e.isConfirmed, ConfirmFrom: e.config.RecheckFrom,
		Now: outcome.Report.Time, ClockStep: e.clock.step, ExpireBefore: e.expireBefore(),
	}
	trouble := e.clockTrouble()
	if e.storage.err != nil && !e.oneShot {
		trouble = e.storage.err
	}
	if trouble != nil {
		in.Trouble = errors.New(e.masker.Text(notRecorded(trouble).Error()))
	}
	return lifecycle.Step(e.state, in)
}

func notRecorded(err error) error { return fmt.Errorf("history is not being recorded: %w", err) }

// take makes an evaluation the present state.
func (e *Engine) take(ctx context.Context, next *evaluation) *Step {
	ctx = context.WithoutCancel(ctx)
	u := &next.update
	e.state = u.State
	e.nextWaitEnd = u.NextWaitEnd
	e.awaitUntil = u.AwaitUntil
	e.unconfirmed = len(u.Unconfirmed) > 0
	e.forgetRechecks(u.Unconfirmed)
	e.recorder.Jobs = next.outcome.RunningJobs
	e.recent.Add(u)
	e.logVerdicts(next)
	e.noteUnsaved(u)

	report := e.maskReport(e.recent.Report(u))
	e.describeRecord(report)
	e.describeForTeams(report, u)
	step := &Step{Events: u.Events, Report: report, ReadAny: e.snapshot.Coverage.ReadAny(), StateErr: e.commit(ctx)}
	// A scan that cannot record what it has announced would announce it again at each run.
	if step.StateErr == nil || !e.oneShot {
		e.dispatcher.Observe(ctx, u, step.Report, e.clock.step)
	}
	step.Failing, step.NotifyErr = e.dispatcher.Failure()
	e.clock.step = 0
	return step
}

func (e *Engine) logVerdicts(next *evaluation) {
	for _, event := range next.update.Events {
		if f := event.Finding; event.Closes() || event.Type == lifecycle.Unchecked {
			why := cmp.Or(f.Reason, next.outcome.Verdicts[f.ID].Reason, "all of it can be read again")
			e.config.Log.Debug("finding "+string(event.Type), "id", f.ID, "rule", f.Rule, "subject", f.Subject(), "why", why)
		}
	}
}
