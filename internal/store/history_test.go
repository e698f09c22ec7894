package store

import (
	"fmt"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/history"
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
	for q, want := range map[*Query][]string{
		{}:                                      {"gap", "registered a", "registered b", "gap", "changed c"},
		{Service: "WEB"}:                        {"gap", "registered a", "gap", "changed c"},
		{Service: "db'; --"}:                    {"gap", "registered b", "gap"},
		{Service: "%"}:                          {"gap", "gap"},
		{Nodes: []string{"n2"}}:                 {"gap", "registered b", "gap", "changed c"},
		{Nodes: []string{"n2"}, Service: "web"}: {"gap", "gap", "changed c"},
		{Limit: 2}:                              {"registered b", "gap", "changed c"},
		{Limit: 3}:                              {"gap", "registered a", "registered b", "gap", "changed c"},
		{Since: hour(1), Until: hour(2)}:        {"registered a", "registered b"},
		{Since: hour(4), Until: hour(4)}:        {"gap"},
	} {
		t.Run(fmt.Sprint(q), func(t *testing.T) { testenv.Same(t, brief(changesIn(t, s, *q)), want) })
	}
}

func TestHistoryExplainsRemovalsAcrossCommits(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	arrival := func(after time.Duration, node, id string, release uint16) catalog.Change {
		c := change(after, catalog.Registered, "web", node, id)
		c.Release = release
		return c
	}
	deploy := []catalog.Change{removal(0, "n1", "old1"), removal(0, "n1", "old2"), arrival(0, "n1", "new1", 1)}
	history.MarkMechanisms(deploy)
	testenv.Must(t, journal(s, deploy...))
	testenv.Must(t, journal(s, removal(time.Hour, "n1", "new1")))
	testenv.Must(t, journal(s, arrival(time.Hour+time.Second, "n2", "new2", 2)))
	testenv.Must(t, journal(s, removal(2*time.Hour, "n2", "new2")))
	nodeGone := change(2*time.Hour+time.Second, catalog.Deregistered, "", "n2", "")
	nodeGone.Scope = nodeGone.Site()
	testenv.Must(t, journal(s, nodeGone))
	testenv.Must(t, journal(s, removal(3*time.Hour, "n1", "crashed"), arrival(3*time.Hour, "n1", "same release", 0)))
	var got []catalog.Mechanism
	for _, c := range changesIn(t, s, Query{Service: "web"}) {
		got = append(got, c.Mechanism)
	}
	testenv.Same(t, got, []catalog.Mechanism{
		catalog.ReplacedByDeploy, catalog.WhilePassing, "", catalog.ReplacedByDeploy, "", catalog.NodeLeft, catalog.Replaced, "",
	})
}

func TestRecallFollowsTheJournal(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	for minute := range 4 {
		after := time.Duration(minute) * time.Minute
		testenv.Must(t, s.Commit(ctx, Run{
			Snapshot: catalogAfter(after), Masker: masker(s), Time: start.Add(after), Intervals: watched(after),
			Changes: []catalog.Change{change(after, catalog.Changed, "web", "n1", fmt.Sprint(minute))},
		}))
		testenv.Same(t, len(recall(t, s, start.Add(after-time.Minute)).Past.Changes), min(minute+1, 2))
	}
	memory := recall(t, s, start)
	testenv.Same(t, brief(memory.Past.Changes), []string{"changed 0", "changed 1", "changed 2", "changed 3"})
	testenv.Same(t, memory.Past.Intervals, watched(3*time.Minute))
}

func TestRecallOfAStormIsBoundedAndSaysSo(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	testenv.Must(t, journal(s, storm(0, maxRecalled+10)...))
	changes := recall(t, s, start).Past.Changes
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

func healthChange(after time.Duration, id string, from, to catalog.Health) catalog.Change {
	c := change(after, catalog.HealthChanged, "web", "n1", id)
	c.Health = to
	c.Fields = []catalog.FieldChange{{Field: catalog.HealthField, Before: catalog.Text(string(from)), After: catalog.Text(string(to))}}
	return c
}

func TestHealthPushesNoRegistrationOut(t *testing.T) {
	s := open(t, tempPath(t), Options{MaxBytes: 1 << 20})
	testenv.Must(t, journal(s, change(0, catalog.Registered, "web", "n1", "a")))
	var noise []catalog.Change
	for n := range 3 * history.MaxHealthChanges / 2 {
		noise = append(noise, healthChange(time.Duration(n+1)*time.Millisecond, fmt.Sprint(n), catalog.Passing, catalog.Critical))
	}
	last := noise[len(noise)-1]
	// Another audit saw the last one too.
	testenv.Must(t, s.Commit(ctx, Run{Time: last.Time, HealthChanges: append(noise, last)}))

	testenv.Same(t, brief(changesIn(t, s, Query{Limit: 3})), []string{"registered a", "gap", "health 14998", "health 14999"})
	testenv.Same(t, brief(changesIn(t, s, Query{NoHealth: true})), []string{"registered a"})
	memory, err := s.Recall(ctx, last.Time.Add(-time.Hour), last.Time)
	testenv.Must(t, err)
	testenv.Same(t, brief(memory.Past.Changes), []string{"registered a"})
	if kept := len(memory.Past.HealthChanges); kept < minChanges-1 || kept >= history.MaxHealthChanges {
		t.Errorf("%d changes of health are left under the size cap", kept)
	}
}
