package setup

import (
	"cmp"
	"errors"
	"io"
	"os"

	"consul-auditor/internal/config"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/notify/slack"
	"consul-auditor/internal/report"
)

// Notifications sets up the receivers from the settings and the AUDITOR_SLACK_* variables.
func (o Options) Notifications() (notify.Config, error) {
	s := o.Config.Slack
	webhook, webhookErr := config.Secret("AUDITOR_SLACK_WEBHOOK_URL", s.WebhookURLFile)
	token, tokenErr := config.Secret("AUDITOR_SLACK_TOKEN", s.TokenFile)
	channel, channelErr := config.Secret("AUDITOR_SLACK_CHANNEL", "")
	if err := errors.Join(webhookErr, tokenErr, channelErr); err != nil {
		return notify.Config{}, err
	}
	o.secrets().AddOwn(webhook, token)
	integrations, err := slack.Integrations(slack.Config{
		WebhookURL: webhook, Token: token, Channel: cmp.Or(channel, s.Channel),
		APIURL: cmp.Or(os.Getenv("AUDITOR_SLACK_API_URL"), s.APIURL), PublicURL: o.Config.Serve.PublicURL,
		DryRun: o.DryRun, Log: o.Log,
		HTML: func(w io.Writer, r *finding.Result) error {
			return report.Write(w, report.HTML, r, report.Options{Version: o.Version})
		},
	})
	policy := notify.Policy{Hold: s.Hold, Reminder: s.Reminder, MinSeverity: s.MinSeverity}
	return notify.Config{Integrations: integrations, Policy: policy}, err
}
