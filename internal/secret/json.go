package secret

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"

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
	return &masked
}

// EntryValue is Value for what a config entry holds at a path. That may be JSON text, in which a credential
// can be known by a neighbouring field alone, as in {"Name": "Authorization", "Exact": "..."}.
func (m *Masker) EntryValue(owner, path string, v catalog.Value) catalog.Value {
	if v.Kind != catalog.TextValue {
		return m.Value(owner, path, v)
	}
	return catalog.Text(m.entryText(owner, path, v.Text, namesCredential(path)))
}

// valueKeys hold the value in an object that names a header, parameter or claim in another field.
var valueKeys = []string{"value", "exact", "prefix", "suffix", "contains", "regex", "exactmatch", "stringmatch", "inlinestring", "inlinebytes"}

func isValueKey(key string) bool { return slices.Contains(valueKeys, configentry.FoldKey(key)) }

// namedValue splits a path such as Header[Authorization].Exact.
var namedValue = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\[([^\[\]]+)\]\.(\w+)$`) })

func namesCredential(path string) bool {
	if !strings.Contains(path, "].") {
		return false
	}
	match := namedValue().FindStringSubmatch(path)
	return match != nil && isCredentialName(match[1]) && isValueKey(match[2])
}

func isCredentialName(name string) bool {
	name = strings.ToLower(name)
	return IsCredentialKey(name) || name == "cookie" || name == "set-cookie" || strings.HasSuffix(name, "-auth")
}

// maskTree masks in place. Where hidden is true, everything is a credential.
func (m *Masker) maskTree(owner, path string, t *tree.Node, hidden bool) {
	switch t.Kind {
	case tree.Text:
		t.Text = m.entryText(owner, path, t.Text, hidden)
	case tree.Number, tree.Bool:
		if m.Marked(owner, path) || hidden && t.Kind == tree.Number {
			t.Kind, t.Text = tree.Text, m.cover(t.Text)
		}
	case tree.List:
		for _, item := range t.Items {
			m.maskTree(owner, path, item, hidden)
		}
	case tree.Object:
		named := isCredentialName(t.Get("name").String()) || isCredentialName(t.Get("key").String())
		for _, field := range t.Items {
			m.maskTree(owner, configentry.JoinPath(path, field.Key), field,
				hidden || isCredentialName(field.Key) && !isCookieLocation(path) || named && isValueKey(field.Key))
		}
	case tree.Null:
	}
}

// isCookieLocation spares a JWT provider's Locations, which say where a token is and hold none.
func isCookieLocation(path string) bool { return strings.HasPrefix(path, "Locations") }

func (m *Masker) entryText(owner, path, s string, hidden bool) string {
	key := path[strings.LastIndexByte(path, '.')+1:]
	// A local key set may hold symmetric keys.
	if (hidden || key == "JWKS" || isCredentialName(key)) && !isSwitch(s) {
		return m.cover(s)
	}
	// Envoy's configuration is JSON inside a string.
	if start := strings.TrimSpace(s); !m.Marked(owner, path) && !m.known[s] && start != "" && (start[0] == '{' || start[0] == '[') {
		if inner, err := tree.ParseJSON([]byte(s)); err == nil {
			raw := inner.JSON()
			m.maskTree(owner, path, inner, false)
			if masked := inner.JSON(); !bytes.Equal(raw, masked) {
				s = string(masked)
			}
		}
	}
	return m.Field(owner, path, s)
}
