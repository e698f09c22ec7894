// Package slack sends batches to a Slack webhook, or to a channel as a bot.
package slack

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"slices"
	"strings"

	"github.com/slack-go/slack"

	"consul-auditor/internal/credential"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/notify/post"
)

// Config says where to send. With neither a webhook nor a token, only a dry run does anything.
type Config struct {
	// WebhookURL and Channel are the default receivers. Token is for every channel.
	WebhookURL     string
	Token, Channel string
	// RereadToken gives the token as its file has it now, or "". It may be nil.
	RereadToken func() string
	Routes      []Route
	// APIURL replaces https://slack.com/api/.
	APIURL string
	// PublicURL is where people reach the live report.
	PublicURL string
	// AllowSilences is true if a finding can be silenced there.
	AllowSilences bool
	// DryRun gets each payload as JSON. Nothing is then sent.
	DryRun io.Writer
	// HTML draws the report that a bot uploads. It may be nil, as may Log.
	HTML func(io.Writer, *finding.Result) error
	Log  *slog.Logger

	// secrets are kept out of errors.
	secrets []string
}

// Route sends the findings that it selects to a webhook, a channel or both.
type Route struct {
	// Route has no receivers yet.
	notify.Route
	WebhookURL, Channel string
	// Source is where the config has it.
	Source finding.Source
}

// Receivers checks the settings, and gives the receivers and routes that they name, without a policy. It sends nothing.
func Receivers(c Config) (notify.Config, error) {
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	c.Routes = slices.Clone(c.Routes)
	if err := c.check(); err != nil {
		return notify.Config{}, err
	}
	var result notify.Config
	// A destination that is named several times is one receiver, with one log and one pace.
	add := func(i notify.Integration) (key string) {
		if !slices.ContainsFunc(result.Integrations, func(other notify.Integration) bool { return other.Key == i.Key }) {
			result.Integrations = append(result.Integrations, i)
		}
		return i.Key
	}
	isBareDryRun := c.DryRun != nil && c.Token == "" && len(c.Routes) == 0
	if c.WebhookURL != "" || isBareDryRun {
		add(c.webhook(c.WebhookURL, nil))
	}
	if c.Channel != "" && c.hasBot() {
		add(c.bot(c.Channel, nil))
	}
	for _, r := range c.Routes {
		if r.WebhookURL != "" {
			r.Receivers = append(r.Receivers, add(c.webhook(r.WebhookURL, &r)))
		}
		if r.Channel != "" && c.hasBot() {
			r.Receivers = append(r.Receivers, add(c.bot(r.Channel, &r)))
		}
		result.Routes = append(result.Routes, r.Route)
	}
	return c.refuseSilentRoutes(result)
}

// hasBot is true without a token in a dry run that tries routes out.
func (c *Config) hasBot() bool {
	triesRoutes := c.DryRun != nil && len(c.Routes) > 0
	return c.Token != "" || triesRoutes
}

// refuseSilentRoutes keeps a missing token from losing a team's alerts while the others' arrive.
func (c *Config) refuseSilentRoutes(result notify.Config) (notify.Config, error) {
	if len(result.Integrations) == 0 {
		if c.Channel != "" || len(c.Routes) > 0 {
			// A shared config may name the channels, and an ad-hoc scan lack the token.
			c.Log.Warn("Slack is off: a channel is set, but AUDITOR_SLACK_TOKEN is not")
		}
		return notify.Config{}, nil
	}
	for at, r := range result.Routes {
		if len(r.Receivers) == 0 {
			return notify.Config{}, fmt.Errorf("%s: a route to a channel needs a token: set AUDITOR_SLACK_TOKEN", c.Routes[at].Source)
		}
	}
	return result, nil
}

// webhook makes the default receiver if route is nil.
func (c *Config) webhook(address string, route *Route) notify.Integration {
	sum := sha256.Sum256([]byte(address))
	i := notify.Integration{
		Kind: notify.Slack, Name: "Slack webhook", Key: fmt.Sprintf("webhook:%x", sum[:6]), RoutedOnly: route != nil,
		Receiver: &webhook{c, address, post.NewClient(post.Transport{}), newPace()},
	}
	dryRun := &printer{Config: c}
	if route != nil {
		i.Name += " of the route at " + route.Source.String()
		dryRun.name = i.Name
	}
	if c.DryRun != nil {
		i.Receiver = dryRun
	}
	return i
}

// bot makes the default receiver if route is nil.
func (c *Config) bot(channel string, route *Route) notify.Integration {
	i := notify.Integration{
		// The key is the channel alone, so that a rotated token repeats nothing.
		Kind: notify.Slack, Name: "Slack channel " + channel, Key: "channel:" + strings.TrimPrefix(channel, "#"),
		Threads: true, RoutedOnly: route != nil,
		Receiver: &bot{Config: c, channel: channel, attaches: route == nil && c.HTML != nil, http: post.NewClient(post.Transport{PassAnswer: true}), pace: newPace()},
	}
	if c.DryRun != nil {
		i.Receiver = &printer{Config: c, channel: channel}
	}
	return i
}

// check also puts the settings in the form in which they are used, and notes the secrets.
func (c *Config) check() (err error) {
	trim(&c.WebhookURL, &c.Token, &c.Channel)
	if err := c.checkWebhook(c.WebhookURL); err != nil {
		return err
	}
	hasChannel := c.Channel != ""
	for at := range c.Routes {
		r := &c.Routes[at]
		trim(&r.WebhookURL, &r.Channel)
		hasChannel = hasChannel || r.Channel != ""
		if err := c.checkWebhook(r.WebhookURL); err != nil {
			return fmt.Errorf("%s: %w", r.Source, err)
		}
	}
	if c.Token != "" {
		if !hasChannel {
			return errors.New("a Slack token needs a channel: set AUDITOR_SLACK_CHANNEL")
		}
		c.APIURL = strings.TrimRight(cmp.Or(c.APIURL, slack.APIURL), "/") + "/"
		if _, err := endpoint("API URL", c.APIURL); err != nil {
			return err
		}
		c.secrets = append(c.secrets, c.Token)
	}
	c.PublicURL, err = notify.LinkBase(c.PublicURL)
	return err
}

// trim is for settings that come from files, as editors save them.
func trim(settings ...*string) {
	for _, setting := range settings {
		*setting = strings.Trim(*setting, " \t\r\n\ufeff")
	}
}

func (c *Config) checkWebhook(address string) error {
	if address == "" {
		return nil
	}
	parsed, err := endpoint("webhook URL", address)
	if err != nil {
		return err
	}
	c.secrets = append(c.secrets, address)
	if parsed.RequestURI() != "/" {
		c.secrets = append(c.secrets, parsed.RequestURI())
	}
	return nil
}

// endpoint checks a URL that secrets are sent to. Its errors do not quote it.
func endpoint(what, raw string) (*url.URL, error) {
	parsed, err := url.Parse(raw)
	if err != nil || parsed.Host == "" {
		return nil, fmt.Errorf("the Slack %s is not a URL", what)
	}
	if !credential.IsPrivate(parsed) {
		return nil, fmt.Errorf("the Slack %s must be https, or http on loopback", what)
	}
	return parsed, nil
}
