package store

import (
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

func problem(service string) finding.Finding {
	f := finding.Finding{
		Rule: "tag-drift", Severity: finding.Error, Scope: catalogtest.Scope, Service: service, Field: "tags",
		Expected: catalog.List([]string{"a"}), Actual: catalog.List(nil), Count: 1, Instances: []finding.Instance{{Node: "n1", ID: service}},
	}
	f.ID = f.Identify()
	return f
}

func result(after time.Duration, findings ...finding.Finding) *finding.Result {
	coverage := finding.Coverage{Catalog: catalogtest.New().Coverage, Rules: map[string]bool{"tag-drift": true}}
	return &finding.Result{Time: start.Add(after), Findings: findings, Coverage: coverage}
}

func audit(t testenv.Fataler, s *Store, name string, r *finding.Result) *finding.Result {
	t.Helper()
	Advance(r, recall(t, s, name, start).Open, r.Time)
	testenv.Must(t, s.Commit(ctx, Run{Audit: name, Result: r}))
	return r
}

func TestLifeOfAFinding(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	testenv.Same(t, audit(t, s, "cron", result(0, problem("Web"))).Findings[0].Status, finding.New)

	s = reopen(t, s)
	waived := result(time.Hour)
	waived.Waived = []finding.Finding{problem("Web")}
	audit(t, s, "cron", waived)
	testenv.Same(t, waived.Waived[0].Status, finding.Ongoing)
	testenv.Same(t, waived.Resolved, nil)

	blind := result(2 * time.Hour)
	blind.Coverage.Catalog.Sites[0].Visibility = catalog.Unread
	testenv.Same(t, audit(t, s, "cron", blind).Resolved, nil)
	testenv.Same(t, audit(t, s, "other specs", result(2*time.Hour)).Resolved, nil)

	want := problem("Web")
	want.Status, want.FirstSeen, want.LastSeen, want.ResolvedAt = finding.Resolved, start, start.Add(time.Hour), start.Add(3*time.Hour)
	s = reopen(t, s)
	testenv.Same(t, audit(t, s, "cron", result(3*time.Hour)).Resolved, []finding.Finding{want})

	again := audit(t, s, "cron", result(4*time.Hour, problem("Web"))).Findings[0]
	testenv.Same(t, again.Status, finding.New)
	audit(t, s, "other specs", result(5*time.Hour, problem("Web")))
	again.Status, again.LastSeen = finding.Ongoing, start.Add(5*time.Hour)

	for q, want := range map[Query][]finding.Finding{
		{}:                                {want, again},
		{Service: "wEB", Node: "N1"}:      {want, again},
		{Limit: 1}:                        {again},
		{Since: start.Add(4 * time.Hour)}: {again},
		{Until: start.Add(time.Hour)}:     {want},
		{Service: "db"}:                   nil,
		{Node: "n2"}:                      nil,
	} {
		got, err := s.Findings(ctx, q)
		testenv.Must(t, err)
		testenv.Same(t, got, want)
	}
}

func TestTheFileRemembersWhatAdvanceReturns(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	runs := 0
	testenv.Property(t, func(t *rapid.T) {
		runs++
		name := fmt.Sprint("audit ", runs)
		var open map[string]finding.Finding
		for step := range 6 {
			r := result(time.Duration(step) * time.Minute)
			r.Coverage.Rules["tag-drift"] = rapid.Bool().Draw(t, "checked")
			for _, service := range rapid.SliceOfDistinct(rapid.SampledFrom([]string{"a", "b", "c"}), rapid.ID).Draw(t, "services") {
				f := problem(service)
				f.Count = rapid.IntRange(1, 2).Draw(t, "count")
				r.Findings = append(r.Findings, f)
			}
			open = Advance(r, open, r.Time)
			testenv.Must(t, s.Commit(ctx, Run{Audit: name, Result: r}))
			if rapid.Bool().Draw(t, "new process") {
				s.cache = cache{}
			}
			for id, f := range open {
				f.Status = finding.Ongoing
				open[id] = f
			}
			testenv.Same(t, recall(t, s, name, start).Open, open)
		}
	})
}

func TestJobsAndLedgersBelongToAnAudit(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	for _, job := range []string{"default/web", "default/db", "default/web"} {
		testenv.Must(t, s.Commit(ctx, Run{Audit: "cron", Jobs: []string{job}}))
		testenv.Must(t, s.Ledgers("cron").SaveAnnounced(ctx, "webhook", []byte(job)))
		s = reopen(t, s)
	}
	testenv.Same(t, recall(t, s, "cron", start).Jobs, map[string]bool{"default/web": true, "default/db": true})
	testenv.Same(t, recall(t, s, "other", start).Jobs, nil)
	for key, want := range map[[2]string]string{{"cron", "webhook"}: "default/web", {"cron", "channel"}: "", {"other", "webhook"}: ""} {
		got, err := s.Ledgers(key[0]).Announced(ctx, key[1])
		testenv.Must(t, err)
		testenv.Same(t, string(got), want)
	}
}
