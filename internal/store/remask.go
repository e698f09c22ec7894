package store

import (
	"context"
	"database/sql/driver"
	"encoding/json"
	"maps"
	"reflect"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/secret"
)

// remask covers up what the file holds in the clear, and the masker knows to be a credential. It reads the whole file.
func remask(t *tx, key []byte, m *secret.Masker) {
	var before, after int
	t.get(`SELECT total_changes()`, nil, &before)

	t.inEachHistory(func() { remaskObjects(t, key, m) })
	remaskVersions(t, key, m)
	for _, table := range []string{"changes", "health_changes"} {
		rewrite(t, table, "body", func(c catalog.Change) catalog.Change { return m.Changes([]catalog.Change{c})[0] })
	}
	rewrite(t, "findings", "body", m.Finding)
	rewrite(t, "findings", "first_body", m.Finding)
	rewriteTexts(t, "findings", "reason", m.Text)
	for _, column := range []string{"reason", "made_by", "ended_by", "end_reason"} {
		rewriteTexts(t, "silences", column, m.Text)
	}
	rewriteTexts(t, "owners", "owner", m.Text)
	rewriteTexts(t, "critical", "id", m.ID)

	t.get(`SELECT total_changes()`, nil, &after)
	if after > before {
		t.exec(`UPDATE file SET purge_due = true`)
	}
}

// maskOwners covers up the teams' names that have become credentials, wherever they are kept.
func maskOwners(t *tx, hides func(string) bool, m *secret.Masker) {
	if hides == nil {
		return
	}
	var names []string
	var name string
	t.each(`SELECT owner FROM owners UNION SELECT atom FROM findings, json_tree(findings.body) AS part
		WHERE part.type = 'text' AND (part.key = 'owner' OR part.path = '$.owners')`, nil, list(&name), func() {
		if hides(name) {
			names = append(names, name)
		}
	})
	if len(names) == 0 {
		return
	}
	mask := func(name string) string {
		if slices.Contains(names, name) {
			return m.Hide(name)
		}
		return name
	}
	for _, column := range []string{"body", "first_body"} {
		rewrite(t, "findings", column, func(f finding.Finding) finding.Finding { return f.WithOwners(mask) })
	}
	rewrite(t, "findings", "tracking", func(k finding.Tracking) finding.Tracking {
		return finding.Finding{Tracking: k}.WithOwners(mask).Tracking
	})
	for _, name := range names {
		t.exec(`DELETE FROM owners WHERE owner = ?`, name)
		// A log has the name as a value, and at the end of some keys.
		t.exec(`UPDATE notifications SET body = CAST(replace(replace(body, '"owner":"' || ?1 || '"', '"owner":"' || ?2 || '"'),
			' ' || ?1 || '":', ' ' || ?2 || '":') AS BLOB)`, insideJSON(name), insideJSON(m.Hide(name)))
	}
	t.exec(`UPDATE file SET purge_due = true`)
}

func insideJSON(text string) string {
	quoted, _ := json.Marshal(text) // A string always can be.
	return string(quoted[1 : len(quoted)-1])
}

// rewrite saves each of a column's documents that edit changes.
func rewrite[T catalog.Change | finding.Finding | finding.Tracking](t *tx, table, column string, edit func(T) T) {
	var row int64
	var body T
	t.each(`SELECT rowid, `+column+` FROM `+table+` WHERE `+column+` IS NOT NULL`, nil, list(&row, asJSON(&body)), func() {
		if next := edit(body); !reflect.DeepEqual(next, body) {
			t.exec(`UPDATE `+table+` SET `+column+` = ? WHERE rowid = ?`, asJSON(&next), row)
		}
	})
}

func rewriteTexts(t *tx, table, column string, edit func(string) string) {
	edited := map[string]string{}
	var text string
	t.each(`SELECT DISTINCT `+column+` FROM `+table, nil, list(&text), func() {
		if next := edit(text); next != text {
			edited[text] = next
		}
	})
	for text, next := range edited {
		t.exec(`UPDATE OR REPLACE `+table+` SET `+column+` = ? WHERE `+column+` = ?`, next, text)
	}
}

// remaskObjects adds a digest for each value that it masks, so that the next run finds that value unchanged.
func remaskObjects(t *tx, key []byte, masker *secret.Masker) {
	const update = `UPDATE objects SET digests = ?, body = ?` + whereObject
	eachObject(t, ` WHERE history = $history`, nil, func(o *storedRow) {
		m := newObjectMasker(key, o.name, masker)
		body := m.remask(o)
		if len(m.made) == 0 {
			return
		}
		maps.Copy(m.made, o.digests)
		if o.isLarge {
			t.exec(`DELETE FROM instances`+whereObject, o.columns()...)
			body = saveInstances(t, o.objectKey, &storedRow{isLarge: true}, o.instances)
		}
		t.exec(update, append(list(asJSON(&m.made), body), o.columns()...)...)
	})
}

func remaskVersions(t *tx, key []byte, masker *secret.Masker) {
	var m *objectMasker
	eachVersion(t, `versioned CROSS JOIN versions ON object = id WHERE kind != ?`, list(kindSite), func(v *version) {
		if m == nil || m.owner != v.name || len(m.made) > 0 {
			m = newObjectMasker(key, v.name, masker)
		}
		body := m.remask(&v.storedRow)
		if v.kind == kindService {
			body = asJSON(&v.instances[0])
		}
		if len(m.made) > 0 {
			t.exec(`UPDATE versions SET body = ? WHERE rowid = ?`, body, v.row)
		}
	})
}

func (m *objectMasker) remask(o *storedRow) driver.Valuer {
	if o.entry != nil {
		stored := o.entry.entry(o.objectKey.entry())
		masked := m.masker.Entry(stored)
		for _, f := range configentry.Compare(masked, stored) {
			m.made[m.digestOfValue(f.Field, f.After)] = f.Field
		}
		o.entry.Body = masked.Body
		return asJSON(o.entry)
	}
	var body driver.Valuer = asJSON(&o.instances)
	if o.node != nil {
		m.node(o.node)
		body = asJSON(o.node)
	}
	m.instances(o.instances)
	if len(o.digests) == 0 {
		return body
	}

	// What was masked in part has a digest already, which must lead to its new form.
	renamed := map[string]string{}
	for at, masked := range m.done {
		if masked != at.text {
			renamed[at.text] = masked
		}
	}
	for digest, text := range o.digests {
		if masked, ok := renamed[text]; ok {
			o.digests[digest] = masked
		}
	}
	return body
}

// purge leaves nothing of what remask has replaced in the file's free space or its WAL.
// What another process or a full disk prevents is tried again by the next run.
func (s *Store) purge(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var due bool
	if s.lock == nil || s.db.QueryRowContext(ctx, `SELECT purge_due FROM file`).Scan(&due) != nil || !due {
		return
	}
	// The copy that VACUUM works on is as large as the file, so it is in memory only where no folder can take it.
	_, err := s.db.ExecContext(ctx, `PRAGMA temp_store = FILE; VACUUM`)
	_, _ = s.db.Exec(`PRAGMA temp_store = MEMORY`)
	if err != nil {
		_, err = s.db.ExecContext(ctx, `VACUUM`)
	}
	var busy, frames, moved int
	checkpointErr := s.db.QueryRowContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`).Scan(&busy, &frames, &moved)
	if err == nil && checkpointErr == nil && busy == 0 {
		_, _ = s.db.ExecContext(ctx, `UPDATE file SET purge_due = false`)
	}
}
