package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/testenv"
)

func TestOnlyASecondRunOfTheSameAuditIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new folder", "a?b#c%20.db")
	first := open(t, path, Options{})
	link := tempPath(t)
	testenv.Must(t, os.Symlink(path, link))
	_, err := Open(ctx, link, cron)
	testenv.Same(t, errors.Is(err, ErrRunning), true)

	other := open(t, link, Options{AuditKeys: []string{"other"}})
	testenv.Same(t, other.Key(), first.Key())
	scan(t, first, catalogAfter(0, instance("web", "web1", 1)), masker(first))
	changed := catalogAfter(time.Minute, instance("web", "web1", 2))
	testenv.Same(t, brief(scan(t, other, changed, masker(other))), []string{"changed web1"})
	testenv.Same(t, scan(t, first, changed, masker(first)), nil)

	// A reader is not kept waiting by a transaction under way.
	testenv.Must(t, first.write(ctx, func(deleting *tx) {
		deleting.exec(`DELETE FROM changes`)
		reader, err := OpenReader(ctx, path, Options{})
		testenv.Must(t, err)
		testenv.Same(t, len(changesIn(t, reader, Query{})), 2)
		testenv.Must(t, reader.Close())
	}))
	reopen(t, first)
}

func TestAuditsThatStartTogetherAllRecord(t *testing.T) {
	path := tempPath(t)
	var audits errgroup.Group
	for n := range 8 {
		audits.Go(func() error {
			s, err := Open(ctx, path, Options{AuditKeys: []string{fmt.Sprint(n)}})
			if err != nil {
				return err
			}
			return errors.Join(journal(s, storm(n, n+1)...), s.Close())
		})
	}
	testenv.Must(t, audits.Wait())
	testenv.Same(t, len(changesIn(t, open(t, path, Options{}), Query{})), 8)
}

func TestAWriteThatTwoAuditsSawIsKeptOnce(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	seen := func(after time.Duration, kind catalog.ChangeType) catalog.Change {
		c := change(after, kind, "web", "n1", "web1")
		c.Index = 9
		return c
	}
	testenv.Must(t, journal(s, seen(2*time.Second, catalog.Recreated)))
	testenv.Must(t, journal(s, seen(time.Second, catalog.Registered), seen(3*time.Second, catalog.Deregistered)))
	testenv.Must(t, journal(s, seen(4*time.Second, catalog.Deregistered)))
	// After a restore, an index is used again.
	testenv.Must(t, journal(s, catalog.NewGap(catalog.Scope{}, start, start.Add(time.Minute), "restored"), seen(time.Hour, catalog.Changed)))
	testenv.Same(t, brief(changesIn(t, s, Query{})), []string{"registered web1", "deregistered web1", "gap", "changed web1"})
}

func TestAReadThatAnotherAuditOvertookUndoesNothing(t *testing.T) {
	at := func(after time.Duration, index uint64, instances ...*catalog.Instance) *catalog.Snapshot {
		snap := catalogAfter(after, instances...)
		snap.Coverage.Sites[0].Index = index
		return snap
	}
	slow := open(t, tempPath(t), Options{})
	quick := open(t, slow.path, Options{AuditKeys: []string{"quick"}})
	older := at(3*time.Second, 5, instance("web", "web1", 5))
	newer := at(2*time.Second, 7, instance("web", "web1", 6), instance("db", "db1", 7))
	scan(t, quick, newer, masker(quick))

	delta, err := slow.Since(ctx, older, sitesOf(older), start, masker(slow))
	testenv.Must(t, err)
	testenv.Same(t, catalog.ReplaceBreaksWithGaps(delta.Sites, older, delta.Changes), nil)
	testenv.Must(t, slow.Commit(ctx, Run{Time: older.Time, Snapshot: older, Masker: masker(slow)}))
	newer.Time = start.Add(time.Minute)
	testenv.Same(t, scan(t, quick, newer, masker(quick)), nil)
}
