package engine

import (
	"context"
	"time"

	"consul-auditor/internal/wait"
)

const (
	// settleTime lets the writes of one registration arrive together.
	settleTime = 200 * time.Millisecond
	// restFactor keeps stepping to about a tenth of a core, however busy the catalog is.
	restFactor = 9
	maxRest    = 5 * time.Second
	// heartbeat is the longest time between steps, for the sake of what depends on time.
	heartbeat = 10 * time.Second
	// retryPause comes before a step that only tries to confirm what the last one could not.
	retryPause = 2 * time.Second
)

// Follow keeps every source current, and steps whenever something has moved, until stop closes or ctx ends.
// It gives each step to stepped. Only the end of ctx cuts a step short.
func (e *Engine) Follow(ctx context.Context, stop <-chan struct{}, stepped func(*Step)) {
	if e.storage.store != nil {
		e.storage.store.WaitForLocks(lockPatience)
	}
	e.recorder.Following = true
	defer wait.Background(ctx, e.config.Catalog.Follow)()
	for _, source := range e.config.Sources {
		if source.follow != nil && e.feeds[source.kind] != nil {
			defer wait.Background(ctx, source.follow)()
		}
	}
	var rest time.Duration
	for e.awaitStep(ctx, stop, rest) {
		began := time.Now()
		step := e.Step(ctx)
		if step == nil {
			return
		}
		stepped(step)
		rest = min(restFactor*time.Since(began), maxRest)
	}
}

// awaitStep waits until a step is due, and is false if there is to be none.
// A change in the catalog, or the end of a wait, makes one due no sooner than after the rest.
func (e *Engine) awaitStep(ctx context.Context, stop <-chan struct{}, rest time.Duration) bool {
	rested := time.Now().Add(rest)
	due := time.Now().Add(max(e.longestPause(), rest))
	timer := time.NewTimer(time.Until(due))
	defer timer.Stop()
	bringForward := func(to time.Duration) {
		if to < time.Until(due) {
			due = time.Now().Add(to)
			timer.Reset(to)
		}
	}
	polls := time.NewTicker(time.Second)
	defer polls.Stop()
	silencePolls := time.NewTicker(silencePeriod)
	defer silencePolls.Stop()
	for {
		for _, f := range e.feeds {
			f.poll()
		}
		select {
		case <-ctx.Done():
			return false
		case <-stop:
			return false
		case <-polls.C:
		case <-silencePolls.C:
			if e.readSilences(ctx) {
				return true
			}
		case <-e.sourceMoved:
			bringForward(settleTime)
		case <-e.config.Catalog.Changed():
			bringForward(max(settleTime, time.Until(rested)))
		case <-timer.C:
			return true
		}
	}
}

func (e *Engine) longestPause() time.Duration {
	pause := heartbeat
	if e.unconfirmed {
		e.unconfirmed = false
		pause = retryPause
	}
	for _, end := range append(e.dispatcher.HoldEnds(), e.nextWaitEnd) {
		if !end.IsZero() {
			pause = min(pause, max(settleTime, end.Sub(e.clock.now())))
		}
	}
	return pause
}
