// Package slack sends batches to a Slack webhook, or to a channel as a bot.
package slack

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"net/url"
	"strings"
	"sync"

	"github.com/slack-go/slack"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
)

// Config says where to send. With neither WebhookURL nor Token, only a dry run does anything.
type Config struct {
	WebhookURL     string
	Token, Channel string
	// APIURL replaces https://slack.com/api/.
	APIURL string
	// PublicURL is where people reach the live report.
	PublicURL string
	// DryRun gets each payload as JSON. Nothing is then sent.
	DryRun io.Writer
	// HTML draws the report that a bot uploads. It may be nil, as may Log.
	HTML func(io.Writer, *finding.Result) error
	Log  *slog.Logger

	// secrets are kept out of errors.
	secrets []string
}

// Integrations checks the settings, and gives the receivers that they name. It sends nothing.
func Integrations(c Config) ([]notify.Integration, error) {
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	for _, setting := range []*string{&c.WebhookURL, &c.Token, &c.Channel} {
		*setting = strings.Trim(*setting, " \t\r\n\ufeff") // They come from files too, as editors save them.
	}
	if err := c.check(); err != nil {
		return nil, err
	}
	var integrations []notify.Integration
	var printing sync.Mutex
	add := func(integration notify.Integration, channel string) {
		if c.DryRun != nil {
			integration.Receiver = &printer{mu: &printing, out: c.DryRun, channel: channel, publicURL: c.PublicURL}
		}
		integrations = append(integrations, integration)
	}
	if c.WebhookURL != "" || c.DryRun != nil && c.Token == "" {
		sum := sha256.Sum256([]byte(c.WebhookURL))
		add(notify.Integration{
			Name: "Slack webhook", Key: fmt.Sprintf("webhook:%x", sum[:6]),
			Receiver: &webhook{&c, newClient(answers{webhook: true}), newPace()},
		}, "")
	}
	if c.Token != "" {
		client := slack.New(c.Token, slack.OptionHTTPClient(newClient(answers{})), slack.OptionAPIURL(c.APIURL))
		// The key is the channel alone, so that a rotated token repeats nothing.
		add(notify.Integration{
			Name: "Slack channel " + c.Channel, Key: "channel:" + strings.TrimPrefix(c.Channel, "#"), Threads: true,
			Receiver: &bot{&c, client, newPace()},
		}, c.Channel)
	}
	if len(integrations) == 0 && c.Channel != "" {
		// A shared config may name the channel, and an ad-hoc scan lack the token.
		c.Log.Warn("Slack is off: a channel is set, but AUDITOR_SLACK_TOKEN is not")
	}
	return integrations, nil
}

// check also puts the URLs in the form in which they are used, and notes the secrets.
func (c *Config) check() (err error) {
	if c.WebhookURL != "" {
		parsed, err := endpoint("webhook URL", c.WebhookURL)
		if err != nil {
			return err
		}
		c.secrets = append(c.secrets, c.WebhookURL)
		if parsed.RequestURI() != "/" {
			c.secrets = append(c.secrets, parsed.RequestURI())
		}
	}
	if c.Token != "" {
		if c.Channel == "" {
			return errors.New("a Slack token needs a channel: set AUDITOR_SLACK_CHANNEL")
		}
		c.APIURL = strings.TrimRight(cmp.Or(c.APIURL, slack.APIURL), "/") + "/"
		if _, err := endpoint("API URL", c.APIURL); err != nil {
			return err
		}
		c.secrets = append(c.secrets, c.Token)
	}
	c.PublicURL, err = linkBase(c.PublicURL)
	return err
}

// endpoint checks a URL that secrets are sent to. Its errors do not quote it.
func endpoint(what, raw string) (*url.URL, error) {
	parsed, err := url.Parse(raw)
	if err != nil || parsed.Host == "" {
		return nil, fmt.Errorf("the Slack %s is not a URL", what)
	}
	address, _ := netip.ParseAddr(parsed.Hostname())
	loopback := address.IsLoopback() || parsed.Hostname() == "localhost"
	if parsed.Scheme == "https" || parsed.Scheme == "http" && loopback {
		return parsed, nil
	}
	return nil, fmt.Errorf("the Slack %s must be https, or http on loopback", what)
}

// linkBase makes the public URL fit to start a mrkdwn link.
func linkBase(raw string) (string, error) {
	if raw == "" {
		return "", nil
	}
	parsed, err := url.Parse(raw)
	if err != nil || parsed.Host == "" || parsed.Scheme != "https" && parsed.Scheme != "http" ||
		parsed.User != nil || len(raw) > maxPublicURL || strings.ContainsAny(raw, "?#<>|& ") {
		return "", fmt.Errorf("the public URL must be like https://auditor.example.com/path, "+
			"with no credentials or query, in at most %d characters", maxPublicURL)
	}
	return strings.TrimRight(raw, "/"), nil
}
