package store

import (
	"cmp"
	"reflect"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/secret"
)

// remarkAfter spares most commits from writing that a value is still marked as sensitive.
const remarkAfter = instant(time.Hour)

// remask covers up what earlier runs stored in the clear because no spec had yet marked it as sensitive.
// It reads the whole file, but only once for each value or field.
func (s *Store) remask(t *tx, run *Run) {
	if !s.noteSensitive(t, run) {
		return
	}
	s.cache = cache{}
	// Each object is then written again as soon as it is read, which for most is in this commit.
	t.exec(`UPDATE objects SET fingerprint = 0`)
	rewrite(t, "changes", "body", `instr(body, '"field"')`, func(c catalog.Change) catalog.Change {
		return run.Masker.Changes([]catalog.Change{c})[0]
	})
	for _, column := range []string{"body", "first_body"} {
		rewrite(t, "findings", column, column+` IS NOT NULL`, func(f finding.Finding) finding.Finding { return maskFinding(run.Masker, f) })
	}
}

// noteSensitive records what the run's specs mark as sensitive, and reports whether any of it is new.
func (s *Store) noteSensitive(t *tx, run *Run) (anyNew bool) {
	m := objectMasker{key: s.key}
	var digests []int
	for _, value := range run.Secrets {
		digests = append(digests, m.digest("", value))
	}
	for _, field := range run.SecretFields {
		digests = append(digests, m.digest(field.Owner, field.Path+field.Prefix))
	}
	now := instantOf(run.Time)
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

func maskFinding(m *secret.Masker, f finding.Finding) finding.Finding {
	owner := cmp.Or(f.Service, f.Node)
	f.Expected = m.Value(owner, f.Field, f.Expected)
	f.Actual = m.Value(owner, f.Field, f.Actual)
	f.Message = m.Text(f.Message)
	f.Advice = m.Text(f.Advice)
	return f
}

// rewrite saves each of a column's documents that edit changes.
func rewrite[T any](t *tx, table, column, condition string, edit func(T) T) {
	edited := map[int64]T{}
	var row int64
	var body T
	t.each(`SELECT rowid, `+column+` FROM `+table+` WHERE `+condition, nil, list(&row, asJSON(&body)), func() {
		if next := edit(body); !reflect.DeepEqual(next, body) {
			edited[row] = next
		}
	})
	for row, body := range edited {
		t.exec(`UPDATE `+table+` SET `+column+` = ? WHERE rowid = ?`, asJSON(&body), row)
	}
}
