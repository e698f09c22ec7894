package notify

import (
	"context"
	"errors"
	"fmt"
	"slices"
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
	_ = d.eachOutbox(func(o *outbox) error { return d.deliver(ctx, o) }) // Each keeps its error.
	_, err := d.Failure()
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, o := range d.outboxes {
		err = errors.Join(err, o.loadErr, o.saveErr)
	}
	return errors.Join(err, d.unroutedErr)
}

// Run delivers after each step until ctx ends, and tells failed of each delivery that does not succeed.
func (d *Dispatcher) Run(ctx context.Context, failed func(Kind, error)) {
	sending, cancel := wait.WithGracePeriod(ctx, recordingTime)
	defer cancel()
	_ = d.eachOutbox(func(o *outbox) error {
		pauses := &backoff.ExponentialBackOff{InitialInterval: firstPause, MaxInterval: longestPause, Multiplier: 2}
		for ctx.Err() == nil {
			if err := d.deliver(sending, o); err != nil {
				failed(o.Kind, err)
				_ = wait.Sleep(ctx, pauses.NextBackOff())
				continue
			}
			pauses.Reset()
			select {
			case <-o.wake:
			case <-ctx.Done():
			}
			d.awaitStragglers(ctx, o)
		}
		return nil
	})
}

// awaitStragglers keeps the findings of one incident, whose holds end a moment apart, to one message.
func (d *Dispatcher) awaitStragglers(ctx context.Context, o *outbox) {
	const groupWait = 4 * time.Second
	limit := d.now().Add(groupWait)
	ctx, cancel := context.WithTimeout(ctx, groupWait+time.Second)
	defer cancel()
	for ctx.Err() == nil && d.expectsMoreBy(o, limit) {
		select {
		case <-o.wake:
		case <-ctx.Done():
		}
	}
}

// expectsMoreBy reports whether an alert is due, and another will be by a time.
func (d *Dispatcher) expectsMoreBy(o *outbox, limit time.Time) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if o.log == nil || o.Mirrors {
		return false
	}
	for _, a := range o.log.Alerts {
		if a.Due {
			return slices.ContainsFunc(o.log.holdEnds(), limit.After)
		}
	}
	return false
}

func (d *Dispatcher) deliver(ctx context.Context, o *outbox) (err error) {
	ctx, cancel := context.WithTimeout(ctx, deliveryTime)
	defer cancel()
	var followUps []func(context.Context)
	news, renewals, notBefore := d.owed(o)
	var lastSent *Batch
	for _, batch := range slices.Concat(news, renewals) {
		var receipt Receipt
		if err = d.awaitRetryAfter(ctx, o, notBefore); err != nil {
			break
		}
		receipt, err = send(ctx, o.Integration, batch)
		d.record(ctx, o, batch, receipt, err)
		// Renewals that there is no time for are the first of the next delivery.
		if err != nil && ctx.Err() != nil && lastSent != nil && slices.Contains(renewals, batch) {
			d.resumeAfter(ctx, o, lastSent)
			err = nil
			break
		}
		if err != nil {
			break
		}
		lastSent = batch
		if receipt.FollowUp != nil {
			followUps = append(followUps, receipt.FollowUp)
		}
	}
	for _, followUp := range followUps {
		followUp(ctx)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	o.sendErr = err
	if err != nil {
		o.renewedAt = time.Time{} // A receiver that was down may have lost all that it held.
	}
	return err
}

func (d *Dispatcher) owed(o *outbox) (news, renewals []*Batch, notBefore time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case o.log == nil:
		return nil, nil, time.Time{}
	case o.Mirrors:
		news, renewals = o.owedAlerts(d.now())
	default:
		news = o.log.owedMessages(o.log.isReminderDue(d.now(), d.policy.Reminder), o.Threads)
	}
	for _, batch := range slices.Concat(news, renewals) {
		batch.Report = d.report
		batch.Unrecorded = d.store == nil
		batch.Errors, batch.Warnings = o.count(finding.Error), o.count(finding.Warning)
	}
	return news, renewals, o.log.NotBefore
}

