package scan

import (
	"context"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
	"consul-auditor/internal/wait"
)

// largeCost is that of reading some 900 instances. A service that costs more rests between two reads.
const largeCost = 10 * time.Millisecond

// largeState paces the reads of one service by name.
type largeState struct {
	// turn is held by the one who waits for the rest to end, and then reads.
	turn chan struct{}
	// The rest is guarded by View.mu.
	restsUntil time.Time
	// readFrom is when the last read began.
	readFrom time.Time
}

// isResting reports a large service that is not to be read yet.
func (f *follower) isResting(key catalog.ServiceKey) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	large := f.site.service(key).large
	return large != nil && time.Now().Before(large.restsUntil)
}

// rereadInTurn is reread within the share of Consul's CPU that large services have. Their health is followed meanwhile.
func (f *follower) rereadInTurn(ctx context.Context, l lookup) (outcome, error) {
	asked := time.Now()
	f.mu.Lock()
	state := f.site.service(l.key)
	large := state.large
	f.mu.Unlock()
	if large != nil {
		select {
		case large.turn <- struct{}{}:
			defer func() { <-large.turn }()
		case <-ctx.Done():
			return outcome{}, ctx.Err()
		}
		f.mu.Lock()
		// A read that began while this one waited will do, unless the leader is wanted.
		isShared := large.readFrom.After(asked) && l.mode == transport.StaleRead && state.index >= l.atLeast
		index, rest := state.index, time.Until(large.restsUntil)
		f.mu.Unlock()
		if isShared {
			return outcome{index: index}, nil
		}
		if err := wait.Sleep(ctx, rest); err != nil {
			return outcome{}, err
		}
	}
	began := time.Now()
	result, err := f.reread(ctx, f.site, l)
	if err != nil || result.cost < largeCost {
		return result, err
	}
	rest := f.cpu.large.charge(result.cost)
	result.cost = 0
	f.mu.Lock()
	defer f.mu.Unlock()
	if state.large == nil {
		state.large = &largeState{turn: make(chan struct{}, 1)}
	}
	state.large.readFrom = began
	state.large.restsUntil = time.Now().Add(rest)
	return result, nil
}

// visitLikely is a visit that does not wait. Of a service that rests, it learns only whether the write went there.
// The sweep still reads that.
func (f *follower) visitLikely(ctx context.Context, key catalog.ServiceKey, how visit) (visited, error) {
	if !f.isResting(key) {
		return f.visitService(ctx, key, how)
	}
	index, err := f.site.readIndex(ctx, f.site.serviceProbe(key, how.mode))
	if err == nil {
		f.mu.Lock()
		f.site.search.place(index)
		f.mu.Unlock()
	}
	return visited{}, visitFailure(err, "service", key.Name)
}
