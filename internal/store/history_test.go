package store

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

func removal(after time.Duration, node, id string) catalog.Change {
	c := change(after, catalog.Deregistered, "web", node, id)
	c.Mechanism = catalog.WhilePassing
	return c
}

func TestHistoryQueries(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	hour := func(n time.Duration) time.Time { return start.Add(n * time.Hour) }
	testenv.Must(t, journal(s,
		catalog.NewGap(catalogtest.Scope, time.Time{}, start, "first"),
		change(1*time.Hour, catalog.Registered, "Web", "n1", "a"),
		change(2*time.Hour, catalog.Registered, "db'; --", "N2", "b"),
		catalog.NewGap(catalogtest.Scope, hour(3), hour(5), "restore"),
		change(6*time.Hour, catalog.Changed, "web", "n2", "c"),
	))
	for q, want := range map[Query][]string{
		{}:                               {"gap", "registered a", "registered b", "gap", "changed c"},
		{Service: "WEB"}:                 {"gap", "registered a", "gap", "changed c"},
		{Service: "db'; --"}:             {"gap", "registered b", "gap"},
		{Service: "%"}:                   {"gap", "gap"},
		{Node: "n2"}:                     {"gap", "registered b", "gap", "changed c"},
		{Node: "n2", Service: "web"}:     {"gap", "gap", "changed c"},
		{Limit: 2}:                       {"registered b", "gap", "changed c"},
		{Limit: 3}:                       {"gap", "registered a", "registered b", "gap", "changed c"},
		{Since: hour(1), Until: hour(2)}: {"registered a", "registered b"},
		{Since: hour(4), Until: hour(4)}: {"gap"},
	} {
		t.Run(fmt.Sprint(q), func(t *testing.T) { testenv.Same(t, brief(history(t, s, q)), want) })
	}
}

func TestHistoryExplainsRemovalsAcrossCommits(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	deploy := []catalog.Change{removal(0, "n1", "old1"), removal(0, "n1", "old2"), change(0, catalog.Registered, "web", "n1", "new1")}
	catalog.MarkReplaced(deploy)
	testenv.Must(t, journal(s, deploy...))
	testenv.Must(t, journal(s, removal(time.Hour, "n1", "new1")))
	testenv.Must(t, journal(s, change(time.Hour+time.Second, catalog.Registered, "web", "n2", "new2")))
	testenv.Must(t, journal(s, removal(2*time.Hour, "n2", "new2")))
	testenv.Must(t, journal(s, change(2*time.Hour+time.Second, catalog.Deregistered, "", "n2", "")))
	var got []catalog.Mechanism
	for _, c := range history(t, s, Query{Service: "web"}) {
		got = append(got, c.Mechanism)
	}
	testenv.Same(t, got, []catalog.Mechanism{catalog.Replaced, catalog.WhilePassing, "", catalog.Replaced, "", catalog.NodeLeft})
}

func TestRecallFollowsTheJournal(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	for minute := range 4 {
		after := time.Duration(minute) * time.Minute
		testenv.Must(t, s.Commit(ctx, Run{
			Snapshot: snapshot(after), Masker: masker(s), Look: finding.Look{From: start, To: start.Add(after)},
			Changes: []catalog.Change{change(after, catalog.Changed, "web", "n1", fmt.Sprint(minute))},
		}))
		testenv.Same(t, len(recall(t, s, "", start.Add(after-time.Minute)).Changes), min(minute+1, 2))
	}
	memory := recall(t, s, "", start)
	testenv.Same(t, brief(memory.Changes), []string{"changed 0", "changed 1", "changed 2", "changed 3"})
	testenv.Same(t, memory.Looks, []finding.Look{{From: start, To: start.Add(3 * time.Minute)}})
}

func TestRecallOfAStormIsBoundedAndSaysSo(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	testenv.Must(t, journal(s, storm(0, maxRecalled+10)...))
	changes := recall(t, s, "", start).Changes
	testenv.Same(t, len(changes), maxRecalled+1)
	testenv.Same(t, brief(changes[:2]), []string{"gap", "changed 10"})
}

func storm(from, to int) []catalog.Change {
	var changes []catalog.Change
	for n := from; n < to; n++ {
		c := change(time.Duration(n)*time.Second, catalog.Changed, fmt.Sprint("service-", n%1000), fmt.Sprint("node-", n%499), fmt.Sprint(n))
		c.Fields = []catalog.FieldChange{{Field: "tags", Before: catalog.List([]string{"a", "b"}), After: catalog.List([]string{"b", "a"})}}
		changes = append(changes, c)
	}
	return changes
}

func TestRetention(t *testing.T) {
	daily := func(from, to int) (days []int) {
		for d := from; d <= to; d++ {
			days = append(days, d)
		}
		return days
	}
	for name, c := range map[string]struct {
		days   []int
		oldest int
	}{
		"daily runs":                 {daily(0, 40), 10},
		"runs rarer than retention":  {[]int{0, 40, 80, 120, 160, 200}, 200},
		"clock far forward":          {slices.Concat(daily(0, 10), []int{4000, 4000, 4000}), 0},
		"clock forward and back":     {slices.Concat(daily(0, 10), []int{4000}, daily(11, 20)), 0},
		"clock back and forward":     {slices.Concat(daily(0, 10), []int{-4000}, daily(11, 20)), 0},
		"catches up after a holiday": {slices.Concat(daily(0, 10), daily(30, 70)), 40},
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t, tempPath(t), Options{})
			for _, d := range c.days {
				testenv.Must(t, journal(s, change(time.Duration(d)*day, catalog.Changed, "web", "n1", fmt.Sprint(d))))
			}
			want := []string{fmt.Sprint("changed ", c.oldest)}
			if c.oldest > 0 {
				want = append([]string{"gap"}, want...)
			}
			testenv.Same(t, brief(history(t, s, Query{Service: "web", Since: start}))[:len(want)], want)
		})
	}
}

func TestRetentionKeepsOpenFindings(t *testing.T) {
	s := open(t, tempPath(t), Options{Retention: day})
	audit(t, s, "cron", result(0, problem("web"), problem("db")))
	for hour := range time.Duration(30) {
		audit(t, s, "cron", result(hour*time.Hour, problem("web")))
	}
	lives, err := s.Findings(ctx, Query{})
	testenv.Must(t, err)
	testenv.Same(t, len(lives), 1)
	testenv.Same(t, lives[0].FirstSeen, start)
}

func TestSizeCap(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	testenv.Must(t, journal(s, storm(0, 8000)...))
	s.options.MaxBytes = 1 << 20
	testenv.Must(t, journal(s, storm(8000, 9000)...))
	s = reopen(t, s)
	info, err := os.Stat(s.path)
	testenv.Must(t, err)
	if info.Size() > 1<<20 || info.Size() < 800<<10 {
		t.Errorf("the file has %d bytes", info.Size())
	}
	for _, changes := range [][]catalog.Change{history(t, s, Query{}), recall(t, s, "", start).Changes} {
		testenv.Same(t, changes[0].Type, catalog.Gap)
		testenv.Same(t, changes[0].Time, changes[1].Time.Add(-time.Second))
		testenv.Same(t, changes[1:], storm(9000-len(changes)+1, 9000))
	}
}
