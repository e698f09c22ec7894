package slack

import (
	"fmt"
	"slices"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/phrase"
)

var headings = [notify.Reasons]string{
	notify.Opened:   "New",
	notify.Worsened: "Worse",
	notify.Missed:   "Opened and resolved while Slack could not be reached",
	notify.Resolved: "Resolved",
	notify.Dropped:  "Closed, and not known to be fixed",
	notify.Reminded: "Still open",
}

var (
	briefWords = [notify.Reasons]string{
		notify.Opened:   "New",
		notify.Worsened: "Worse",
		notify.Missed:   "Opened and resolved",
		notify.Resolved: "Resolved",
		notify.Dropped:  "Closed unchecked",
		notify.Reminded: "Still open",
	}
	findingTitles = [notify.Reasons]string{
		notify.Opened:   "%s opened",
		notify.Worsened: "%s got worse",
		notify.Missed:   "%s opened and resolved",
		notify.Resolved: "%s resolved",
		notify.Dropped:  "%s closed unchecked",
		notify.Reminded: "%s still open",
	}
	sightTitles = [notify.Reasons]string{
		notify.Opened:   "lost sight of Consul",
		notify.Missed:   "lost and regained sight of Consul",
		notify.Resolved: "regained sight of Consul",
		notify.Dropped:  "part of Consul is no longer audited",
		notify.Reminded: "still no sight of Consul",
	}
	incompleteTitles = [notify.Reasons]string{
		notify.Opened:   "audit incomplete",
		notify.Missed:   "audit was incomplete",
		notify.Resolved: "audit complete again",
		notify.Dropped:  "part of the audit is no longer asked for",
		notify.Reminded: "audit still incomplete",
	}
)

func title(reason notify.Reason, findings []finding.Finding) []string {
	var titles []string
	others := 0
	for at := range findings {
		switch findings[at].Rule {
		case finding.SightLost:
			titles = append(titles, sightTitles[reason])
		case finding.AuditIncomplete:
			titles = append(titles, incompleteTitles[reason])
		default:
			others++
		}
	}
	if others > 0 {
		titles = append(titles, fmt.Sprintf(findingTitles[reason], phrase.Count(others, "finding")))
	}
	return slices.Compact(titles)
}
