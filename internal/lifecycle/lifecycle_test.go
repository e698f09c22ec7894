package lifecycle_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

var start = catalogtest.Time

// moment is what the rules made of one moment, and what must come of it.
type moment struct {
	after time.Duration
	found []finding.Found
	// others is the decision on what was not found again.
	others  finding.Decision
	waivers []finding.Waiver
	// want lists the events, each as "TYPE ID".
	want []string
}

// course takes one step after another.
type course struct {
	lifecycle.Update
	// input holds what every step is given.
	input lifecycle.Input
}

func (c *course) step(m moment) (events []string) {
	in := c.input
	in.Now = start.Add(m.after)
	in.Waivers = m.waivers
	in.Outcome = &finding.Outcome{Found: m.found, Verdicts: map[string]finding.Verdict{}, Coverage: catalogtest.New().Coverage}
	in.Outcome.Report = finding.Result{Complete: true, Time: in.Now}
	for id := range c.Open {
		in.Outcome.Verdicts[id] = finding.Verdict{Decision: m.others}
	}
	for id := range c.Pending {
		in.Outcome.Verdicts[id] = finding.Verdict{Decision: m.others}
	}
	c.Update = lifecycle.Step(c.State, in)
	for _, e := range c.Events {
		events = append(events, string(e.Type)+" "+e.Finding.ID)
	}
	slices.Sort(events)
	return events
}

func (c *course) play(t *testing.T, moments ...moment) {
	t.Helper()
	for _, m := range moments {
		t.Log("after", m.after)
		testenv.Same(t, c.step(m), m.want)
	}
}

func problem(id string, severity finding.Severity, causes ...string) finding.Found {
	return finding.Found{Finding: finding.Finding{ID: id, Rule: "rule-" + id, Service: id, Severity: severity}, Causes: causes}
}

func outage(id string, causes ...string) finding.Found {
	f := problem(id, finding.Error, causes...)
	f.Outage = true
	return f
}

func found(all ...finding.Found) []finding.Found { return all }

func waiving(service string) []finding.Waiver {
	return []finding.Waiver{{Selector: finding.Selector{Service: service}, Reason: "known"}}
}

func events(all ...string) []string { return all }

func TestEvents(t *testing.T) {
	warning, cause := problem("a", finding.Warning), problem("cause", finding.Warning)
	effect := problem("a", finding.Warning, "cause")
	opens := moment{found: found(warning), want: events("opened a")}
	explained := moment{found: found(effect, cause), want: events("opened a", "opened cause")}
	for name, moments := range map[string][]moment{
		"it lasts":             {opens, {found: found(warning)}},
		"it is found right":    {opens, {others: finding.FoundRight, want: events("resolved a")}, {}},
		"nobody asks":          {opens, {others: finding.NotAsked, want: events("dropped a")}, {}},
		"it cannot be checked": {opens, {want: events("unchecked a")}, {}, {found: found(warning), want: events("changed a")}},
		"it gets worse":        {opens, {found: found(problem("a", finding.Error)), want: events("worsened a")}},
		"it gets milder":       {opens, {found: found(problem("a", finding.Info)), want: events("changed a")}},
		"a waiver comes and goes": {
			opens, {found: found(warning), waivers: waiving("a"), want: events("changed a")}, {found: found(warning), want: events("surfaced a")},
		},
		"it outlasts its cause":       {explained, {found: found(effect), others: finding.FoundRight, want: events("resolved cause", "surfaced a")}},
		"its cause is waived":         {explained, {found: found(effect, cause), waivers: waiving("cause"), want: events("changed cause", "surfaced a")}},
		"its cause cannot be checked": {explained, {found: found(effect), want: events("surfaced a", "unchecked cause")}},
	} {
		t.Run(name, func(t *testing.T) { new(course).play(t, moments...) })
	}
}

func TestFolding(t *testing.T) {
	fixed := problem("cause", finding.Warning)
	fixed.SeverityFixed = true
	for name, c := range map[string]struct {
		found []finding.Found
		// want lists the active findings with their severities.
		want string
	}{
		"a chain":                      {found(problem("a", finding.Warning, "b"), problem("b", finding.Warning, "c"), problem("c", finding.Warning)), "c warning"},
		"a circle":                     {found(problem("a", finding.Warning, "b"), problem("b", finding.Warning, "a")), "a warning b warning"},
		"a cause that is not open":     {found(problem("a", finding.Warning, "gone")), "a warning"},
		"info hides no warning":        {found(problem("a", finding.Warning, "cause"), problem("cause", finding.Info)), "a warning cause info"},
		"an outage lends its weight":   {found(outage("a", "cause"), problem("cause", finding.Warning)), "cause error"},
		"an error that is no outage":   {found(problem("a", finding.Error, "cause"), problem("cause", finding.Warning)), "cause warning"},
		"a severity that has been set": {found(outage("a", "cause"), fixed), "cause warning"},
	} {
		var steps course
		steps.step(moment{found: c.found})
		var active []string
		for _, f := range steps.Sorted() {
			if f.IsActive() {
				active = append(active, f.ID+" "+f.Severity.String())
			}
		}
		if got := strings.Join(active, " "); got != c.want {
			t.Errorf("%s: %q, want %q", name, got, c.want)
		}
	}
}

func TestAnUncheckedFindingLosesItsFix(t *testing.T) {
	fixable := problem("a", finding.Warning)
	fixable.Fix = "consul services deregister"
	var c course
	c.step(moment{found: found(fixable)})
	testenv.Same(t, c.Open["a"].Fix, fixable.Fix)
	c.step(moment{})
	testenv.Same(t, c.Open["a"].Fix, "")
}

func TestWhatStaysUncheckedPastRetentionIsDropped(t *testing.T) {
	var c course
	c.step(moment{found: found(problem("a", finding.Warning))})
	c.input.ExpireBefore = start.Add(time.Second)
	c.play(t, moment{after: time.Hour, want: events("dropped a")})
}

func TestAStepChangesNoEarlierState(t *testing.T) {
	var c course
	c.step(moment{found: found(outage("a", "cause"), problem("cause", finding.Warning))})
	earlier := c.Open
	before := fmt.Sprint(*earlier["a"], *earlier["cause"])
	c.step(moment{after: time.Hour, found: found(outage("a")), waivers: waiving("a")})
	testenv.Same(t, fmt.Sprint(*earlier["a"], *earlier["cause"]), before)
}
