package main

import (
	"context"
	"maps"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
)

const (
	// maxBacklog changes may wait to be printed.
	maxBacklog = 10_000
	// backlogPatience is how long a batch of changes may wait for room, before the rest of it is left out.
	backlogPatience = 10 * time.Second
)

// backlog stands between the catalog and a reader that may be slow, or may have stopped.
// What does not fit is left out, and a gap says so.
type backlog struct {
	changes chan catalog.Change
	// lostSince holds, by site, the time of the first change that was left out.
	lostSince map[catalog.Scope]time.Time
}

func newBacklog(size int) *backlog {
	return &backlog{changes: make(chan catalog.Change, size), lostSince: map[catalog.Scope]time.Time{}}
}

// add queues a batch, which may be empty. Once changes are being left out, they are until the reader has caught up.
func (b *backlog) add(ctx context.Context, batch []catalog.Change) {
	if len(b.lostSince) > 0 && len(b.changes) > 0 {
		b.lose(batch)
		return
	}
	batch = append(b.takeGaps(), batch...)
	ctx, cancel := context.WithTimeout(ctx, backlogPatience)
	defer cancel()
	for at, c := range batch {
		if len(b.changes) < cap(b.changes) {
			b.changes <- c // What fits is shown, even if ctx has ended.
			continue
		}
		select {
		case b.changes <- c:
		case <-ctx.Done():
			b.lose(batch[at:])
			return
		}
	}
}

func (b *backlog) lose(changes []catalog.Change) {
	for _, c := range changes {
		if b.lostSince[c.Site()].IsZero() {
			b.lostSince[c.Site()] = c.Time
		}
	}
}

func (b *backlog) takeGaps() (gaps []catalog.Change) {
	for _, site := range slices.SortedFunc(maps.Keys(b.lostSince), catalog.Scope.Compare) {
		gaps = append(gaps, catalog.NewGap(site, b.lostSince[site], time.Now(), "the output was not read, so changes were left out"))
	}
	clear(b.lostSince)
	return gaps
}
