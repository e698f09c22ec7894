package store

import (
	"context"
	"maps"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// maxRecalled bounds an audit's time and memory after a storm of changes.
const maxRecalled = 50_000

// recentChanges is the end of the journal, from since on.
type recentChanges struct {
	since instant
	rows  []journalled
	// lastSeq is where the journal ended, and cutUntil the time of the newest change left out for maxRecalled.
	lastSeq  int64
	cutUntil instant
}

// Recall gives what an audit needs of the past: the changes and looks from since on, and the audit's own
// open findings and jobs. Of very many changes it gives the newest, after a gap. The caller may change the result.
func (s *Store) Recall(ctx context.Context, audit string, since time.Time) (finding.Memory, error) {
	memory := finding.Memory{Open: map[string]finding.Finding{}, CriticalSince: map[catalog.InstanceKey]time.Time{}}
	err := s.read(ctx, func(t *tx) error {
		state, err := s.audit(t, audit)
		if err != nil {
			return err
		}
		memory.Jobs = maps.Clone(state.jobs)
		for id, l := range state.open {
			memory.Open[id] = l.finding(state.lastRun)
		}
		critical, err := s.critical(t)
		if err != nil {
			return err
		}
		for key, spell := range critical {
			memory.CriticalSince[key] = spell.since.time()
		}
		return s.recallChanges(t, instantOf(since), &memory)
	})
	if err != nil {
		return finding.Memory{}, err
	}
	return memory, nil
}

func (s *Store) recallChanges(t *tx, since instant, memory *finding.Memory) error {
	if s.cache.recent == nil || since < s.cache.recent.since {
		s.cache.recent = &recentChanges{}
	}
	recent := s.cache.recent
	dropped, err := droppedUntil(t)
	if err != nil {
		return err
	}
	if err := recent.catchUp(t, since, dropped); err != nil {
		return err
	}
	missingUntil := max(dropped, recent.cutUntil)
	memory.Changes = plainChanges(recent.rows, missingUntil, since)

	// A look whose changes are missing vouches for nothing.
	var began, ended instant
	// The last look before since comes too, so that a daily scan is not taken for the first.
	return t.each(`SELECT began, ended FROM looks INDEXED BY looks_ended
		WHERE ended >= max(?2, coalesce((SELECT max(ended) FROM looks WHERE ended < ?1), ?1)) ORDER BY began`,
		list(since, missingUntil), list(&began, &ended), func() {
			memory.Looks = append(memory.Looks, finding.Look{From: max(began, missingUntil).time(), To: ended.time()})
		})
}

func (r *recentChanges) catchUp(t *tx, since, dropped instant) error {
	index := `NOT INDEXED`
	if r.lastSeq == 0 {
		index = `INDEXED BY changes_at`
	}
	fresh, err := readChanges(t, index+` WHERE seq > ? AND at >= ? ORDER BY at DESC, seq DESC LIMIT ?`, r.lastSeq, since, maxRecalled+1)
	if err != nil {
		return err
	}
	slices.Reverse(fresh)
	r.since, r.rows = since, append(r.rows, fresh...)
	if !slices.IsSortedFunc(r.rows, inOrder) {
		slices.SortFunc(r.rows, inOrder)
	}
	stale, _ := slices.BinarySearchFunc(r.rows, max(since, dropped).time(), func(c journalled, t time.Time) int { return c.Time.Compare(t) })
	if excess := len(r.rows) - maxRecalled; excess > stale {
		stale, r.cutUntil = excess, instantOf(r.rows[excess-1].Time)
	}
	r.rows = slices.Delete(r.rows, 0, stale)
	return t.get(`SELECT coalesce(max(seq), 0) FROM changes`, &r.lastSeq)
}
