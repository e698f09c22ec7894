package notify

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/wait"
)

const (
	// deliveryTime is the most that one delivery takes, and maxAttempts how often it tries each batch.
	deliveryTime = 25 * time.Second
	maxAttempts  = 3
	// MaxRetryAfter keeps a relay's mistake from silencing the auditor.
	MaxRetryAfter = time.Hour
	// After a failed delivery, Run pauses for a time that doubles between these.
	firstPause, longestPause = 5 * time.Second, 10 * time.Minute
	// recordingTime lets a message that is on its way arrive and be recorded, when Run is told to end.
	recordingTime = 3 * time.Second
)

// Deliver sends each receiver what it is owed. What fails stays owed. It takes at most 25 s.
func (d *Dispatcher) Deliver(ctx context.Context) error {
	return d.eachRoute(func(r *route) error {
		err := d.deliver(ctx, r)
		d.mu.Lock()
		defer d.mu.Unlock()
		return errors.Join(err, r.loadErr, r.saveErr)
	})
}

// Run delivers after each step until ctx ends, and tells failed of each delivery that does not succeed.
func (d *Dispatcher) Run(ctx context.Context, failed func(error)) {
	sending, cancel := wait.WithGracePeriod(ctx, recordingTime)
	defer cancel()
	_ = d.eachRoute(func(r *route) error {
		pauses := &backoff.ExponentialBackOff{InitialInterval: firstPause, MaxInterval: longestPause, Multiplier: 2}
		for ctx.Err() == nil {
			if err := d.deliver(sending, r); err != nil {
				failed(err)
				_ = wait.Sleep(ctx, pauses.NextBackOff())
				continue
			}
			pauses.Reset()
			select {
			case <-r.wake:
			case <-ctx.Done():
			}
		}
		return nil
	})
}

func (d *Dispatcher) deliver(ctx context.Context, r *route) (err error) {
	ctx, cancel := context.WithTimeout(ctx, deliveryTime)
	defer cancel()
	var followUps []func(context.Context)
	batches, notBefore := d.owed(r)
	for _, batch := range batches {
		var receipt Receipt
		if err = d.awaitRetryAfter(ctx, r, notBefore); err != nil {
			break
		}
		receipt, err = send(ctx, r.Integration, batch)
		d.record(ctx, r, batch, receipt, err)
		if err != nil {
			break
		}
		if receipt.FollowUp != nil {
			followUps = append(followUps, receipt.FollowUp)
		}
	}
	for _, followUp := range followUps {
		followUp(ctx)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	r.sendErr = err
	return err
}

func (d *Dispatcher) owed(r *route) (batches []*Batch, notBefore time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r.log == nil {
		return nil, time.Time{}
	}
	batches = r.log.owed(d.now(), d.policy.Reminder, r.Threads)
	for _, batch := range batches {
		batch.Report = d.report
	}
	return batches, r.log.NotBefore
}

func (d *Dispatcher) awaitRetryAfter(ctx context.Context, r *route, notBefore time.Time) error {
	left := notBefore.Sub(d.now())
	switch {
	case left <= 0 || left > MaxRetryAfter:
		return nil
	case left >= deliveryTime:
		return fmt.Errorf("%s: asked to wait another %s", r.Name, left.Round(time.Second))
	}
	return wait.Sleep(ctx, left)
}

func (d *Dispatcher) record(ctx context.Context, r *route, batch *Batch, receipt Receipt, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	r.log.NotBefore = time.Time{}
	if retry, ok := errors.AsType[*RetryError](err); ok && retry.After > 0 {
		r.log.NotBefore = d.now().Add(retry.After)
	}
	if err == nil {
		r.log.recordSent(batch, receipt.Thread, d.now())
	}
	d.save(ctx, r)
}

// send tries one batch a few times, within the context's deadline, which it must have.
func send(ctx context.Context, to Integration, batch *Batch) (Receipt, error) {
	deadline, _ := ctx.Deadline()
	var last error
	receipt, err := backoff.Retry(ctx, func() (Receipt, error) {
		receipt, err := to.Notify(ctx, batch)
		last = err
		retry, mayPass := errors.AsType[*RetryError](err)
		switch {
		case !mayPass:
			return receipt, backoff.Permanent(err)
		case retry.After > 0:
			return receipt, &backoff.RetryAfterError{Duration: retry.After}
		}
		return receipt, err
	}, backoff.WithMaxTries(maxAttempts), backoff.WithMaxElapsedTime(time.Until(deadline)))
	if err != nil {
		return Receipt{}, fmt.Errorf("%s: %w", to.Name, last)
	}
	return receipt, nil
}

// SendAlarm sends one alarm at once, and records nothing. It is for a run that cannot keep a log.
func (d *Dispatcher) SendAlarm(ctx context.Context, alarm finding.Finding, report *finding.Result) error {
	batch := &Batch{Report: report}
	batch.Findings[Opened] = []finding.Finding{alarm}
	return d.sendToAll(ctx, batch)
}

// Test sends a sample to each receiver.
func (d *Dispatcher) Test(ctx context.Context) error { return d.sendToAll(ctx, &Batch{}) }

func (d *Dispatcher) sendToAll(ctx context.Context, batch *Batch) error {
	ctx, cancel := context.WithTimeout(ctx, deliveryTime)
	defer cancel()
	return d.eachRoute(func(r *route) error {
		_, err := send(ctx, r.Integration, batch)
		return err
	})
}
