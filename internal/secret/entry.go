package secret

import (
	"bytes"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/tree"
)

// Entry masks the credentials in a config entry, in a copy. Two masked entries differ where the raw ones do.
func (m *Masker) Entry(e *catalog.Entry) *catalog.Entry {
	masked := *e
	// A body that does not parse keeps only what did.
	body, _ := tree.ParseJSON(e.Body)
	m.maskTree(e.Name, "", body, false)
	masked.Body = body.JSON()
	masked.Rejections = m.Texts(e.Rejections)
	return &masked
}

// EntryValue is Value for what a config entry holds at a path. That may be JSON text, in which a credential
// can be known by a neighbouring field alone, as in {"Name": "Authorization", "Exact": "..."}.
func (m *Masker) EntryValue(owner, path string, v catalog.Value) catalog.Value {
	if v.Kind != catalog.TextValue {
		return m.Value(owner, path, v)
	}
	return catalog.Text(m.entryText(owner, path, v.Text, m.isHiddenPath(path)))
}

// valueKeys hold the value in an object that names a header, parameter or claim in another field.
var valueKeys = strings.Fields("value exact prefix suffix contains regex exactmatch stringmatch inlinestring inlinebytes")

func isValueKey(key string) bool { return slices.Contains(valueKeys, configentry.FoldKey(key)) }

// isHiddenPath reports a path that leads through a credential's key, or one such as Header[Authorization].Exact.
func (m *Masker) isHiddenPath(path string) bool {
	// A key of meta may hold dots.
	if key, isMeta := strings.CutPrefix(path, "Meta."); isMeta {
		return m.judge(key) != harmless
	}
	parent := ""
	named := false
	for rest := path; rest != ""; {
		end := span(rest, 0, func(c byte) bool { return c != '.' && c != '[' })
		key := rest[:end]
		isKeyOfCredential := key == "key" && m.hidesField("", parent+".key")
		isNamedValue := named && isValueKey(key)
		if m.hidesField(parent, key) || isKeyOfCredential || isNamedValue {
			return true
		}
		named = false
		if isOneOf(rest, end, "[") {
			closing := indexFrom(rest, end, "]")
			named = m.judge(rest[end+1:closing]) != harmless
			end = closing + 1
		}
		parent = path[:len(path)-len(rest)+min(end, len(rest))]
		rest = strings.TrimPrefix(rest[min(end, len(rest)):], ".")
	}
	return false
}

// hidesField reports whether all that lies under the key is a credential.
func (m *Masker) hidesField(parent, key string) bool {
	// A JWT provider's Locations say where a token is. A resolver's Subsets and Failover are keyed by subset.
	if strings.HasPrefix(parent, "Locations") || parent == "Subsets" || parent == "Failover" {
		return false
	}
	// A local key set may hold symmetric keys.
	if key == "JWKS" {
		return true
	}
	return key != "JSONWebKeySet" && m.judge(key) != harmless
}

// maskTree masks in place. Where hidden is true, everything is a credential.
func (m *Masker) maskTree(owner, path string, t *tree.Node, hidden bool) {
	switch t.Kind {
	case tree.Text:
		t.Text = m.entryText(owner, path, t.Text, hidden)
	case tree.Number, tree.Bool:
		isHiddenNumber := hidden && t.Kind == tree.Number
		if m.Marked(owner, path) || isHiddenNumber {
			t.Kind, t.Text = tree.Text, m.cover(t.Text)
		}
	case tree.List:
		for _, item := range t.Items {
			m.maskTree(owner, path, item, hidden)
		}
	case tree.Object:
		named := m.judge(t.Get("name").String()) != harmless || m.judge(t.Get("key").String()) != harmless
		for _, field := range t.Items {
			isNamedValue := named && isValueKey(field.Key)
			m.maskTree(owner, configentry.JoinPath(path, field.Key), field, hidden || isNamedValue || m.hidesField(path, field.Key))
		}
	case tree.Null:
	}
}

func (m *Masker) entryText(owner, path, s string, hidden bool) string {
	if hidden && !isSetting("", s) {
		return m.cover(s)
	}
	// Envoy's configuration is JSON inside a string.
	if isOneOf(s, span(s, 0, isSpace), "{[") && !m.Marked(owner, path) && !m.known.has(s) {
		if inner, err := tree.ParseJSON([]byte(s)); err == nil {
			raw := inner.JSON()
			m.maskTree(owner, path, inner, false)
			if masked := inner.JSON(); !bytes.Equal(raw, masked) {
				s = string(masked)
			}
			return m.coverAll(s, m.known.find(blankMasks(s)))
		}
	}
	return m.Field(owner, path, s)
}
