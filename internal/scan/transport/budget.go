package transport

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/wait"
)

const (
	// BurstSeconds is how many seconds of the rate the burst holds at least, as in Consul's own limits.
	BurstSeconds = 10
	// refusalPause is how long every reader waits after Consul has refused one.
	refusalPause = time.Second
	// assumedRate stands in for the cap while a client that has none is slowed down.
	assumedRate = 100
	slowestRate = 1
	slowedBurst = 1
	// recoveryTime is how long the rate takes to climb from nothing to the cap.
	recoveryTime = 100 * time.Second
	// burstReturns after this long without a refusal.
	burstReturns = 5 * time.Minute
)

// budget caps the rate of all requests of a process, and lowers it when Consul's rate limit is met.
type budget struct {
	// maxRate is in requests a second; 0 is no cap.
	maxRate int
	// turn lets one request at a time wait for its token, so that a lower rate holds for those already in line.
	turn chan struct{}

	mu      sync.Mutex
	limiter *rate.Limiter
	// fullReads holds the number of requests that a full read of each site takes.
	fullReads map[catalog.Scope]int
	// refusedAt is zero unless the rate is lowered, to loweredRate at first.
	refusedAt   time.Time
	loweredRate float64
	answeredAt  time.Time
}

func newBudget(maxRate int) *budget {
	b := &budget{maxRate: maxRate, turn: make(chan struct{}, 1), fullReads: map[catalog.Scope]int{}}
	b.limiter = rate.NewLimiter(b.normalRate(), b.normalBurst())
	return b
}

func (b *budget) normalRate() rate.Limit {
	if b.maxRate == 0 {
		return rate.Inf
	}
	return rate.Limit(b.maxRate)
}

// normalBurst has room for a full read, and for a second one that confirms it.
func (b *budget) normalBurst() int {
	requests := 0
	for _, count := range b.fullReads {
		requests += count
	}
	return BurstSeconds*b.maxRate + 2*requests
}

// ceiling is the rate from which a slow-down starts, and to which it recovers.
func (b *budget) ceiling() float64 {
	if b.maxRate == 0 {
		return assumedRate
	}
	return float64(b.maxRate)
}

// Fit widens the burst for a site whose full read takes so many requests. What was spent stays spent.
func (b *budget) Fit(site catalog.Scope, requests int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fullReads[site] = max(b.fullReads[site], requests)
	if b.maxRate == 0 || !b.refusedAt.IsZero() {
		return
	}
	spent := b.limiter.Burst() - int(b.limiter.Tokens())
	b.reset(b.normalRate(), b.normalBurst(), spent)
}

// reset needs b.mu.
func (b *budget) reset(limit rate.Limit, burst, spent int) {
	b.limiter = rate.NewLimiter(limit, burst)
	b.limiter.ReserveN(time.Now(), min(spent, burst))
}

// Take waits until one more request may be sent.
func (b *budget) Take(ctx context.Context) error {
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for pause := b.pauseLeft(); pause > 0; pause = b.pauseLeft() {
		if err := wait.Sleep(ctx, pause); err != nil {
			return err
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return wait.Sleep(ctx, b.reserve())
}

func (b *budget) pauseLeft() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return time.Until(b.refusedAt.Add(refusalPause))
}

// reserve takes a token, and says how long it is until it is due.
func (b *budget) reserve() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.refusedAt.IsZero():
	case time.Since(b.refusedAt) < burstReturns:
		b.limiter.SetLimit(rate.Limit(b.recoveredRate()))
	default:
		b.refusedAt = time.Time{}
		b.reset(b.normalRate(), b.normalBurst(), b.normalBurst()-slowedBurst)
	}
	return b.limiter.Reserve().Delay()
}

// recoveredRate is the rate of the moment. It needs b.mu.
func (b *budget) recoveredRate() float64 {
	if b.refusedAt.IsZero() {
		return b.ceiling()
	}
	regained := b.ceiling() * max(0, time.Since(b.refusedAt)-refusalPause).Seconds() / recoveryTime.Seconds()
	return min(b.ceiling(), b.loweredRate+regained)
}

// refused halves the rate and gives up the burst. Requests that were refused together count once.
func (b *budget) refused() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.refusedAt) < refusalPause {
		return
	}
	b.loweredRate = max(b.recoveredRate()/2, slowestRate)
	b.refusedAt = time.Now()
	b.reset(rate.Limit(b.loweredRate), slowedBurst, slowedBurst)
}

// answered notes that a request got through.
func (b *budget) answered() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.answeredAt = time.Now()
}

func (b *budget) sinceAnswer() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return time.Since(b.answeredAt)
}

// HasSpare reports whether half of the burst is left, so that work that can wait takes nothing from work that cannot.
func (b *budget) HasSpare() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.limiter.Limit() == rate.Inf || b.limiter.Tokens() >= float64(b.limiter.Burst())/2
}
