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
	specPeriod   = 5 * time.Second
	nomadPeriod  = time.Minute
	memberPeriod = 15 * time.Second
	// kubernetesPeriod is short, as watches have done the reading in between.
	kubernetesPeriod = 5 * time.Second
	// Agents are read in each agentPeriod, or less often if each would otherwise have less than timePerAgent.
	agentPeriod  = 5 * time.Second
	timePerAgent = 500 * time.Millisecond
	retryPeriod  = 10 * time.Second
	// hungAfter is how long a read may be under way before its source counts as failed.
	hungAfter = 30 * time.Second
)

// poller reads a source in the background, so that one that hangs delays no other. A read that gives the same pointer is no news.
// Its times are those of the monotonic clock.
type poller[T any] struct {
	ctx    context.Context
	read   func(context.Context) (*T, error)
	period time.Duration
	moved  chan<- struct{}

	mu     sync.Mutex
	latest answer[T]
	// done is nil unless a read is under way, which began at began.
	done  chan struct{}
	began time.Time
}

// source is a poller of any kind of value. All but start may be called on a nil one.
type source interface {
	start() (began time.Time, done <-chan struct{})
	poll()
	refresh(ctx context.Context, patience time.Duration)
	isOlderThan(time.Time) bool
}

func (e *Engine) sources() map[evidence.Kind]source {
	return map[evidence.Kind]source{
		evidence.Specs: e.specs, evidence.Nomad: e.nomad, evidence.Kubernetes: e.kubernetes,
		evidence.Members: e.members, evidence.AgentStates: e.agentStates,
	}
}

// answer is the result of one read.
type answer[T any] struct {
	value *T
	err   error
	began time.Time
}

func newPoller[T any](e *Engine, read func(context.Context) (*T, error), period time.Duration) *poller[T] {
	return &poller[T]{ctx: e.polling, read: read, period: period, moved: e.sourceMoved, latest: answer[T]{err: evidence.ErrPending}}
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

// isOlderThan reports whether there is a value, and its read began before a time.
func (p *poller[T]) isOlderThan(t time.Time) bool {
	if p == nil {
		return false
	}
	latest := p.answer()
	return latest.err == nil && latest.began.Before(t)
}

// poll begins a read if one is due.
func (p *poller[T]) poll() {
	if p == nil {
		return
	}
	latest := p.answer()
	if age := time.Since(latest.began); age >= p.period || latest.err != nil && age >= retryPeriod {
		p.start()
	}
}

// refresh waits for a read that begins now. It leaves one that has taken longer than patience to go on by itself.
func (p *poller[T]) refresh(ctx context.Context, patience time.Duration) {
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

// refreshAll is refresh for several pollers at once.
func refreshAll[T any](ctx context.Context, patience time.Duration, pollers ...*poller[T]) {
	var work sync.WaitGroup
	for _, p := range pollers {
		work.Go(func() { p.refresh(ctx, patience) })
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
