package store

import (
	"bytes"
	"context"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/secret"
)

// remarkAfter spares most commits from writing that a value is still marked as sensitive.
const remarkAfter = instant(time.Hour)

// SensitiveFields gives the fields that the specs of any audit have marked.
func (s *Store) SensitiveFields(ctx context.Context) ([]secret.Field, error) {
	var fields []secret.Field
	err := s.read(ctx, func(t *tx) {
		var f secret.Field
		t.each(`SELECT owner, path, prefix FROM sensitive_fields`, nil, list(&f.Owner, &f.Path, &f.Prefix), func() { fields = append(fields, f) })
	})
	return fields, err
}

// noteSensitive records what the run marks as sensitive, and reports whether any of it is new.
func (s *Store) noteSensitive(t *tx, marks secret.Marks, now instant) (anyNew bool) {
	var digests []int
	for _, value := range marks.Values {
		digests = append(digests, digestOf(s.key, "", value))
	}
	for _, key := range marks.Keys {
		digests = append(digests, digestOf(s.key, "key", key))
	}
	for _, field := range marks.Fields {
		digests = append(digests, digestOf(s.key, strings.ToLower(field.Owner), field.Path+field.Prefix))
		saveSensitiveField(t, field, now)
	}
	for _, digest := range digests {
		markedAt := instant(-1)
		t.get(`SELECT marked_at FROM sensitive WHERE digest = ?`, list(digest), &markedAt)
		anyNew = anyNew || markedAt < 0
		if markedAt < 0 || now-markedAt > remarkAfter {
			t.exec(`INSERT OR REPLACE INTO sensitive VALUES (?, ?)`, digest, now)
		}
	}
	return anyNew
}

func saveSensitiveField(t *tx, f secret.Field, now instant) {
	t.exec(`INSERT OR IGNORE INTO sensitive_fields VALUES (?, ?, ?, ?)`, strings.ToLower(f.Owner), f.Path, f.Prefix, now)
}

// dropSensitive forgets old marks. A field's mark lasts as long as its service, node or config entry.
func dropSensitive(t *tx, before instant) {
	t.exec(`DELETE FROM sensitive WHERE marked_at < ?`, before-remarkAfter)
	t.exec(`DELETE FROM sensitive_fields WHERE marked_at < ? AND owner NOT IN (SELECT lower(name) FROM objects)`, before)
}

// inferSensitiveFields is for a file from before fields were recorded: what it holds masked,
// and the masker would leave alone, was marked by a spec.
func inferSensitiveFields(t *tx, key []byte) {
	m := secret.New(key, nil, nil)
	const probe = "any value"
	now := readClock(t).lastCommit
	fields := map[secret.Field]bool{}
	eachObject(t, ` WHERE digests != '{}'`, nil, func(o *storedRow) {
		note := func(path, prefix, value string) {
			if secret.IsMask(value) && m.Field(o.name, path, prefix+probe) == prefix+probe {
				fields[secret.Field{Owner: o.name, Path: path, Prefix: prefix}] = true
			}
		}
		noteLabels := func(address string, meta map[string]string) {
			note("address", "", address)
			for name, value := range meta {
				note("meta."+name, "", value)
			}
		}
		if o.node != nil {
			noteLabels(o.node.Address, o.node.Meta)
		}
		for _, i := range o.instances {
			noteLabels(i.Address, i.Meta)
			note("port", "", i.MaskedPort)
			for _, tag := range i.Tags {
				if name, value, paired := strings.Cut(tag, "="); paired {
					note("tags", name+"=", value)
				}
			}
		}
		if o.entry == nil {
			return
		}
		entry := o.entry.entry(o.objectKey.entry())
		for _, path := range o.digests {
			field := secret.Field{Owner: o.name, Path: path}
			isWhollyMasked := bytes.Equal(secret.New(key, nil, []secret.Field{field}).Entry(entry).Body, m.Entry(entry).Body)
			if isWhollyMasked && m.EntryValue(o.name, path, catalog.Text(probe)).Text == probe {
				fields[field] = true
			}
		}
	})
	for field := range fields {
		saveSensitiveField(t, field, now)
	}
}
