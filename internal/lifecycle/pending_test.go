package lifecycle_test

import (
	"slices"
	"testing"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/testkit/testenv"
)

const (
	second = time.Second
	minute = time.Minute
)

// lasting is a finding with a symptom on each instance, which must last 40 seconds.
func lasting(f finding.Found, instances ...string) finding.Found {
	for _, id := range instances {
		f.Wait.Symptoms = append(f.Wait.Symptoms, finding.Symptom{Instance: finding.Instance{ID: id}, MustLast: 40 * second})
	}
	return f
}

func down(f finding.Found) finding.Found {
	f.Service = "web"
	f.Down = true
	return f
}

func at(after time.Duration, f finding.Found, want ...string) moment {
	return moment{after: after, found: found(f), others: finding.FoundRight, want: want}
}

func TestWaits(t *testing.T) {
	a := problem("a", finding.Warning)
	with := func(f finding.Found, change func(*finding.Wait)) finding.Found {
		change(&f.Wait)
		return f
	}
	both := func(instances ...string) finding.Found {
		return with(lasting(a, instances...), func(w *finding.Wait) { w.Needed = 2 })
	}
	limited := func(instance string) finding.Found {
		return with(lasting(a, instance), func(w *finding.Wait) { w.AtMost = minute })
	}
	rollout := with(a, func(w *finding.Wait) { *w = finding.Wait{For: minute, Meanwhile: finding.ShownAsInfo} })
	for name, moments := range map[string][]moment{
		"a symptom lasts":       {at(0, lasting(a, "x")), at(39*second, lasting(a, "x")), at(40*second, lasting(a, "x"), "opened a")},
		"a fault grows":         {at(0, lasting(a, "x")), at(30*second, lasting(a, "x", "y")), at(40*second, lasting(a, "x", "y", "z"), "opened a")},
		"one after another":     {at(0, lasting(a, "x")), at(30*second, lasting(a, "y")), at(60*second, lasting(a, "z")), at(90*second, lasting(a, "x"))},
		"a break":               {at(0, lasting(a, "x")), {after: 20 * second, others: finding.FoundRight}, at(50*second, lasting(a, "x"))},
		"a moment out of sight": {at(0, lasting(a, "x")), {after: 20 * second}, at(40*second, lasting(a, "x"), "opened a")},
		"two must last":         {at(0, both("x", "y")), at(30*second, both("x", "z")), at(60*second, both("x", "z")), at(70*second, both("x", "z"), "opened a")},
		"a limit in all":        {at(0, limited("x")), at(30*second, limited("y")), at(60*second, limited("z"), "opened a")},
		"the wait goes":         {at(0, lasting(a, "x")), at(second, a, "opened a")},
		"info meanwhile":        {at(0, rollout, "opened a"), at(59*second, rollout), at(minute, rollout, "worsened a")},
		"an effect waits for its cause": {
			{found: found(lasting(a, "x"), problem("b", finding.Warning, "a"))},
			{after: second, found: found(problem("b", finding.Warning, "a")), others: finding.FoundRight, want: events("opened b")},
		},
		"an outage does not": {{found: found(lasting(a, "x"), outage("b", "a")), want: events("opened b")}},
	} {
		t.Run(name, func(t *testing.T) { new(course).play(t, moments...) })
	}
}

