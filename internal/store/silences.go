package store

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"time"

	"consul-auditor/internal/finding"
)

// Silences gives those that end after a time, or have ended since then, the one that ends last first.
// They are the file's: every audit that uses it obeys them.
func (s *Store) Silences(ctx context.Context, endAfter time.Time) ([]finding.Silence, error) {
	var silences []finding.Silence
	err := s.read(ctx, func(t *tx) { silences = readSilences(t, `ends > ?`, instantOf(endAfter)) })
	return silences, err
}

// OwnSilences gives those that the audit's pages may show.
func (s *Store) OwnSilences(ctx context.Context) ([]finding.Silence, error) {
	var silences []finding.Silence
	err := s.read(ctx, func(t *tx) { silences = s.visibleSilences(t, Query{OwnFindings: true}) })
	return silences, err
}

// visibleSilences leaves out, for one audit, the silences of other audits' findings. A selector may name what a narrow
// token cannot see, so with such a token it also leaves out each silence that covers none of the audit's findings.
func (s *Store) visibleSilences(t *tx, q Query) []finding.Silence {
	audit := s.ownAudit(q)
	if audit == "" {
		return readSilences(t, `true`)
	}
	return readSilences(t, `CASE
		WHEN selector ->> 'finding_id' IS NOT NULL THEN EXISTS (
			SELECT * FROM findings INDEXED BY findings_id WHERE findings.id = selector ->> 'finding_id' AND audit = ?1)
		WHEN (SELECT reader FROM histories WHERE histories.id = $history) = '' THEN true
		ELSE silences.id IN (SELECT body ->> 'silence_id' FROM findings WHERE audit = ?1 AND closed_at = 0)
	END`, audit)
}

func readSilences(t *tx, condition string, args ...any) (silences []finding.Silence) {
	var silence finding.Silence
	var began, ends instant
	t.each(`SELECT id, selector, reason, began, ends, made_by, ended_by, end_reason FROM silences WHERE `+condition+` ORDER BY ends DESC, id`, args,
		list(&silence.ID, asJSON(&silence.Selector), &silence.Reason, &began, &ends, &silence.By, &silence.EndedBy, &silence.EndReason), func() {
			silence.Since = began.time()
			silence.Until = ends.time()
			silences = append(silences, silence)
		})
	return silences
}

// AddSilence gives the silence an ID, which is shorter than a finding's, and saves it. Its texts must be masked.
func (s *Store) AddSilence(ctx context.Context, silence *finding.Silence) error {
	var id [4]byte
	_, _ = rand.Read(id[:]) // It never fails.
	silence.ID = hex.EncodeToString(id[:])
	return s.write(ctx, func(t *tx) {
		t.exec(`INSERT INTO silences (id, selector, reason, began, ends, made_by) VALUES (?, ?, ?, ?, ?, ?)`,
			silence.ID, asJSON(&silence.Selector), silence.Reason, instantOf(silence.Since), instantOf(silence.Until), silence.By)
	})
}

// EndSilences ends the silence with an ID, or those that were made for the finding with that ID. It gives them.
func (s *Store) EndSilences(ctx context.Context, id string, now time.Time, note finding.Note) ([]finding.Silence, error) {
	const meant = `ends > ?1 AND ?2 IN (id, selector ->> 'finding_id')`
	if note == (finding.Note{}) {
		note.Reason = "it was ended early"
	}
	var ended []finding.Silence
	err := s.write(ctx, func(t *tx) {
		ended = readSilences(t, meant, instantOf(now), id)
		t.exec(`UPDATE silences SET ends = ?1, ended_by = ?3, end_reason = ?4 WHERE `+meant, instantOf(now), id, note.By, note.Reason)
	})
	for at := range ended {
		ended[at].Until = now.UTC()
		ended[at].EndedBy = note.By
		ended[at].EndReason = note.Reason
	}
	return ended, err
}

// SelectorOf gives the selector with which to silence the finding with an ID, whichever audit made it.
func (s *Store) SelectorOf(ctx context.Context, id string) (finding.Selector, error) {
	var f *finding.Finding
	err := s.read(ctx, func(t *tx) {
		t.get(`SELECT body FROM findings WHERE id = ? ORDER BY first_seen DESC LIMIT 1`, list(id), asJSON(&f))
	})
	switch {
	case err != nil:
		return finding.Selector{}, err
	case f == nil:
		return finding.Selector{}, fmt.Errorf("%s has no finding with the ID %q: auditor scan --verbose shows the IDs", s.path, id)
	}
	return f.SilenceSelector()
}
