package slack

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/slack-go/slack"
	"golang.org/x/time/rate"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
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
	client *http.Client
	pace   pace
}

func (w *webhook) Notify(ctx context.Context, batch *notify.Batch) (notify.Receipt, error) {
	if err := w.pace.await(ctx); err != nil {
		return notify.Receipt{}, err
	}
	err := slack.PostWebhookCustomHTTPContext(ctx, w.WebhookURL, w.client, compose(batch, w.PublicURL).payload())
	return notify.Receipt{}, w.explain(err)
}

func (m message) payload() *slack.WebhookMessage {
	return &slack.WebhookMessage{
		Text: m.text, Blocks: &slack.Blocks{BlockSet: m.blocks}, ThreadTimestamp: m.thread, ReplyBroadcast: m.broadcast,
		UnfurlLinks: new(false), UnfurlMedia: new(false),
	}
}

// bot posts to a channel, and attaches the report to what opens.
type bot struct {
	*Config
	client *slack.Client
	pace   pace
}

func (b *bot) Notify(ctx context.Context, batch *notify.Batch) (notify.Receipt, error) {
	m := compose(batch, b.PublicURL)
	channel, timestamp, err := b.post(ctx, m)
	if m.thread != "" && refusesThread(err) {
		m.thread = ""
		channel, timestamp, err = b.post(ctx, m)
	}
	if err != nil {
		return notify.Receipt{}, b.explain(err)
	}
	receipt := notify.Receipt{Thread: timestamp}
	if len(batch.Findings[notify.Opened]) > 0 && b.HTML != nil {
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
	return b.client.PostMessageContext(ctx, b.Channel, options...)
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
		_, err = b.client.UploadFileContext(ctx, slack.UploadFileParameters{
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
	// mu keeps the payloads of two receivers apart.
	mu                 *sync.Mutex
	out                io.Writer
	channel, publicURL string
}

func (p *printer) Notify(_ context.Context, batch *notify.Batch) (notify.Receipt, error) {
	payload := compose(batch, p.publicURL).payload()
	payload.Channel = p.channel
	p.mu.Lock()
	defer p.mu.Unlock()
	encoder := json.NewEncoder(p.out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return notify.Receipt{}, encoder.Encode(payload)
}
