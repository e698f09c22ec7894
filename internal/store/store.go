// Package store keeps a cluster's history in one SQLite file: the last catalog, a journal of changes,
// the life of each finding and what has been announced.
package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/adrg/xdg"
	"github.com/gofrs/flock"
)

// Options bound the history. A zero field takes its default: 30 days, 512 MiB.
type Options struct {
	Retention time.Duration
	MaxBytes  int64
}

// Store is an open state file. It is safe for concurrent use.
type Store struct {
	path    string
	options Options
	db      *sql.DB
	key     []byte
	// lock is nil unless this store is the file's one writer.
	lock *flock.Flock

	mu    sync.Mutex
	cache cache
	// damage, once found, ends all use of the file.
	damage error
}

// cache spares the writer from reading back what it wrote. Each part is loaded on first use.
type cache struct {
	catalog  *storedCatalog
	critical criticalSet
	audits   map[string]*auditState
	recent   *recentChanges
}

// DefaultPath names the state file of the Consul at the address.
func DefaultPath(consulAddress string) (string, error) {
	address := strings.TrimRight(strings.TrimPrefix(consulAddress, "http://"), "/")
	if at := strings.LastIndexByte(address, '@'); at >= 0 {
		address = address[at+1:] // Credentials are no part of a cluster's identity, or of a file name.
	}
	address = strings.TrimPrefix(address, "https://")
	readable := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' || r == '.' || r == '-' {
			return r
		}
		return '_'
	}, strings.ToLower(address))
	sum := sha256.Sum256([]byte(address))

	xdg.Reload()
	if !filepath.IsAbs(xdg.StateHome) {
		return "", errors.New("no folder for the state file: set XDG_STATE_HOME, or use --state or --no-state")
	}
	return filepath.Join(xdg.StateHome, "auditor", fmt.Sprintf("%.60s-%x.db", readable, sum[:4])), nil
}

// Open opens the file for writing, and creates it if need be. If another process is writing to it,
// the store is Held.
func Open(path string, options Options) (*Store, error) {
	options.Retention = cmp.Or(options.Retention, 30*24*time.Hour)
	options.MaxBytes = cmp.Or(options.MaxBytes, 512<<20)
	s := &Store{path: path, options: options}
	return s.opened(s.openWriter())
}

// OpenReader opens the file without waiting for its writer. A missing file is fs.ErrNotExist.
func OpenReader(path string) (*Store, error) {
	s := &Store{path: path}
	return s.opened(s.openReader())
}

func (s *Store) opened(err error) (*Store, error) {
	if err == nil {
		err = s.db.QueryRow(`SELECT digest_key FROM file`).Scan(&s.key)
	}
	if err != nil {
		_ = s.Close()
		return nil, s.explain(err)
	}
	return s, nil
}

func (s *Store) openWriter() error {
	if err := create(s.path); err != nil {
		return err
	}
	// Two names for one file must meet at one lock.
	path, err := filepath.EvalSymlinks(s.path)
	if err != nil {
		return err
	}
	// A connection that may write would fold the WAL into a file that is then refused.
	probe, version, err := inspect(path)
	if err != nil {
		return err
	}
	err = checkPages(probe)
	if err = errors.Join(err, probe.Close()); err != nil {
		return err
	}

	lock := flock.New(path+".lock", flock.SetPermissions(0o600))
	switch locked, err := lock.TryLock(); {
	case err != nil:
		return err
	case !locked:
		return s.openReader()
	}
	s.lock = lock
	_ = os.Chmod(path, 0o600) // Only its owner can, and a volume may hand the file to a group.
	s.db, err = connect(path, "mode=rw&_txlock=immediate&_pragma=synchronous(NORMAL)&_pragma=secure_delete(ON)"+
		"&_pragma=journal_size_limit(8388608)")
	if err != nil || version == schemaVersion() {
		return err
	}
	return migrate(s.db)
}

// create never opens a file that exists: closing it would release SQLite's locks in this process.
func create(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return file.Close()
}

func (s *Store) openReader() error {
	db, version, err := inspect(s.path)
	if err != nil {
		return err
	}
	s.db = db
	switch version {
	case schemaVersion():
		return nil
	case 0:
		// Its first writer has not got far yet, so there is no history.
		_ = db.Close()
		if s.db, err = connect(s.path, "mode=memory"); err != nil {
			return err
		}
		return migrate(s.db)
	}
	return errors.New("it is from an older auditor: one scan with this version upgrades it")
}

// Held reports whether this store only reads, as another process may be writing. Its writes do nothing.
func (s *Store) Held() bool { return s.lock == nil }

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
	if s.lock != nil {
		err = errors.Join(err, s.lock.Unlock())
	}
	return s.explain(err)
}

func (s *Store) read(ctx context.Context, work func(*tx) error) error {
	return s.transact(ctx, &sql.TxOptions{ReadOnly: true}, work)
}

func (s *Store) write(ctx context.Context, work func(*tx) error) error {
	if s.Held() {
		return nil
	}
	return s.transact(ctx, nil, work)
}

func (s *Store) transact(ctx context.Context, options *sql.TxOptions, work func(*tx) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.damage != nil {
		return s.damage
	}
	err := s.explain(inTransaction(ctx, s.db, options, work))
	if err != nil || s.Held() {
		s.cache = cache{}
	}
	if errors.Is(err, ErrDamaged) {
		s.damage = err
	}
	return err
}
