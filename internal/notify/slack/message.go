package slack

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/slack-go/slack"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/phrase"
)

const (
	maxDetailed = 6
	maxListed   = 5
	maxName     = 80
	maxSentence = 360
	maxValue    = 160
	maxCommand  = 800
	maxHeader   = 150
	maxSection  = 3000
	// maxMessage is for all of a message's text. Slack documents no such limit, and has refused messages of under 12,000 characters.
	maxMessage = 9000
)

// message is what is sent.
type message struct {
	// text is all that a notification shows, or a server that takes Slack's webhooks without their blocks.
	text   string
	blocks []slack.Block
	thread string
	// broadcast shows a reply in the channel too.
	broadcast bool
}

// pages says where people reach the server, and whether it takes silences.
type pages struct {
	publicURL    string
	takeSilences bool
}

// composer words the batches of one report.
type composer struct {
	result *finding.Result
	pages
	// named is the most findings that are named for each reason.
	named int
}

// compose names fewer findings until the message fits. With one for each reason, every message does.
func compose(batch *notify.Batch, p pages) message {
	if batch.Report == nil {
		return sample(p.publicURL)
	}
	for named := maxDetailed; ; named-- {
		m := composer{batch.Report, p, named}.message(batch)
		if named == 1 || m.fits() {
			return m
		}
	}
}

func (c composer) message(batch *notify.Batch) message {
	m := message{thread: batch.Thread}
	var titles, subjects, summary []string
	var body []slack.Block
	for reason := range notify.Reasons {
		findings := batch.Findings[reason]
		if len(findings) == 0 {
			continue
		}
		titles = append(titles, title(reason, findings)...)
		for _, f := range findings[:min(len(findings), c.named, maxListed)] {
			if f.IsAlarm() {
				continue
			}
			summary = append(summary, brief(reason, &f))
			if subject := notify.Subject(&f); !slices.Contains(subjects, subject) {
				subjects = append(subjects, subject)
			}
		}
		body = append(body, c.part(reason, findings)...)
		// Only plain good news may stay unseen in a thread.
		isGoodNews := reason == notify.Resolved && !findings[0].IsAlarm()
		if m.thread != "" && !isGoodNews {
			m.broadcast = true
		}
	}
	headline := "Consul audit: " + strings.Join(titles, ", ")
	header := slack.NewHeaderBlock(plain(escape(withNames(headline, subjects), maxHeader)))
	for at := range subjects {
		subjects[at] = inert(subjects[at], maxName)
	}
	m.text = strings.Join(append([]string{withNames(headline, subjects)}, summary...), "\n")
	m.blocks = slices.Concat([]slack.Block{header}, body, []slack.Block{c.footer(batch)})
	return m
}

func withNames(headline string, names []string) string {
	if len(names) == 0 {
		return headline
	}
	return headline + " (" + strings.Join(names, ", ") + ")"
}

// brief is a finding's line in the text.
func brief(reason notify.Reason, f *finding.Finding) string {
	return fmt.Sprintf("%s: %s %s on %s", briefWords[reason], f.Severity, inert(f.Rule, maxName/2), inert(subjectAndField(f), maxName))
}

func subjectAndField(f *finding.Finding) string {
	return strings.TrimSuffix(notify.Subject(f)+" "+f.Field, " ")
}

// fits counts bytes, which are never fewer than Slack's characters.
func (m message) fits() bool {
	const headerAndFooter = maxHeader + maxName + 3*notify.MaxPublicURL
	total := len(m.text) + headerAndFooter
	for _, block := range m.blocks {
		if s, ok := block.(*slack.SectionBlock); ok {
			total += len(s.Text.Text)
			if len(s.Text.Text) > maxSection {
				return false
			}
		}
	}
	return total <= maxMessage && len(m.text) <= maxSection
}

// part names the worst findings of one reason, and counts the rest.
func (c composer) part(reason notify.Reason, findings []finding.Finding) []slack.Block {
	var blocks []slack.Block
	add := func(kind func(string) *slack.TextBlockObject, lines ...string) {
		lines = slices.DeleteFunc(lines, func(line string) bool { return line == "" })
		if len(lines) > 0 {
			blocks = append(blocks, section(kind(strings.Join(lines, "\n"))))
		}
	}
	if reason == notify.Opened {
		named := min(len(findings), c.named)
		for at := range named {
			f := &findings[at]
			add(markup, c.line(f))
			add(plain, details(f))
			add(markup, labelled("Fix:", command(f.Fix)), labelled("Silence:", c.howToSilence(f)))
		}
		add(markup, tally(findings[named:]))
		return blocks
	}
	named := min(len(findings), c.named, maxListed)
	lines := []string{"*" + headings[reason] + "*"}
	for at := range named {
		lines = append(lines, c.line(&findings[at]), ending(&findings[at]))
	}
	add(markup, append(lines, tally(findings[named:]))...)
	if reason == notify.Worsened {
		add(plain, details(&findings[0]))
	}
	if reason == notify.Worsened || reason == notify.Reminded {
		// Alarms come first, and cannot be silenced.
		first := slices.IndexFunc(findings[:named], func(f finding.Finding) bool { return !f.IsAlarm() })
		if first >= 0 {
			add(markup, labelled("Silence one by its ID:", c.howToSilence(&findings[first])))
		}
	}
	return blocks
}

