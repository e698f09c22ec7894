package notify_test

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/testkit/testenv"
)

const (
	second = time.Second
	minute = time.Minute
	hour   = time.Hour
)

func seeing(visibility catalog.Visibility, findings ...finding.Finding) *audit {
	a := result(findings...).deciding(finding.NotChecked)
	a.Coverage.Sites[0].Visibility = visibility
	a.Coverage.Sites[0].Why = "the reason"
	return a
}

func unreachable() *audit {
	a := &audit{}
	a.Report.Fail("the catalog", "connection refused")
	return a
}

func TestOnlyWhatLastsTheHoldIsAnnounced(t *testing.T) {
	o := newHolding(minute)
	wait := func(after time.Duration, r *audit) time.Duration {
		ends := o.observe(o.dispatcher(t), after, r).HoldEnds()
		if len(ends) == 0 {
			return 0
		}
		return ends[0].Sub(o.now)
	}
	testenv.Same(t, wait(0, result(problem("quiet", finding.Info))), 0)
	testenv.Same(t, wait(10*second, result(broken("web"), broken("deploy"))), minute)
	o.says(t, 30*second, result(broken("web"), broken("deploy")))
	testenv.Same(t, wait(40*second, result(broken("web"))), 30*second)
	o.says(t, 70*second, result(broken("web"), broken("deploy")), "1 finding opened (web)")
	o.says(t, 80*second, result(broken("web")))
	testenv.Same(t, wait(90*second, result(broken("web"))), 0)
}

func TestTheHoldStartsWhenAFindingBecomesWorthAMessage(t *testing.T) {
	o := newHolding(minute)
	o.says(t, 0, result(problem("web", finding.Info)))
	o.says(t, hour, result(problem("web", finding.Warning)))
	o.says(t, hour+minute, result(problem("web", finding.Warning)), "1 finding opened (web)")
	o.says(t, 2*hour, result(broken("web")))
	o.says(t, 2*hour+second, result(problem("web", finding.Warning)))
	o.says(t, 3*hour, result(broken("web")))
	o.says(t, 3*hour+minute, result(broken("web")), "1 finding got worse (web)")
	o.says(t, 4*hour, result(problem("web", finding.Warning)))
	o.says(t, 5*hour, result(broken("web")))
	o.says(t, 6*hour, result(broken("web")))
}

func TestOnlyWhatWasCheckedIsCalledFixed(t *testing.T) {
	o := newOffline(notify.Policy{Reminder: 24 * hour})
	o.says(t, 0, result(broken("web")), "1 finding opened (web)")
	o.says(t, 25*hour, result(broken("web")).waivingAll())
	o.says(t, 26*hour, result(problem("web", finding.Info)))
	o.says(t, 27*hour, result().deciding(finding.NotChecked))
	o.says(t, 28*hour, result(), "1 finding resolved (web)")
	o.says(t, 29*hour, result())
}

func TestADroppedFindingIsNeverCalledFixed(t *testing.T) {
	o := newOffline(notify.Policy{})
	o.says(t, 0, result(broken("web")), "1 finding opened (web)")
	closing := o.says(t, minute, result().deciding(finding.NotAsked), "1 finding closed unchecked (web)")
	testenv.Contains(t, closing[0].String(), "not known to be fixed", "after 60s")
	o.says(t, 2*minute, result())
	o.says(t, 3*minute, result(broken("web")), "1 finding opened (web)")
}

func TestAFixThatARunWithoutSlackSawIsStillTold(t *testing.T) {
	for decision, want := range map[finding.Decision]string{finding.FoundRight: "resolved", finding.NotAsked: "closed unchecked"} {
		o := newOffline(notify.Policy{})
		o.says(t, 0, result(broken("web")), "1 finding opened (web)")
		o.observe(notify.NewDispatcher(notify.Config{}, nil, time.Now), minute, result().deciding(decision))
		o.says(t, 2*minute, result(), "1 finding "+want+" (web)")
	}
}

func TestASeverityThatKeepsChangingStillLastsTheHold(t *testing.T) {
	o := newHolding(minute)
	o.says(t, 0, result(problem("web", finding.Warning)))
	o.says(t, 20*second, result(broken("web")))
	o.says(t, 40*second, result(problem("web", finding.Warning)))
	o.says(t, minute, result(broken("web")), "1 finding opened (web)")
}

func TestLostSightCountsWhatWasOpen(t *testing.T) {
	o := newOffline(notify.Policy{})
	o.says(t, 0, result(broken("web"), broken("db")), "2 findings opened (db, web)")
	sent := o.says(t, minute, unreachable(), "lost sight of Consul")
	testenv.Contains(t, sent[0].String(), "Open for this channel: 2 errors, 0 warnings")
}

func TestOneReminderEachPeriod(t *testing.T) {
	o := newOffline(notify.Policy{Reminder: 24 * hour})
	o.says(t, 0, result(broken("web")), "1 finding opened (web)")
	both := func() *audit { return result(broken("web"), broken("db")) }
	o.says(t, 2*hour, both(), "1 finding opened (db)")
	o.says(t, 23*hour, both())
	o.says(t, 24*hour, both(), "2 findings still open (db, web)")
	o.says(t, 47*hour, both())
	o.says(t, -1000*hour, both())
	o.says(t, -999*hour, both(), "2 findings still open (db, web)")
}