func (o *outbox) owedAlerts(now time.Time) (news, renewals []*Batch) {
	renew := now.Sub(o.renewedAt).Abs() >= renewalPeriod
	news, renewals = o.log.owedAlerts(renew, now)
	if !renew {
		return news, renewals
	}
	o.renewedAt = now
	if o.Heartbeat {
		news = append(news, &Batch{Heartbeat: true})
	}
	return news, renewals
}

// count leaves out an outage whose cause is counted.
func (o *outbox) count(severity finding.Severity) (count int) {
	for _, f := range o.share {
		if f.Severity == severity && f.IsAnnounced() && !f.IsAlarm() && o.log.Alerts[f.ExplainedBy] == nil {
			count++
		}
	}
	return count
}

func (d *Dispatcher) resumeAfter(ctx context.Context, o *outbox, sent *Batch) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, e := range sent.entries {
		if e.reason == Reminded {
			o.log.RenewedUpTo = e.key
		}
	}
	d.save(ctx, o)
}

func (d *Dispatcher) awaitRetryAfter(ctx context.Context, o *outbox, notBefore time.Time) error {
	left := notBefore.Sub(d.now())
	switch {
	case left <= 0 || left > MaxRetryAfter:
		return nil
	case left >= deliveryTime:
		return fmt.Errorf("%s: asked to wait another %s", o.Name, left.Round(time.Second))
	}
	return wait.Sleep(ctx, left)
}

func (d *Dispatcher) record(ctx context.Context, o *outbox, batch *Batch, receipt Receipt, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	o.log.NotBefore = time.Time{}
	if retry, ok := errors.AsType[*RetryError](err); ok && retry.After > 0 {
		o.log.NotBefore = d.now().Add(retry.After)
	}
	if err != nil {
		d.save(ctx, o)
		return
	}
	for at := range batch.entries {
		if e := &batch.entries[at]; o.log.recordSent(e, receipt.Thread, d.now()) {
			o.told = append(o.told, finding.Told{Time: d.now(), FindingID: e.finding.ID, Receiver: o.Name, What: reasonWords[e.reason]})
		}
	}
	// Renewals change next to nothing, and the next step saves that.
	if len(o.told) > 0 || len(batch.Findings[Withdrawn]) > 0 {
		d.save(ctx, o)
	}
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

// SendAlarm sends the start or the end of one alarm at once, and records nothing. It is for a run that cannot keep a log.
func (d *Dispatcher) SendAlarm(ctx context.Context, reason Reason, alarm finding.Finding, report *finding.Result) error {
	batch := &Batch{Report: report, Unrecorded: true}
	batch.Findings[reason] = []finding.Finding{alarm}
	d.mu.Lock()
	shares := d.router.share(map[string]*finding.Finding{alarm.ID: &alarm})
	d.mu.Unlock()
	return d.eachOutbox(func(o *outbox) error {
		if len(shares[o.Key]) == 0 {
			return nil
		}
		return sendOnce(ctx, o.Integration, batch)
	})
}

// Test sends a sample to each receiver, and gives the sorted names of those that took it.
func (d *Dispatcher) Test(ctx context.Context) (reached []string, err error) {
	err = d.eachOutbox(func(o *outbox) error {
		if err := sendOnce(ctx, o.Integration, &Batch{Unrecorded: true}); err != nil {
			return err
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		reached = append(reached, o.Name)
		return nil
	})
	slices.Sort(reached)
	return reached, err
}

func sendOnce(ctx context.Context, to Integration, batch *Batch) error {
	ctx, cancel := context.WithTimeout(ctx, deliveryTime)
	defer cancel()
	_, err := send(ctx, to, batch)
	return err
}
