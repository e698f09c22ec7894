package scan

import (
	"context"
	"sync"

	"consul-auditor/internal/wait"
)

// queue holds work in the order in which it came, each item once.
type queue[T comparable] struct {
	// pushed fires when there may be work.
	pushed chan struct{}
	mu     sync.Mutex
	items  []T
	held   map[T]bool
}

func newQueue[T comparable]() *queue[T] {
	return &queue[T]{pushed: make(chan struct{}, 1), held: map[T]bool{}}
}

func (q *queue[T]) push(item T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.held[item] {
		q.held[item] = true
		q.items = append(q.items, item)
	}
	wait.Signal(q.pushed)
}

// take removes the oldest items, up to a number.
func (q *queue[T]) take(most int) []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	count := min(most, len(q.items))
	taken := q.items[:count:count]
	q.items = q.items[count:]
	for _, item := range taken {
		delete(q.held, item)
	}
	return taken
}

// await is take that waits until there is an item.
func (q *queue[T]) await(ctx context.Context, most int) ([]T, error) {
	for {
		if taken := q.take(most); len(taken) > 0 {
			return taken, nil
		}
		select {
		case <-q.pushed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
