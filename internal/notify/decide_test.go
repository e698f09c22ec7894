package notify

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/testenv"
)

const (
	second = time.Second
	minute = time.Minute
	hour   = time.Hour
)

func seeing(visibility catalog.Visibility, findings ...finding.Finding) *finding.Result {
	r := result(findings...)
	r.Coverage.Catalog.Sites[0].Visibility, r.Coverage.Catalog.Sites[0].Why = visibility, "the reason"
	r.Fail("the catalog of dc1", "the reason")
	return r
}

func unreachable() *finding.Result {
	r := &finding.Result{}
	r.Fail("the catalog", "connection refused")
	return r
}

func TestOnlyWhatLastsTheHoldIsAnnounced(t *testing.T) {
	o := newOffline(Policy{Hold: minute})
	wait := func(after time.Duration, r *finding.Result) time.Duration {
		wait, err := o.notifier(t).Wait(ctx, o.dated(after, r), o.ledgers, start.Add(after))
		testenv.Must(t, err)
		return wait
	}
	testenv.Same(t, wait(0, result(problem("quiet", finding.Info))), 0)
	testenv.Same(t, wait(10*second, result(broken("web"), broken("deploy"))), minute)
	o.says(t, 30*second, result(broken("web"), broken("deploy")))
	testenv.Same(t, wait(40*second, result(broken("web"))), 30*second)
	o.says(t, 70*second, result(broken("web"), broken("deploy")), "1 finding opened (web)")
	o.says(t, 80*second, result(broken("web")))
	testenv.Same(t, wait(90*second, result(broken("web"))), 0)
}

func TestWaitingOwesNothing(t *testing.T) {
	o := newOffline(Policy{})
	_, err := o.notifier(t).Wait(ctx, o.dated(0, result(broken("web"))), o.ledgers, start)
	testenv.Must(t, err)
	o.says(t, minute, result())
}

func TestTheHoldStartsWhenAFindingBecomesWorthAMessage(t *testing.T) {
	o := newOffline(Policy{Hold: minute})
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
	o := newOffline(Policy{Reminder: 24 * hour})
	o.says(t, 0, result(broken("web")), "1 finding opened (web)")
	waived, unchecked := result(), result()
	waived.Waived, unchecked.Coverage.Rules = []finding.Finding{broken("web")}, nil
	o.says(t, 25*hour, waived)
	o.says(t, 26*hour, result(problem("web", finding.Info)))
	o.says(t, 27*hour, unchecked)
	o.says(t, 28*hour, result(), "1 finding resolved (web)")
	o.says(t, 29*hour, result())
}

func TestOneReminderEachPeriod(t *testing.T) {
	o := newOffline(Policy{Reminder: 24 * hour})
	o.says(t, 0, result(broken("web")), "1 finding opened (web)")
	both := func() *finding.Result { return result(broken("web"), broken("db")) }
	o.says(t, 2*hour, both(), "1 finding opened (db)")
	o.says(t, 23*hour, both())
	o.says(t, 24*hour, both(), "2 findings still open (db, web)")
	o.says(t, 47*hour, both())
	o.says(t, -1000*hour, both())
	o.says(t, -976*hour, both(), "2 findings still open (db, web)")
}

func TestWhatHappenedWhileSlackWasDownIsMadeUp(t *testing.T) {
	o := newOffline(Policy{})
	o.says(t, 0, result(broken("old")), "1 finding opened (old)")
	o.down = true
	o.says(t, minute, result(broken("brief"), broken("lasting")))
	o.says(t, 2*minute, result(broken("lasting")))
	o.down = false
	o.says(t, 3*minute, result(broken("lasting")), "1 finding opened, 1 finding opened and resolved, 1 finding resolved (lasting, brief, old)")
	o.says(t, 4*minute, result(broken("lasting")))
}

func TestLosingAndRegainingSight(t *testing.T) {
	narrow := finding.Finding{ID: "narrow", Rule: ruleNarrowView, Severity: finding.Warning, Scope: catalog.Scope{Datacenter: "dc1", Partition: catalog.Default}}
	unread := func() *finding.Result { return seeing(catalog.Unread) }
	hidden := func() *finding.Result { return seeing(catalog.Filtered, narrow) }
	partial := func() *finding.Result { return seeing(catalog.Partial) }
	for name, blind := range map[string][2]func() *finding.Result{
		"unread, then no zones": {unread, unreachable}, "no zones, then unread": {unreachable, unread},
		"hidden": {hidden, hidden}, "partial": {partial, unread},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOffline(Policy{Hold: minute})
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
		o := newOffline(Policy{})
		o.says(t, 0, unreachable(), "lost sight of Consul")
		o.says(t, minute, unread())
		o.says(t, 2*minute, result(), "regained sight of Consul")
	})
	t.Run("narrow on purpose", func(t *testing.T) {
		o := newOffline(Policy{Reminder: hour})
		waived := func() *finding.Result {
			r := seeing(catalog.Filtered)
			r.Waived = []finding.Finding{narrow}
			return r
		}
		o.says(t, 0, waived())
		o.says(t, minute, result())
		o.says(t, 2*minute, waived(), "lost sight of Consul")
		o.says(t, 5*hour, waived())
	})
	t.Run("a zone that is no longer audited", func(t *testing.T) {
		o := newOffline(Policy{})
		two := result()
		two.Coverage.Catalog.Sites = append(two.Coverage.Catalog.Sites, catalog.Site{Datacenter: "dc2", Visibility: catalog.Unread})
		o.says(t, 0, two, "lost sight of Consul")
		o.says(t, minute, result())
	})
}

func TestUnreadableSpecsAreAnAlert(t *testing.T) {
	o := newOffline(Policy{})
	failed := result()
	failed.Fail("spec web.yaml:3", "unknown key")
	o.says(t, 0, failed, "audit incomplete")
	contains(t, asSent(t, o.sent[0]).String(), "spec web.yaml:3: unknown key")
	o.says(t, minute, failed)
	o.says(t, 2*minute, unreachable(), "lost sight of Consul")
	o.says(t, 3*minute, result(), "audit complete again, regained sight of Consul")
}

// Whatever fails, a reader of the channel is never told the same twice, and in the end knows the truth.
func TestTheChannelEndsUpKnowingTheTruth(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		o := newOffline(Policy{Hold: time.Duration(rapid.IntRange(0, 2).Draw(t, "hold")) * minute})
		states := rapid.SliceOfN(rapid.SampledFrom([]string{"broken", "fine", "blind"}), 1, 12).Draw(t, "states")
		last := rapid.SampledFrom([]string{"broken", "fine"}).Draw(t, "last")
		for step, state := range append(states, last, last, last) {
			o.down = step < len(states) && rapid.Bool().Draw(t, "down")
			r := map[string]*finding.Result{"broken": result(broken("web")), "fine": result(), "blind": unreachable()}[state]
			_ = o.run(t, time.Duration(step)*minute, r)
		}
		open, blind := false, false
		flip := func(state *bool, text, on, off string) {
			if strings.Contains(text, on) || strings.Contains(text, off) {
				*state = !*state
				testenv.Same(t, *state, strings.Contains(text, on))
			}
		}
		for _, m := range o.sent {
			text := strings.NewReplacer("finding opened and resolved", "", "lost and regained sight", "").Replace(m.text)
			flip(&open, text, "finding opened", "finding resolved")
			flip(&blind, text, "lost sight", "regained sight")
		}
		testenv.Same(t, []bool{open, blind}, []bool{last == "broken", false})
	})
}
