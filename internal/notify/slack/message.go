package slack

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/slack-go/slack"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/phrase"
)

// With these, the largest message is well within Slack's 50 blocks and 3,000 characters a section.
const (
	maxDetailed  = 6
	maxListed    = 5
	maxName      = 80
	maxSentence  = 360
	maxValue     = 160
	maxHeader    = 150
	maxPublicURL = 250
)

// message is what is sent.
type message struct {
	// text is for notifications.
	text   string
	blocks []slack.Block
	thread string
	// broadcast shows a reply in the channel too.
	broadcast bool
}

// composer words the batches of one report.
type composer struct {
	result    *finding.Result
	publicURL string
}

var headings = [notify.Reasons]string{
	notify.Opened:   "New",
	notify.Worsened: "Worse",
	notify.Missed:   "Opened and resolved while Slack could not be reached",
	notify.Resolved: "Resolved",
	notify.Reminded: "Still open",
}

func compose(batch *notify.Batch, publicURL string) message {
	if batch.Report == nil {
		return sample(publicURL)
	}
	c := composer{batch.Report, publicURL}
	m := message{thread: batch.Thread}
	var titles, names []string
	var body []slack.Block
	for reason := range notify.Reasons {
		findings := batch.Findings[reason]
		if len(findings) == 0 {
			continue
		}
		titles = append(titles, title(reason, findings)...)
		for _, f := range findings[:min(len(findings), maxListed)] {
			if f.Service != "" && isWord(f.Service) && !slices.Contains(names, f.Service) {
				names = append(names, f.Service)
			}
		}
		body = append(body, c.part(reason, findings)...)
		// Only plain good news may stay unseen in a thread.
		m.broadcast = m.broadcast || m.thread != "" && (reason != notify.Resolved || findings[0].IsAlarm())
	}
	headline := "Consul audit: " + strings.Join(titles, ", ")
	m.text = headline
	if len(names) > 0 {
		m.text += " (" + strings.Join(names, ", ") + ")"
	}
	m.blocks = slices.Concat([]slack.Block{slack.NewHeaderBlock(plain(escape(headline, maxHeader)))}, body, []slack.Block{c.footer()})
	return m
}

var (
	findingTitles = [notify.Reasons]string{
		notify.Opened:   "%s opened",
		notify.Worsened: "%s got worse",
		notify.Missed:   "%s opened and resolved",
		notify.Resolved: "%s resolved",
		notify.Reminded: "%s still open",
	}
	sightTitles = [notify.Reasons]string{
		notify.Opened:   "lost sight of Consul",
		notify.Missed:   "lost and regained sight of Consul",
		notify.Resolved: "regained sight of Consul",
		notify.Reminded: "still no sight of Consul",
	}
	incompleteTitles = [notify.Reasons]string{
		notify.Opened:   "audit incomplete",
		notify.Missed:   "audit was incomplete",
		notify.Resolved: "audit complete again",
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

// part names the worst findings of onreason notify.Reason, and counts the rest.
func (c composer) part(reason notify.Reason, findings []finding.Finding) []slack.Block {
	var blocks []slack.Block
	var lines []string
	named := min(len(findings), maxListed)
	if reason == notify.Opened {
		named = min(len(findings), maxDetailed)
		for at := range named {
			blocks = append(blocks, section(markup(c.line(&findings[at]))))
			if detail := details(&findings[at]); detail != "" {
				blocks = append(blocks, section(plain(detail)))
			}
		}
	} else {
		lines = append(lines, "*"+headings[reason]+"*")
		for at := range named {
			lines = append(lines, c.line(&findings[at]))
		}
	}
	if rest := findings[named:]; len(rest) > 0 {
		lines = append(lines, tally(rest))
	}
	if len(lines) > 0 {
		blocks = append(blocks, section(markup(strings.Join(lines, "\n"))))
	}
	return blocks
}

func (c composer) line(f *finding.Finding) string {
	rule := escape(f.Rule, maxName/2)
	if c.publicURL != "" && !f.IsAlarm() {
		rule = "<" + c.publicURL + "/#" + escape(f.ID, maxName/2) + "|" + rule + ">"
	}
	subject := f.Subject()
	if f.Field != "" {
		subject += " " + f.Field
	}
	line := fmt.Sprintf("*%s* %s %s", f.Severity, rule, code(subject, maxName))
	place := slices.DeleteFunc([]string{f.Datacenter, f.Partition, f.Namespace}, func(s string) bool {
		return s == "" || s == catalog.Default || s == subject
	})
	if len(place) > 0 {
		line += " in " + code(strings.Join(place, "/"), maxName/2)
	}
	return line
}

func details(f *finding.Finding) string {
	var lines []string
	add := func(label, text string, limit int) {
		if text != "" {
			lines = append(lines, label+escape(text, limit))
		}
	}
	add("", f.Message, maxSentence)
	if f.Expected.Kind != catalog.AbsentValue || f.Actual.Kind != catalog.AbsentValue {
		add("Expected: ", f.Expected.String(), maxValue)
		add("Actual: ", f.Actual.String(), maxValue)
	}
	add("Spec: ", f.Source.String(), maxName)
	add("", f.Advice, maxSentence)
	return strings.Join(lines, "\n")
}

func tally(findings []finding.Finding) string {
	counts := map[string]int{}
	for at := range findings {
		counts[findings[at].Rule]++
	}
	rules := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], strings.Compare(a, b)) })
	var parts []string
	for _, rule := range rules[:min(len(rules), maxListed)] {
		parts = append(parts, fmt.Sprintf("%d %s", counts[rule], escape(rule, maxName/2)))
	}
	if len(rules) > maxListed {
		parts = append(parts, "others")
	}
	return fmt.Sprintf("and %d more: %s", len(findings), strings.Join(parts, ", "))
}

func (c composer) footer() slack.Block {
	var parts []string
	if c.result.Consul != "" {
		parts = append(parts, code(c.result.Consul, maxName))
	}
	errors := phrase.Count(c.result.Count(finding.Error), "error")
	warnings := phrase.Count(c.result.Count(finding.Warning), "warning")
	parts = append(parts, "In all: "+errors+", "+warnings)
	if !c.result.Complete {
		parts = append(parts, "not everything could be checked")
	}
	if c.publicURL != "" {
		parts = append(parts, "<"+c.publicURL+"/|Open the report>")
	}
	return slack.NewContextBlock("", markup(strings.Join(parts, " · ")))
}

// sample is the message of "auditor notify test".
func sample(publicURL string) message {
	const text = "Consul audit: this is a test, and nothing is wrong"
	example := finding.Finding{
		Rule: "example-rule", Severity: finding.Warning, Service: "example", Field: "tags",
		Expected: catalog.List([]string{"http", "v2"}), Actual: catalog.List([]string{"v2", "http"}),
		Message: "A real finding looks like this.",
	}
	blocks := composer{publicURL: publicURL}.part(notify.Opened, []finding.Finding{example})
	return message{text: text, blocks: append([]slack.Block{slack.NewHeaderBlock(plain(text))}, blocks...)}
}
