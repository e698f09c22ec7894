package main

import (
	"testing"
	"testing/synctest"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/testenv"
)

func changesAt(at time.Time, ids ...string) (changes []catalog.Change) {
	for _, id := range ids {
		changes = append(changes, catalog.Change{Time: at, Type: catalog.Changed, Scope: catalog.Scope{Datacenter: "dc1"}, ID: id})
	}
	return changes
}

func TestAWatchThatNobodyReadsLeavesAGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBacklog(2)
		started := time.Now()
		b.add(t.Context(), changesAt(started, "a", "b", "c"))
		for range 1000 {
			b.add(t.Context(), changesAt(time.Now(), "d"))
		}
		testenv.Same(t, time.Since(started), backlogPatience)
		testenv.Same(t, []catalog.Change{<-b.changes, <-b.changes}, changesAt(started, "a", "b"))

		b.add(t.Context(), changesAt(time.Now(), "e"))
		gap := <-b.changes
		testenv.Same(t, gap.Type, catalog.Gap)
		testenv.Same(t, gap.Since, started)
		testenv.Same(t, (<-b.changes).ID, "e")
	})
}

func TestAWatchThatIsReadLosesNothingOfALargeBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBacklog(2)
		batch := changesAt(time.Now(), "a", "b", "c", "d", "e", "f")
		go func() {
			b.add(t.Context(), batch)
			close(b.changes)
		}()
		var got []catalog.Change
		for c := range b.changes {
			got = append(got, c)
			time.Sleep(time.Second)
		}
		testenv.Same(t, got, batch)
	})
}
