package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"consul-auditor/internal/finding"
)

// book is a destination's ledger while it is in use.
type book struct {
	ledger
	destination *destination
	ledgers     Ledgers
	dryRun      bool
	// saved is what ledgers holds, and err why that is not the ledger.
	saved []byte
	err   error
}

// openBook loads the destination's ledger and brings it up to date with the result.
func (n *Notifier) openBook(ctx context.Context, d *destination, ledgers Ledgers, r *finding.Result, now time.Time) (*book, error) {
	b := &book{destination: d, ledgers: ledgers, dryRun: n.config.DryRun != nil}
	text := d.unsaved
	var err error
	if text == nil {
		b.saved, err = ledgers.Announced(ctx, d.key)
		text = b.saved
	}
	if err == nil && len(text) > 0 {
		err = json.Unmarshal(text, &b.ledger)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: read what was announced: %w", d.name, err)
	}
	if b.Alerts == nil {
		b.Alerts = map[string]*alert{}
	}
	for id, a := range b.Alerts {
		a.id = id
	}
	b.observe(r, now, n.config.Policy)
	return b, nil
}

// save keeps in memory what cannot be saved, so that a full disk neither stops an alert nor repeats it.
func (b *book) save(ctx context.Context) {
	text, err := json.Marshal(b.ledger)
	b.destination.unsaved, b.err = text, nil
	if b.dryRun {
		return
	}
	if err == nil && !bytes.Equal(text, b.saved) {
		// A message that went out must be recorded, even if time has run out.
		err = b.ledgers.SaveAnnounced(context.WithoutCancel(ctx), b.destination.key, text)
	}
	if err != nil {
		b.err = fmt.Errorf("%s: record what was announced: %w", b.destination.name, err)
		return
	}
	b.saved, b.destination.unsaved = text, nil
}
