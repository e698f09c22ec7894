package store

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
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

func readSilences(t *tx, condition string, args ...any) (silences []finding.Silence) {
	var silence finding.Silence
	var began, ends instant
	t.each(`SELECT id, selector, reason, began, ends FROM silences WHERE `+condition+` ORDER BY ends DESC, id`, args,
		list(&silence.ID, asJSON(&silence.Selector), &silence.Reason, &began, &ends), func() {
			silence.Since = began.time()
			silence.Until = ends.time()
			silences = append(silences, silence)
		})
	return silences
}

// AddSilence gives the silence an ID, which is shorter than a finding's, and saves it. Its reason must be masked.
func (s *Store) AddSilence(ctx context.Context, silence *finding.Silence) error {
	var id [4]byte
	_, _ = rand.Read(id[:]) // It never fails.
	silence.ID = hex.EncodeToString(id[:])
	return s.write(ctx, func(t *tx) {
		t.exec(`INSERT INTO silences VALUES (?, ?, ?, ?, ?)`,
			silence.ID, asJSON(&silence.Selector), silence.Reason, instantOf(silence.Since), instantOf(silence.Until))
	})
}

// EndSilences ends the silence with an ID, or those that were made for the finding with that ID. It gives them.
func (s *Store) EndSilences(ctx context.Context, id string, now time.Time) ([]finding.Silence, error) {
	const meant = `ends > ?1 AND ?2 IN (id, selector ->> 'finding_id')`
	var ended []finding.Silence
	err := s.write(ctx, func(t *tx) {
		ended = readSilences(t, meant, instantOf(now), id)
		t.exec(`UPDATE silences SET ends = ?1 WHERE `+meant, instantOf(now), id)
	})
	for at := range ended {
		ended[at].Until = now.UTC()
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
	case f.IsAlarm():
		return finding.Selector{}, errors.New("an alert about the auditor itself cannot be silenced")
	}
	// The ID alone selects. The rest tells a reader what it stands for.
	return finding.Selector{ID: f.ID, Rule: f.Rule, Kind: f.Kind, Service: f.Service, Node: f.Node}, nil
}
