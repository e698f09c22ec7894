package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"path/filepath"

	"modernc.org/sqlite"

	"consul-auditor/internal/secret"
)

// Migration N takes a file from schema N-1 to N. A released one is never edited.
//
//go:embed migrations/*.sql
var migrations embed.FS

// firstWithSensitiveFields is the first schema that records which fields specs have marked.
const firstWithSensitiveFields = 3

func schemaVersion() int {
	steps, _ := migrations.ReadDir("migrations")
	return len(steps)
}

// migrate brings the schema up to date, wholly or not at all.
func migrate(db *sql.DB) error {
	if _, err := db.Exec(`PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL`); err != nil {
		return err
	}
	return inTransaction(context.Background(), db, nil, func(t *tx) {
		var version int
		t.get(`PRAGMA user_version`, nil, &version)
		for next := version + 1; next <= schemaVersion(); next++ {
			script, _ := migrations.ReadFile(fmt.Sprintf("migrations/%03d.sql", next)) // The versions count these files.
			t.exec(fmt.Sprintf("%s PRAGMA application_id = %d; PRAGMA user_version = %d", script, applicationID, next))
		}
		t.exec(`INSERT INTO file (digest_key) SELECT ? WHERE NOT EXISTS (SELECT * FROM file)`, secret.NewKey())
		if version == 0 || version == schemaVersion() {
			return
		}
		// An earlier release may have known fewer credentials.
		var key []byte
		t.get(`SELECT digest_key FROM file`, nil, &key)
		if version < firstWithSensitiveFields {
			inferSensitiveFields(t, key)
		}
		remask(t, key, secret.New(key, nil, nil))
	})
}

// upgradedCopy lets a reader use a file of an older schema, which it must not change.
func upgradedCopy(path string, version int) (*sql.DB, error) {
	db, err := connect(path, "mode=memory")
	if err != nil {
		return nil, err
	}
	// A file of version 0 holds nothing yet.
	if version > 0 {
		err = restore(db, path)
	}
	if err == nil {
		err = migrate(db)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

func restore(db *sql.DB, path string) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	conn, err := db.Conn(context.Background())
	if err != nil {
		return err
	}
	defer conn.Close()
	type restorer interface {
		NewRestore(source string) (*sqlite.Backup, error)
	}
	return conn.Raw(func(driverConn any) error {
		backup, err := driverConn.(restorer).NewRestore(fileURL(path, readOnlyParameters(path)))
		if err != nil {
			return err
		}
		_, err = backup.Step(-1)
		return errors.Join(err, backup.Finish())
	})
}
