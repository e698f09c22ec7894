package store

import (
	"cmp"
	"reflect"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/secret"
)

// remask covers up what earlier runs stored in the clear because no spec had yet marked it as sensitive.
// It reads the whole file, but only once for each mark.
func (s *Store) remask(t *tx, run *Run) error {
	if len(run.Secrets)+len(run.SecretFields) == 0 {
		return nil
	}
	known := map[int]bool{}
	var mark int
	if err := t.each(`SELECT seal FROM marks`, nil, list(&mark), func() { known[mark] = true }); err != nil {
		return err
	}
	before, v := len(known), veil{key: s.key}
	for _, value := range run.Secrets {
		known[v.seal("", value)] = true
	}
	for _, field := range run.SecretFields {
		known[v.seal(field.Owner, field.Path+field.Prefix)] = true
	}
	if len(known) == before {
		return nil
	}
	for mark := range known {
		if err := t.exec(`INSERT OR IGNORE INTO marks VALUES (?)`, mark); err != nil {
			return err
		}
	}
	s.cache = cache{}
	return cmp.Or(
		// Each object is then written again as soon as it is read, which for most is in this commit.
		t.exec(`UPDATE objects SET fingerprint = 0`),
		rewrite(t, "changes", `instr(body, '"field"')`, func(c catalog.Change) catalog.Change { return run.Masker.Changes([]catalog.Change{c})[0] }),
		rewrite(t, "findings", `true`, func(f finding.Finding) finding.Finding { return maskFinding(run.Masker, f) }),
	)
}

func maskFinding(m *secret.Masker, f finding.Finding) finding.Finding {
	owner := cmp.Or(f.Service, f.Node)
	f.Expected, f.Actual = m.Value(owner, f.Field, f.Expected), m.Value(owner, f.Field, f.Actual)
	f.Message, f.Advice = m.Text(f.Message), m.Text(f.Advice)
	return f
}

// rewrite saves each of a table's bodies that edit changes.
func rewrite[T any](t *tx, table, condition string, edit func(T) T) error {
	edited := map[int64]T{}
	var row int64
	var body T
	err := t.each(`SELECT rowid, body FROM `+table+` WHERE `+condition, nil, list(&row, asJSON(&body)), func() {
		if next := edit(body); !reflect.DeepEqual(next, body) {
			edited[row] = next
		}
	})
	for row, body := range edited {
		err = cmp.Or(err, t.exec(`UPDATE `+table+` SET body = ? WHERE rowid = ?`, asJSON(&body), row))
	}
	return err
}
