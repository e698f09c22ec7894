package secret

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// ID masks the credentials in an instance's ID.
func (m *Masker) ID(id string) string { return m.mask(id, asValue) }

// Changes masks a list of changes, in a copy.
func (m *Masker) Changes(changes []catalog.Change) []catalog.Change {
	masked := slices.Clone(changes)
	for at := range masked {
		c := &masked[at]
		c.ID = m.ID(c.ID)
		c.Why = m.Text(c.Why)
		c.Checks = slices.Clone(c.Checks)
		for n, name := range c.Checks {
			c.Checks[n] = m.valueOf("", c.Service, "checks", catalog.Text(name)).Text
		}
		c.Fields = slices.Clone(c.Fields)
		for n, f := range c.Fields {
			c.Fields[n].Before = m.valueOf(c.Kind, cmp.Or(c.Service, c.Node), f.Field, f.Before)
			c.Fields[n].After = m.valueOf(c.Kind, cmp.Or(c.Service, c.Node), f.Field, f.After)
		}
	}
	return masked
}

// valueOf masks a value of a service or a node or, if there is a kind, of a config entry.
func (m *Masker) valueOf(kind, owner, path string, v catalog.Value) catalog.Value {
	if kind != "" {
		return m.EntryValue(owner, path, v)
	}
	return m.Value(owner, path, v)
}

// Finding masks all text of a finding but the names that its ID is made of.
func (m *Masker) Finding(f finding.Finding) finding.Finding {
	instances := f.Instances
	for at, i := range instances {
		id := m.ID(i.ID)
		if id == i.ID {
			continue
		}
		if &f.Instances[0] == &instances[0] {
			f.Instances = slices.Clone(instances)
		}
		f.Instances[at].ID = id
		f.Fix = ""
		// Where a message names the instance without quotes, nothing else shows where its ID ends.
		f.Message = strings.ReplaceAll(f.Message, i.ID, id)
		f.Advice = strings.ReplaceAll(f.Advice, i.ID, id)
	}
	path := f.Field
	if strings.HasPrefix(path, "traefik.") { // A stored finding names a router so, and the values are that router's tags.
		path = "tags"
	}
	f.Expected = m.valueOf(f.Kind, cmp.Or(f.Service, f.Node), path, f.Expected)
	f.Actual = m.valueOf(f.Kind, cmp.Or(f.Service, f.Node), path, f.Actual)
	for _, text := range []*string{&f.Message, &f.Advice, &f.Cause, &f.Reason, &f.WaivedFor, &f.Owner, &f.LastChange, &f.CheckOutput} {
		*text = m.Text(*text)
	}
	// A command is of no use unless it is shown exactly, and reports escape what cannot be printed.
	if m.Text(f.Fix) != f.Fix || strings.ContainsFunc(f.Fix, func(r rune) bool { return r == utf8.RuneError || !strconv.IsPrint(r) }) {
		f.Fix = ""
	}
	return f
}

// Texts masks each of some messages, in a copy.
func (m *Masker) Texts(texts []string) []string {
	masked := slices.Clone(texts)
	for at, text := range texts {
		masked[at] = m.Text(text)
	}
	return masked
}

// Unchecked masks what is said of things that were not checked, in a copy.
func (m *Masker) Unchecked(list []finding.Unchecked) []finding.Unchecked {
	masked := slices.Clone(list)
	for at, u := range list {
		masked[at].What = m.Text(u.What)
		masked[at].Why = m.Text(u.Why)
	}
	return masked
}

// LogAttr is a log handler's ReplaceAttr. It masks the message and each value.
func (k *Keeper) LogAttr(_ []string, attr slog.Attr) slog.Attr {
	if kind := attr.Value.Kind(); kind != slog.KindString && kind != slog.KindAny {
		return attr
	}
	text := fmt.Sprint(attr.Value.Any())
	if masked := k.Masker().Text(text); masked != text {
		return slog.String(attr.Key, masked)
	}
	return attr
}
