package notify

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/slack-go/slack"
	"golang.org/x/time/rate"
)

// destination is a webhook, or a channel that a bot posts to.
type destination struct {
	// name is for errors and key for the ledger. Neither reveals the secret.
	name, key string
	post      func(context.Context, message) (receipt, error)
	// bot is nil for a webhook, which can neither reply in a thread nor upload.
	bot  *slack.Client
	pace *rate.Limiter
	// unsaved is a ledger that is newer than the saved one: in a dry run, or while the disk is full.
	unsaved []byte
}

// receipt says where a bot's message went.
type receipt struct{ channel, timestamp string }

func newPace() *rate.Limiter { return rate.NewLimiter(rate.Every(time.Second), 1) }

func newWebhook(url string, client *http.Client) *destination {
	sum := sha256.Sum256([]byte(url))
	return &destination{
		name: "Slack webhook", key: fmt.Sprintf("webhook:%x", sum[:6]), pace: newPace(),
		post: func(ctx context.Context, m message) (receipt, error) {
			return receipt{}, slack.PostWebhookCustomHTTPContext(ctx, url, client, m.payload())
		},
	}
}

func (m message) payload() *slack.WebhookMessage {
	return &slack.WebhookMessage{
		Text: m.text, Blocks: &slack.Blocks{BlockSet: m.blocks}, ThreadTimestamp: m.thread, ReplyBroadcast: m.broadcast,
		UnfurlLinks: new(false), UnfurlMedia: new(false),
	}
}

// newBot keys the ledger by channel alone, so that a rotated token repeats nothing.
func newBot(token, channel, apiURL string, client *http.Client) *destination {
	bot := slack.New(token, slack.OptionHTTPClient(client), slack.OptionAPIURL(strings.TrimRight(apiURL, "/")+"/"))
	post := func(ctx context.Context, m message) (r receipt, err error) {
		options := []slack.MsgOption{
			slack.MsgOptionText(m.text, false), slack.MsgOptionBlocks(m.blocks...),
			slack.MsgOptionDisableLinkUnfurl(), slack.MsgOptionDisableMediaUnfurl(),
		}
		if m.thread != "" {
			options = append(options, slack.MsgOptionTS(m.thread))
			if m.broadcast {
				options = append(options, slack.MsgOptionBroadcast())
			}
		}
		r.channel, r.timestamp, err = bot.PostMessageContext(ctx, channel, options...)
		return r, err
	}
	return &destination{
		name: "Slack channel " + channel, key: "channel:" + strings.TrimPrefix(channel, "#"), pace: newPace(), bot: bot, post: post,
	}
}

// refusesThread reports whether the message might be taken in the channel.
func refusesThread(err error) bool {
	answer, ok := errors.AsType[slack.SlackErrorResponse](err)
	return ok && slices.Contains([]string{
		"thread_not_found", "invalid_thread_ts", "cannot_reply_to_message",
		"restricted_action_thread_locked", "restricted_action_non_threadable_channel",
	}, answer.Err)
}

func (d *destination) upload(ctx context.Context, to receipt, name, html string) error {
	_, err := d.bot.UploadFileContext(ctx, slack.UploadFileParameters{
		Channel: to.channel, ThreadTimestamp: to.timestamp, Filename: name, Title: "Consul audit report", Content: html, FileSize: len(html),
	})
	return err
}
