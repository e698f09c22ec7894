package store

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"consul-auditor/internal/finding"
)

// SpecMemory is what an audit remembers of its specs. Both lists are sorted.
type SpecMemory struct {
	// Files declared something when they were last understood.
	Files []string `json:"files"`
	// Jobs are the Nomad jobs of the specs that have been seen running.
	Jobs []string `json:"jobs"`
}

// firstKnownAudit gives the audit's own key if the file has state for it, or else a key that it may have had before, or "".
func (s *Store) firstKnownAudit(t *tx) string {
	for at, key := range s.options.AuditKeys {
		known, settings := false, 0
		t.get(`SELECT true, settings FROM audits WHERE audit = ?`, list(key), &known, &settings)
		switch {
		case !known:
		case at == 0, s.asksTheSameAs(t, key, settings) && !s.isRunning(key):
			return key
		default:
			return ""
		}
	}
	return ""
}

// asksTheSameAs reports whether another audit had this one's specs and scope. If not, this one could not tell what became of its findings.
func (s *Store) asksTheSameAs(t *tx, audit string, settings int) bool {
	if settings != 0 {
		return settings == s.settingsDigest()
	}
	// An earlier release recorded only the files.
	var specs SpecMemory
	t.get(`SELECT body FROM specs WHERE audit = ?`, list(audit), asJSON(&specs))
	return !slices.ContainsFunc(specs.Files, func(file string) bool {
		if file == "<stdin>" {
			return !slices.Contains(s.options.SpecPaths, "-")
		}
		file, _ = filepath.Abs(file)
		return !slices.ContainsFunc(s.options.SpecPaths, func(path string) bool {
			return file == path || strings.HasPrefix(file, path+string(filepath.Separator))
		})
	})
}

func (s *Store) settingsDigest() int { return digestOf(s.key, "settings", s.options.Settings) }

// firstHistory is the one to use until Consul has been read: the audit's last one or, failing that, the widest in use at the address.
// One that reaches back to the time asked for comes first.
func (s *Store) firstHistory(t *tx) (id int64) {
	t.get(`SELECT id FROM histories ORDER BY
		?1 > 0 AND address IN (?2, '') AND EXISTS (SELECT * FROM intervals WHERE history = id AND began <= ?1) DESC,
		id IN (SELECT history FROM audits WHERE audit = ?3) DESC,
		address = ?2 DESC, used_at > (SELECT max(used_at) FROM histories) - ?4 DESC, reader = '' DESC, used_at DESC LIMIT 1`,
		list(instantOf(s.options.At), s.options.Address, s.audit, inUse), &id)
	return id
}

// inheritState keeps an audit that has just been given a name from starting afresh, and repeating its alerts.
// It copies, since the earlier key may still be in use.
func (s *Store) inheritState(t *tx) {
	defer func() { s.history.Store(s.firstHistory(t)) }()
	earlier := s.firstKnownAudit(t)
	if earlier == "" || earlier == s.audit {
		return
	}
	t.exec(`INSERT INTO audits SELECT ?, last_run, sites, history, settings, behind FROM audits WHERE audit = ?`, s.audit, earlier)
	t.exec(`UPDATE histories SET reader = ? WHERE reader = ?`, s.audit, earlier)
	t.exec(`INSERT OR REPLACE INTO specs SELECT ?, body FROM specs WHERE audit = ?`, s.audit, earlier)
	t.exec(`INSERT OR REPLACE INTO notifications SELECT ?, receiver, body FROM notifications WHERE audit = ?`, s.audit, earlier)
	t.exec(`INSERT OR REPLACE INTO owners
		SELECT ?, datacenter, partition, namespace, service, owner, gone_at FROM owners WHERE audit = ?`, s.audit, earlier)
	// Of the closed findings, only those that a receiver may not have heard the end of.
	const columns = `id, service, first_seen, last_seen, closed_at, body, status, reason, tracking, first_body, history, hurt`
	t.exec(`INSERT INTO findings (audit, `+columns+`) SELECT ?1, `+columns+` FROM findings WHERE audit = ?2 AND (closed_at = 0 OR id IN (
		SELECT key FROM notifications, json_each(CAST(body AS TEXT), '$.alerts') WHERE audit = ?2))`, s.audit, earlier)
}

func (s *Store) saveAudit(t *tx, run *Run) {
	if run.Update == nil {
		return
	}
	var notBefore instant
	if run.ClockIsBehind {
		t.get(`SELECT last_run FROM audits WHERE audit = ?`, list(s.audit), &notBefore)
	}
	s.saveFindings(t, run.Update, notBefore)
	now := instantOf(run.Update.Time)
	t.exec(`INSERT OR REPLACE INTO audits VALUES (?, ?, ?, $history, ?, ?)`,
		s.audit, max(now, notBefore), asJSON(&run.Update.Sites), s.settingsDigest(), max(0, notBefore-now))
	t.exec(`INSERT INTO specs VALUES (?, ?) ON CONFLICT DO UPDATE SET body = excluded.body WHERE body != excluded.body`,
		s.audit, asJSON(&run.Update.Specs))
}

// NotificationLog gives what was last saved for a receiver, or nil.
func (s *Store) NotificationLog(ctx context.Context, receiver string) ([]byte, error) {
	var body []byte
	err := s.read(ctx, func(t *tx) {
		t.get(`SELECT body FROM notifications WHERE audit = ? AND receiver = ?`, list(s.audit, receiver), &body)
	})
	return body, err
}

// SaveNotificationLog replaces what is saved for a receiver, and adds to the record of who was told.
func (s *Store) SaveNotificationLog(ctx context.Context, receiver string, body []byte, told []finding.Told) error {
	return s.write(ctx, func(t *tx) {
		for _, one := range told {
			t.exec(`INSERT INTO told VALUES (?, ?, ?, ?, ?)`, s.audit, one.FindingID, instantOf(one.Time), one.Receiver, one.What)
		}
		t.exec(`INSERT OR REPLACE INTO notifications VALUES (?, ?, ?)`, s.audit, receiver, body)
	})
}

// LastStatus gives the status in which the audit's latest finding with an ID was recorded, or "".
func (s *Store) LastStatus(ctx context.Context, id string) (finding.Status, error) {
	var status finding.Status
	err := s.read(ctx, func(t *tx) {
		t.get(`SELECT status FROM findings WHERE id = ? AND audit = ? AND status != 'pending' ORDER BY first_seen DESC LIMIT 1`,
			list(id, s.audit), &status)
	})
	return status, err
}
