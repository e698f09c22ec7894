package engine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/store"
	"consul-auditor/internal/wait"
)

// wrapUpTime bounds what is still read after an interrupt.
const wrapUpTime = 5 * time.Second

// InterruptHint ends a status that a person at a terminal can cut short.
const InterruptHint = " (Ctrl-C reports now)"

// Scan says how one run goes.
type Scan struct {
	// Watch is how long the catalog is followed.
	Watch time.Duration
	// LockTimeout is how long it waits for another run of the same audit to end.
	LockTimeout time.Duration
	// Only narrows the report. All else is still recorded and announced.
	Only finding.Selectors
	// Progress shows what is going on, and hears "" at the end. It may be nil.
	Progress func(status string)
	// Publish is given the report before the last messages are sent.
	Publish func(*finding.Result) error
}

// Scan runs the audit once. When ctx ends early, it reports what was seen so far. The report is nil if the same
// audit is running already. With one, an error is of recording, publishing or notifying.
func (e *Engine) Scan(ctx context.Context, scan Scan) (*finding.Result, error) {
	if scan.Progress == nil {
		scan.Progress = func(string) {}
	}
	e.oneShot = true
	reading, cancel := wait.WithGracePeriod(ctx, wrapUpTime)
	defer cancel()

	if scan.LockTimeout > 0 {
		e.awaitTurn(ctx, scan)
	}
	e.read(ctx, true)
	if errors.Is(e.storage.openErr, store.ErrRunning) {
		scan.Progress("")
		if scan.LockTimeout > 0 {
			return nil, fmt.Errorf("after a wait of %s: %w", scan.LockTimeout, e.storage.openErr)
		}
		return nil, e.storage.openErr
	}
	var deliveries sync.WaitGroup
	delivering, stopDelivering := context.WithCancel(context.WithoutCancel(ctx))
	deliver := sync.OnceFunc(func() { deliveries.Go(func() { e.dispatcher.Run(delivering, e.logNotDelivered) }) })

	// What a watch finds could be neither recorded nor announced, so the failure is told at once.
	if scan.Watch > 0 && e.storage.openErr == nil {
		refreshAll(ctx, briefly, e.schedulers)
		if e.take(reading, e.evaluate(reading, briefly)).ReadAny {
			deliver()
			e.watch(ctx, reading, scan.Watch, "watching", scan.Progress)
		}
	}
	last := e.lastStep(reading)
	stayUntil := func(end time.Time, doing string) {
		if end.IsZero() || ctx.Err() != nil {
			return
		}
		deliver()
		e.config.Log.Debug(doing, "for", end.Sub(e.clock.now()).Round(time.Second))
		e.watch(ctx, reading, end.Sub(e.clock.now()), doing, scan.Progress)
		last = e.lastStep(reading)
	}
	stayUntil(e.awaitUntil, "seeing what lasts, as it may be a restart or a rollout")
	stayUntil(e.lastHoldEnd(), "seeing what lasts before it is announced")
	if e.hasOutageInItsHold() {
		stayUntil(e.lastHoldEnd(), "seeing whether an outage that began meanwhile lasts")
	}
	scan.Progress("")

	whole := e.reportOfScan(last)
	report := e.narrow(whole, scan.Only)
	published := scan.Publish(report)
	stopDelivering()
	deliveries.Wait()
	return report, errors.Join(last.StateErr, published, e.notifyOfScan(context.WithoutCancel(ctx), whole, last.StateErr))
}

// awaitTurn comes before the catalog is read, as what is recorded must be newer than what the other run leaves.
func (e *Engine) awaitTurn(ctx context.Context, scan Scan) {
	ctx, cancel := context.WithTimeout(ctx, scan.LockTimeout)
	defer cancel()
	for errors.Is(e.Open(ctx), store.ErrRunning) && wait.Sleep(ctx, time.Second) == nil {
		scan.Progress("waiting for another run of this audit to end")
		e.storage.opened = false
	}
}

// longestStay bounds the holds for which a scan stays, if the audit's own hold is not longer and the next scan can take over.
const longestStay = 2 * time.Minute

