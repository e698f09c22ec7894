package store

import (
	"context"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
)

// Reader opens the file once more, for the same audit. Its reads and the audit's commits do not wait for each other.
// Close it first, since the last to close tidies the file, and a reader cannot.
func (s *Store) Reader(ctx context.Context) (*Store, error) {
	reader, err := OpenReader(ctx, s.path, s.options)
	if err == nil {
		reader.audit = s.audit
		reader.writer = s
	}
	return reader, err
}

// Writer gives the store that a reader was opened beside, or nil if that cannot write.
func (s *Store) Writer() *Store {
	if s.writer == nil || s.writer.lock == nil {
		return nil
	}
	return s.writer
}

// LivesOfFinding gives the audit's latest lives of one finding, newest first.
func (s *Store) LivesOfFinding(ctx context.Context, id string, limit int) ([]finding.Life, error) {
	return s.ownLives(ctx, `INDEXED BY findings_id`, `id = ? ORDER BY first_seen DESC LIMIT ?`, id, limit)
}

func (s *Store) ownLives(ctx context.Context, index, clauses string, args ...any) ([]finding.Life, error) {
	var lives []finding.Life
	err := s.read(ctx, func(t *tx) {
		var first finding.Finding
		var row findingRow
		t.each(`SELECT coalesce(first_body, body), `+findingColumns+` FROM findings `+index+` JOIN audits USING (audit)
			WHERE audit = ? AND `+isInThisHistory+` AND status != 'pending' AND `+clauses, append(list(s.audit), args...), append(list(asJSON(&first)), row.columns()...), func() {
			lives = append(lives, lifeOf(first, row.finding()))
		})
		addTold(t, lives, s.audit)
	})
	return lives, err
}

// EachFinding visits each life of the audit's findings as it is now or was when it closed, the last to open first.
// It holds none of them, and stops when visit gives false.
func (s *Store) EachFinding(ctx context.Context, visit func(*finding.Finding) (more bool)) error {
	const batch = 500
	return s.read(ctx, func(t *tx) {
		var row findingRow
		var place int64
		t.get(`SELECT coalesce(max(rowid), 0) + 1 FROM findings`, nil, &place)
		for more, rows := true, batch; more && rows == batch; {
			rows = 0
			t.each(`SELECT findings.rowid, `+findingColumns+` FROM findings NOT INDEXED JOIN audits USING (audit)
				WHERE findings.rowid < ? AND audit = ? AND `+isInThisHistory+` AND status != 'pending' ORDER BY findings.rowid DESC LIMIT ?`,
				list(place, s.audit, batch), append(list(&place), row.columns()...), func() {
					rows++
					more = more && visit(new(row.finding()))
				})
		}
	})
}

// WatchedSince gives the intervals in which any audit followed a site after a time, and the latest of each site.
func (s *Store) WatchedSince(ctx context.Context, since time.Time) ([]history.Interval, error) {
	var intervals []history.Interval
	err := s.read(ctx, func(t *tx) {
		var i history.Interval
		var began, ended instant
		t.each(`SELECT datacenter, partition, began, ended FROM intervals WHERE history = $history AND ended >= ? AND ended > began
			UNION SELECT datacenter, partition, began, max(ended) FROM intervals WHERE history = $history GROUP BY datacenter, partition`,
			list(instantOf(since)), list(&i.Site.Datacenter, &i.Site.Partition, &began, &ended), func() {
				i.From = began.time()
				i.To = ended.time()
				intervals = append(intervals, i)
			})
	})
	return intervals, err
}