func TestOneClock(t *testing.T) {
	a, cause := outage("a"), problem("cause", finding.Warning)
	explained := outage("a", "cause")
	sudden := cause
	sudden.Sudden = true
	rollout := a
	rollout.Wait = finding.Wait{For: 30 * minute, Meanwhile: finding.ShownAsInfo}
	ownHold := a
	ownHold.OwnHold = new(5 * second)
	together := func(after time.Duration, all ...finding.Found) moment { return moment{after: after, found: all} }
	for name, c := range map[string]struct {
		moments []moment
		// id names the one active finding at the end, and holdEnd when that may be announced.
		id      string
		holdEnd time.Duration
	}{
		"pending counts":                          {[]moment{at(0, lasting(a, "x")), at(40*second, lasting(a, "x"))}, "a", minute},
		"a restart before does not":               {[]moment{at(0, lasting(a, "x")), at(30*second, lasting(a, "y")), at(70*second, lasting(a, "y"))}, "a", 90 * second},
		"being explained counts":                  {[]moment{together(0, explained, cause), at(30*second, a)}, "a", minute},
		"being waived counts":                     {[]moment{{found: found(a), waivers: waiving("a")}, at(30*second, a)}, "a", minute},
		"being info meanwhile counts":             {[]moment{at(0, rollout), at(30*minute, rollout)}, "a", minute},
		"a rollout that looks wrong for a moment": {[]moment{at(0, rollout), at(5*minute, a)}, "a", 6 * minute},
		"getting worse restarts it":               {[]moment{at(0, problem("a", finding.Warning)), at(time.Hour, a)}, "a", time.Hour + minute},
		"a cause that is found late":              {[]moment{at(0, a), together(50*second, explained, cause)}, "cause", minute},
		"a sudden cause that came late":           {[]moment{at(0, a), together(50*second, explained, sudden), at(55*second, a)}, "a", minute},
		"another rule tells of the outage":        {[]moment{at(0, down(a)), at(50*second, down(outage("b")))}, "b", minute},
		"a cause that was announced goes":         {[]moment{together(0, explained, cause), together(time.Hour, explained, cause), at(time.Hour, a)}, "a", time.Hour + 30*second},
		"a new fault on the same subject": {
			[]moment{at(0, down(lasting(a, "x"))), at(minute, down(lasting(a, "x"))), {after: 2 * minute}, at(time.Hour, down(lasting(a, "y")))},
			"a", time.Hour + minute,
		},
		"a hold of its own": {[]moment{at(0, ownHold)}, "a", 5 * second},
	} {
		t.Run(name, func(t *testing.T) {
			steps := course{input: lifecycle.Input{Hold: minute}}
			for _, m := range c.moments {
				steps.step(m)
			}
			active := slices.DeleteFunc(steps.Sorted(), func(f *finding.Finding) bool { return !f.IsActive() })
			testenv.Same(t, len(active), 1)
			testenv.Same(t, active[0].ID, c.id)
			testenv.Same(t, active[0].HoldEnd(finding.Error).Sub(start), c.holdEnd)
		})
	}
}

func TestNothingRisesOrClosesOnOneRead(t *testing.T) {
	isConfirmed := false
	c := course{input: lifecycle.Input{ConfirmFrom: finding.Warning, IsConfirmed: func(lifecycle.Event) bool { return isConfirmed }}}
	for _, m := range []moment{
		{found: found(problem("a", finding.Warning), problem("b", finding.Warning, "a")), want: events("opened a", "opened b")},
		{found: found(problem("a", finding.Error), problem("b", finding.Warning, "a")), want: events("worsened a")},
		{found: found(problem("b", finding.Warning)), others: finding.FoundRight, want: events("resolved a", "surfaced b")},
	} {
		isConfirmed = false
		testenv.Same(t, c.step(m), nil)
		testenv.Same(t, c.Unconfirmed[0].Finding.ID, "a")
		isConfirmed = true
		c.play(t, m)
		testenv.Same(t, len(c.Unconfirmed)+len(c.Pending), 0)
	}
	isConfirmed = false
	c.play(t, moment{found: found(problem("b", finding.Warning), problem("c", finding.Info)), want: events("opened c")})
}

func TestAJumpOfTheClockIsNoTimeThatAFaultLasted(t *testing.T) {
	f := lasting(problem("a", finding.Warning), "x")
	var c course
	c.play(t, at(0, f))
	c.input.ClockStep = time.Hour
	c.play(t, at(time.Hour+second, f))
	c.input.ClockStep = 0
	c.play(t, at(time.Hour+39*second, f), at(time.Hour+40*second, f, "opened a"))
}

func TestAnOutageThatPassesFromRuleToRule(t *testing.T) {
	missing := down(outage("a"))
	starting := func(instance string) finding.Found {
		f := down(lasting(outage("b"), instance))
		f.Wait.AtMost = 5 * minute
		return f
	}
	t.Run("is not over while the other rule waits", func(t *testing.T) {
		var c course
		c.play(t, at(0, missing, "opened a"),
			moment{after: time.Hour, found: found(starting("x")), others: finding.FoundRight, want: events("unchecked a")},
			moment{after: time.Hour + 20*second, others: finding.FoundRight, want: events("resolved a")})
	})
	t.Run("does not wait afresh under each", func(t *testing.T) {
		missing.Wait = finding.Wait{For: time.Hour}
		var c course
		c.play(t, at(0, starting("x")), at(4*minute, missing), at(5*minute, starting("y"), "opened b"))
	})
}
