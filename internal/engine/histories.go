package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
)

// joinHistory makes sure that the stored history which the snapshot is added to, and the past in memory, are those that it continues.
func (e *Engine) joinHistory(ctx context.Context, snapshot *catalog.Snapshot) error {
	s := &e.storage
	if s.store == nil {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	var token string
	if e.config.Token != nil {
		token = e.config.Token()
	}
	moved, anotherCluster, err := s.store.Join(ctx, snapshot, token)
	if anotherCluster {
		e.leaveCluster()
	}
	now := e.clock.now()
	aheadUntil, clockErr := s.store.AheadOf(ctx, now)
	wasAhead, isAhead := !s.aheadUntil.IsZero(), !aheadUntil.IsZero()
	hasCaughtUp := wasAhead && !isAhead && clockErr == nil
	s.mustRecall = s.mustRecall || moved || hasCaughtUp
	if err = errors.Join(err, clockErr); err != nil {
		return err
	}
	s.aheadUntil = aheadUntil
	if s.mustRecall {
		memory, err := s.store.Recall(ctx, now.Add(-e.recorder.Span), now)
		if err != nil {
			return err
		}
		// What was not saved is found again, as a difference from the stored catalog.
		memory.Past.Jobs = e.recorder.Jobs
		e.recorder = history.Recorder{Past: memory.Past, Span: e.recorder.Span, Following: e.recorder.Following}
		s.compared, s.mustRecall = nil, false
	}
	if isAhead && !wasAhead {
		e.recorder.Record(catalog.NewGap(catalog.Scope{}, time.Time{}, now, "the clock stepped"))
	}
	return nil
}

// leaveCluster keeps what one cluster lacks from resolving the findings on another.
func (e *Engine) leaveCluster() {
	e.storage.ofAnotherCluster = map[string]bool{}
	for id, f := range e.state.Open {
		e.storage.ofAnotherCluster[id] = !f.IsAlarm()
	}
}

// dropFindingsOfAnotherCluster closes those that are not found in this one too, and does not call them fixed.
func (e *Engine) dropFindingsOfAnotherCluster(outcome *finding.Outcome) {
	for id, isOfAnother := range e.storage.ofAnotherCluster {
		if _, wasNotFound := outcome.Verdicts[id]; isOfAnother && wasNotFound {
			outcome.Verdicts[id] = finding.Verdict{Decision: finding.NotAsked, Reason: "another cluster is audited now"}
		} else {
			delete(e.storage.ofAnotherCluster, id)
		}
	}
}

func (e *Engine) clockTrouble() error {
	end := e.storage.aheadUntil
	if end.IsZero() {
		return nil
	}
	return fmt.Errorf("the clock is %s behind the state file's last read, at %s: correct the clock, or move the file away if that time is wrong",
		phrase.Duration(end.Sub(e.clock.now())), end.Format(time.RFC3339))
}
