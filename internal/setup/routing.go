package setup

import (
	"cmp"
	"os"
	"strings"

	"consul-auditor/internal/credential"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/inventory"
	"consul-auditor/internal/notify/alertmanager"
)

// Routing says who hears of what. It reads no credential, so that it works where those are not at hand.
// It is empty unless there are routes or an Alertmanager.
func (o Options) Routing() ([]inventory.Route, error) {
	s := o.Config.Slack
	var routing []inventory.Route
	for _, r := range o.Config.Routes {
		selector := r.Selector(r.Owner)
		routing = append(routing, inventory.Route{
			Findings: cmp.Or(selector.Describe(), "all findings"), MinSeverity: cmp.Or(r.MinSeverity, s.MinSeverity),
			To: slackNames(r.WebhookURLFile != "", r.Channel), Source: finding.Source{File: o.Config.Path, Line: r.Line},
		})
	}
	if len(routing) > 0 {
		isSet := func(variable string) bool { return os.Getenv(variable) != "" || os.Getenv(variable+"_FILE") != "" }
		channel := cmp.Or(os.Getenv("AUDITOR_SLACK_CHANNEL"), s.Channel)
		if os.Getenv("AUDITOR_SLACK_CHANNEL_FILE") != "" {
			channel = "of AUDITOR_SLACK_CHANNEL_FILE"
		}
		defaults := slackNames(s.WebhookURLFile != "" || isSet("AUDITOR_SLACK_WEBHOOK_URL"), channel)
		alarms := defaults
		if len(alarms) == 0 {
			alarms = []string{"every route"}
		}
		routing = append(routing,
			inventory.Route{Findings: "other findings", MinSeverity: s.MinSeverity, To: defaults},
			inventory.Route{Findings: "alerts about the auditor", MinSeverity: finding.Error, To: alarms})
	}
	mirrored := inventory.Route{Findings: "all findings and alerts", MinSeverity: o.Config.Alertmanager.MinSeverity}
	for _, address := range o.alertmanagerURLs() {
		parsed, err := credential.ParseURL(alertmanager.Program, address)
		if err != nil {
			return nil, err
		}
		mirrored.To = append(mirrored.To, "Alertmanager "+parsed.String())
	}
	if len(mirrored.To) > 0 {
		routing = append(routing, mirrored)
	}
	return routing, nil
}

// slackNames does not name a webhook's file: people put the URL itself in its place.
func slackNames(hasWebhook bool, channel string) []string {
	names := []string{}
	if hasWebhook {
		names = append(names, "Slack webhook")
	}
	if channel != "" {
		names = append(names, "Slack channel "+strings.TrimSpace(channel))
	}
	return names
}
