package setup

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"consul-auditor/internal/config"
	"consul-auditor/internal/credential"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/notify/alertmanager"
	"consul-auditor/internal/notify/slack"
	"consul-auditor/internal/owner"
	"consul-auditor/internal/report"
	"consul-auditor/internal/textfile"
)

// Notifications sets up the receivers from the settings, and the AUDITOR_SLACK_* and AUDITOR_ALERTMANAGER_* variables.
func (o Options) Notifications() (notify.Config, error) {
	notifications, slackErr := o.slackReceivers()
	alertmanagers, alertmanagerErr := o.alertmanagers()
	notifications.Integrations = append(notifications.Integrations, alertmanagers...)
	s := o.Config.Slack
	notifications.Policy = notify.Policy{Reminder: s.Reminder, MinSeverity: s.MinSeverity}
	return notifications, errors.Join(slackErr, alertmanagerErr)
}

func (o Options) slackReceivers() (notify.Config, error) {
	s := o.Config.Slack
	webhook, webhookErr := config.Secret("AUDITOR_SLACK_WEBHOOK_URL", s.WebhookURLFile)
	token, tokenErr := config.Secret("AUDITOR_SLACK_TOKEN", s.TokenFile)
	channel, channelErr := config.Secret("AUDITOR_SLACK_CHANNEL", "")
	routes, routesErr := o.slackRoutes()
	if err := errors.Join(webhookErr, tokenErr, channelErr, routesErr); err != nil {
		return notify.Config{}, err
	}
	o.secrets().AddOwn(webhook, token)
	if webhook == "" && token == "" && len(routes) == 0 && len(o.alertmanagerURLs()) > 0 {
		o.DryRun = nil // A dry run shows a Slack that is not set up only if it has nothing else to show.
	}
	return slack.Receivers(slack.Config{
		WebhookURL: webhook, Token: token, Channel: cmp.Or(channel, s.Channel), Routes: routes,
		APIURL: cmp.Or(os.Getenv("AUDITOR_SLACK_API_URL"), s.APIURL), PublicURL: o.Config.Serve.PublicURL,
		AllowSilences: o.Config.Serve.AllowSilences, DryRun: o.DryRun, Log: o.Log,
		RereadToken: func() string { return o.reread("AUDITOR_SLACK_TOKEN", s.TokenFile) },
		HTML: func(w io.Writer, r *finding.Result) error {
			return report.Write(w, report.HTML, r, report.Options{Version: o.Version})
		},
	})
}

// reread gives a credential as it is now, or "" if its file cannot be read.
func (o Options) reread(variable, file string) string {
	credential, _ := config.Secret(variable, file)
	o.secrets().AddOwn(credential)
	return credential
}

func (o Options) slackRoutes() ([]slack.Route, error) {
	var routes []slack.Route
	for _, r := range o.Config.Routes {
		route := slack.Route{
			Route:   notify.Route{Selector: r.Selector(r.Owner), MinSeverity: r.MinSeverity},
			Channel: r.Channel, Source: finding.Source{File: o.Config.Path, Line: r.Line},
		}
		var err error
		if route.WebhookURL, err = config.SecretInFile(r.WebhookURLFile); err != nil {
			return nil, fmt.Errorf("%s: read webhook_url_file: %w", route.Source, err)
		}
		o.secrets().AddOwn(route.WebhookURL)
		routes = append(routes, route)
	}
	return routes, nil
}

func (o Options) alertmanagerURLs() []string {
	if list := strings.Fields(strings.ReplaceAll(os.Getenv("AUDITOR_ALERTMANAGER_URLS"), ",", " ")); len(list) > 0 {
		return list
	}
	return o.Config.Alertmanager.URLs
}

func (o Options) alertmanagers() ([]notify.Integration, error) {
	a := o.Config.Alertmanager
	c := alertmanager.Config{
		URLs: o.alertmanagerURLs(), Lifetime: a.Lifetime, MinSeverity: a.MinSeverity,
		Audit: o.Config.Name, PublicURL: o.Config.Serve.PublicURL, DryRun: o.DryRun,
	}
	if len(c.URLs) == 0 {
		return nil, nil
	}
	digest := sha256.Sum256([]byte(auditKeys(&o.Config)[0] + " " + cmp.Or(o.Config.Consul.HTTPAddr, os.Getenv("CONSUL_HTTP_ADDR"))))
	c.DefaultAudit = fmt.Sprintf("audit-%x", digest[:4])
	if a.Heartbeat {
		c.Heartbeat = a.HeartbeatLifetime
	}
	var err error
	if c.Access, err = o.access(alertmanager.Program, a.Access); err != nil {
		return nil, err
	}
	return alertmanager.Integrations(c)
}

// access reads a program's credentials from their files, or from variables such as AUDITOR_TRAEFIK_TOKEN.
func (o Options) access(program string, files config.Access) (credential.Access, error) {
	prefix := "AUDITOR_" + strings.ToUpper(program)
	a := credential.Access{Username: files.Username}
	a.Reread = func() (token, password string) {
		return o.reread(prefix+"_TOKEN", files.TokenFile), o.reread(prefix+"_PASSWORD", files.PasswordFile)
	}
	var tokenErr, passwordErr, caErr error
	a.Token, tokenErr = config.Secret(prefix+"_TOKEN", files.TokenFile)
	a.Password, passwordErr = config.Secret(prefix+"_PASSWORD", files.PasswordFile)
	if files.CAFile != "" {
		a.CA, caErr = textfile.ReadFile(files.CAFile)
	}
	o.secrets().AddOwn(a.Token, a.Password)
	return a, errors.Join(tokenErr, passwordErr, caErr)
}

func (o Options) owners() owner.Settings {
	settings := owner.Settings{Keys: o.Config.OwnerKeys}
	for _, item := range o.Config.Owners {
		settings.Rules = append(settings.Rules, owner.Rule{Selector: item.Selector(""), Owner: strings.TrimSpace(item.Owner)})
	}
	return settings
}
