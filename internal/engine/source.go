package engine

import (
	"context"
	"time"

	"consul-auditor/internal/evidence"
	"consul-auditor/internal/workload"
)

// Source is a row of the table of sources: a kind of evidence, and how it is read.
// The catalog, its history and the spec files need no row.
type Source struct {
	kind evidence.Kind
	// isScheduler marks a source that holds expectations. Any other is read only if a rule needs it.
	isScheduler bool
	// followsCatalog marks a source whose questions come from the catalog, and that is therefore read after it.
	followsCatalog bool
	// follow runs for as long as the catalog is followed. It may be nil.
	follow func(context.Context)
	open   func(*Engine) feed
}

// feed is a source that is in use.
type feed interface {
	// put adds what it said last to a set.
	put(set *evidence.Set, now time.Time)
	// poll begins a read if one is due, and refresh waits for one that begins now.
	poll()
	refresh(ctx context.Context, patience time.Duration)
	// catchesUpTo reports whether its value was read after a time. If not, it begins a read.
	catchesUpTo(time.Time) bool
}

// Polled is a source that is read once in each period. A read that gives the same pointer is no news.
func Polled[T any](source *evidence.Source[*T], period time.Duration, read func(context.Context) (*T, error)) Source {
	return Source{kind: source, open: func(e *Engine) feed { return newPoller(e, source, read, period) }}
}

// AfterCatalog makes the source wait for each full read of the catalog.
func (s Source) AfterCatalog() Source {
	s.followsCatalog = true
	return s
}

// Scheduler is Polled for live Nomad or Kubernetes. The function follow may be nil.
func Scheduler(
	source *evidence.Source[*workload.View], period time.Duration,
	read func(context.Context) (*workload.View, error), follow func(context.Context),
) Source {
	s := Polled(source, period, read)
	s.isScheduler = true
	s.follow = follow
	return s
}

// Sampled is a source that keeps itself current while the catalog is followed. Until then it has its type's zero value.
func Sampled[T any](source *evidence.Source[T], run func(context.Context), latest func() T) Source {
	return Source{kind: source, follow: run, open: func(e *Engine) feed { return &sampler[T]{e, source, latest} }}
}

type sampler[T any] struct {
	engine *Engine
	source *evidence.Source[T]
	latest func() T
}

func (s *sampler[T]) put(set *evidence.Set, now time.Time) {
	var value T
	if s.engine.recorder.Following {
		value = s.latest()
	}
	s.source.Put(set, value, now, nil)
}

func (*sampler[T]) poll()                                  {}
func (*sampler[T]) refresh(context.Context, time.Duration) {}
func (*sampler[T]) catchesUpTo(time.Time) bool             { return true }

// openFeeds starts to use the sources that are needed, and lets go of the others.
func (e *Engine) openFeeds() {
	e.schedulers = nil
	for _, source := range e.config.Sources {
		switch {
		case !source.isScheduler && !e.auditor.Needs(source.kind):
			delete(e.feeds, source.kind)
		case e.feeds[source.kind] == nil:
			e.feeds[source.kind] = source.open(e)
		}
		if scheduler, isScheduler := e.feeds[source.kind].(*poller[workload.View]); isScheduler {
			e.schedulers = append(e.schedulers, scheduler)
		}
	}
}

// observations gives the feeds that hold no expectations: they say what is, and not what should be.
func (e *Engine) observations() map[evidence.Kind]feed {
	feeds := map[evidence.Kind]feed{}
	for _, source := range e.config.Sources {
		if f := e.feeds[source.kind]; f != nil && !source.isScheduler {
			feeds[source.kind] = f
		}
	}
	return feeds
}
