package store

import (
	"time"
)

const (
	// minChanges are kept even if the catalog alone fills the size cap, so that churn can still be found.
	minChanges = 1000
	// inUse is how long after its last run the size cap spares an audit, and the stretches that it observed.
	inUse = instant(24 * time.Hour)
)

// clock follows the wall clock warily, so that one wrong reading cannot expire the history.
type clock struct {
	// lastCommit is the last reading, and lastStep how far that was after the one before it.
	lastCommit, lastStep instant
	// trusted is a time that has surely come.
	trusted instant
}

func readClock(t *tx) clock {
	var c clock
	t.get(`SELECT last_commit, last_step, trusted FROM file`, nil, &c.lastCommit, &c.lastStep, &c.trusted)
	return c
}

// tick believes a step of a quarter of the retention, or of twice the last one: runs may be rare.
// After a longer one it catches up at twice the speed of time.
func (c *clock) tick(now, retention instant) {
	step := max(0, now-c.lastCommit)
	if c.lastCommit == 0 {
		c.trusted = now
		step = 0
	}
	const catchUpSpeed = 2
	longestBelieved := max(retention/4, 2*c.lastStep)
	behind := max(0, now-c.trusted)
	c.trusted += min(behind, catchUpSpeed*step, longestBelieved)
	c.lastCommit = now
	c.lastStep = step
}

// ExpireBefore gives the end of retention, as of the last commit.
func (s *Store) ExpireBefore() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.expireBefore
}

func (s *Store) noteExpiry(c clock, now instant) instant {
	end := max(0, min(now, c.trusted)-instant(s.options.Retention))
	s.expireBefore = end.time()
	return end
}

func droppedUntil(t *tx) (until instant) {
	t.get(`SELECT dropped_until FROM file`, nil, &until)
	return until
}

func (s *Store) trim(t *tx, now instant) {
	c := readClock(t)
	c.tick(now, instant(s.options.Retention))
	t.exec(`UPDATE file SET last_commit = ?, last_step = ?, trusted = ?`, c.lastCommit, c.lastStep, c.trusted)
	end := s.noteExpiry(c, now)
	dropChanges(t, end, 0)
	t.exec(`DELETE FROM health_changes WHERE at < ?`, end)
	s.dropRecords(t, end, end)
	t.exec(`DELETE FROM silences WHERE ends < ?`, end)
	t.exec(`DELETE FROM told WHERE at < ?`, end)
	dropSensitive(t, end)
	s.shrink(t, now-inUse)
}

// dropChanges drops the changes before a place in the journal.
func dropChanges(t *tx, at instant, seq int64) {
	const older = ` FROM changes WHERE at <= ?1 AND (at < ?1 OR seq < ?2)`
	t.exec(`UPDATE file SET dropped_until = max(dropped_until, coalesce((SELECT max(at)`+older+`), 0))`, at, seq)
	t.exec(`DELETE`+older, at, seq)
	dropVersions(t, at)
}

// dropRecords drops the findings that closed before one time, and what nobody has used since another.
func (s *Store) dropRecords(t *tx, closedBefore, unusedSince instant) {
	t.exec(`DELETE FROM findings WHERE closed_at > 0 AND closed_at < ?`, closedBefore)
	t.exec(`DELETE FROM intervals WHERE ended < ?`, unusedSince)

	var audits, sites int
	t.get(`SELECT (SELECT count(*) FROM audits WHERE last_run < ?1 AND audit != ?2), (SELECT count(*) FROM sites WHERE saved_at < ?1)`,
		list(unusedSince, s.audit), &audits, &sites)
	if audits > 0 {
		for _, table := range []string{"findings", "specs", "notifications", "owners", "audits"} {
			t.exec(`DELETE FROM `+table+` WHERE audit IN (SELECT audit FROM audits WHERE last_run < ? AND audit != ?)`, unusedSince, s.audit)
		}
	}
	if sites > 0 {
		for _, table := range []string{"objects", "critical", "sites"} {
			t.exec(`DELETE FROM `+table+` WHERE (history, datacenter, partition) IN (
				SELECT history, datacenter, partition FROM sites WHERE saved_at < ?)`, unusedSince)
		}
		s.cache = cache{}
	}
}

// shrink drops the oldest history, health first and a tenth at a time, until the file is within its cap or only what is in use is left.
func (s *Store) shrink(t *tx, inUseSince instant) {
	for t.err == nil {
		var used, size int64
		t.get(`SELECT (page_count - freelist_count) * page_size, page_count * page_size
			FROM pragma_page_count, pragma_freelist_count, pragma_page_size`, nil, &used, &size)
		if size <= s.options.MaxBytes {
			return
		}
		dropSome := func() bool { return dropSurplusVersions(t) || dropOldestHealthChanges(t) }
		if used > s.options.MaxBytes && dropSome() {
			continue
		}
		var before instant
		if used > s.options.MaxBytes {
			before = dropOldestChanges(t)
		}
		if used > s.options.MaxBytes && before == 0 {
			before = s.endOfOldestRecords(t, inUseSince)
		}
		if before == 0 {
			t.get(`PRAGMA incremental_vacuum`, nil)
			return
		}
		s.dropRecords(t, before, min(before, inUseSince))
	}
}

// dropOldestChanges gives the time from which changes are left, or 0 if it could drop none.
func dropOldestChanges(t *tx) instant {
	var changes, seq int64
	t.get(`SELECT count(*) FROM changes`, nil, &changes)
	if changes <= minChanges {
		return 0
	}
	var at instant
	t.get(`SELECT at, seq FROM changes ORDER BY at, seq LIMIT 1 OFFSET ?`, list(min(changes/10, changes-minChanges)), &at, &seq)
	dropChanges(t, at, seq)
	return at
}

// endOfOldestRecords gives a time just after the oldest tenth of what dropRecords can drop, or 0 if there is nothing.
func (s *Store) endOfOldestRecords(t *tx, inUseSince instant) (end instant) {
	t.get(`WITH ages (at) AS (
			SELECT closed_at FROM findings WHERE closed_at > 0
			UNION ALL SELECT ended FROM intervals WHERE ended < ?1
			UNION ALL SELECT last_run FROM audits WHERE last_run < ?1 AND audit != ?2
			UNION ALL SELECT saved_at FROM sites WHERE saved_at < ?1
		) SELECT at + 1 FROM ages ORDER BY at LIMIT 1 OFFSET (SELECT count(*) / 10 FROM ages)`, list(inUseSince, s.audit), &end)
	return end
}