// howToSilence gives a link to the form if the server has one, and otherwise the command.
func (c composer) howToSilence(f *finding.Finding) string {
	shell := c.result.SilenceCommand(f)
	if shell == "" || !c.takeSilences || c.publicURL == "" {
		return command(shell)
	}
	return "<" + notify.Link(c.publicURL, f) + "#silences|on its page>"
}

func labelled(label, text string) string {
	if text == "" {
		return ""
	}
	return label + " " + text
}

func (c composer) line(f *finding.Finding) string {
	rule := escape(f.Rule, maxName/2)
	if link := notify.Link(c.publicURL, f); link != "" && f.ID != "" && !f.IsAlarm() {
		rule = "<" + link + "|" + rule + ">"
	}
	subject := subjectAndField(f)
	line := fmt.Sprintf("*%s* %s %s", f.Severity, rule, code(subject, maxName))
	place := slices.DeleteFunc([]string{f.Datacenter, f.Partition, f.Namespace}, func(s string) bool {
		return s == "" || s == catalog.Default || s == subject
	})
	if len(place) > 0 {
		line += " in " + code(strings.Join(place, "/"), maxName/2)
	}
	if f.Owner != "" {
		line += ", owner " + code(f.Owner, maxName/2)
	}
	if f.ID != "" && !f.IsAlarm() {
		line += " · " + code(f.ID, maxName/2)
	}
	return line
}

// ending says of a finding that has closed how long it lasted, and what is left of it.
func ending(f *finding.Finding) string {
	var parts []string
	if closed := f.ClosedAt(); !closed.IsZero() && !f.Since.IsZero() {
		parts = append(parts, "after "+phrase.Duration(closed.Sub(f.Since)))
	}
	if !f.DroppedAt.IsZero() {
		parts = append(parts, code(f.Reason, maxValue))
	}
	if down := namesOfDown(f); down != "" {
		parts = append(parts, "still down: "+code(down, maxValue))
	}
	return strings.Join(parts, "; ")
}

// namesOfDown lists the other services that a finding leaves down.
func namesOfDown(f *finding.Finding) string {
	var names []string
	for _, affected := range f.Affected {
		if affected.Down && affected.Service != f.Service {
			names = append(names, affected.Service)
		}
	}
	return strings.Join(names, ", ")
}

func details(f *finding.Finding) string {
	var lines []string
	add := func(label, text string, limit int) {
		if text != "" {
			lines = append(lines, label+escape(text, limit))
		}
	}
	add("", f.Message, maxSentence)
	add("Down: ", namesOfDown(f), maxValue)
	if !f.Since.IsZero() {
		add("Since ", f.Since.UTC().Format(time.DateTime+" UTC"), maxName)
	}
	add("Output: ", f.CheckOutput, maxValue)
	add("Last change: ", f.LastChange, maxValue)
	for _, v := range notify.Values(f) {
		add(strings.ToUpper(v.Label[:1])+v.Label[1:]+": ", v.Text, maxValue)
	}
	add("Spec: ", f.Source.String(), maxName)
	add("", f.Advice, maxSentence)
	return strings.Join(lines, "\n")
}

func tally(findings []finding.Finding) string {
	if len(findings) == 0 {
		return ""
	}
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

func (c composer) footer(batch *notify.Batch) slack.Block {
	var parts []string
	if c.result.Consul != "" {
		parts = append(parts, code(c.result.Consul, maxName))
	}
	parts = append(parts, "Open for this channel: "+phrase.Count(batch.Errors, "error")+", "+phrase.Count(batch.Warnings, "warning"))
	if !c.result.Complete {
		parts = append(parts, "not everything could be checked")
	}
	if c.publicURL != "" {
		parts = append(parts, "<"+c.publicURL+"/"+ownerFilter(batch)+"|Open the report>")
	}
	return slack.NewContextBlock("", markup(strings.Join(parts, " · ")))
}

// ownerFilter narrows the report's page to the owner of the batch's findings, if they all have the same.
func ownerFilter(batch *notify.Batch) string {
	owners := map[string]bool{}
	for _, findings := range batch.Findings {
		for at := range findings {
			owners[findings[at].Owner] = true
		}
	}
	for owner := range owners {
		if query := url.QueryEscape(owner); len(owners) == 1 && owner != "" && len(query) <= maxName {
			return "?owner=" + query
		}
	}
	return ""
}

// sample is the message of "auditor notify test".
func sample(publicURL string) message {
	const text = "Consul audit: this is a test, and nothing is wrong"
	example := finding.Finding{
		Rule: "example-rule", Severity: finding.Warning, Service: "example", Field: "tags",
		Expected: catalog.List([]string{"http", "v2"}), Actual: catalog.List([]string{"v2", "http"}),
		Message: "A real finding looks like this.",
	}
	blocks := composer{&finding.Result{}, pages{publicURL: publicURL}, 1}.part(notify.Opened, []finding.Finding{example})
	return message{text: text, blocks: append([]slack.Block{slack.NewHeaderBlock(plain(text))}, blocks...)}
}
