package store

import (
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/lifecycle"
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

// step moves a state on: these findings are found, and the decision applies to the other open ones.
func step(state lifecycle.State, after time.Duration, others finding.Decision, findings ...finding.Finding) (lifecycle.State, Run) {
	outcome := &finding.Outcome{Coverage: catalogtest.New().Coverage, Verdicts: map[string]finding.Verdict{}}
	for _, f := range findings {
		outcome.Found = append(outcome.Found, finding.Found{Finding: f})
	}
	for id := range state.Open {
		outcome.Verdicts[id] = finding.Verdict{Decision: others, Reason: "why"}
	}
	now := start.Add(after)
	u := lifecycle.Step(state, lifecycle.Input{Outcome: outcome, Now: now})
	return u.State, Run{Time: now, Update: &AuditUpdate{Time: now, Events: u.Events, Sites: u.Sites}}
}

// audit is a run that finds these, and finds the rest right.
func audit(t testenv.Fataler, s *Store, after time.Duration, findings ...finding.Finding) {
	t.Helper()
	_, run := step(recall(t, s, start).State, after, finding.FoundRight, findings...)
	testenv.Must(t, s.Commit(ctx, run))
}

// lives puts each life as "FIRST MESSAGE, LAST MESSAGE, STATUS, FROM-TO", in hours.
func lives(t testenv.Fataler, s *Store, q Query) (lines []string) {
	t.Helper()
	found, err := s.Lives(ctx, q)
	testenv.Must(t, err)
	for _, l := range found {
		lines = append(lines, fmt.Sprintf("%s, %s, %s, %.0f-%.0f", l.First.Message, l.Last.Message, l.Last.Status,
			l.First.FirstSeen.Sub(start).Hours(), lastNews(&l.Last).Sub(start).Hours()))
	}
	return lines
}

func saying(message string) finding.Finding {
	f := problem("Web")
	f.Message = message
	return f
}

func TestALifeKeepsTheTextThatItOpenedWith(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	other := open(t, s.path, Options{AuditKeys: []string{"other"}})
	audit(t, s, 0, saying("one"))
	audit(t, s, time.Hour, saying("two"))
	audit(t, s, 2*time.Hour, saying("three"))
	audit(t, other, 2*time.Hour)
	audit(t, s, 3*time.Hour)
	audit(t, s, 4*time.Hour, saying("again"))
	audit(t, other, 5*time.Hour, saying("again"))

	const first, second = "one, three, resolved, 0-3", "again, again, ongoing, 4-5"
	for q, want := range map[*Query][]string{
		{}:                                      {first, second},
		{Service: "wEB", Nodes: []string{"N1"}}: {first, second},
		{Limit: 1}:                              {second},
		{Since: start.Add(4 * time.Hour)}:       {second},
		{Until: start.Add(time.Hour)}:           {first},
		{Service: "db"}:                         nil,
		{Nodes: []string{"n2"}}:                 nil,
	} {
		testenv.Same(t, lives(t, s, *q), want)
	}
}

func TestTheFileGivesBackTheStateThatTheEventsLedTo(t *testing.T) {
	path := tempPath(t)
	runs := 0
	testenv.Property(t, func(t *rapid.T) {
		runs++
		s, err := Open(ctx, path, Options{AuditKeys: []string{fmt.Sprint("audit ", runs)}})
		testenv.Must(t, err)
		defer s.Close()
		var state lifecycle.State
		var unsaved []lifecycle.Event
		for minute := range time.Duration(6) {
			var findings []finding.Finding
			for _, service := range rapid.SliceOfDistinct(rapid.SampledFrom([]string{"a", "b", "c"}), rapid.ID).Draw(t, "services") {
				f := problem(service)
				f.Count = rapid.IntRange(1, 2).Draw(t, "count")
				findings = append(findings, f)
			}
			others := rapid.SampledFrom([]finding.Decision{finding.NotChecked, finding.FoundRight, finding.NotAsked}).Draw(t, "others")
			var run Run
			state, run = step(state, minute*time.Minute, others, findings...)
			unsaved = lifecycle.Compact(append(unsaved, run.Update.Events...))
			if rapid.Bool().Draw(t, "the disk is full") {
				continue
			}
			run.Update.Events = unsaved
			unsaved = nil
			testenv.Must(t, s.Commit(ctx, run))
			testenv.Same(t, recall(t, s, start).State, state)
		}
	})
}

func TestAnAuditThatGetsANameKeepsItsState(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	_, run := step(lifecycle.State{}, 0, finding.FoundRight, saying("old"))
	run.Update.Specs = SpecMemory{Files: []string{"/web.yaml"}, Jobs: []string{"default/web"}}
	testenv.Must(t, s.Commit(ctx, run))
	testenv.Must(t, s.SaveNotificationLog(ctx, "webhook", []byte("{}"), nil))
	testenv.Must(t, s.unlockAudit())

	for keys, inherits := range map[[2]string]bool{{"named", "cron"}: true, {"another", "unknown"}: false} {
		named := open(t, s.path, Options{AuditKeys: keys[:]})
		memory := recall(t, named, start)
		log, err := named.NotificationLog(ctx, "webhook")
		testenv.Must(t, err)
		got := []bool{len(memory.State.Open) == 1, memory.Past.Jobs["default/web"], len(memory.SpecFiles) == 1, string(log) == "{}"}
		testenv.Same(t, got, []bool{inherits, inherits, inherits, inherits})
		audit(t, named, time.Hour)
		audit(t, named, 3*time.Hour, saying("new"))
	}
	testenv.Same(t, lives(t, s, Query{}), []string{"old, old, resolved, 0-1", "new, new, ongoing, 3-3"})
	testenv.Same(t, lives(t, s, Query{Since: start.Add(2 * time.Hour)}), []string{"new, new, ongoing, 3-3"})
}
