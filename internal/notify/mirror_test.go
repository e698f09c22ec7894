package notify_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"pgregory.net/rapid"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/notify/slack"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/testenv"
)

func mirroring(receiver notify.Receiver, hold time.Duration) *cron {
	c := newCron(slack.Config{})
	c.hold = hold
	c.others = []notify.Integration{{Name: "mirror", Key: "mirror", Receiver: receiver, Mirrors: true}}
	return c
}

func TestAMirrorHoldsOneAlertForAFindingWhileThatCallsForOne(t *testing.T) {
	mirror := &enginetest.Mirror{}
	c := mirroring(mirror, minute)
	explained := result(broken("web"), broken("cause"))
	explained.Found[0].Causes = []string{broken("cause").ID}
	const asWarning, asError = "warning tag-drift web", "error tag-drift web"
	for at, step := range []struct {
		audit *audit
		want  []string
	}{
		{result(problem("web", finding.Warning)), nil},
		{result(problem("web", finding.Warning)), []string{asWarning}},
		{result(broken("web")), []string{asWarning}},
		{result(broken("web")), []string{asError}},
		{result().deciding(finding.NotChecked), []string{asError}},
		{explained, []string{asError}},
		{result(ownedBy("shop", broken("web"))), []string{asError + " shop"}},
		{result(problem("web", finding.Warning)), []string{asWarning}},
		{result(problem("web", finding.Info)), nil},
		{result(broken("web")), nil},
		{result(broken("web")), []string{asError}},
		{result(broken("web")).waivingAll(), nil},
		{result(broken("web")), []string{asError}},
		{result().deciding(finding.NotAsked), nil},
	} {
		t.Log("step", at)
		testenv.Must(t, c.run(t, time.Duration(at)*minute, step.audit))
		testenv.Same(t, mirror.Firing(), step.want)
	}
}

func TestAMirrorIsRenewedEachMinuteAndByEachProcess(t *testing.T) {
	batches := 0
	c := mirroring(receiverFunc(func(context.Context, *notify.Batch) (notify.Receipt, error) {
		batches++
		return notify.Receipt{}, nil
	}), 0)
	d := c.dispatcher(t)
	testenv.Must(t, c.observe(d, 0, result(broken("web"))).Deliver(ctx))
	c.store.full = true // A renewal writes nothing.
	for step := range 12 {
		testenv.Must(t, c.observe(d, time.Duration(step+1)*10*second, result(broken("web"))).Deliver(ctx))
	}
	testenv.Same(t, batches, 3)
	testenv.Must(t, c.run(t, 121*second, result(broken("web"))))
	testenv.Same(t, batches, 4)
}

// A delivery may fail before or after it has arrived, and the finding may move on while one is under way.
func TestAMirrorEndsUpHoldingTheTruth(t *testing.T) {
	states := []string{"fine", "warning", "error", "info", "handed over", "waived", "unchecked", "dropped"}
	auditOf := func(state string) *audit {
		return map[string]*audit{
			"fine": result(), "warning": result(problem("web", finding.Warning)), "error": result(broken("web")),
			"info": result(problem("web", finding.Info)), "handed over": result(ownedBy("shop", broken("web"))),
			"waived": result(broken("web")).waivingAll(), "unchecked": result().deciding(finding.NotChecked),
			"dropped": result().deciding(finding.NotAsked),
		}[state]
	}
	want := map[string][]string{
		"warning": {"warning tag-drift web"}, "error": {"error tag-drift web"}, "handed over": {"error tag-drift web shop"},
	}
	testenv.Property(t, func(t *rapid.T) {
		mirror := &enginetest.Mirror{}
		var c *cron
		var d *notify.Dispatcher
		var now time.Duration
		fault := ""
		c = mirroring(receiverFunc(func(ctx context.Context, batch *notify.Batch) (notify.Receipt, error) {
			if fault == "refused" {
				return notify.Receipt{}, errors.New(fault)
			}
			receipt, err := mirror.Notify(ctx, batch)
			if fault == "overtaken" {
				c.observe(d, now, auditOf(rapid.SampledFrom(states).Draw(t, "meanwhile")))
			}
			if fault == "answer lost" {
				err = errors.New(fault)
			}
			return receipt, err
		}), time.Duration(rapid.IntRange(0, 1).Draw(t, "hold"))*minute)
		step := func(state string) error {
			now += minute
			d = c.dispatcher(t)
			return c.observe(d, now, auditOf(state)).Deliver(ctx)
		}
		for _, state := range rapid.SliceOfN(rapid.SampledFrom(states), 1, 15).Draw(t, "states") {
			fault = rapid.SampledFrom([]string{"", "refused", "answer lost", "overtaken"}).Draw(t, "fault")
			_ = step(state)
		}
		fault = ""
		last := rapid.SampledFrom(states[:6]).Draw(t, "last")
		testenv.Must(t, errors.Join(step(last), step(last)))
		testenv.Same(t, mirror.Firing(), want[last])
	})
}

func TestAMirrorThatWasDownIsRenewedAtOnce(t *testing.T) {
	var renewals int
	var fault error
	c := mirroring(receiverFunc(func(_ context.Context, batch *notify.Batch) (notify.Receipt, error) {
		if fault == nil {
			renewals += len(batch.Findings[notify.Reminded])
		}
		return notify.Receipt{}, fault
	}), 0)
	d := c.dispatcher(t)
	testenv.Must(t, c.observe(d, 0, result(broken("web"))).Deliver(ctx))
	fault = errors.New("it is restarting")
	testenv.Same(t, c.observe(d, second, result(broken("web"), broken("db"))).Deliver(ctx) != nil, true)
	fault = nil
	testenv.Must(t, c.observe(d, 2*second, result(broken("web"), broken("db"))).Deliver(ctx))
	testenv.Same(t, renewals, 1)
}