// lastHoldEnd is when the last finding that this scan is to announce will have lasted its hold, or zero.
func (e *Engine) lastHoldEnd() (last time.Time) {
	limit := e.clock.now().Add(max(e.config.Hold, longestStay))
	for _, end := range e.dispatcher.HoldEnds() {
		if e.storage.store == nil || !end.After(limit) {
			last = end
		}
	}
	return last
}

func (e *Engine) hasOutageInItsHold() bool {
	for _, f := range e.state.Open {
		if f.Down && f.IsFiring() && !f.HasLastedItsHold() {
			return true
		}
	}
	return false
}

// lastStep waits for every source, as no later step will make up for one.
func (e *Engine) lastStep(ctx context.Context) *Step {
	refreshAll(ctx, untilDone, e.schedulers)
	return e.take(ctx, e.evaluate(ctx, untilDone))
}

// watch follows the catalog for a while or until ctx ends, and then reads it once more: a sweep may be half done.
func (e *Engine) watch(ctx, reading context.Context, d time.Duration, doing string, progress func(string)) {
	watching, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	end, _ := watching.Deadline()
	stopProgress := wait.Background(watching, func(ctx context.Context) {
		for ctx.Err() == nil {
			left := time.Until(end).Round(time.Second)
			progress(fmt.Sprintf("%s: %s left, changes seen: %d", doing, left, e.changesSeen.Load()) + InterruptHint)
			_ = wait.Sleep(ctx, time.Second)
		}
	})
	defer stopProgress()
	e.Follow(reading, watching.Done(), func(*Step) {})
	e.read(reading, false)
}

// logNotDelivered is for a delivery during a watch. What failed stays owed, and the last delivery reports it.
func (e *Engine) logNotDelivered(_ notify.Kind, err error) {
	e.config.Log.Debug("a receiver was not notified, and will be", "error", err)
}

func (e *Engine) reportOfScan(last *Step) *finding.Result {
	report := *last.Report
	if last.StateErr != nil {
		report.Notices = append(slices.Clip(report.Notices), e.masker.Text("this run was not recorded: "+last.StateErr.Error()))
	}
	if e.storage.store == nil {
		report.Findings = withoutAge(report.Findings)
		report.Waived = withoutAge(report.Waived)
	}
	return &report
}

// withoutAge is for a run that remembers nothing, and so does not know what is new.
func withoutAge(findings []finding.Finding) []finding.Finding {
	findings = slices.Clone(findings)
	for at := range findings {
		if findings[at].Status != finding.StatusUnchecked {
			findings[at].Status = ""
		}
	}
	return findings
}

func (e *Engine) notifyOfScan(ctx context.Context, report *finding.Result, stateErr error) error {
	if stateErr == nil {
		err := errors.Join(e.endUnrecordedAlarm(ctx, report), e.dispatcher.Deliver(ctx))
		for _, notice := range e.dispatcher.Notices() {
			e.config.Log.Warn(notice)
		}
		return err
	}
	if len(e.config.Notify.Integrations) == 0 {
		return nil
	}
	alarm := lifecycle.Incomplete(e.masker.Text(notRecorded(stateErr).Error()))
	_ = os.WriteFile(e.config.AlarmFile, nil, 0o600) // If even that fails, the alarm ends only by its lifetime.
	return errors.Join(
		errors.New("no finding was announced; the next run that can write the state file announces them"),
		e.dispatcher.SendAlarm(ctx, notify.Opened, alarm, report),
	)
}

// endUnrecordedAlarm tells those who heard from a scan that could not write the state file that this is over.
func (e *Engine) endUnrecordedAlarm(ctx context.Context, report *finding.Result) error {
	if _, err := os.Stat(e.config.AlarmFile); err != nil {
		return nil //nolint:nilerr // No such alarm was sent.
	}
	// One that is open now has a record, and an end of its own.
	if e.state.Open[finding.AuditIncomplete] == nil {
		if err := e.dispatcher.SendAlarm(ctx, notify.Resolved, lifecycle.Incomplete(), report); err != nil {
			return err
		}
	}
	return os.Remove(e.config.AlarmFile)
}

// HasNews reports whether a person who saw the last run's report needs to see this one.
func (e *Engine) HasNews(report *finding.Result, least finding.Severity) bool {
	return e.recent.HasNews(report, least)
}
