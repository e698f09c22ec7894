package pipeline

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
)

// retryPause follows a failed delivery, on top of the retries within it.
const retryPause = 5 * time.Second

// announcer tells Slack of a server's latest result, apart from the audits, so that a slow Slack delays none.
type announcer struct {
	notifier atomic.Pointer[notify.Notifier]
	ledgers  notify.Ledgers
	metrics  *metrics
	log      *slog.Logger
	// results holds the latest result that has not been looked at.
	results chan *finding.Result
	failure atomic.Pointer[string]
}

func newAnnouncer(notifier *notify.Notifier, ledgers notify.Ledgers, m *metrics, log *slog.Logger) *announcer {
	a := &announcer{ledgers: ledgers, metrics: m, log: log, results: make(chan *finding.Result, 1)}
	a.notifier.Store(notifier)
	return a
}

// offer has one caller, and never blocks.
func (a *announcer) offer(r *finding.Result) {
	select {
	case <-a.results:
	default:
	}
	a.results <- r
}

func (a *announcer) run(ctx context.Context) {
	// A message that is on its way may arrive, so it must get the chance to be recorded.
	sending, cancel := outlast(ctx, savingTime)
	defer cancel()
	var result *finding.Result
	var again <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case result = <-a.results:
		case <-again:
		}
		notifier, at := a.notifier.Load(), now()
		if !notifier.Enabled() {
			continue
		}
		if err := notifier.Announce(sending, result, a.ledgers, at); err != nil {
			a.metrics.failures.WithLabelValues(toSlack).Inc()
			a.log.Error("Slack was not told, and will be", "error", err)
			a.failure.Store(new("Slack is not being told: " + err.Error()))
			sleep(ctx, retryPause)
			again = time.After(0)
			continue
		}
		a.failure.Store(nil)
		if wait, _ := notifier.Wait(sending, result, a.ledgers, at); wait > 0 {
			again = time.After(time.Until(at.Add(wait)))
		}
	}
}
