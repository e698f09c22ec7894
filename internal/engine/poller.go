package engine

import (
	"context"
	"fmt"
	"sync"
	"time"

	"consul-auditor/internal/evidence"
	"consul-auditor/internal/wait"
)

const (
	specPeriod  = 5 * time.Second
	retryPeriod = 10 * time.Second
	// hungAfter is how long a read may be under way before its source counts as failed.
	hungAfter = 30 * time.Second
)

// poller reads a source in the background, so that one that hangs delays no other.
// Its times are those of the monotonic clock.
type poller[T any] struct {
	ctx    context.Context
	source *evidence.Source[*T]
	read   func(context.Context) (*T, error)
	period time.Duration
	moved  chan<- struct{}

	mu     sync.Mutex
	latest answer[T]
	// lastGood is the value of the last read that succeeded, or nil.
	lastGood *T
	// done is nil unless a read is under way, which began at began.
	done  chan struct{}
	began time.Time
}

// answer is the result of one read.
type answer[T any] struct {
	value *T
	err   error
	began time.Time
}

func newPoller[T any](e *Engine, source *evidence.Source[*T], read func(context.Context) (*T, error), period time.Duration) *poller[T] {
	return &poller[T]{
		ctx: e.polling, source: source, read: read, period: period, moved: e.sourceMoved, latest: answer[T]{err: evidence.ErrUnanswered},
	}
}

func (p *poller[T]) put(set *evidence.Set, _ time.Time) { p.putAnswer(set, p.answer()) }

func (p *poller[T]) putAnswer(set *evidence.Set, a answer[T]) {
	if a.err != nil {
		p.mu.Lock()
		a.value = p.lastGood
		p.mu.Unlock()
	}
	p.source.Put(set, a.value, a.began, a.err)
}

// start begins a read, unless one is under way. It gives that read's start, and a channel that closes at its end.
func (p *poller[T]) start() (began time.Time, done <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.done == nil {
		p.done = make(chan struct{})
		p.began = time.Now()
		go p.run()
	}
	return p.began, p.done
}

func (p *poller[T]) run() {
	value, err := p.read(p.ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	if value != p.latest.value || err != nil || p.latest.err != nil {
		wait.Signal(p.moved)
	}
	p.latest = answer[T]{value: value, err: err, began: p.began}
	if err == nil {
		p.lastGood = value
	}
	close(p.done)
	p.done = nil
}

// answer gives the latest answer or, if the source has hung since, an error.
func (p *poller[T]) answer() answer[T] {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.done != nil && time.Since(p.began) > hungAfter {
		return answer[T]{err: fmt.Errorf("it has not answered for more than %s", hungAfter), began: p.began}
	}
	return p.latest
}

// catchesUpTo is true of a source that has failed: nothing is believed of it anyway.
func (p *poller[T]) catchesUpTo(t time.Time) bool {
	if latest := p.answer(); latest.err != nil || !latest.began.Before(t) {
		return true
	}
	p.start()
	return false
}

// poll begins a read if one is due.
func (p *poller[T]) poll() {
	latest := p.answer()
	period := p.period
	if latest.err != nil {
		period = min(period, retryPeriod)
	}
	if time.Since(latest.began) >= period {
		p.start()
	}
}

// refresh waits for a read that begins now. It leaves one that has taken longer than patience to go on by itself.
func (p *poller[T]) refresh(ctx context.Context, patience time.Duration) {
	p.mu.Lock()
	underWay := p.done != nil
	p.mu.Unlock()
	if underWay {
		// A source that has only just failed is not made to fail twice.
		if answered := p.await(ctx, patience); !answered || p.answer().err != nil {
			return
		}
	}
	p.await(ctx, patience)
}

// refreshAll is refresh for several feeds at once.
func refreshAll[F feed](ctx context.Context, patience time.Duration, feeds []F) {
	var work sync.WaitGroup
	for _, f := range feeds {
		work.Go(func() { f.refresh(ctx, patience) })
	}
	work.Wait()
}

func (p *poller[T]) await(ctx context.Context, patience time.Duration) (answered bool) {
	began, done := p.start()
	select {
	case <-done:
		return true
	case <-time.After(patience - time.Since(began)):
	case <-ctx.Done():
	}
	return false
}
