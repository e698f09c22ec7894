package store

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"time"
)

// tx is a transaction that prepares each statement once.
type tx struct {
	ctx        context.Context
	sql        *sql.Tx
	statements map[string]*sql.Stmt
	// failed stops every later statement: SQLite may have rolled back, and would then commit each by itself.
	failed error
}

func inTransaction(ctx context.Context, db *sql.DB, options *sql.TxOptions, work func(*tx) error) error {
	// The context is checked between statements: the driver would spend a goroutine on each to watch it.
	begun, err := db.BeginTx(context.WithoutCancel(ctx), options)
	if err != nil {
		return err
	}
	defer func() { _ = begun.Rollback() }()
	if err := work(&tx{ctx: ctx, sql: begun, statements: map[string]*sql.Stmt{}}); err != nil {
		return err
	}
	return begun.Commit()
}

func (t *tx) prepare(query string) (*sql.Stmt, error) {
	if err := cmp.Or(t.failed, t.ctx.Err()); err != nil {
		return nil, err
	}
	if statement, ok := t.statements[query]; ok {
		return statement, nil
	}
	statement, err := t.sql.Prepare(query)
	if err == nil {
		t.statements[query] = statement
	}
	return statement, err
}

func (t *tx) exec(query string, args ...any) error {
	statement, err := t.prepare(query)
	if err == nil {
		_, err = statement.Exec(args...)
	}
	t.failed = err
	return err
}

// get reads the one row of a query that has no arguments.
func (t *tx) get(query string, into ...any) error { return t.each(query, nil, into, func() {}) }

// each scans every row into the same variables, and then calls visit.
func (t *tx) each(query string, args, into []any, visit func()) (err error) {
	defer func() { t.failed = err }()
	statement, err := t.prepare(query)
	if err != nil {
		return err
	}
	rows, err := statement.Query(args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(into...); err != nil {
			return err
		}
		visit()
	}
	return rows.Err()
}

func list(values ...any) []any { return values }

// document is a JSON column, as an argument or as a place to scan into.
type document[T any] struct{ value *T }

func asJSON[T any](value *T) document[T] { return document[T]{value} }

func (d document[T]) Value() (driver.Value, error) {
	text, err := json.Marshal(d.value)
	return string(text), err
}

func (d document[T]) Scan(column any) error {
	text, _ := column.(string)
	*d.value = *new(T)
	if err := json.Unmarshal([]byte(text), d.value); err != nil {
		return fmt.Errorf("%w (%w)", ErrDamaged, err)
	}
	return nil
}

// instant is a time as the file holds it: Unix nanoseconds, or 0 for none.
type instant int64

func instantOf(t time.Time) instant {
	if t.IsZero() {
		return 0
	}
	// Sub saturates where UnixNano would wrap around.
	return instant(t.Sub(time.Unix(0, 0)))
}

func (i instant) time() time.Time {
	if i == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(i)).UTC()
}
