// Package secret keeps credentials out of everything that is shown or stored.
package secret

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"path"
	"slices"
	"strings"

	"consul-auditor/internal/ascii"
	"consul-auditor/internal/catalog"
)

const (
	maskPrefix  = "<masked:"
	digestBytes = 4
	maskLength  = len(maskPrefix) + 2*digestBytes + len(">")
)

// Field names a value that a spec marks as sensitive, whatever it holds.
type Field struct {
	// Owner is a service, node or config entry name.
	Owner string
	// Path is as in findings: "tags", "meta.KEY", or a config entry's path. It covers all below it; "" covers everything.
	Path string
	// Prefix narrows the field to what follows it, in the texts at exactly that path which start with it.
	Prefix string
}

// Masker replaces credentials with a keyed digest, so that two of them can still be told apart.
// Masking twice changes nothing. It is safe for concurrent use.
type Masker struct {
	marks Marks
	own   []string
	// keys are those of the marks, in lower case.
	keys     []string
	cover    func(secret string) string
	known    knownValues
	fields   map[string][]string
	prefixes map[place][]string
}

type place struct{ owner, path string }

// NewKey returns a random key for digests.
func NewKey() []byte { return []byte(rand.Text()) }

// New returns a masker that also hides the given values and fields. A run takes its own from a Keeper.
func New(key []byte, values []string, fields []Field) *Masker {
	return newMasker(Marks{Values: values, Fields: fields}, nil, digestWith(key))
}

func digestWith(key []byte) func(string) string {
	return func(secret string) string {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(secret))
		return maskPrefix + hex.EncodeToString(mac.Sum(nil)[:digestBytes]) + ">"
	}
}

// WithPlaceholder returns a masker that hides the same, and writes one fixed text for every credential.
func (m *Masker) WithPlaceholder(text string) *Masker {
	return newMasker(m.marks, m.own, func(string) string { return text })
}

// Marks gives what the masker was told to hide.
func (m *Masker) Marks() Marks { return m.marks }

func newMasker(marks Marks, own []string, cover func(string) string) *Masker {
	m := &Masker{
		marks: marks, own: own, known: newKnownValues(slices.Concat(marks.Values, own)),
		fields: map[string][]string{}, prefixes: map[place][]string{},
	}
	for _, key := range marks.Keys {
		m.keys = append(m.keys, strings.ToLower(key))
	}
	m.cover = func(secret string) string {
		if secret == "" || IsMask(secret) {
			return secret
		}
		return cover(secret)
	}
	for _, f := range marks.Fields {
		owner := strings.ToLower(f.Owner)
		if at := (place{owner, f.Path}); f.Prefix != "" {
			m.prefixes[at] = append(m.prefixes[at], f.Prefix)
		} else {
			m.fields[owner] = append(m.fields[owner], f.Path)
		}
	}
	return m
}

// IsMask reports whether the text is one mask and nothing else.
func IsMask(s string) bool {
	return len(s) == maskLength && strings.HasPrefix(s, maskPrefix) && s[span(s, len(maskPrefix), ascii.IsAlphanumeric):] == ">"
}

// HoldsMask reports whether part of the text has been masked.
func HoldsMask(s string) bool { return strings.Contains(s, maskPrefix) }

// judge holds the keys that the config names against the whole key, and against the last part of a dotted one.
func (m *Masker) judge(key string) certainty {
	for _, pattern := range m.keys {
		name := strings.ToLower(strings.TrimLeft(key, "-"))
		for _, name := range []string{name, name[strings.LastIndexByte(name, '.')+1:]} {
			if matches, _ := path.Match(pattern, name); matches && name != "" { // The config refuses a bad pattern.
				return certain
			}
		}
	}
	return judgeKey(key)
}

// Text masks the credentials inside a message, an error or a line of source.
func (m *Masker) Text(s string) string { return m.mask(s, asProse) }

// Marked reports whether a spec marks the field, or something in it, as sensitive.
func (m *Masker) Marked(owner, path string) bool {
	if len(m.fields) == 0 {
		return false
	}
	return slices.ContainsFunc(m.fields[strings.ToLower(owner)], func(marked string) bool {
		return marked == "" || within(path, marked) || within(marked, path)
	})
}

func within(path, parent string) bool {
	rest, ok := strings.CutPrefix(strings.ToLower(path), strings.ToLower(parent))
	endsAtAStep := rest == "" || rest[0] == '.' || rest[0] == '['
	return ok && endsAtAStep
}

// Field masks the text that an owner holds at a path: wholly if the path is a credential's, else the credentials in it.
func (m *Masker) Field(owner, path, s string) string {
	key, hasOwnKey := strings.CutPrefix(path, "meta.")
	if strings.HasPrefix(path, catalog.FieldUpstreams+".") {
		_, key, hasOwnKey = strings.Cut(path, "."+catalog.SettingConfig)
	}
	isCredential := hasOwnKey && m.judge(key) != harmless && !isSetting(key, s)
	if isCredential || m.Marked(owner, path) {
		return m.cover(s)
	}
	if len(m.prefixes) > 0 {
		for _, prefix := range m.prefixes[place{strings.ToLower(owner), path}] {
			if rest, ok := strings.CutPrefix(s, prefix); ok {
				return m.mask(prefix+m.cover(rest), asValue)
			}
		}
	}
	return m.mask(s, asValue)
}

// Hide masks all of a text, whatever it is.
func (m *Masker) Hide(s string) string { return m.cover(s) }

// Value is Field for a catalog value.
func (m *Masker) Value(owner, path string, v catalog.Value) catalog.Value {
	switch v.Kind {
	case catalog.TextValue:
		return catalog.Text(m.Field(owner, path, v.Text))
	case catalog.ListValue:
		return catalog.List(m.List(owner, path, v.List))
	case catalog.ScalarValue:
		if m.Marked(owner, path) {
			return catalog.Text(m.cover(v.Text))
		}
	case catalog.AbsentValue:
	}
	return v
}

// List masks each item of a list, in a copy.
func (m *Masker) List(owner, path string, items []string) []string {
	masked := slices.Clone(items)
	for i, item := range items {
		masked[i] = m.Field(owner, path, item)
	}
	return masked
}
