package scan

import (
	"context"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
	"consul-auditor/internal/wait"
)

// largeCost is that of reading some 900 instances. A service that costs more rests between two reads.
const largeCost = 10 * time.Millisecond

// probesPerRead is how often the sweep and the blocking query ask for a service's index between two reads.
const probesPerRead = 3

// busyListFactor multiplies what a busy large service is charged in a list of names.
const busyListFactor = 5

// largeState paces the reads of one service by name.
type largeState struct {
	// turn is held by the one who waits for the rest to end, and then reads.
	turn chan struct{}
	// The rest is guarded by View.mu.
	restsUntil time.Time
	// readFrom is when the last read began.
	readFrom time.Time
}

// isResting reports a large service that is not to be read yet, or that somebody is waiting to read. It needs f.mu.
func (f *follower) isResting(key catalog.ServiceKey) bool {
	large := f.site.service(key).large
	return large != nil && (time.Now().Before(large.restsUntil) || len(large.turn) > 0)
}

// hasBusyLargeService reports that one has changed lately, and rests. It needs f.mu.
func (f *follower) hasBusyLargeService() bool { return slices.ContainsFunc(f.recent, f.isResting) }

// chargeInList is what a service adds to the charge for a list of names. It needs f.mu.
// A busy large service counts several times, since most lists then tell only of a write that has to wait anyway.
func (f *follower) chargeInList(key catalog.ServiceKey) time.Duration {
	cost := costInList(f.state.Services[key])
	if slices.Contains(f.recent, key) && f.isResting(key) {
		return busyListFactor * cost
	}
	return cost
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
	f.mu.Lock()
	defer f.mu.Unlock()
	probes := probesPerRead * filterCost * time.Duration(len(f.state.Services[l.key]))
	rest := f.cpu.large.charge(result.cost + probes)
	result.cost = 0
	if state.large == nil {
		state.large = &largeState{turn: make(chan struct{}, 1)}
	}
	state.large.readFrom = began
	state.large.restsUntil = time.Now().Add(rest)
	return result, nil
}

// visitLikely is a visit that does not wait. It passes over a service that rests, of which even the index is dear to ask for.
// The sweep still reads that.
func (f *follower) visitLikely(ctx context.Context, key catalog.ServiceKey, how visit) (visited, error) {
	f.mu.Lock()
	isResting := f.isResting(key)
	f.mu.Unlock()
	if isResting {
		return visited{}, nil
	}
	return f.visitService(ctx, key, how)
}
