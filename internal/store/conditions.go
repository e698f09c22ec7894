package store

import (
	"cmp"
	"database/sql/driver"
	"strings"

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

// SQLite's own lower and NOCASE know only ASCII.
func init() {
	sqlite.MustRegisterDeterministicScalarFunction("lowered", 1, func(_ *sqlite.FunctionContext, args []driver.Value) (driver.Value, error) {
		text, _ := args[0].(string)
		return strings.ToLower(text), nil
	})
}
