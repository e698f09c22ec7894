package store

import (
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// The reasons for which a file is refused, or cannot be written.
var (
	ErrDamaged = errors.New("it is damaged, or is no state file, and was left untouched: move it away to start a new history")
	ErrForeign = errors.New("it is another program's database, and was left untouched")
	ErrNewer   = errors.New("it is from a newer auditor, and was left untouched: upgrade, or choose another file")
	ErrRunning = errors.New("another run of this audit is using it: wait for it with --lock-timeout, or give another audit its own --name")
	ErrFull    = errors.New("the disk is full or failing, so nothing was recorded")
)

const (
	// applicationID spells "audt" in the file's header.
	applicationID = 0x61756474
	// Checking every page of a larger file would slow each scan. Its damage is found when it is read.
	maxCheckedPages = 256
)

func connect(path, parameters string) (*sql.DB, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	db, err := sql.Open("sqlite", fileURL(path, fmt.Sprintf("_pragma=busy_timeout(%d)&_pragma=temp_store(MEMORY)&%s", usualPatience.Milliseconds(), parameters)))
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	return db, nil
}

func fileURL(absolutePath, parameters string) string {
	name := url.URL{Scheme: "file", Path: filepath.ToSlash(absolutePath), RawQuery: parameters}
	return name.String()
}

// inspect opens the file read-only and gives its schema version, which is 0 for an empty one.
func inspect(path string) (*sql.DB, int, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return nil, 0, err
	case !info.Mode().IsRegular():
		return nil, 0, errors.New("it is not a file")
	case info.Size() == 1: // SQLite takes this for an empty file.
		return nil, 0, ErrDamaged
	}
	db, version, err := identify(path, "mode=ro")
	if code := resultCode(err); code == sqlite3.SQLITE_READONLY || code == sqlite3.SQLITE_CANTOPEN || code == sqlite3.SQLITE_IOERR {
		return identify(path, readOnlyParameters(path))
	}
	return db, version, err
}

// readOnlyParameters spare a reader from making the WAL's index, which it may not be allowed to.
// That is safe where the WAL is empty, as the file alone is then whole.
func readOnlyParameters(path string) string {
	wal, err := os.Stat(path + "-wal")
	isEmpty := err == nil && wal.Size() == 0
	if errors.Is(err, fs.ErrNotExist) || isEmpty {
		return "mode=ro&immutable=1"
	}
	return "mode=ro"
}

func identify(path, parameters string) (*sql.DB, int, error) {
	db, err := connect(path, parameters)
	if err != nil {
		return nil, 0, err
	}
	var owner, version, tables int
	err = db.QueryRow(`SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
		FROM pragma_application_id, pragma_user_version`).Scan(&owner, &version, &tables)
	switch empty := owner == 0 && version == 0 && tables == 0; {
	case err != nil:
	case owner != applicationID && !empty:
		err = ErrForeign
	case version > schemaVersion():
		err = fmt.Errorf("%w (its schema is %d, and this version reads up to %d)", ErrNewer, version, schemaVersion())
	default:
		return db, version, nil
	}
	_ = db.Close()
	return nil, 0, err
}

func checkPages(db *sql.DB) error {
	var pages int
	if err := db.QueryRow(`PRAGMA page_count`).Scan(&pages); err != nil || pages > maxCheckedPages {
		return err
	}
	var verdict string
	if err := db.QueryRow(`PRAGMA quick_check(1)`).Scan(&verdict); err != nil || verdict == "ok" {
		return err
	}
	return ErrDamaged
}

func resultCode(err error) int {
	if cause, ok := errors.AsType[*sqlite.Error](err); ok {
		return cause.Code() & 0xff
	}
	return sqlite3.SQLITE_OK
}

// explain names the file, and puts SQLite's errors in an operator's words.
func (s *Store) explain(err error) error {
	if err == nil {
		return nil
	}
	switch resultCode(err) {
	case sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB:
		err = fmt.Errorf("%w (%w)", ErrDamaged, err)
	case sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR:
		err = fmt.Errorf("%w (%w)", ErrFull, err)
	case sqlite3.SQLITE_BUSY:
		err = fmt.Errorf("another process keeps it locked (%w)", err)
	case sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN:
		err = fmt.Errorf("%w: the file and its folder must be writable (%w)", fs.ErrPermission, err)
	}
	return fmt.Errorf("state file %s: %w", s.path, err)
}
