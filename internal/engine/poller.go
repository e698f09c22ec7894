package engine

import (
	"context"
	"fmt"
	"sync"
	"time"

	"consul-auditor/internal/evidence"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/wait"
)

const (
	specPeriod  = 5 * time.Second
	nomadPeriod = time.Minute
	retryPeriod = 10 * time.Second
	// hungAfter is how long a read may be under way before its source counts as failed.
	hungAfter = 30 * time.Second
)

// poller reads a source of expectations in the background, so that one that hangs delays no other.
// Its times are those of the monotonic clock.
type poller struct {
	ctx    context.Context
	read   func(context.Context) (*spec.Set, error)
	period time.Duration
	moved  chan<- struct{}

	mu     sync.Mutex
	latest answer
	// done is nil unless a read is under way, which began at began.
	done  chan struct{}
	began time.Time
}

// answer is the result of one read.
type answer struct {
	set   *spec.Set
	err   error
	began time.Time
}

func (e *Engine) newPoller(read func(context.Context) (*spec.Set, error), period time.Duration) *poller {
	return &poller{ctx: e.polling, read: read, period: period, moved: e.sourceMoved, latest: answer{err: evidence.ErrPending}}
}

// start begins a read, unless one is under way. It gives that read's start, and a channel that closes at its end.
func (p *poller) start() (began time.Time, done <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.done == nil {
		p.done = make(chan struct{})
		p.began = time.Now()
		go p.run()
	}
	return p.began, p.done
}

func (p *poller) run() {
	set, err := p.read(p.ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	if set != p.latest.set || err != nil || p.latest.err != nil {
		wait.Signal(p.moved)
	}
	p.latest = answer{set: set, err: err, began: p.began}
	close(p.done)
	p.done = nil
}

// answer gives the latest answer or, if the source has hung since, an error.
func (p *poller) answer() answer {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.done != nil && time.Since(p.began) > hungAfter {
		return answer{err: fmt.Errorf("it has not answered for more than %s", hungAfter), began: p.began}
	}
	return p.latest
}

// isOlderThan reports whether there is a value, and its read began before a time.
func (p *poller) isOlderThan(t time.Time) bool {
	if p == nil {
		return false
	}
	latest := p.answer()
	return latest.err == nil && latest.began.Before(t)
}

// poll begins a read if one is due.
func (p *poller) poll() {
	if p == nil {
		return
	}
	latest := p.answer()
	if age := time.Since(latest.began); age >= p.period || latest.err != nil && age >= retryPeriod {
		p.start()
	}
}

// refresh waits for a read that begins now. It leaves one that has taken longer than patience to go on by itself.
func (p *poller) refresh(ctx context.Context, patience time.Duration) {
	if p == nil {
		return
	}
	p.mu.Lock()
	underWay := p.done != nil
	p.mu.Unlock()
	// A source that has only just failed is not made to fail twice.
	if underWay && (!p.await(ctx, patience) || p.answer().err != nil) {
		return
	}
	p.await(ctx, patience)
}

func (p *poller) await(ctx context.Context, patience time.Duration) (answered bool) {
	began, done := p.start()
	select {
	case <-done:
		return true
	case <-time.After(patience - time.Since(began)):
	case <-ctx.Done():
	}
	return false
}
