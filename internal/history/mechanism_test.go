package history

import (
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/testenv"
)

func TestEachRemovalSaysWhatReplacedIt(t *testing.T) {
	const deploy, failure, restart = catalog.ReplacedByDeploy, catalog.ReplacedAfterFailure, catalog.ReplacedInRestart
	for name, c := range map[string]struct {
		steps string
		want  []catalog.Mechanism
	}{
		"a deploy that stops first":  {"+a1 +b1 +c1 -a1 +d2 -b1 +e2 -c1 +f2", []catalog.Mechanism{deploy, deploy, deploy}},
		"a deploy that starts first": {"+a1 +b1 +c2 -a1 +d2 -b1", []catalog.Mechanism{deploy, deploy}},
		"scaling down":               {"+a1 +b1 +c1 soon -a1", []catalog.Mechanism{catalog.WhilePassing}},
		"a restart, then a deploy":   {"-a1 +b1 soon -b1 +c2", []catalog.Mechanism{restart, deploy}},
		"a crash beside a canary":    {"+c2 !a1 soon soon -a1 +b1", []catalog.Mechanism{failure}},
		"a deploy that repairs":      {"!a1 soon soon -a1 +b2", []catalog.Mechanism{deploy}},
		"a graceful shutdown":        {"!a1 -a1 +b1", []catalog.Mechanism{restart}},
		"a canary that is given up":  {"+a1 later +b2 soon -b2", []catalog.Mechanism{catalog.WhilePassing}},
	} {
		changes := changesOf(c.steps)
		MarkMechanisms(changes)
		var got []catalog.Mechanism
		for _, c := range changes {
			if c.Type == catalog.Deregistered {
				got = append(got, c.Mechanism)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: %q, want %q", name, got, c.want)
		}
	}
}

func TestTheTimelineAndTheMechanismsAgree(t *testing.T) {
	step := rapid.OneOf(rapid.StringMatching(`[-+!=][a-h][12]`), rapid.StringMatching(`[-+][a-h][12]`), rapid.Just("soon"))
	testenv.Property(t, func(t *rapid.T) {
		changes := changesOf(strings.Join(rapid.SliceOfN(step, 0, 40).Draw(t, "steps"), " "))
		MarkMechanisms(changes)
		for _, item := range Fold(changes) {
			for _, c := range item.Changes() {
				if item.Series != nil && c.Type == catalog.Deregistered {
					testenv.Same(t, c.Mechanism, mechanismOfLabel[item.Series.Label])
				}
			}
		}
	})
}

func TestARemovalAfterItsNodeIsBackDidNotGoWithIt(t *testing.T) {
	at := func(second int64, kind catalog.ChangeType, id string) catalog.Change {
		c := catalog.Change{Time: time.Unix(second, 0), Type: kind, Node: "n1"}
		if id != "" {
			c.Service = "web"
			c.ID = id
			c.Mechanism = catalog.WhilePassing
		}
		return c
	}
	changes := []catalog.Change{
		at(0, catalog.Deregistered, "a"), at(1, catalog.Deregistered, ""), at(2, catalog.Registered, ""), at(5, catalog.Deregistered, "b"),
	}
	MarkMechanisms(changes)
	if changes[0].Mechanism != catalog.NodeLeft || changes[3].Mechanism != catalog.WhilePassing {
		t.Errorf("the mechanisms are %q and %q", changes[0].Mechanism, changes[3].Mechanism)
	}
}
