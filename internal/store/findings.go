package store

import (
	"cmp"
	"context"
	"slices"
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
	t.exec(`INSERT INTO findings (audit, id, service, first_seen, last_seen, closed_at, body, status, reason, tracking)
		VALUES (?, ?, ?, ?, ?, 0, ?, ?, ?, ?)
		ON CONFLICT (audit, id) WHERE closed_at = 0 DO UPDATE SET
			first_body = iif(`+wasShown+` AND body != excluded.body, coalesce(first_body, body), first_body),
			first_seen = iif(first_seen > ?, excluded.first_seen, first_seen), last_seen = excluded.last_seen, body = excluded.body,
			status = excluded.status, reason = excluded.reason, tracking = excluded.tracking`,
		s.audit, f.ID, strings.ToLower(f.Service), max(instantOf(f.FirstSeen), notBefore), lastSeen,
		asJSON(bodyOf(*f)), string(f.Status), f.Reason, asJSON(&f.Tracking), now)
}

// Lives gives the lives of the findings that were open at some time in the query's range: the newest
// Limit, oldest first. One that several audits saw at once is given once.
func (s *Store) Lives(ctx context.Context, q Query) ([]finding.Life, error) {
	since, until := q.span()
	// An open row whose copy has closed is that of an audit which has since been given a name.
	query := `SELECT coalesce(first_body, body), ` + findingColumns + fromFindings + `
		WHERE ` + isInThisHistory + ` AND first_seen <= ? AND ` + wasShown + ` AND (closed_at >= max(?, 1) OR closed_at = 0 AND NOT EXISTS (
			SELECT * FROM findings AS copy WHERE copy.id = findings.id AND copy.first_seen = findings.first_seen AND copy.closed_at > 0))`
	args := list(until, since)
	var audit string
	if q.OwnFindings && s.audit != "" {
		audit = s.audit
		query += ` AND audit = ?`
		args = append(args, audit)
	}
	if q.Service != "" {
		query += ` AND service = ?`
		args = append(args, strings.ToLower(q.Service))
	}
	var lives []finding.Life
	err := s.read(ctx, func(t *tx) {
		var first finding.Finding
		var row findingRow
		latest := map[string]int{}
		t.each(query+` ORDER BY first_seen, id`, args, append(list(asJSON(&first)), row.columns()...), func() {
			f := row.finding()
			at, known := latest[f.ID]
			switch {
			case f.IsAlarm(), len(q.Nodes) > 0 && !slices.ContainsFunc(q.Nodes, func(node string) bool { return touches(&f, node) }):
			case !known || closedBefore(&lives[at].Last, f.FirstSeen):
				first.FirstSeen = f.FirstSeen
				latest[f.ID] = len(lives)
				lives = append(lives, finding.Life{First: first, Last: f})
			case lastNews(&f).After(lastNews(&lives[at].Last)):
				f.FirstSeen = lives[at].First.FirstSeen
				lives[at].Last = f
			}
		})
		if q.Limit > 0 {
			lives = lives[max(0, len(lives)-q.Limit):]
		}
		addTold(t, lives, audit)
	})
	return lives, err
}

func closedBefore(f *finding.Finding, at time.Time) bool {
	return !f.ClosedAt().IsZero() && !f.ClosedAt().After(at)
}

func lastNews(f *finding.Finding) time.Time { return cmp.Or(f.ClosedAt(), f.LastSeen) }

func touches(f *finding.Finding, node string) bool {
	return strings.EqualFold(f.Node, node) ||
		slices.ContainsFunc(f.Instances, func(i finding.Instance) bool { return strings.EqualFold(i.Node, node) })
}
