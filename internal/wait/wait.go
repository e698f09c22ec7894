// Package wait holds the ways of waiting that several packages share.
package wait

import (
	"context"
	"time"
)

// Sleep waits for the duration, or until ctx ends. It gives the context's error.
func Sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return ctx.Err()
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Signal wakes whoever waits on a channel with room for one value. It never blocks.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// WithGracePeriod gives a context that ends some time after ctx does.
func WithGracePeriod(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		select {
		case <-ctx.Done():
			_ = Sleep(longer, grace)
			cancel()
		case <-longer.Done():
		}
	}()
	return longer, cancel
}

// Background runs work in a goroutine. The function that it returns ends the work's context, and waits for it.
func Background(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(ctx)
	}()
	return func() {
		cancel()
		<-done
	}
}
