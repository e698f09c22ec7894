package report

import (
	"io"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/timeline"
)

// WriteStory writes a finding's story as Markdown, ready to paste into a post-mortem.
func WriteStory(w io.Writer, s *timeline.Story) error {
	f := &s.First
	var b strings.Builder
	b.WriteString("## " + code(f.Subject()) + ": " + code(f.Rule) + "\n\n")
	fact := func(label, markdown string) {
		if markdown != "" {
			b.WriteString("- **" + label + ":** " + markdown + "\n")
		}
	}
	word, _ := standing(&s.Last)
	fact("Finding", code(f.ID)+", "+s.Last.Severity.String()+", "+strings.ToLower(word))
	fact("What", inline(f.Message))
	fact("Where", code(namer{manyDatacenters: true}.place(f.Scope)))
	fact("Owners", code(strings.Join(s.Last.Owners, ", ")))
	fact("Upstreams", code(strings.Join(s.Upstreams, ", ")))
	fact("First symptom", stamp(s.Began))
	if closed := s.Last.ClosedAt(); !closed.IsZero() {
		fact(word, stamp(closed)+", "+phrase.Duration(closed.Sub(s.Began))+" after the first symptom")
	}
	if len(s.Told) == 0 {
		fact("Told", "nobody")
	}
	b.WriteString("\n### Timeline\n\n" + markdownLines(s.Lines))
	if s.IsCut {
		b.WriteString("\nFurther changes are left out. `auditor history` lists them.\n")
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// markdownLines gives an item of a list for each line, in the words of the pages.
func markdownLines(lines []timeline.Line) string {
	var b strings.Builder
	for _, e := range (eventMaker{namer: namer{manyDatacenters: true}, root: atTop}).oldestFirst(lines) {
		note := e.Note
		if e.What == string(catalog.HealthChanged) {
			note = strings.Replace(note, "->", "to", 1) // An arrow would be set as code.
		}
		b.WriteString("- " + joinSet(" ", code(e.When), "**"+e.What+"**", code(e.Subject), code(e.Target), inline(note)) + "\n")
		for _, r := range e.Values {
			b.WriteString("  - " + code(r.Label+" "+r.Value.render(false)) + "\n")
		}
		for _, f := range e.Fields.Items {
			b.WriteString("  - " + code(f.Name+": "+f.Before.render(false)+" -> "+f.After.render(false)) + "\n")
		}
		if len(e.Diff.Items) > 0 {
			// Each line starts with its sign, so none can end the block.
			b.WriteString("  ```diff\n")
			for _, line := range e.Diff.Items {
				b.WriteString("  " + Printable(line.Text) + "\n")
			}
			b.WriteString("  ```\n")
		}
		if others := e.Fields.Others + e.Diff.Others; others > 0 {
			b.WriteString("  - and " + phrase.Number(others) + " more\n")
		}
	}
	return b.String()
}

// WriteLines writes a timeline as Markdown, as lines of JSON or, in any other format, as a text log.
func WriteLines(w io.Writer, format Format, lines []timeline.Line, o Options) error {
	if format == Markdown {
		_, err := io.WriteString(w, markdownLines(lines))
		return err
	}
	for at := range lines {
		if err := writeLine(w, format, &lines[at], o); err != nil {
			return err
		}
	}
	return nil
}

func writeLine(w io.Writer, format Format, line *timeline.Line, o Options) error {
	switch {
	case line.Series != nil:
		return WriteSeries(w, line.Series, o)
	case line.Change != nil:
		return WriteChange(w, format, *line.Change, o)
	case format == JSON: // The lines of that log are all changes.
		return nil
	case line.Silence != nil:
		return WriteSilenceEvent(w, format, line.Silence, line.Time, o)
	case line.Turn == timeline.Opened, line.Turn == timeline.Closed:
		f := *line.Finding
		if line.Turn == timeline.Opened {
			f.ResolvedAt, f.DroppedAt = time.Time{}, time.Time{}
		}
		return WriteFindingEvent(w, format, f, o)
	}
	words := wordTurn(line)
	b := o.block()
	b.headline(logLine(line.Time.UTC().Format(logTime), words.what, faint).then(strong, line.Finding.Subject()).then(plain, line.Finding.Rule))
	b.labelled(logIndent, prose(plain, words.note))
	_, err := io.WriteString(w, b.String()+"\n")
	return err
}