func TestWhatHappenedWhileSlackWasDownIsMadeUp(t *testing.T) {
	o := newOffline(notify.Policy{})
	o.says(t, 0, result(broken("old")), "1 finding opened (old)")
	o.down = true
	o.says(t, minute, result(broken("brief"), broken("lasting")))
	o.says(t, 2*minute, result(broken("lasting")))
	o.down = false
	o.says(t, 3*minute, result(broken("lasting")), "1 finding opened, 1 finding opened and resolved, 1 finding resolved (lasting, brief, old)")
	o.says(t, 4*minute, result(broken("lasting")))
}

func TestLosingAndRegainingSight(t *testing.T) {
	narrow := finding.Finding{ID: "narrow", Rule: "view-incomplete", Severity: finding.Warning, Scope: catalog.Scope{Datacenter: "dc1", Partition: catalog.Default}}
	unread := func() *audit { return seeing(catalog.Unread) }
	hidden := func() *audit { return seeing(catalog.Filtered, narrow) }
	partial := func() *audit { return seeing(catalog.Partial) }
	for name, blind := range map[string][2]func() *audit{
		"unread, then no sites": {unread, unreachable}, "no sites, then unread": {unreachable, unread},
		"hidden": {hidden, hidden}, "partial": {partial, unread},
	} {
		t.Run(name, func(t *testing.T) {
			o := newHolding(minute)
			o.says(t, -minute, result(broken("web")))
			o.says(t, 0, result(broken("web")), "1 finding opened (web)")
			o.says(t, second, blind[0]())
			o.says(t, 5*second, result(broken("web")))
			o.says(t, hour, blind[0]())
			o.says(t, hour+minute, blind[0](), "lost sight of Consul")
			o.says(t, 2*hour, blind[1]())
			o.says(t, 3*hour, blind[1]())
			o.says(t, 4*hour, result(broken("web")), "regained sight of Consul")
		})
	}
	t.Run("never seen", func(t *testing.T) {
		o := newOffline(notify.Policy{})
		o.says(t, 0, unreachable(), "lost sight of Consul")
		o.says(t, minute, unread())
		o.says(t, 2*minute, result(), "regained sight of Consul")
	})
	t.Run("narrow on purpose", func(t *testing.T) {
		o := newOffline(notify.Policy{Reminder: hour})
		waived := func() *audit { return seeing(catalog.Filtered, narrow).waivingAll() }
		o.says(t, 0, waived())
		o.says(t, minute, result())
		o.says(t, 2*minute, waived(), "lost sight of Consul")
		o.says(t, 5*hour, waived())
	})
	t.Run("a site that is no longer audited", func(t *testing.T) {
		o := newOffline(notify.Policy{})
		two := result()
		two.Coverage.Sites = append(two.Coverage.Sites, catalog.Site{Datacenter: "dc2", Visibility: catalog.Unread})
		o.says(t, 0, two, "lost sight of Consul")
		o.says(t, minute, result(), "part of Consul is no longer audited")
	})
}

func TestUnreadableSpecsAreAnAlert(t *testing.T) {
	o := newOffline(notify.Policy{})
	failed := result()
	failed.Report.Fail("spec web.yaml:3", "unknown key")
	sent := o.says(t, 0, failed, "audit incomplete")
	testenv.Contains(t, sent[0].String(), "spec web.yaml:3: unknown key")
	o.says(t, minute, failed)
	o.says(t, 2*minute, unreachable(), "lost sight of Consul")
	o.says(t, 3*minute, result(), "audit complete again, regained sight of Consul")
}

// Whatever fails, a reader of the channel is never told the same twice, and in the end knows the truth.
func TestTheChannelEndsUpKnowingTheTruth(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		o := newHolding(time.Duration(rapid.IntRange(0, 2).Draw(t, "hold")) * minute)
		states := rapid.SliceOfN(rapid.SampledFrom([]string{"broken", "fine", "blind"}), 1, 12).Draw(t, "states")
		last := rapid.SampledFrom([]string{"broken", "fine"}).Draw(t, "last")
		for step, state := range append(states, last, last, last) {
			o.down = step < len(states) && rapid.Bool().Draw(t, "down")
			r := map[string]*audit{"broken": result(broken("web")), "fine": result(), "blind": unreachable()}[state]
			_ = o.run(t, time.Duration(step)*minute, r)
		}
		open, blind := false, false
		flip := func(state *bool, text, on, off string) {
			if strings.Contains(text, on) || strings.Contains(text, off) {
				*state = !*state
				testenv.Same(t, *state, strings.Contains(text, on))
			}
		}
		for _, m := range o.sent(t) {
			text := strings.NewReplacer("finding opened and resolved", "", "lost and regained sight", "").Replace(m.Headline())
			flip(&open, text, "finding opened", "finding resolved")
			flip(&blind, text, "lost sight", "regained sight")
		}
		testenv.Same(t, []bool{open, blind}, []bool{last == "broken", false})
	})
}
