package scan

import (
	"context"
	"math"
	"sync"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
)

const (
	rateHalfLife = time.Minute
	// minHotRate is the change rate of one change two minutes ago. Below it a service leaves the hot set.
	minHotRate = 0.25
	// A service takes another's place only if it is hotter by this much, so that places do not go round and round.
	evictionMargin = 1.5
)

// changeRate counts a service's changes, older ones for less.
type changeRate struct {
	value float64
	since time.Time
}

func (h changeRate) at(now time.Time) float64 {
	if h.value == 0 {
		return 0
	}
	return h.value * math.Exp2(-now.Sub(h.since).Seconds()/rateHalfLife.Seconds())
}

// hotSet holds the services that have a blocking query of their own. Churn repeats, so this counts it write by write.
type hotSet struct {
	// connections is held while a blocking query is open, so that one that is being ended still counts.
	connections chan struct{}
	mu          sync.Mutex
	members     map[catalog.ServiceKey]*hotMember
}

type hotMember struct {
	changeRate changeRate
	stop       context.CancelFunc
}

func newHotSet(size int) *hotSet {
	return &hotSet{connections: make(chan struct{}, size), members: map[catalog.ServiceKey]*hotMember{}}
}

// admit notes a service's change rate. If that wins it a place, it returns the context in which to follow it.
func (s *hotSet) admit(ctx context.Context, key catalog.ServiceKey, h changeRate) (context.Context, *hotMember) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if member := s.members[key]; member != nil {
		member.changeRate = h
		return nil, nil
	}
	if len(s.members) == cap(s.connections) {
		var coolest catalog.ServiceKey
		lowest := math.Inf(1)
		for other, member := range s.members {
			if value := member.changeRate.at(h.since); value < lowest {
				coolest = other
				lowest = value
			}
		}
		if h.value < lowest*evictionMargin {
			return nil, nil
		}
		s.members[coolest].stop()
		delete(s.members, coolest)
	}
	ctx, stop := context.WithCancel(ctx)
	s.members[key] = &hotMember{changeRate: h, stop: stop}
	return ctx, s.members[key]
}

func (s *hotSet) leave(key catalog.ServiceKey, member *hotMember) {
	member.stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members[key] == member {
		delete(s.members, key)
	}
}

// countChange counts a change to a service, which may bring it into the hot set.
func (f *follower) countChange(key catalog.ServiceKey) {
	f.mu.Lock()
	state := f.site.service(key)
	now := time.Now()
	state.changeRate = changeRate{state.changeRate.at(now) + 1, now}
	h := state.changeRate
	f.mu.Unlock()
	if ctx, member := f.hot.admit(f.lifetime, key, h); member != nil {
		f.group.Go(func() error {
			defer f.hot.leave(key, member)
			select {
			case f.hot.connections <- struct{}{}:
				defer func() { <-f.hot.connections }()
				f.followHot(ctx, key)
			case <-ctx.Done():
			}
			return nil
		})
	}
}

// followHot gives up at the first error: the sweep still covers the service, and judges the error.
func (f *follower) followHot(ctx context.Context, key catalog.ServiceKey) {
	for {
		f.mu.Lock()
		state := f.site.service(key)
		known := state.index
		cooled := state.changeRate.at(time.Now()) < minHotRate
		f.mu.Unlock()
		if cooled {
			return
		}
		r := f.site.serviceProbe(key, transport.StaleRead)
		r.After = known
		r.Wait = transport.BlockingWait
		a, err := f.client.Get(ctx, r, transport.IgnoreBody)
		if err != nil || restIfEmptyHanded(ctx, r, a) != nil {
			return
		}
		var result outcome
		if a.Index > known {
			if result, err = f.rereadInTurn(ctx, lookup{key: key, atLeast: a.Index}); err != nil {
				return
			}
			f.noteChanges(result)
		}
		// A blocking query is worked out twice: when it is sent, and when it is woken.
		if f.cpu.hot.spend(ctx, costOf(2, 0)+result.cost) != nil || pace(ctx, f.hotReads, 2) != nil {
			return
		}
	}
}
