package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"consul-auditor/internal/secret"
)

// The reasons for which a file is refused, or cannot be written.
var (
	ErrDamaged = errors.New("it is damaged, or is no state file, and was left untouched: move it away to start a new history")
	ErrForeign = errors.New("it is another program's database, and was left untouched")
	ErrNewer   = errors.New("it is from a newer auditor, and was left untouched: upgrade, or choose another file")
	ErrFull    = errors.New("the disk is full or failing, so nothing was recorded")
)

const (
	// applicationID spells "audt" in the file's header.
	applicationID = 0x61756474
	// Checking every page of a larger file would slow each scan. Its damage is found when it is read.
	maxCheckedPages = 256
)

// Migration N takes a file from schema N-1 to N. A released one is never edited.
//
//go:embed migrations/*.sql
var migrations embed.FS

func schemaVersion() int {
	steps, _ := migrations.ReadDir("migrations")
	return len(steps)
}

func connect(path, parameters string) (*sql.DB, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	name := url.URL{Scheme: "file", Path: filepath.ToSlash(path), RawQuery: "_pragma=busy_timeout(5000)&_pragma=temp_store(MEMORY)&" + parameters}
	db, err := sql.Open("sqlite", name.String())
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	return db, nil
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
		// Readers too must make the WAL's index. Where they cannot and the WAL is empty, the file alone is whole.
		if wal, err := os.Stat(path + "-wal"); errors.Is(err, fs.ErrNotExist) || err == nil && wal.Size() == 0 {
			return identify(path, "mode=ro&immutable=1")
		}
	}
	return db, version, err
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

// migrate brings the schema up to date, wholly or not at all.
func migrate(db *sql.DB) error {
	if _, err := db.Exec(`PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL`); err != nil {
		return err
	}
	return inTransaction(context.Background(), db, nil, func(t *tx) error {
		var version int
		if err := t.get(`PRAGMA user_version`, &version); err != nil {
			return err
		}
		for next := version + 1; next <= schemaVersion(); next++ {
			script, err := migrations.ReadFile(fmt.Sprintf("migrations/%03d.sql", next))
			if err != nil {
				return err
			}
			if err := t.exec(fmt.Sprintf("%s PRAGMA application_id = %d; PRAGMA user_version = %d", script, applicationID, next)); err != nil {
				return fmt.Errorf("migrate to schema %d: %w", next, err)
			}
		}
		return t.exec(`INSERT INTO file (digest_key) SELECT ? WHERE NOT EXISTS (SELECT * FROM file)`, secret.NewKey())
	})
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
	case sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN:
		err = fmt.Errorf("%w: the file and its folder must be writable (%w)", fs.ErrPermission, err)
	}
	return fmt.Errorf("state file %s: %w", s.path, err)
}
