package notify

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/slack-go/slack"

	"consul-auditor/internal/finding"
)

// Config says where and what to announce. With neither WebhookURL nor Token, only a dry run does anything.
type Config struct {
	WebhookURL     string
	Token, Channel string
	// APIURL replaces https://slack.com/api/.
	APIURL string
	// PublicURL is where people reach the live report.
	PublicURL string
	Policy
	// DryRun gets each payload as JSON. Nothing is then sent or saved.
	DryRun io.Writer
	// HTML draws the report that a bot uploads. It may be nil, as may Log.
	HTML func(io.Writer, *finding.Result) error
	Log  *slog.Logger
}

// New checks the settings. It sends nothing.
func New(config Config) (*Notifier, error) {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	n := &Notifier{config: config}
	client := &http.Client{Timeout: requestTimeout, Transport: refusals{http.DefaultTransport}}

	// Secrets come from files too, as editors save them.
	trim := func(s string) string { return strings.Trim(s, " \t\r\n\ufeff") }
	webhook, token, channel := trim(config.WebhookURL), trim(config.Token), trim(config.Channel)
	if webhook != "" {
		parsed, err := endpoint("webhook URL", webhook)
		if err != nil {
			return nil, err
		}
		n.secrets = append(n.secrets, webhook, parsed.RequestURI())
		n.destinations = append(n.destinations, newWebhook(webhook, client))
	}
	switch {
	case token != "" && channel == "":
		return nil, errors.New("a Slack token needs a channel: set AUDITOR_SLACK_CHANNEL")
	case token != "":
		apiURL := cmp.Or(config.APIURL, slack.APIURL)
		if _, err := endpoint("API URL", apiURL); err != nil {
			return nil, err
		}
		n.secrets = append(n.secrets, token)
		n.destinations = append(n.destinations, newBot(token, channel, apiURL, client))
	case channel != "" && webhook == "" && config.DryRun == nil:
		// A shared config may name the channel, and an ad-hoc scan lack the token.
		config.Log.Warn("Slack is off: a channel is set, but AUDITOR_SLACK_TOKEN is not")
	}
	n.secrets = slices.DeleteFunc(n.secrets, func(s string) bool { return s == "/" })
	if len(n.destinations) == 0 && config.DryRun != nil {
		n.destinations = append(n.destinations, newWebhook("", client))
	}

	var err error
	n.config.PublicURL, err = linkBase(config.PublicURL)
	return n, err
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
		return "", fmt.Errorf("the public URL must be like https://auditor.example.com/path, with no credentials or query, in at most %d characters", maxPublicURL)
	}
	return strings.TrimRight(raw, "/"), nil
}
