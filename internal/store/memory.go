package store

import (
	"context"
	"maps"
	"slices"
	"time"

	"consul-auditor/internal/history"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/owner"
)

// maxRecalled bounds an audit's time and memory after a storm of changes.
const maxRecalled = 50_000

// Memory is what the file holds for a run that starts. The caller may change it.
type Memory struct {
	Past   history.Past
	State  lifecycle.State
	Owners owner.Records
	// SpecFiles declared something when they were last understood.
	SpecFiles []string
	// LastRun is zero for an audit's first run. ClockBehind is how far the clock then was behind it.
	LastRun     time.Time
	ClockBehind time.Duration
}

// Recall gives the audit's own state, and the past from since until now. Of very many changes it gives the newest,
// after a gap. What is dated later than now is from before the clock was set back, and is left out.
func (s *Store) Recall(ctx context.Context, since, now time.Time) (Memory, error) {
	var m Memory
	err := s.read(ctx, func(t *tx) {
		var lastRun instant
		t.get(`SELECT last_run, behind, sites FROM audits WHERE audit = ?`, list(s.audit), &lastRun, &m.ClockBehind, asJSON(&m.State.Sites))
		m.LastRun = lastRun.time()
		m.State.Open, m.State.Pending = s.recallFindings(t)
		m.Owners = s.recallOwners(t)

		var specs SpecMemory
		t.get(`SELECT body FROM specs WHERE audit = ?`, list(s.audit), asJSON(&specs))
		m.SpecFiles = specs.Files
		m.Past.Jobs = map[string]bool{}
		for _, job := range specs.Jobs {
			m.Past.Jobs[job] = true
		}

		m.Past.Critical = maps.Clone(s.critical(t))
		recallChanges(t, instantOf(since), instantOf(now.Add(history.ClockSlack)), &m.Past)
		s.noteExpiry(readClock(t), instantOf(now))
	})
	if err != nil {
		return Memory{}, err
	}
	return m, nil
}

func recallChanges(t *tx, since, until instant, past *history.Past) {
	rows := readChanges(t, "changes_at", `at BETWEEN ? AND ? ORDER BY at DESC, seq DESC LIMIT ?`, since, until, maxRecalled+1)
	missingUntil := droppedUntil(t)
	if len(rows) > maxRecalled {
		missingUntil = max(missingUntil, instantOf(rows[maxRecalled].Time))
		rows = rows[:maxRecalled]
	}
	slices.Reverse(rows)
	past.Changes = plainChanges(rows, missingUntil, since)
	past.HealthChanges = readHealthChanges(t, history.MaxHealthChanges, since, until)
	var notRecalled instant
	t.get(`SELECT at FROM health_changes WHERE history = $history AND at BETWEEN ? AND ? ORDER BY at DESC LIMIT 1 OFFSET ?`,
		list(since, until, history.MaxHealthChanges), &notRecalled)
	for at := range past.HealthChanges {
		if c := &past.HealthChanges[at]; c.Flaps != nil {
			notRecalled = max(notRecalled, instantOf(c.Time))
		}
	}
	past.HealthDroppedUntil = max(notRecalled, healthDroppedUntil(t)).time()

	// The last interval before since comes too, so that a daily scan is not taken for the first.
	// One whose changes are missing vouches for nothing.
	var i history.Interval
	var began, ended instant
	t.each(`SELECT datacenter, partition, namespaces, began, ended FROM (
			SELECT * FROM intervals WHERE history = $history AND ended >= ?1
			UNION SELECT intervals.* FROM sites JOIN intervals USING (history, datacenter, partition) WHERE history = $history AND began = (
				SELECT max(began) FROM intervals AS earlier
				WHERE earlier.history = $history AND earlier.datacenter = sites.datacenter AND earlier.partition = sites.partition AND earlier.began < ?1)
		) WHERE ended >= ?2 AND began <= ?3 ORDER BY began`,
		list(since, missingUntil, until), list(&i.Site.Datacenter, &i.Site.Partition, asJSON(&i.Namespaces), &began, &ended), func() {
			i.From = max(began, missingUntil).time()
			i.To = min(ended, until).time()
			past.Intervals = append(past.Intervals, i)
		})
}
