package report

import (
	"encoding/json"
	"fmt"
	"io"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// WriteSilences writes a JSON list or, in any other format, an entry for each silence.
func WriteSilences(w io.Writer, format Format, silences []finding.Silence, now time.Time) error {
	if format == JSON {
		doc, err := json.MarshalIndent(notNull(silences), "", "  ")
		if err != nil {
			return err
		}
		return writeJSONLine(w, doc)
	}
	if len(silences) == 0 {
		_, err := io.WriteString(w, "No silence holds.\n")
		return err
	}
	for _, s := range silences {
		end := "ended " + s.Until.UTC().Format(logTime)
		if s.Until.After(now) {
			end = "until " + s.Until.UTC().Format(logTime) + ", in " + phrase.Duration(s.Until.Sub(now))
		}
		_, err := fmt.Fprintf(w, "%s  %s  %s\n%s%s\n", s.ID, end, Printable(s.Selector.Describe()), logIndent, Printable(s.Reason))
		if err != nil {
			return err
		}
	}
	return nil
}

// WriteSilenceEvent writes the start or the end of a silence as an entry of the text log. As JSON it writes nothing,
// since the lines of that log are all changes.
func WriteSilenceEvent(w io.Writer, format Format, s *finding.Silence, at time.Time, o Options) error {
	if format == JSON {
		return nil
	}
	what, end := "silenced", ", until "+s.Until.UTC().Format(logTime)
	if at.Equal(s.Until) {
		what, end = "unsilenced", ""
	}
	first := logLine(at.UTC().Format(logTime), what, faint).then(strong, s.Selector.Describe()).then(faint, "(silence "+s.ID+end+")")
	b := o.block()
	b.lines = []string{first.render(o.Color)}
	b.labelled(logIndent, prose(plain, s.Reason))
	_, err := io.WriteString(w, b.String()+"\n")
	return err
}

// silenced names each silence that covers findings of the report, with how many.
func silenced(waived []finding.Finding) []string {
	var reasons []string
	covered := map[string][]finding.Finding{}
	for _, f := range waived {
		if f.SilenceID == "" {
			continue
		}
		if covered[f.WhyWaived()] == nil {
			reasons = append(reasons, f.WhyWaived())
		}
		covered[f.WhyWaived()] = append(covered[f.WhyWaived()], f)
	}
	for at, reason := range reasons {
		reasons[at] = digest(covered[reason]) + ": " + reason
	}
	return reasons
}
