package report

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

const (
	// A GitHub comment holds 65,536 characters. The findings get most of them, and each list a share of the rest.
	markdownFindingBytes = 38_000
	markdownListBytes    = 3_000
	markdownWidth        = 100
)

type markdown struct {
	strings.Builder
	namer
}

func writeMarkdown(w io.Writer, r *finding.Result, o Options) error {
	m := markdown{namer: namerOf(r)}
	text, _ := verdictOf(r)
	m.paragraph("## Consul audit: " + text)
	m.paragraph(inline(joinSet(". ", joinSet(" of ", "Audit", origin(r))+", "+stamp(r.Time), extent(r.Summary), movement(r)) + "."))
	if stale := staleness(r); stale != "" {
		m.paragraph("**" + stale + "**")
	}
	failed, skipped := splitUnchecked(r)
	m.list("Could not read", reasons(failed))
	m.list("Not checked", reasons(skipped))
	if len(r.Checked) > 0 {
		m.paragraph("**Checked:** " + inline(strings.Join(r.Checked, ", ")+"."))
	}
	m.list("Notices", r.Notices)

	others, known := splitKnown(r.Findings)
	if isPlan(r) {
		var parts []planPart
		others, parts = splitPlan(others)
		for _, part := range parts {
			m.list(part.title, m.planLines(part))
		}
		if faults, _ := splitInfo(others); len(faults) > 0 {
			m.paragraph("## What it would break")
		}
	} else if r.Baseline != nil {
		m.paragraph("## New or changed since the baseline: " + phrase.Count(len(others), "finding"))
	}
	listed, info := splitInfo(others)
	if o.Verbose || isPlan(r) {
		listed, info = others, nil
	}
	room := markdownFindingBytes
	for i := range listed {
		section := m.finding(&listed[i])
		startsInfo := listed[i].Severity == finding.Info && (i == 0 || listed[i-1].Severity > finding.Info)
		if isPlan(r) && startsInfo {
			m.paragraph("## Of note, and no fault")
		}
		if room -= len(section); room < 0 {
			m.paragraph("### " + phrase.Count(len(listed)-i, "more finding") + " not shown")
			m.paragraph(inline(byRule(listed[i:])) + ". The JSON report has them all.")
			break
		}
		m.paragraph(section)
	}
	m.list("Info", m.briefs(info))
	m.list(absentTitle, absentSinceBaseline(r))
	if len(known) > 0 {
		m.paragraph("## " + knownTitle + ": " + phrase.Count(len(known), "finding"))
		m.items(m.briefs(known))
	}
	m.list(pendingTitle, m.pendingLines(r.Pending))
	m.list("Resolved", m.briefs(r.Resolved))
	m.list("Dropped without a check", m.briefs(r.Dropped))
	m.list("Waived", m.briefs(r.Waived))
	if len(r.Noisiest) > 0 {
		m.list("Noisiest", []string{m.noisiest(r.Noisiest, 10)})
	}
	_, err := io.WriteString(w, strings.TrimSuffix(m.String(), "\n"))
	return err
}

func (m *markdown) paragraph(text string) { m.WriteString(text + "\n\n") }

func (m *markdown) list(title string, texts []string) {
	if len(texts) == 0 {
		return
	}
	m.paragraph("**" + title + "**")
	m.items(texts)
}

func (m *markdown) items(texts []string) {
	room := markdownListBytes
	for i, text := range texts {
		entry := "- " + inline(text) + "\n"
		if room -= len(entry); room < 0 {
			m.WriteString("- and " + phrase.Number(len(texts)-i) + " more, in the JSON report\n")
			break
		}
		m.WriteString(entry)
	}
	m.WriteString("\n")
}

