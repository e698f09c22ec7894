// Package store keeps a cluster's history in one SQLite file: the last catalog, a journal of changes,
// the life of each finding and what has been announced. Any number of audits use the file at once.
package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"consul-auditor/internal/history"
)

// Store is a state file, opened for one audit. It is safe for concurrent use.
type Store struct {
	path    string
	options Options
	db      *sql.DB
	key     []byte
	// audit is the key of the audit's own rows.
	audit string
	// lock keeps a second run of the audit out. It is nil for a store that only reads.
	lock *flock.Flock

	mu sync.Mutex
	// history is the ID of the one that is read and written, and joined what it was last chosen for.
	history atomic.Int64
	joined  string
	// writer is set for a reader beside an audit, and says which history that uses now.
	writer   *Store
	cache    cache
	flapping flapping
	patience patience
	// damage, once found, ends all use of the file.
	damage error
	// expireBefore is the end of retention, as of the last commit.
	expireBefore time.Time
}

// cache spares a writer from reading back what it wrote. Each part is loaded on first use.
type cache struct {
	// dataVersion moves when another process has written.
	dataVersion int64
	catalog     *storedCatalog
	critical    history.CriticalSince
}

// Path is where the file is.
func (s *Store) Path() string { return s.path }

// Key is the file's key for digests of secrets.
func (s *Store) Key() []byte { return s.key }

// Close releases the file.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var err error
	if s.db != nil {
		err = s.db.Close()
	}
	return s.explain(errors.Join(err, s.unlockAudit()))
}

func (s *Store) read(ctx context.Context, work func(*tx)) error {
	return s.transact(ctx, &sql.TxOptions{ReadOnly: true}, work)
}

// write does nothing in a store that only reads.
func (s *Store) write(ctx context.Context, work func(*tx)) error {
	if s.lock == nil {
		return nil
	}
	return s.transact(ctx, nil, work)
}

func (s *Store) transact(ctx context.Context, options *sql.TxOptions, work func(*tx)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.damage != nil {
		return s.damage
	}
	if err := s.applyPatience(ctx); err != nil {
		return s.explain(err)
	}
	err := s.explain(inTransaction(ctx, s.db, options, func(t *tx) {
		var version int64
		t.get(`SELECT data_version FROM file, pragma_data_version`, nil, &version)
		if version != s.cache.dataVersion {
			s.cache = cache{dataVersion: version}
		}
		t.history = cmp.Or(s.writer, s).history.Load()
		work(t)
	}))
	if isWrite := options == nil; isWrite {
		s.patience.wasLocked = isLocked(err)
	}
	if err != nil {
		s.cache = cache{}
		s.flapping = flapping{}
	}
	if errors.Is(err, ErrDamaged) {
		s.damage = err
	}
	return err
}
