package report

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
)

const (
	logTime   = "2006-01-02 15:04:05Z"
	logIndent = "    "
)

// WriteChange writes one change: a line of JSON or, in any other format, an entry of a text log.
func WriteChange(w io.Writer, f Format, c catalog.Change, o Options) error {
	if f == JSON {
		c.Fields = notNull(c.Fields)
		doc, err := json.Marshal(&c)
		if err != nil {
			return err
		}
		return writeJSONLine(w, doc)
	}
	b := o.block()
	if b.isScreen && !o.Verbose {
		c.ID = shortID(c.ID)
	}
	b.change(&c, o.limits())
	_, err := io.WriteString(w, b.String()+"\n")
	return err
}

func (b *block) change(c *catalog.Change, lim limits) {
	subject := changeSubject(c)
	if c.Type == catalog.Gap {
		subject = ""
	}
	first := logLine(changeTime(c), string(c.Type), changeTone(c.Type)).then(strong, subject).then(plain, changeTarget(c))
	b.headline(first.then(faint, changeContext(c)).then(plain, changeNote(c)))
	b.changeDetails(c, lim)
}

func changeContext(c *catalog.Change) string {
	context := joinSet(", ", namer{manyDatacenters: true}.place(c.Scope), writerName(c.Writer))
	if context == "" {
		return ""
	}
	return "(" + context + ")"
}

// changeDetails writes the fields that differ, and what something new holds.
func (b *block) changeDetails(c *catalog.Change, lim limits) {
	b.fields(visibleFields(c), lim)
	tellsWhatItHeld := c.Type == catalog.Registered || c.Object() == catalog.EntryObject
	if c.Holds != nil && tellsWhatItHeld {
		b.holds(logIndent, c.Holds, lim)
	}
}

func (b *block) fields(fields []catalog.FieldChange, lim limits) {
	for _, field := range fields {
		before, after := lim.compare(field.Before, field.After)
		if hasParts(field.Before) != hasParts(field.After) {
			before, after = lim.valueOrBody(field.Before), lim.valueOrBody(field.After)
		}
		name := prose(plain, field.Field+":")
		oneLine := slices.Concat(name, line{space()}, before, line{space(), {"->", faint}, space()}, after)
		if len(logIndent)+oneLine.width() <= b.width {
			b.unwrapped(logIndent, oneLine)
			continue
		}
		b.labelled(logIndent, name)
		b.labelled(logIndent+"  before ", before)
		b.labelled(logIndent+"  after  ", after)
	}
}

// WriteSeries writes a deploy, or another series of replacements, as one line of the text log.
func WriteSeries(w io.Writer, d *history.Series, o Options) error {
	when := changeTime(&catalog.Change{Since: d.From, Time: d.To})
	text := logLine(when, d.What(), note).then(strong, d.Name+":").then(plain, d.Summary())
	b := o.block()
	b.headline(text.then(faint, changeContext(d.Changes[0])))
	_, err := io.WriteString(w, b.String()+"\n")
	return err
}

// WriteFindingEvent writes a finding as an entry of the text log: its closing if it has closed, else its
// opening. As JSON it writes nothing, since the lines of that log are all changes.
func WriteFindingEvent(w io.Writer, format Format, f finding.Finding, o Options) error {
	if format == JSON {
		return nil
	}
	first := logLine(f.FirstSeen.UTC().Format(logTime), "opened", style(f.Severity.String()))
	lasted := ""
	if closedAt := f.ClosedAt(); !closedAt.IsZero() {
		first = logLine(closedAt.UTC().Format(logTime), "resolved", good)
		if f.Status == finding.StatusDropped {
			first = logLine(closedAt.UTC().Format(logTime), "dropped", faint)
			f.Message = f.Reason
		}
		lasted = "after " + phrase.Duration(closedAt.Sub(f.FirstSeen)) + ", opened " + f.FirstSeen.UTC().Format(logTime)
	}
	context := "(" + joinSet(", ", namer{manyDatacenters: true}.place(f.Scope), f.Severity.String()) + ")"
	b := o.block()
	b.headline(first.then(strong, f.Subject()).then(plain, f.Rule).then(faint, context).then(plain, lasted))
	if f.Message != "" {
		b.labelled(logIndent, prose(plain, f.Message))
	}
	_, err := io.WriteString(w, b.String()+"\n")
	return err
}

