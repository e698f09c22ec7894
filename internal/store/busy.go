package store

import (
	"cmp"
	"context"
	"fmt"
	"time"

	sqlite3 "modernc.org/sqlite/lib"
)

const (
	// usualPatience outlasts the largest commit of another audit.
	usualPatience = 30 * time.Second
	// lockedPatience is for a file that was locked at the last try, so that each further write costs the caller next to nothing.
	lockedPatience = 10 * time.Millisecond
)

// patience is how long a write waits for another process that holds the file.
type patience struct {
	// wanted and applied are zero for usualPatience.
	wanted, applied time.Duration
	wasLocked       bool
}

// WaitForLocks sets how long a write waits for another process before it fails.
func (s *Store) WaitForLocks(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.patience.wanted = d
}

// applyPatience needs s.mu.
func (s *Store) applyPatience(ctx context.Context) error {
	p := &s.patience
	next := p.wanted
	if p.wasLocked {
		next = lockedPatience
	}
	if next == p.applied {
		return nil
	}
	p.applied = next
	_, err := s.db.ExecContext(context.WithoutCancel(ctx), fmt.Sprint("PRAGMA busy_timeout = ", cmp.Or(next, usualPatience).Milliseconds()))
	return err
}

func isLocked(err error) bool { return resultCode(err) == sqlite3.SQLITE_BUSY }
