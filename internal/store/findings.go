package store

import (
	"cmp"
	"strings"
	"time"

	"consul-auditor/internal/finding"
)

// findingRow is a row of the findings table, joined with its audit.
type findingRow struct {
	body                          finding.Finding
	tracking                      finding.Tracking
	status                        finding.Status
	reason                        string
	firstSeen, lastSeen, closedAt instant
}

const (
	// A finding that merely lasts is not written again: a last_seen of 0 stands for its audit's last run.
	findingColumns = `body, tracking, status, reason, first_seen, iif(last_seen = 0, last_run, last_seen), closed_at`
	fromFindings   = ` FROM findings JOIN audits USING (audit) `
	// An open finding goes with its audit, and a closed one stays in the history in which it closed.
	isInThisHistory = `iif(closed_at = 0, audits.history, findings.history) = $history`
	wasShown        = `(tracking ->> 'listed' OR tracking ->> 'announced_anyway')`
	whereOpen       = ` WHERE audit = ? AND id = ? AND closed_at = 0`
)

func (r *findingRow) columns() []any {
	return list(asJSON(&r.body), asJSON(&r.tracking), &r.status, &r.reason, &r.firstSeen, &r.lastSeen, &r.closedAt)
}

func (r *findingRow) finding() finding.Finding {
	f := r.body
	f.Tracking = r.tracking
	f.Status = r.status
	f.Reason = r.reason
	f.FirstSeen = r.firstSeen.time()
	f.LastSeen = r.lastSeen.time()
	if r.status == finding.StatusDropped {
		f.DroppedAt = r.closedAt.time()
	} else {
		f.ResolvedAt = r.closedAt.time()
	}
	return f
}

// bodyOf leaves out what has columns of its own.
func bodyOf(f finding.Finding) *finding.Finding {
	f.Status = ""
	f.Reason = ""
	f.FirstSeen = time.Time{}
	f.LastSeen = time.Time{}
	f.ResolvedAt = time.Time{}
	f.DroppedAt = time.Time{}
	return &f
}

// recallFindings gives the audit's open and pending findings, by ID.
func (s *Store) recallFindings(t *tx) (open, pending map[string]*finding.Finding) {
	open = map[string]*finding.Finding{}
	pending = map[string]*finding.Finding{}
	var row findingRow
	t.each(`SELECT `+findingColumns+fromFindings+`WHERE audit = ? AND closed_at = 0`, list(s.audit), row.columns(), func() {
		if row.status == finding.StatusPending {
			pending[row.body.ID] = new(row.finding())
		} else {
			open[row.body.ID] = new(row.finding())
		}
	})
	return open, pending
}

// saveFindings writes down what the events say, and what is pending after them. Nothing opens or closes before notBefore.
func (s *Store) saveFindings(t *tx, update *AuditUpdate, notBefore instant) {
	now := max(instantOf(update.Time), notBefore)
	if update.PendingChanged {
		t.exec(`DELETE FROM findings WHERE audit = ? AND status = 'pending'`, s.audit)
	}
	for _, e := range update.Events {
		s.saveFinding(t, e.Finding, notBefore, now)
		if e.Closes() {
			t.exec(`UPDATE findings SET closed_at = ?, history = $history`+whereOpen, max(instantOf(e.Finding.ClosedAt()), notBefore), s.audit, e.Finding.ID)
		}
	}
	if update.PendingChanged {
		for _, f := range update.Pending {
			s.saveFinding(t, f, notBefore, now)
		}
	}
}

// saveFinding keeps the time at which an open finding opened, unless that lies after now.
func (s *Store) saveFinding(t *tx, f *finding.Finding, notBefore, now instant) {
	var lastSeen instant
	if f.Status != finding.StatusOngoing {
		lastSeen = max(instantOf(f.LastSeen), notBefore)
	}
	t.exec(`INSERT INTO findings (audit, id, service, first_seen, last_seen, closed_at, body, status, reason, tracking, hurt)
		VALUES (?, ?, ?, ?, ?, 0, ?, ?, ?, ?, nullif(?, 'null'))
		ON CONFLICT (audit, id) WHERE closed_at = 0 DO UPDATE SET
			first_body = iif(`+wasShown+` AND body != excluded.body, coalesce(first_body, body), first_body),
			first_seen = iif(first_seen > ?, excluded.first_seen, first_seen), last_seen = excluded.last_seen, body = excluded.body,
			status = excluded.status, reason = excluded.reason, tracking = excluded.tracking,
			hurt = iif(excluded.hurt IS NULL, hurt, (SELECT json_group_array(value) FROM (
				SELECT value FROM json_each(hurt) UNION SELECT value FROM json_each(excluded.hurt))))`,
		s.audit, f.ID, strings.ToLower(f.Service), max(instantOf(f.FirstSeen), notBefore), lastSeen,
		asJSON(bodyOf(*f)), string(f.Status), f.Reason, asJSON(&f.Tracking), asJSON(new(f.AffectedServices())), now)
}

func closedBefore(f *finding.Finding, at time.Time) bool {
	return !f.ClosedAt().IsZero() && !f.ClosedAt().After(at)
}

func lastNews(f *finding.Finding) time.Time { return cmp.Or(f.ClosedAt(), f.LastSeen) }

// lifeOf completes the first body, which is stored without its tracking.
func lifeOf(first, last finding.Finding) finding.Life {
	first.FirstSeen = last.FirstSeen
	first.ValueLabels = last.ValueLabels
	// What a placeholder stood for holds for as long as both lists are the same.
	if first.Expected.Equal(last.Expected) && first.Actual.Equal(last.Actual) {
		first.Fitted = last.Fitted
	}
	return finding.Life{First: first, Last: last}
}
