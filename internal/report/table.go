package report

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/renderer"
	"github.com/olekukonko/tablewriter/tw"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

const (
	defaultWidth, minWidth, maxWidth = 80, 40, 160
	// tableRows is the most findings that the table shows without Verbose.
	tableRows = 100
	// labelWidth holds "instances" and a space.
	labelWidth = 10
)

func (o Options) block() *block {
	return &block{width: min(max(cmp.Or(o.Width, defaultWidth), minWidth), maxWidth), color: o.Color, isScreen: o.Width > 0}
}

func (o Options) limits() limits {
	if o.Verbose {
		return unlimited
	}
	return tight
}

// upTo is how many items of a list to show.
func (o Options) upTo(usual int) int {
	if o.Verbose {
		return math.MaxInt
	}
	return usual
}

// terminal draws the table report.
type terminal struct {
	*block
	namer
	Options
}

func writeTable(w io.Writer, r *finding.Result, o Options) error {
	t := terminal{o.block(), namerOf(r), o}
	t.add(prose(strong, joinSet(" of ", "Audit", origin(r))+",").then(plain, stamp(r.Time)))
	t.add(prose(faint, extent(r.Summary)))

	others, known := splitKnown(r.Findings)
	var parts []planPart
	if isPlan(r) {
		others, parts = splitPlan(others)
	}
	listed, info := splitInfo(others)
	if o.Verbose {
		listed, info, known = slices.Concat(r.Findings, r.Waived), nil, nil
	}
	shown, cut := head(listed, o.upTo(tableRows))
	if len(shown) > 0 {
		t.blank()
		if err := t.findings(shown); err != nil {
			return fmt.Errorf("draw table: %w", err)
		}
		t.fixes(shown)
	}
	t.blank()
	before := len(t.lines)
	if cut > 0 {
		t.aside(doubt, "Not shown", phrase.Count(cut, "more finding")+": "+byRule(listed[len(shown):])+". --verbose shows all.")
	}
	if len(info) > 0 {
		t.aside(note, "Info", digest(info)+". --verbose shows more.")
	}
	for _, part := range parts {
		t.list(strong, part.title, t.planLines(part), 20)
	}
	if len(known) > 0 {
		t.aside(strong, knownTitle, digest(known)+". --verbose shows more.")
	}
	t.list(strong, absentTitle, absentSinceBaseline(r), 10)
	t.asides(r)
	if len(t.lines) > before {
		t.blank()
	}
	t.conclusion(r)
	_, err := io.WriteString(w, t.String()+"\n")
	return err
}

func (t terminal) findings(findings []finding.Finding) error {
	const separator = 3
	left := len("FINDING")
	for i := range findings {
		for _, l := range t.heading(&findings[i]) {
			left = max(left, l.width())
		}
	}
	left = min(left, t.width/4)

	var out strings.Builder
	table := tablewriter.NewTable(&out,
		tablewriter.WithRenderer(renderer.NewBlueprint(tw.Rendition{
			Borders:  tw.Border{Left: tw.Off, Right: tw.Off, Top: tw.Off, Bottom: tw.On},
			Settings: tw.Settings{Separators: tw.Separators{BetweenRows: tw.On}},
		})),
		tablewriter.WithEastAsian(tw.Off),
		tablewriter.WithTrimSpace(tw.Off),
		tablewriter.WithHeaderAutoFormat(tw.Off),
		tablewriter.WithHeaderAlignment(tw.AlignLeft),
		tablewriter.WithRowAutoWrap(tw.WrapNone),
		tablewriter.WithHeaderPaddingPerColumn(innerPadding()),
		tablewriter.WithRowPaddingPerColumn(innerPadding()),
	)
	table.Header("FINDING", "DETAILS")
	for i := range findings {
		heading, details := block{width: left, color: t.color}, block{width: t.width - left - separator, color: t.color}
		for _, l := range t.heading(&findings[i]) {
			heading.add(l)
		}
		t.details(&details, &findings[i])
		if err := table.Append([]string{heading.String(), details.String()}); err != nil {
			return err
		}
	}
	if err := table.Render(); err != nil {
		return err
	}
	for drawn := range strings.Lines(out.String()) {
		t.lines = append(t.lines, strings.TrimRight(drawn, " \n"))
	}
	return nil
}

func innerPadding() []tw.Padding {
	return []tw.Padding{{Right: " ", Overwrite: true}, {Left: " ", Overwrite: true}}
}

func (t terminal) heading(f *finding.Finding) []line {
	severity := prose(style(f.Severity.String()), strings.ToUpper(f.Severity.String()))
	if f.WaivedFor != "" {
		severity = prose(faint, "waived "+f.Severity.String())
	}
	lines := []line{severity, prose(plain, f.Rule)}
	if life := t.life(f); life != "" {
		lines = append(lines, prose(faint, life))
	}
	return lines
}

