package report

import (
	"encoding/json"
	"io"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// WriteSilences writes a JSON list or, in any other format, an entry for each silence.
func WriteSilences(w io.Writer, format Format, silences []finding.Silence, now time.Time, o Options) error {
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
		b := o.block()
		b.headline(prose(plain, s.ID+"  "+end+"  "+s.Selector.Describe()))
		b.labelled(logIndent, prose(plain, joinSet(": ", by(s.By), s.Reason)))
		if _, err := io.WriteString(w, b.String()+"\n"); err != nil {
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
	why := joinSet(": ", by(s.By), s.Reason)
	if at.Equal(s.Until) {
		what, end = "unsilenced", ""
		why = whyEnded(s)
	}
	first := logLine(at.UTC().Format(logTime), what, faint).then(strong, s.Selector.Describe()).then(faint, "(silence "+s.ID+end+")")
	b := o.block()
	b.headline(first)
	if why != "" {
		b.labelled(logIndent, prose(plain, why))
	}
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
