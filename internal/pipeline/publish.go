package pipeline

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"sync"

	"consul-auditor/internal/config"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/report"
)

// Notifier sets up Slack from the settings and the AUDITOR_SLACK_* variables.
func (o Options) Notifier() (*notify.Notifier, error) {
	s := o.Config.Slack
	webhook, webhookErr := config.Secret("AUDITOR_SLACK_WEBHOOK_URL", s.WebhookURLFile)
	token, tokenErr := config.Secret("AUDITOR_SLACK_TOKEN", s.TokenFile)
	channel, channelErr := config.Secret("AUDITOR_SLACK_CHANNEL", "")
	if err := errors.Join(webhookErr, tokenErr, channelErr); err != nil {
		return nil, err
	}
	return notify.New(notify.Config{
		WebhookURL: webhook, Token: token, Channel: cmp.Or(channel, s.Channel),
		APIURL: cmp.Or(os.Getenv("AUDITOR_SLACK_API_URL"), s.APIURL), PublicURL: o.Config.Serve.PublicURL,
		Policy: notify.Policy{Hold: s.Hold, Reminder: s.Reminder, MinSeverity: s.MinSeverity},
		DryRun: o.DryRun, Log: o.Log,
		HTML: func(w io.Writer, r *finding.Result) error {
			return report.Write(w, report.HTML, r, report.Options{Version: o.Version})
		},
	})
}

func (o Options) writeOutputs(r *finding.Result) error {
	var errs []error
	for _, path := range o.Config.Outputs {
		errs = append(errs, report.WriteFile(path, r, report.Options{Version: o.Version, Width: 100, Verbose: o.Verbose}))
	}
	return errors.Join(errs...)
}

// ledgers keeps what was announced in memory as well as in the store, so that a process whose disk
// has filled up repeats nothing.
type ledgers struct {
	mu      sync.Mutex
	stored  notify.Ledgers
	latest  map[string][]byte
	unsaved map[string]bool
}

func (m *memory) ledgers() *ledgers {
	l := &ledgers{stored: &notify.Memory{}, latest: map[string][]byte{}, unsaved: map[string]bool{}}
	if m.store != nil {
		l.stored = m.store.Ledgers(m.audit)
	}
	return l
}

func (l *ledgers) Announced(ctx context.Context, destination string) ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ledger, known := l.latest[destination]
	if !known {
		return l.stored.Announced(ctx, destination)
	}
	if l.unsaved[destination] {
		l.unsaved[destination] = l.stored.SaveAnnounced(ctx, destination, ledger) != nil
	}
	return ledger, nil
}

// SaveAnnounced reports no failure, which must not hold up an alert. The commit beside it reports the same one.
func (l *ledgers) SaveAnnounced(ctx context.Context, destination string, ledger []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest[destination], l.unsaved[destination] = ledger, l.stored.SaveAnnounced(ctx, destination, ledger) != nil
	return nil
}
