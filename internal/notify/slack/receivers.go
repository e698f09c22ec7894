package slack

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/slack-go/slack"
	"golang.org/x/time/rate"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/notify/post"
)

// pace keeps to the one message a second that Slack takes for a channel.
type pace struct{ limiter *rate.Limiter }

func newPace() pace { return pace{rate.NewLimiter(rate.Every(time.Second), 1)} }

func (p pace) await(ctx context.Context) error {
	if p.limiter.Wait(ctx) != nil {
		return errors.New("out of time")
	}
	return nil
}

// webhook can neither reply in a thread nor upload.
type webhook struct {
	*Config
	url    string
	client *http.Client
	pace   pace
}

func (w *webhook) Notify(ctx context.Context, batch *notify.Batch) (notify.Receipt, error) {
	if err := w.pace.await(ctx); err != nil {
		return notify.Receipt{}, err
	}
	err := slack.PostWebhookCustomHTTPContext(ctx, w.url, w.client, compose(batch, pages{w.PublicURL, w.AllowSilences}).payload())
	return notify.Receipt{}, w.explain(err)
}

func (m message) payload() *slack.WebhookMessage {
	return &slack.WebhookMessage{
		Text: m.text, Blocks: &slack.Blocks{BlockSet: m.blocks}, ThreadTimestamp: m.thread, ReplyBroadcast: m.broadcast,
		UnfurlLinks: new(false), UnfurlMedia: new(false),
	}
}

// bot posts to a channel.
type bot struct {
	*Config
	channel string
	// attaches is true if the report is uploaded with what opens. A team's channel is not sent the findings of all.
	attaches bool
	http     *http.Client
	pace     pace
}

// client has the token of the moment, since its file may rotate.
func (b *bot) client() *slack.Client {
	token := b.Token
	if b.RereadToken != nil {
		token = cmp.Or(b.RereadToken(), token)
	}
	return slack.New(token, slack.OptionHTTPClient(b.http), slack.OptionAPIURL(b.APIURL))
}

func (b *bot) Notify(ctx context.Context, batch *notify.Batch) (notify.Receipt, error) {
	m := compose(batch, pages{b.PublicURL, b.AllowSilences})
	channel, timestamp, err := b.post(ctx, m)
	if m.thread != "" && refusesThread(err) {
		m.thread = ""
		channel, timestamp, err = b.post(ctx, m)
	}
	if err != nil {
		return notify.Receipt{}, b.explain(err)
	}
	receipt := notify.Receipt{Thread: timestamp}
	if len(batch.Findings[notify.Opened]) > 0 && b.attaches {
		receipt.FollowUp = func(ctx context.Context) { b.attach(ctx, channel, timestamp, batch.Report) }
	}
	return receipt, nil
}

func (b *bot) post(ctx context.Context, m message) (channel, timestamp string, err error) {
	if err := b.pace.await(ctx); err != nil {
		return "", "", err
	}
	options := []slack.MsgOption{
		slack.MsgOptionText(m.text, false), slack.MsgOptionBlocks(m.blocks...),
		slack.MsgOptionDisableLinkUnfurl(), slack.MsgOptionDisableMediaUnfurl(),
	}
	if m.thread != "" {
		options = append(options, slack.MsgOptionTS(m.thread))
	}
	if m.thread != "" && m.broadcast {
		options = append(options, slack.MsgOptionBroadcast())
	}
	return b.client().PostMessageContext(ctx, b.channel, options...)
}

// explain also knows which of the Web API's errors may pass.
func (c *Config) explain(err error) error {
	explained := post.Explain(err, c.secrets)
	answer, ok := errors.AsType[slack.SlackErrorResponse](err)
	if ok && slices.Contains([]string{"ratelimited", "rate_limited", "service_unavailable", "internal_error"}, answer.Err) {
		return &notify.RetryError{Err: explained}
	}
	return explained
}

// refusesThread reports whether the message might be taken in the channel.
func refusesThread(err error) bool {
	answer, ok := errors.AsType[slack.SlackErrorResponse](err)
	return ok && slices.Contains([]string{
		"thread_not_found", "invalid_thread_ts", "cannot_reply_to_message",
		"restricted_action_thread_locked", "restricted_action_non_threadable_channel",
	}, answer.Err)
}

// attach only logs a failure: the alert is out, and a workspace may forbid uploads.
func (b *bot) attach(ctx context.Context, channel, thread string, report *finding.Result) {
	var html strings.Builder
	err := b.HTML(&html, report)
	if err == nil {
		_, err = b.client().UploadFileContext(ctx, slack.UploadFileParameters{
			Channel: channel, ThreadTimestamp: thread, Title: "Consul audit report", Content: html.String(), FileSize: html.Len(),
			Filename: "consul-audit-" + report.Time.UTC().Format("20060102-150405") + ".html",
		})
	}
	if err != nil {
		b.Log.Warn("the report was not uploaded", "error", b.explain(err))
	}
}

// printer writes each payload as JSON, in a dry run.
type printer struct {
	*Config
	// name tells the webhooks of routes apart.
	name, channel string
}

func (p *printer) Notify(_ context.Context, batch *notify.Batch) (notify.Receipt, error) {
	payload := struct {
		Receiver string `json:"receiver,omitempty"`
		*slack.WebhookMessage
	}{p.name, compose(batch, pages{p.PublicURL, p.AllowSilences}).payload()}
	payload.Channel = p.channel
	return notify.Receipt{}, post.Print(p.DryRun, payload)
}
