// Package notify tells Slack what has opened and resolved. For each destination it decides, delivers, then records.
package notify

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"consul-auditor/internal/finding"
)

// budget is the most that one call spends on delivery.
const budget = 25 * time.Second

// Notifier announces the results of one audit. It is safe for concurrent use.
type Notifier struct {
	config       Config
	destinations []*destination
	secrets      []string
	mu           sync.Mutex
}

// Enabled reports whether there is anywhere to announce to.
func (n *Notifier) Enabled() bool { return len(n.destinations) > 0 }

// Announce posts what each destination has not yet been told of the result, which has been through
// store.Advance. What fails stays owed, and goes out with a later call. It takes at most 25 s.
func (n *Notifier) Announce(ctx context.Context, r *finding.Result, ledgers Ledgers, now time.Time) error {
	report := sync.OnceValues(func() (string, error) {
		var html strings.Builder
		err := n.config.HTML(&html, r)
		return html.String(), err
	})
	return n.each(ctx, func(ctx context.Context, d *destination) error {
		b, err := n.openBook(ctx, d, ledgers, r, now)
		if err != nil {
			return err
		}
		b.ripen(now, n.config.Hold)
		// What is owed is saved first, so that it outlives a kill during delivery.
		b.save(ctx)
		var opening *receipt
		for _, news := range b.decide(now, n.config.Policy, d.bot != nil) {
			if wait := b.NotBefore.Sub(now); wait > 0 && wait <= maxRetryAfter && !n.pause(ctx, wait) {
				return errors.Join(fmt.Errorf("%s: asked to wait another %s", d.name, wait.Round(time.Second)), b.err)
			}
			began := time.Now()
			posted, err := n.send(ctx, d, composer{r, n.config.PublicURL}.compose(news))
			b.RefusedAt, b.NotBefore = time.Time{}, time.Time{}
			if err != nil {
				if wait := retryAfter(err); wait > 0 {
					b.RefusedAt, b.NotBefore = now, now.Add(time.Since(began)+wait)
				}
				b.save(ctx)
				return errors.Join(n.redact(d, err), b.err)
			}
			b.record(news, posted.timestamp, now)
			b.save(ctx)
			if len(news.alerts[opened]) > 0 && posted.timestamp != "" {
				opening = &posted
			}
		}
		if opening != nil && n.config.HTML != nil {
			n.attach(ctx, d, *opening, report, now)
		}
		return b.err
	})
}

// pause waits, unless the context would end first. A dry run has nothing to wait for.
func (n *Notifier) pause(ctx context.Context, wait time.Duration) bool {
	if n.config.DryRun != nil {
		return true
	}
	if deadline, _ := ctx.Deadline(); wait >= time.Until(deadline) {
		return false
	}
	select {
	case <-time.After(wait):
		return true
	case <-ctx.Done():
		return false
	}
}

// attach only logs a failure: the alert is out, and a workspace may forbid uploads.
func (n *Notifier) attach(ctx context.Context, d *destination, to receipt, report func() (string, error), now time.Time) {
	html, err := report()
	if err == nil {
		err = d.upload(ctx, to, "consul-audit-"+now.UTC().Format("20060102-150405")+".html", html)
	}
	if err != nil {
		n.config.Log.Warn("the report was not uploaded", "error", n.redact(d, err))
	}
}

// Wait gives the time until something not yet announced will have lasted the hold, or 0 if nothing is waiting.
// It notes in the ledgers when each hold began, and sends nothing.
func (n *Notifier) Wait(ctx context.Context, r *finding.Result, ledgers Ledgers, now time.Time) (time.Duration, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	var soonest time.Duration
	for _, d := range n.destinations {
		b, err := n.openBook(ctx, d, ledgers, r, now)
		if err != nil {
			return 0, err
		}
		b.save(ctx) // Announce tries again, and reports a failure.
		if wait := b.wait(now, n.config.Hold); wait > 0 {
			soonest = min(wait, cmp.Or(soonest, wait))
		}
	}
	return soonest, nil
}

// Test sends a sample to each destination.
func (n *Notifier) Test(ctx context.Context) error {
	if !n.Enabled() {
		return errors.New("no Slack destination: set AUDITOR_SLACK_WEBHOOK_URL, or AUDITOR_SLACK_TOKEN and AUDITOR_SLACK_CHANNEL")
	}
	return n.each(ctx, func(ctx context.Context, d *destination) error {
		if _, err := n.send(ctx, d, sample(n.config.PublicURL)); err != nil {
			return n.redact(d, err)
		}
		return nil
	})
}

// each serves the destinations side by side, so that one that hangs does not use up the other's time.
func (n *Notifier) each(ctx context.Context, serve func(context.Context, *destination) error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, budget)
	defer cancel()
	errs := make([]error, len(n.destinations))
	var group sync.WaitGroup
	for at, d := range n.destinations {
		group.Go(func() { errs[at] = serve(ctx, d) })
		if n.config.DryRun != nil {
			group.Wait() // They share one writer.
		}
	}
	group.Wait()
	return errors.Join(errs...)
}

func (n *Notifier) send(ctx context.Context, d *destination, m message) (receipt, error) {
	if n.config.DryRun == nil {
		return d.deliver(ctx, m)
	}
	payload := m.payload()
	if d.bot != nil {
		payload.Channel = n.config.Channel
	}
	encoder := json.NewEncoder(n.config.DryRun)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return receipt{}, encoder.Encode(payload)
}
