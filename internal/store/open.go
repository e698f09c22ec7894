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
	"time"

	"github.com/gofrs/flock"
)

// openingTime is how long a process waits for another to create or upgrade the file.
const openingTime = 30 * time.Second

// Options say whose rows are meant, and bound the history.
type Options struct {
	// AuditKeys starts with the audit's key. An audit that the file does not know yet takes over
	// a copy of the state of the first of the others that it does know.
	AuditKeys []string
	// Settings spells out the audit's specs and scope, and SpecPaths are absolute. A takeover needs them to be the same.
	Settings  string
	SpecPaths []string
	// Address is that of Consul. At is the time that a reader will ask about, or zero. Both help to pick a history.
	Address string
	At      time.Time
	// Retention is 30 days by default, and MaxBytes 512 MiB.
	Retention time.Duration
	MaxBytes  int64
}

// Open opens the file for a run of one audit, and creates it if need be. A second run gets ErrRunning.
func Open(ctx context.Context, path string, options Options) (*Store, error) {
	s := newStore(path, options)
	s.audit = options.AuditKeys[0]
	if err := s.openWriter(ctx); err != nil {
		return nil, s.abandon(err)
	}
	if err := s.write(ctx, s.inheritState); err != nil {
		_ = s.Close()
		return nil, err
	}
	s.purge(ctx)
	return s, nil
}

// OpenReader opens the file without changing it. Writes to the store do nothing. A missing file is fs.ErrNotExist.
func OpenReader(ctx context.Context, path string, options Options) (*Store, error) {
	s := newStore(path, options)
	if err := s.openReader(); err != nil {
		return nil, s.abandon(err)
	}
	if err := s.read(ctx, func(t *tx) {
		s.audit = s.firstKnownAudit(t)
		s.history.Store(s.firstHistory(t))
	}); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func newStore(path string, options Options) *Store {
	options.Retention = cmp.Or(options.Retention, 30*24*time.Hour)
	options.MaxBytes = cmp.Or(options.MaxBytes, 512<<20)
	return &Store{path: path, options: options}
}

func (s *Store) abandon(cause error) error {
	_ = s.Close()
	return s.explain(cause)
}

func (s *Store) openWriter(ctx context.Context) error {
	if err := create(s.path); err != nil {
		return err
	}
	// Two names for one file must meet at one lock.
	path, err := filepath.EvalSymlinks(s.path)
	if err != nil {
		return err
	}
	version, err := checkFile(path)
	if err != nil {
		return err
	}
	if err := s.lockAudit(path); err != nil {
		return err
	}
	for _, file := range []string{path, path + "-wal", path + "-shm"} {
		_ = os.Chmod(file, 0o600) // Only its owner can, and a volume may hand the file to a group.
	}
	s.db, err = connect(path, "mode=rw&_txlock=immediate&_pragma=synchronous(NORMAL)&_pragma=secure_delete(ON)"+
		"&_pragma=journal_size_limit(8388608)")
	if err != nil {
		return err
	}
	if version < schemaVersion() {
		if err := migrateAlone(ctx, s.db, path); err != nil {
			return err
		}
	}
	return s.readKey()
}

// checkFile only reads: a connection that may write would fold the WAL into a file that is then refused.
func checkFile(path string) (version int, err error) {
	probe, version, err := inspect(path)
	if err != nil {
		return 0, err
	}
	return version, errors.Join(checkPages(probe), probe.Close())
}

// migrateAlone takes the lock that a writer of schema 1 holds for as long as it runs.
func migrateAlone(ctx context.Context, db *sql.DB, path string) error {
	ctx, cancel := context.WithTimeout(ctx, openingTime)
	defer cancel()
	lock := flock.New(path+".lock", flock.SetPermissions(0o600))
	_, err := lock.TryLockContext(ctx, 10*time.Millisecond)
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("an older auditor is using it: stop that one, so that the file can be upgraded")
	}
	if err != nil {
		return err
	}
	return errors.Join(migrate(db), lock.Unlock())
}

// FileOfAudit names a small file of one audit beside the state file.
func FileOfAudit(file, audit, extension string) string {
	sum := sha256.Sum256([]byte(audit))
	return fmt.Sprintf("%s.%x.%s", file, sum[:8], extension)
}

// isRunning reports whether another audit holds its lock. A run removes the lock's file when it ends, unless it is killed.
func (s *Store) isRunning(audit string) bool {
	path, _ := filepath.EvalSymlinks(s.path)
	lock := flock.New(FileOfAudit(path, audit, "lock"), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	locked, err := lock.TryRLock()
	return err == nil && !locked
}

func (s *Store) lockAudit(path string) error {
	lock := flock.New(FileOfAudit(path, s.audit, "lock"), flock.SetPermissions(0o600))
	locked, err := lock.TryLock()
	if err != nil {
		return err
	}
	if !locked {
		return ErrRunning
	}
	// The run before may have removed the file between its opening and its locking here.
	held, heldErr := lock.Stat()
	named, namedErr := os.Stat(lock.Path())
	if heldErr != nil || namedErr != nil || !os.SameFile(held, named) {
		return errors.Join(ErrRunning, lock.Unlock())
	}
	s.lock = lock
	return nil
}

// unlockAudit leaves no file behind, as there may be an audit for each build.
func (s *Store) unlockAudit() error {
	if s.lock == nil || !s.lock.Locked() {
		return nil
	}
	_ = os.Remove(s.lock.Path()) // One that stays is used again.
	return s.lock.Unlock()
}

// create never opens a file that exists: closing it would release SQLite's locks in this process.
func create(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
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
	if version < schemaVersion() {
		_ = db.Close()
		if s.db, err = upgradedCopy(s.path, version); err != nil {
			return err
		}
	}
	return s.readKey()
}

func (s *Store) readKey() error { return s.db.QueryRow(`SELECT digest_key FROM file`).Scan(&s.key) }
