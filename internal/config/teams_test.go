package config

import (
	"fmt"
	"testing"

	"consul-auditor/internal/testkit/testenv"
)

func TestFaultsInTheSettingsOfTeamsNameTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"routes:\n  - owner: pay\n    channel: #pay":               `2: a route needs a webhook_url_file, or a channel in quotes`,
		"routes:\n  - {rule: flaping, channel: a}":                 `2: unknown rule "flaping"`,
		"routes:\n  - {ownr: pay, channel: a}":                     `2: unknown key "ownr"; the nearest is "owner"`,
		"owners:\n  - {owner: a, service: b}\n  - {service: b}":    "3: an item of owners needs an owner",
		"owners:\n  - {owner: a}":                                  "2: an item of owners needs a service",
		"alertmanager:\n  urls: ['https://me:secret@am.example']":  "2: a URL of Alertmanager must hold no credentials",
		"alertmanager:\n  urls: [http://am:9093]\n  lifetime: 30s": "3: alertmanager.lifetime must be at least 5 minutes",
	} {
		_, fault := parse("auditor.yaml", []byte(text))
		if fault == nil {
			t.Fatalf("%q was taken", text)
		}
		testenv.Contains(t, fmt.Sprint(fault.Line, ": ", fault.Message), want)
	}
}