func (m *markdown) briefs(findings []finding.Finding) []string {
	texts := make([]string, len(findings))
	for i := range findings {
		f := &findings[i]
		texts[i] = joinSet(": ", f.Rule+" on "+m.placed(f.Subject(), f.Scope), f.Message)
		if f.Reason != "" {
			texts[i] += " (" + string(f.Status) + ": " + f.Reason + ")"
		}
		if f.WaivedFor != "" {
			texts[i] += " (waived: " + f.WhyWaived() + ")"
		}
	}
	return texts
}

func (m *markdown) finding(f *finding.Finding) string {
	var b strings.Builder
	fmt.Fprintf(&b, "### %s: %s on %s", strings.ToUpper(f.Severity.String()), inline(f.Rule), code(f.Subject()))
	if context := joinSet(", ", m.place(f.Scope), m.life(f)); context != "" {
		b.WriteString(" (" + inline(context) + ")")
	}
	b.WriteString("\n\n" + inline(f.Message) + "\n\n")
	if rows := tight.values(f); len(rows) > 0 {
		// Every line starts with a sign or a deep indent, so no value can end the fence.
		values := block{width: markdownWidth}
		width := labelWidth
		for _, r := range rows {
			width = max(width, len(r.Label)+1)
		}
		for i, r := range rows {
			sign := "+"
			if i < len(rows)-1 {
				sign = "-"
			}
			values.labelled(fmt.Sprintf("%s %-*s", sign, width, r.Label), r.Value)
		}
		b.WriteString("```diff\n" + values.String() + "\n```\n\n")
	}
	names, others := instanceNames(f, 3)
	for i := range names {
		names[i] = code(names[i])
	}
	for _, fact := range [][2]string{
		{"Unchecked", inline(whyUnchecked(f))}, {"Owner", code(cmp.Or(strings.Join(f.Owners, ", "), f.Owner))}, {"Last change", inline(f.LastChange)},
		{"Field", code(f.Field)}, {"Likely cause", inline(unsaid(f, f.Cause))}, {"Spec", code(f.Source.String())},
		{"Instances", enumerate(names, others)}, {"Writer", inline(writerName(f.Writer))}, {"Advice", inline(f.Advice)},
		{"Fix", code(f.Fix)}, {"Baseline", sinceBaseline(f)},
	} {
		if fact[1] != "" {
			b.WriteString("- **" + fact[0] + ":** " + fact[1] + "\n")
		}
	}
	return strings.TrimRight(b.String(), "\n")
}

// code makes a code span that nothing in the text can end.
func code(text string) string {
	if text == "" {
		return ""
	}
	text = Printable(text)
	longest, run := 0, 0
	for _, r := range text {
		if run++; r != '`' {
			run = 0
		}
		longest = max(longest, run)
	}
	if longest > 0 || text[0] == ' ' {
		text = " " + text + " "
	}
	fence := strings.Repeat("`", longest+1)
	return fence + text + fence
}

var (
	markdownToken = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\(?"(?:[^"\\]|\\.)*"\S*|\S+`) })
	// harmlessWord admits words, numbers, times and flags: nothing that a forge makes markup, a link or a mention of.
	harmlessWord = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(?:\d[\d.,:]*[\pL%]*|(?:--)?[\pL\pN][\pL\pN'-]*)?$`)
	})
)

// inline makes untrusted prose safe. Backslashes would not stop GitHub from turning @here into a mention, or
// a host name into a link, so each word that is not plainly harmless becomes a code span.
func inline(text string) string {
	tokens := markdownToken().FindAllString(Printable(text), -1)
	for i, token := range tokens {
		rest := strings.TrimPrefix(token, "(")
		word := strings.TrimRight(rest, ".,:;)")
		// At the start of a line, "1." would open a list.
		opensList := i == 0 && word != "" && word != rest && strings.Trim(word, "0123456789") == ""
		if opensList || !harmlessWord().MatchString(word) {
			tokens[i] = token[:len(token)-len(rest)] + code(word) + rest[len(word):]
		}
	}
	return strings.Join(tokens, " ")
}
