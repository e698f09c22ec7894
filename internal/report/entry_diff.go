package report

import (
	"bytes"
	"encoding/json"
	"strings"

	"consul-auditor/internal/catalog"
)

// diffLines bounds the diff of one change to a config entry.
const diffLines = 60

// diffLine is a line that a change added or removed. Its text starts with + or -.
type diffLine struct {
	Tone style
	Text string
}

// entryDiff lays out what a change did to a config entry. It is empty for any other change.
func entryDiff(c *catalog.Change) excerpt[diffLine] {
	var lines []diffLine
	add := func(tone style, sign, text string) {
		for line := range strings.Lines(text) {
			lines = append(lines, diffLine{tone, sign + " " + strings.TrimSuffix(line, "\n")})
		}
	}
	switch {
	case c.Object() != catalog.EntryObject:
	case c.Holds != nil && c.Type == catalog.Registered:
		add(added, "+", indented(c.Holds.Body))
	case c.Holds != nil:
		add(removed, "-", indented(c.Holds.Body))
	default:
		for _, f := range c.Fields {
			add(removed, "-", entryField(f.Field, f.Before))
			add(added, "+", entryField(f.Field, f.After))
		}
	}
	return excerptOf(lines, diffLines)
}

// entryField is "" for an absent value.
func entryField(path string, v catalog.Value) string {
	switch {
	case v.Kind == catalog.AbsentValue:
		return ""
	case hasParts(v):
		return Printable(path) + ": " + indented([]byte(v.Text))
	}
	return Printable(path) + ": " + roomy.value(v).render(false)
}

// hasParts reports a value of a config entry that is an object or a list, and so is held as JSON.
func hasParts(v catalog.Value) bool {
	return strings.IndexAny(v.Text, "{[") == 0 && json.Valid([]byte(v.Text))
}

func indented(doc []byte) string {
	var out bytes.Buffer
	if json.Indent(&out, doc, "", "  ") != nil {
		return Printable(string(doc))
	}
	return out.String()
}
