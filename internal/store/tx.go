package store

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// tx is a transaction that prepares each statement once.
type tx struct {
	ctx        context.Context
	sql        *sql.Tx
	statements map[string]*sql.Stmt
	// history is the ID that $history stands for in a statement.
	history int64
	// err is the first failure. Later statements do nothing, as with a bufio.Writer, and nothing is committed.
	err error
}

func inTransaction(ctx context.Context, db *sql.DB, options *sql.TxOptions, work func(*tx)) error {
	// The context is checked between statements: the driver would spend a goroutine on each to watch it.
	begun, err := db.BeginTx(context.WithoutCancel(ctx), options)
	if err != nil {
		return err
	}
	defer func() { _ = begun.Rollback() }()
	t := &tx{ctx: ctx, sql: begun, statements: map[string]*sql.Stmt{}}
	work(t)
	if t.err != nil {
		return t.err
	}
	return begun.Commit()
}

// prepare gives nil once the transaction has failed.
func (t *tx) prepare(query string) *sql.Stmt {
	t.err = cmp.Or(t.err, t.ctx.Err())
	if t.err != nil {
		return nil
	}
	query = strings.ReplaceAll(query, "$history", strconv.FormatInt(t.history, 10))
	if t.statements[query] == nil {
		t.statements[query], t.err = t.sql.Prepare(query)
	}
	return t.statements[query]
}

func (t *tx) exec(query string, args ...any) {
	if statement := t.prepare(query); statement != nil {
		_, t.err = statement.Exec(args...)
	}
}

// get reads the one row of a query. It leaves the variables alone if there is none.
func (t *tx) get(query string, args []any, into ...any) { t.each(query, args, into, func() {}) }

// each scans every row into the same variables, and then calls visit.
func (t *tx) each(query string, args, into []any, visit func()) {
	if statement := t.prepare(query); statement != nil {
		t.fail(scanRows(statement, args, into, visit))
	}
}

// fail ends the transaction if there is an error.
func (t *tx) fail(err error) { t.err = cmp.Or(t.err, err) }

func scanRows(statement *sql.Stmt, args, into []any, visit func()) error {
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

func (d document[T]) Value() (driver.Value, error) { return d.text() }

func (d document[T]) text() (string, error) {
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

// inEachHistory does some work once for each history in the file.
func (t *tx) inEachHistory(work func()) {
	var ids []int64
	var id int64
	t.each(`SELECT id FROM histories`, nil, list(&id), func() { ids = append(ids, id) })
	own := t.history
	for _, t.history = range ids {
		work()
	}
	t.history = own
}
