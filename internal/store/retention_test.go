package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/owner"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/testkit/testenv"
)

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
			testenv.Same(t, brief(changesIn(t, s, Query{Service: "web", Since: start}))[:len(want)], want)
		})
	}
}

func TestRetentionKeepsOpenFindings(t *testing.T) {
	s := open(t, tempPath(t), Options{Retention: day})
	audit(t, s, 0, saying("lasts"), problem("db"))
	for hour := range time.Duration(30) {
		audit(t, s, hour*time.Hour, saying("lasts"))
	}
	testenv.Same(t, lives(t, s, Query{}), []string{"lasts, lasts, ongoing, 0-29"})
}

func TestEveryTableFallsUnderRetention(t *testing.T) {
	testenv.Slow(t)
	path := tempPath(t)
	var s *Store
	for build := range 200 {
		name := fmt.Sprint("build-", build)
		s = open(t, path, Options{AuditKeys: []string{name}, Retention: 10 * day})
		after := time.Duration(build) * day
		i := instance("web", name, 1)
		i.Datacenter = name
		i.Checks = []catalog.Check{{Status: catalog.Critical}}
		if build%5 == 0 {
			i.Tags = []string{strings.Repeat("x ", largeService/2)}
		}
		earlier := catalogAfter(after-time.Second, &catalog.Instance{Scope: i.Scope, Service: "db"})
		testenv.Must(t, s.Commit(ctx, Run{Time: earlier.Time, Snapshot: earlier, Masker: masker(s)}))
		scan(t, s, catalogAfter(after, i), masker(s))
		_, run := step(lifecycle.State{}, after, finding.FoundRight, problem(name))
		run.HealthChanges = []catalog.Change{healthChange(after, name, catalog.Passing, catalog.Critical)}
		run.Masker = secret.New(s.Key(), []string{name + "-password"}, []secret.Field{{Owner: name, Path: "meta.dsn"}})
		run.Owners = owner.Records{i.ServiceKey(): {Owner: "shop"}}
		testenv.Must(t, s.AddSilence(ctx, &finding.Silence{Reason: "known", Since: run.Time, Until: run.Time.Add(time.Hour)}))
		testenv.Must(t, errors.Join(s.Commit(ctx, run), s.SaveNotificationLog(ctx, "webhook", []byte("{}"), []finding.Told{{Time: run.Time}}), s.Close()))
	}
	s = open(t, path, Options{})
	testenv.Must(t, s.read(ctx, func(counting *tx) {
		var tables []string
		var table string
		counting.each(`SELECT name FROM sqlite_schema WHERE type = 'table'`, nil, list(&table), func() { tables = append(tables, table) })
		for _, table := range tables {
			var rows int
			counting.get(`SELECT count(*) FROM `+table, nil, &rows)
			if rows == 0 || rows > 30 {
				t.Errorf("%s has %d rows", table, rows)
			}
		}
	}))
	locks, err := filepath.Glob(path + ".*.lock")
	testenv.Must(t, err)
	testenv.Same(t, len(locks), 1)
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
	for _, changes := range [][]catalog.Change{changesIn(t, s, Query{}), recall(t, s, start).Past.Changes} {
		testenv.Same(t, changes[0].Type, catalog.Gap)
		testenv.Same(t, changes[0].Time, changes[1].Time.Add(-time.Second))
		testenv.Same(t, changes[1:], storm(9000-len(changes)+1, 9000))
	}
}

func TestClosedFindingsAndIdleAuditsFallUnderTheSizeCap(t *testing.T) {
	const limit = 2 << 20
	many := func(prefix string, n int) (findings []finding.Finding) {
		for at := range n {
			findings = append(findings, problem(fmt.Sprint(prefix, at)))
		}
		return findings
	}
	idle := open(t, tempPath(t), Options{AuditKeys: []string{"idle"}})
	audit(t, idle, 0, many("idle-", 4000)...)
	testenv.Must(t, idle.Close())
	s := open(t, idle.path, Options{MaxBytes: limit})
	for hour := range 8 {
		audit(t, s, 2*day+time.Duration(hour)*time.Hour, append(many(fmt.Sprint("hour-", hour, "-"), 1000), saying("lasts"))...)
	}
	s = reopen(t, s)
	info, err := os.Stat(s.path)
	testenv.Must(t, err)
	if info.Size() > limit {
		t.Errorf("the file has %d bytes", info.Size())
	}
	testenv.Same(t, lives(t, s, Query{Service: "web"}), []string{"lasts, lasts, ongoing, 48-55"})
}

func TestChangesOfHealthThatTheSizeCapDropsLeaveAGap(t *testing.T) {
	s := open(t, tempPath(t), Options{MaxBytes: 1})
	var health []catalog.Change
	for n := range 2 * minChanges {
		health = append(health, healthChange(time.Duration(n)*time.Second, fmt.Sprint(n), catalog.Passing, catalog.Critical))
	}
	testenv.Must(t, s.Commit(ctx, Run{Time: start.Add(time.Hour), HealthChanges: health}))
	kept := changesIn(t, s, Query{})
	testenv.Contains(t, kept[0].Why, "changes of health were dropped")
	testenv.Same(t, kept[0].Time.Add(time.Second), kept[1].Time)
	testenv.Same(t, changesIn(t, s, Query{NoHealth: true}), nil)
}