// shortID gives a Nomad service's ID by its allocation, as short as Nomad prints that.
func shortID(id string) string {
	if allocation := catalog.AllocationID(id); allocation != "" {
		return "alloc " + allocation[:8]
	}
	return id
}

func (lim limits) valueOrBody(v catalog.Value) line {
	if hasParts(v) {
		return lim.body([]byte(v.Text))
	}
	return lim.value(v)
}

func flaps(c *catalog.Change) string {
	if c.Flaps == nil {
		return ""
	}
	return phrase.Number(c.Flaps.Count) + " changes since " + c.Flaps.First.UTC().Format(logTime)
}

func failingChecks(c *catalog.Change) string {
	if len(c.Checks) == 0 {
		return ""
	}
	return "failing: " + enumerate(head(c.Checks, 3))
}

func logLine(when, what string, tone style) line {
	return append(line{{when, faint}, {"  ", plain}}, typeLine(what, tone)...)
}

func typeLine(what string, tone style) line {
	return line{{fmt.Sprintf("%-13s", Printable(what)), tone}}
}

func changeTone(t catalog.ChangeType) style {
	switch t {
	case catalog.Registered:
		return good
	case catalog.Deregistered:
		return bad
	case catalog.Changed, catalog.HealthChanged:
		return note
	default:
		return doubt
	}
}

// changeTime is a range where the change is only known to lie between two looks.
func changeTime(c *catalog.Change) string {
	to := c.Time.UTC().Format(logTime)
	if c.Since.IsZero() {
		return to
	}
	return c.Since.UTC().Format(logTime) + ".." + strings.TrimPrefix(to, c.Since.UTC().Format(time.DateOnly)+" ")
}

func changeSubject(c *catalog.Change) string {
	about := finding.Finding{Scope: c.Scope, Kind: c.Kind, Service: c.Service, Node: c.Node}
	return about.Subject()
}

// changeTarget names the instance, if the change is one of an instance.
func changeTarget(c *catalog.Change) string {
	if c.ID == "" {
		return ""
	}
	return instanceName(c.ID, c.Node)
}

// changeNote says what the type and the fields do not. Consul does not record callers, so it never names one.
func changeNote(c *catalog.Change) string {
	switch {
	case c.Type == catalog.Gap:
		return joinSet(": ", "changes are unknown", c.Why)
	case c.Type == catalog.HealthChanged:
		return joinSet("; ", string(c.HealthBefore())+" -> "+string(c.Health), flaps(c), failingChecks(c))
	case c.Type == catalog.Registered && len(c.Checks) > 0:
		return "came up " + string(c.Health) + "; " + failingChecks(c)
	case c.Mechanism != "":
		return "likely: " + string(c.Mechanism)
	case c.Type == catalog.Recreated:
		return "removed and registered again"
	case len(visibleFields(c)) < len(c.Fields):
		return "in a field that is not itemised"
	case c.Type == catalog.Changed && len(c.Fields) == 0:
		return "rewritten with no visible difference"
	}
	return ""
}

// visibleFields leaves out "other", whose values are digests that tell a reader nothing. Health is in the note.
func visibleFields(c *catalog.Change) []catalog.FieldChange {
	isOnlyOther := len(c.Fields) == 1 && c.Fields[0].Field == "other" && c.ID != ""
	if c.Type == catalog.HealthChanged || isOnlyOther {
		return nil
	}
	return c.Fields
}
