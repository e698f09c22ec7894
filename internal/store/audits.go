package store

import (
	"context"
	"slices"

	"consul-auditor/internal/finding"
)

// SpecMemory is what an audit remembers of its specs. Both lists are sorted.
type SpecMemory struct {
	// Files declared something when they were last understood.
	Files []string `json:"files"`
	// Jobs are the Nomad jobs of the specs that have been seen running.
	Jobs []string `json:"jobs"`
}

// firstKnownAudit gives the first of the keys that the file has state for, or "".
func (s *Store) firstKnownAudit(t *tx) string {
	at := slices.IndexFunc(s.options.AuditKeys, func(key string) bool {
		known := false
		t.get(`SELECT true FROM audits WHERE audit = ?`, list(key), &known)
		return known
	})
	if at < 0 {
		return ""
	}
	return s.options.AuditKeys[at]
}

// inheritState keeps an audit that has just been given a name from starting afresh, and repeating its alerts.
// It copies, since the earlier key may still be in use.
func (s *Store) inheritState(t *tx) {
	earlier := s.firstKnownAudit(t)
	if earlier == "" || earlier == s.audit {
		return
	}
	t.exec(`INSERT INTO audits SELECT ?, last_run, sites FROM audits WHERE audit = ?`, s.audit, earlier)
	t.exec(`INSERT OR REPLACE INTO specs SELECT ?, body FROM specs WHERE audit = ?`, s.audit, earlier)
	t.exec(`INSERT OR REPLACE INTO notifications SELECT ?, receiver, body FROM notifications WHERE audit = ?`, s.audit, earlier)
	t.exec(`INSERT OR REPLACE INTO owners
		SELECT ?, datacenter, partition, namespace, service, owner, gone_at FROM owners WHERE audit = ?`, s.audit, earlier)
	// Of the closed findings, only those that a receiver may not have heard the end of.
	const columns = `id, service, first_seen, last_seen, closed_at, body, status, reason, tracking, first_body`
	t.exec(`INSERT INTO findings (audit, `+columns+`) SELECT ?1, `+columns+` FROM findings WHERE audit = ?2 AND (closed_at = 0 OR id IN (
		SELECT key FROM notifications, json_each(CAST(body AS TEXT), '$.alerts') WHERE audit = ?2))`, s.audit, earlier)
}

func (s *Store) saveAudit(t *tx, run *Run) {
	if run.Update == nil {
		return
	}
	s.saveFindings(t, run.Update)
	t.exec(`INSERT OR REPLACE INTO audits VALUES (?, ?, ?)`, s.audit, instantOf(run.Update.Time), asJSON(&run.Update.Sites))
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
