package store

import "context"

// Ledgers keeps what one audit has announced, by destination. It serves as a notify.Ledgers.
type Ledgers struct {
	store *Store
	audit string
}

// Ledgers gives the ledgers of one audit.
func (s *Store) Ledgers(audit string) Ledgers { return Ledgers{s, audit} }

// Announced gives the ledger that was last saved for the destination, or nil.
func (l Ledgers) Announced(ctx context.Context, destination string) ([]byte, error) {
	var ledger []byte
	err := l.store.read(ctx, func(t *tx) error {
		return t.each(`SELECT body FROM ledgers WHERE audit = ? AND destination = ?`, list(l.audit, destination), list(&ledger), func() {})
	})
	return ledger, err
}

// SaveAnnounced replaces the destination's ledger.
func (l Ledgers) SaveAnnounced(ctx context.Context, destination string, ledger []byte) error {
	return l.store.write(ctx, func(t *tx) error {
		return t.exec(`INSERT OR REPLACE INTO ledgers VALUES (?, ?, ?)`, l.audit, destination, ledger)
	})
}
