package scan

import (
	"context"
	"math"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/wait"
)

const (
	// maxRecent services that changed last are likely places, and the first mostRecent of them the most likely.
	maxRecent  = 8
	mostRecent = 2
	// A list of failing checks above maxHintBytes is too dear to be read for each write.
	maxHintBytes = 1 << 20
	// replicationTime is how long a healthy follower may take to apply what the leader has.
	replicationTime = 100 * time.Millisecond
)

// hint is a service that is likely to have changed.
type hint struct {
	key      catalog.ServiceKey
	delisted bool
}

// searchLikelyPlaces looks for each reported write where it most likely is, and else has the sweep hurry.
func (f *follower) searchLikelyPlaces(ctx context.Context) error {
	for {
		select {
		case <-f.wakeLikely:
		case <-ctx.Done():
			return ctx.Err()
		}
		f.mu.Lock()
		latest := f.site.search.latest
		f.mu.Unlock()
		if err := f.readHints(ctx); err != nil {
			return err
		}
		if err := f.lookFor(ctx, latest); err != nil {
			return err
		}
		f.mu.Lock()
		if f.hasBusyLargeService() {
			f.site.search.leaveToSweep(latest) // They most likely went to the busy service.
		} else {
			f.site.search.hurryFor(latest, f.sweepSize())
		}
		f.mu.Unlock()
		wait.Signal(f.wakeSweep)
	}
}

// lookFor tries one place after another, until the writes up to an index are found.
func (f *follower) lookFor(ctx context.Context, latest uint64) error {
	steps := []func(context.Context) error{
		func(ctx context.Context) error { return f.visitRecent(ctx, 0, mostRecent) },
		f.visitNewlyCritical,
		func(ctx context.Context) error { return f.visitRecent(ctx, mostRecent, maxRecent) },
	}
	if f.servers != 1 {
		// The server that reported the write may have been ahead of those that were asked.
		pause := func(ctx context.Context) error { return wait.Sleep(ctx, replicationTime) }
		steps = append(steps, pause, steps[0], steps[1])
	}
	for _, step := range steps {
		f.mu.Lock()
		// In a stream of writes that nothing hints at, the budget is better spent on the sweep.
		worthwhile := f.site.search.untried(latest) && !f.site.search.hurrying()
		f.mu.Unlock()
		if !worthwhile {
			return nil
		}
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// visitRecent visits some of the services that changed last.
func (f *follower) visitRecent(ctx context.Context, from, to int) error {
	f.mu.Lock()
	keys := slices.Clone(f.recent[min(from, len(f.recent)):min(to, len(f.recent))])
	keys = slices.DeleteFunc(keys, func(key catalog.ServiceKey) bool { return f.site.service(key).changeRate.at(time.Now()) < minHotRate })
	f.mu.Unlock()
	return each(ctx, f.site.readers(), keys, func(ctx context.Context, key catalog.ServiceKey) error {
		result, err := f.visitLikely(ctx, key, visit{})
		f.cpu.sweeps.charge(result.cost) // The sweep rests for it.
		return err
	})
}

func (f *follower) visitNewlyCritical(ctx context.Context) error {
	f.mu.Lock()
	dear := f.site.failing.bytes > maxHintBytes
	f.mu.Unlock()
	if dear {
		return nil
	}
	if _, err := f.readFailingNow(ctx, 0); err != nil {
		return err
	}
	return f.readHints(ctx)
}

// readHints reads delisted services last: their instances may have moved to a name that is new.
func (f *follower) readHints(ctx context.Context) error {
	hints := f.hints.take(math.MaxInt)
	for _, delisted := range []bool{false, true} {
		part := slices.DeleteFunc(slices.Clone(hints), func(h hint) bool { return h.delisted != delisted })
		err := each(ctx, f.site.readers(), part, func(ctx context.Context, h hint) error {
			result, err := f.visitLikely(ctx, h.key, visit{direct: true})
			if err != nil {
				return err
			}
			return f.cpu.sweeps.spend(ctx, result.cost)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// readDueNodes reads the instances of nodes that have come or changed.
func (f *follower) readDueNodes(ctx context.Context) error {
	for {
		names, err := f.site.nodesDue.await(ctx, minReaders)
		if err != nil {
			return err
		}
		err = each(ctx, minReaders, names, func(ctx context.Context, name string) error {
			result, err := f.visitNode(ctx, name, visit{direct: true})
			if err != nil {
				return err
			}
			return f.cpu.sweeps.spend(ctx, result.cost)
		})
		if err != nil {
			return err
		}
	}
}
