package store

import "cmp"

// minChanges are kept even if the catalog alone fills the size cap, so that churn can still be found.
const minChanges = 1000

// clock follows the wall clock warily, so that one wrong reading cannot expire the history.
type clock struct {
	// lastCommit is the last reading, and lastStep how far that was after the one before it.
	lastCommit, lastStep instant
	// trusted is a time that has surely come.
	trusted instant
}

// tick believes a step of a quarter of the retention, or of twice the last one: runs may be rare.
// After a longer one it catches up at twice the speed of time.
func (c *clock) tick(now, retention instant) {
	step := max(0, now-c.lastCommit)
	if c.lastCommit == 0 {
		c.trusted, step = now, 0
	}
	believed := min(step, max(retention/8, c.lastStep))
	c.trusted += 2 * min(believed, max(0, now-c.trusted)/2)
	c.lastCommit, c.lastStep = now, step
}

func droppedUntil(t *tx) (until instant, err error) {
	err = t.get(`SELECT dropped_until FROM file`, &until)
	return until, err
}

func (s *Store) trim(t *tx, run *Run) error {
	now, retention := instantOf(run.time()), instant(s.options.Retention)
	if now == 0 {
		return nil
	}
	var c clock
	if err := t.get(`SELECT last_commit, last_step, trusted FROM file`, &c.lastCommit, &c.lastStep, &c.trusted); err != nil {
		return err
	}
	c.tick(now, retention)
	return cmp.Or(
		t.exec(`UPDATE file SET last_commit = ?, last_step = ?, trusted = ?`, c.lastCommit, c.lastStep, c.trusted),
		dropBefore(t, min(now, c.trusted)-retention, 0),
		s.shrink(t),
	)
}

// dropBefore drops the history before a place in the journal.
func dropBefore(t *tx, at instant, seq int64) error {
	const older = ` FROM changes WHERE at <= ?1 AND (at < ?1 OR seq < ?2)`
	return cmp.Or(
		t.exec(`UPDATE file SET dropped_until = max(dropped_until, coalesce((SELECT max(at)`+older+`), 0))`, at, seq),
		t.exec(`DELETE`+older, at, seq),
		t.exec(`DELETE FROM looks WHERE ended < ?`, at),
		t.exec(`DELETE FROM findings WHERE resolved_at > 0 AND resolved_at < ?`, at),
	)
}

// shrink drops the oldest tenth of the journal until the file is within its cap.
func (s *Store) shrink(t *tx) error {
	for {
		var used, size, changes int64
		err := t.get(`SELECT (page_count - freelist_count) * page_size, page_count * page_size
			FROM pragma_page_count, pragma_freelist_count, pragma_page_size`, &used, &size)
		if err != nil || size <= s.options.MaxBytes {
			return err
		}
		if used > s.options.MaxBytes {
			if err := t.get(`SELECT count(*) FROM changes`, &changes); err != nil {
				return err
			}
		}
		if changes <= minChanges {
			return t.get(`PRAGMA incremental_vacuum`)
		}
		var at instant
		var seq int64
		err = t.each(`SELECT at, seq FROM changes ORDER BY at, seq LIMIT 1 OFFSET ?`,
			list(min(changes/10, changes-minChanges)), list(&at, &seq), func() {})
		if err != nil {
			return err
		}
		if err := dropBefore(t, at, seq); err != nil {
			return err
		}
	}
}