func (t terminal) details(b *block, f *finding.Finding) {
	labelled := func(label string, l line) { b.labelled(fmt.Sprintf("%-*s", labelWidth, label+" "), l) }
	fact := func(label, text string) {
		if text != "" {
			labelled(label, prose(plain, text))
		}
	}
	subject := prose(strong, f.Subject())
	if place := t.place(f.Scope); place != "" {
		subject = subject.then(faint, "("+place+")")
	}
	b.add(subject)
	b.add(prose(plain, f.Message))
	fact("unchecked", whyUnchecked(f))
	fact("field", unsaid(f, f.Field))
	for _, r := range t.limits().values(f) {
		labelled(r.Label, r.Value)
	}
	fact("cause", unsaid(f, f.Cause))
	fact("spec", f.Source.String())
	fact("instances", t.instances(f, b.width-labelWidth))
	fact("writer", writerName(f.Writer))
	fact("owner", cmp.Or(strings.Join(f.Owners, ", "), f.Owner))
	fact("changed", f.LastChange)
	fact("advice", f.Advice)
	fact("baseline", sinceBaseline(f))
	fact("waived", f.WhyWaived())
	if t.Verbose {
		fact("id", f.ID)
	}
}

// instances names as many instances as fit on a line. Nomad's IDs alone fill two, so their nodes stand for them.
func (t terminal) instances(f *finding.Finding, width int) string {
	if t.Verbose || len(f.Instances) == 0 {
		return enumerate(instanceNames(f, finding.MaxInstances))
	}
	for n := 4; n > 0; n-- {
		if text := enumerate(instanceNames(f, n)); len(text) <= width {
			return text
		}
	}
	var nodes []string
	for _, i := range f.Instances {
		if !slices.Contains(nodes, i.Node) {
			nodes = append(nodes, i.Node)
		}
	}
	_, total := instanceNames(f, 0)
	return phrase.Number(total) + " on " + enumerate(head(nodes, 3))
}

// aside writes a titled paragraph whose later lines are indented.
func (t terminal) aside(tone style, title, text string) {
	const indent = "  "
	for i, part := range prose(tone, title+":").then(plain, text).wrap(t.width - len(indent)) {
		t.lines = append(t.lines, indent[:min(i, 1)*len(indent)]+part.render(t.color))
	}
}

func (t terminal) closed(title string, findings []finding.Finding) {
	if len(findings) > 0 && !t.Verbose {
		t.aside(strong, title, digest(findings)+".")
		return
	}
	for i := range findings {
		f := &findings[i]
		t.aside(strong, title, joinSet(": ", joinSet(" ", f.Rule, t.placed(f.Subject(), f.Scope), f.Field), f.Reason))
	}
}

func (t terminal) asides(r *finding.Result) {
	if !t.Verbose {
		t.list(strong, "Silenced", silenced(r.Waived), 10)
	}
	t.list(doubt, pendingTitle, t.pendingLines(r.Pending), 5)
	t.closed("Resolved", r.Resolved)
	t.closed("Dropped without a check", r.Dropped)
	if len(r.Noisiest) > 0 {
		t.aside(strong, "Noisiest", t.noisiest(r.Noisiest, t.upTo(5))+".")
	}
	t.list(doubt, "Notice", r.Notices, 10)
	failed, skipped := splitUnchecked(r)
	t.list(faint, "Skipped", reasons(skipped), 6)
	t.list(bad, "Could not read", reasons(failed), 20)
	if stale := staleness(r); stale != "" {
		t.add(prose(doubt, stale))
	}
}

func reasons(list []finding.Unchecked) []string {
	texts := make([]string, len(list))
	for i, u := range list {
		texts[i] = joinSet(": ", u.What, u.Why)
	}
	return texts
}

func (t terminal) list(tone style, title string, texts []string, usual int) {
	first, others := head(texts, t.upTo(usual))
	for _, text := range first {
		t.aside(tone, title, text)
	}
	if others > 0 {
		t.aside(tone, title, phrase.Number(others)+" more. --verbose shows all.")
	}
}

// conclusion comes last, where the eye rests when the command ends.
func (t terminal) conclusion(r *finding.Result) {
	text, tone := verdictOf(r)
	if moves := movement(r); moves != "" {
		t.add(prose(tone, text).then(plain, "("+moves+")."))
	} else {
		t.add(prose(tone, text+"."))
	}
	failed, skipped := splitUnchecked(r)
	var unchecked []string
	seen := map[string]bool{}
	for _, u := range failed {
		if !seen[u.What] {
			unchecked, seen[u.What] = append(unchecked, u.What), true
		}
	}
	if n := countStatus(r, finding.StatusUnchecked); n > 0 {
		unchecked = append(unchecked, phrase.Count(n, "open finding"))
	}
	checked, rest := prose(plain, "Checked: "+cmp.Or(strings.Join(r.Checked, ", "), "nothing")+"."), ""
	if len(unchecked) > 0 {
		rest = "Not checked: " + enumerate(head(unchecked, 5)) + "."
	} else if r.Complete && len(skipped) == 0 {
		rest = "Nothing was left unchecked."
	}
	if both := checked.then(plain, rest); both.width() <= t.width || rest == "" {
		t.add(both)
		return
	}
	t.add(checked)
	t.add(prose(plain, rest))
}
