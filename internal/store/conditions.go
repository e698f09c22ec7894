package store

import (
	"cmp"
	"database/sql/driver"
	"slices"
	"strings"
	"unicode"

	"modernc.org/sqlite"
)

// conditions is a WHERE clause under construction. Values are only ever arguments.
type conditions struct {
	clauses []string
	args    []any
	// index is the end of the name of the index that serves the first condition which has one.
	index string
}

func (c *conditions) add(index, clause string, args ...any) {
	c.index = cmp.Or(c.index, index)
	c.clauses = append(c.clauses, clause)
	c.args = append(c.args, args...)
}

// and gives a copy with one more clause.
func (c *conditions) and(clause string, args ...any) *conditions {
	return &conditions{slices.Concat(c.clauses, []string{clause}), slices.Concat(c.args, args), c.index}
}

// addAmong asks for one of some values in a column that has an index of its name.
func (c *conditions) addAmong(column string, values []string) {
	if len(values) == 1 {
		// With an equality, the index also gives the order.
		c.add(column, column+` = ?`, values[0])
		return
	}
	c.add(column, column+` IN (SELECT value FROM json_each(?))`, asJSON(&values))
}

func (c *conditions) String() string { return strings.Join(c.clauses, " AND ") }

// isASCII reports whether SQLite's own lower and NOCASE will do for a name. They are faster than lowered.
func isASCII(name string) bool {
	return !strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII })
}

// The SQL function lowered knows the case of every letter.
func init() {
	sqlite.MustRegisterDeterministicScalarFunction("lowered", 1, func(_ *sqlite.FunctionContext, args []driver.Value) (driver.Value, error) {
		text, _ := args[0].(string)
		return strings.ToLower(text), nil
	})
}
