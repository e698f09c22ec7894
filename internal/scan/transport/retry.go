package transport

import (
	"context"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	// A blocking query, and a list of checks, get longTimeout. Others are small, and a hang should show sooner.
	longTimeout  = 25 * time.Second
	shortTimeout = 10 * time.Second
	// agentTimeout is short, as an agent answers from its own memory and a scan waits for it.
	agentTimeout = 2 * time.Second
	maxTries     = 5
	maxRetryTime = 8 * time.Second
	// A request that meets a rate limit is given up when no other has got through for limitPatience,
	// or when it alone has been refused for maxRefusedTime.
	limitPatience  = 30 * time.Second
	maxRefusedTime = 2 * time.Minute
)

// retry calls try until it succeeds, or is not worth another call.
func (c *Client) retry(ctx context.Context, r Request, try func(context.Context) error) error {
	var last error
	// A blocking query may fail at the end of its wait, as when the leader changes.
	patience := backoff.WithMaxElapsedTime(r.Wait + maxRetryTime)
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		token := c.token.get()
		err := c.outlastLimit(ctx, r, try)
		r.Prepaid = false
		if err == nil {
			return struct{}{}, nil
		}
		if last == nil || ctx.Err() == nil {
			last = explain(err, token)
		}
		if IsTransient(err) {
			return struct{}{}, err
		}
		if StatusOf(err) == http.StatusForbidden && c.token.rotated(token) {
			return struct{}{}, err
		}
		return struct{}{}, backoff.Permanent(err)
	}, backoff.WithMaxTries(maxTries), patience, backoff.WithBackOff(NewBackOff(100*time.Millisecond)))
	if err != nil {
		return last
	}
	return nil
}

// NewBackOff doubles its pause, up to three seconds.
func NewBackOff(first time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, RandomizationFactor: 0.3, Multiplier: 2, MaxInterval: 3 * time.Second}
}

// outlastLimit slows every reader down at a 429 or a 503, and keeps trying: a limit must not make a read incomplete.
func (c *Client) outlastLimit(ctx context.Context, r Request, try func(context.Context) error) error {
	err := c.outlastSilence(ctx, r, try)
	r.Prepaid = false
	firstRefusal := time.Now()
	for overloaded(err) && !c.otherAgent {
		c.Budget.refused()
		patience := maxRetryTime
		if IsRateLimited(err) {
			patience = limitPatience
		}
		refusedFor := time.Since(firstRefusal)
		if min(refusedFor, c.Budget.sinceAnswer()) > patience || refusedFor > maxRefusedTime {
			return err
		}
		next := c.outlastSilence(ctx, r, try)
		if next != nil && ctx.Err() != nil {
			return err // The refusal says more than the end of the wait.
		}
		err = next
	}
	return err
}

// send gives one try its share of the budget, a connection and a deadline.
func (c *Client) send(ctx context.Context, r Request, try func(context.Context) error) error {
	if !r.Prepaid {
		if err := c.Budget.Take(ctx); err != nil {
			return err
		}
	}
	select {
	case c.connections <- struct{}{}:
		defer func() { <-c.connections }()
	case <-ctx.Done():
		return ctx.Err()
	}
	timeout := shortTimeout
	if r.After > 0 || r.Large {
		timeout = longTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := try(ctx)
	if err == nil && !c.otherAgent {
		c.Budget.answered()
	}
	return err
}
