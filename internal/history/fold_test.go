package history

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

// changesOf reads steps, a second apart: +a1 registers the instance a of release 1, -a1 removes it, xa1 is its reaping,
// !a1 and =a1 make it critical and passing, ~a2 promotes it to release 2, "soon" lets a minute pass and "later" an hour.
func changesOf(steps string) []catalog.Change {
	var changes []catalog.Change
	now := catalogtest.Time
	health := map[string]catalog.Health{}
	for step := range strings.FieldsSeq(steps) {
		now = now.Add(time.Second)
		if step == "later" {
			now = now.Add(time.Hour)
			continue
		}
		if step == "soon" {
			now = now.Add(time.Minute)
			continue
		}
		i := catalog.Instance{Meta: map[string]string{"version": step[2:], "team": "shop"}}
		c := catalog.Change{Time: now, Scope: catalogtest.Scope, Service: "web", Node: "n1", ID: step[1:2], Release: i.Release(), Why: step}
		switch step[0] {
		case '+':
			c.Type, c.Holds = catalog.Registered, i.Holds()
		case '-':
			c.Type, c.Holds, c.Mechanism = catalog.Deregistered, i.Holds(), catalog.WhilePassing
			c.Health = health[c.ID]
		case '~':
			c.Type = catalog.Changed
		case 'x':
			c.Type, c.Mechanism = catalog.Deregistered, catalog.Reaped
		case '!':
			c.Type, c.Health = catalog.HealthChanged, catalog.Critical
		default:
			c.Type, c.Health = catalog.HealthChanged, catalog.Passing
		}
		if c.Type == catalog.HealthChanged {
			health[c.ID] = c.Health
		}
		changes = append(changes, c)
	}
	return changes
}

func TestFold(t *testing.T) {
	const up, down = "[deploy: 2 replaced, version=1 to version=2]", "[deploy: 2 replaced, version=2 to version=1]"
	for name, c := range map[string]struct{ steps, want string }{
		"start first":               {"+c2 -a1 +d2 -b1", up},
		"stop first":                {"-a1 +c2 -b1 +d2", up},
		"blue and green":            {"+c2 +d2 -a1 -b1", up},
		"just after the first":      {"+a1 +b1 -a1 +c2 -b1 +d2", "+a1 +b1 " + up},
		"and back":                  {"+c2 -a1 +d2 -b1 -c2 +e1 -d2 +f1", up + " " + down},
		"two, an hour apart":        {"+c2 -a1 later +d2 -b1", "[deploy: 1 replaced, version=1 to version=2] [deploy: 1 replaced, version=1 to version=2]"},
		"that also scales":          {"+c2 +d2 +e2 -a1 -b1", up + " +e2"},
		"with routine health":       {"+c2 =c2 !a1 -a1 +d2 =d2 -b1", up},
		"whose new instance fails":  {"+c2 =c2 -a1 +d2 -b1 !c2", up + " !c2"},
		"within one release":        {"+c1 -a1 +d1 -b1", "[restart: 2 replaced]"},
		"one restart":               {"-a1 +b1", "-a1 +b1"},
		"a crash loop":              {"+a1 -a1 +b1 -b1 +c1 -c1", "+a1 -a1 +b1 -b1 +c1 -c1"},
		"an instance that returns":  {"-a1 +b2 +a1", "-a1 +b2 +a1"},
		"an instance that's reaped": {"xa1 +b2", "xa1 +b2"},
		"a canary, promoted before the next": {
			"+d2 soon soon soon -a1 -b1 -c1 +e2 +f2 soon +g3", "[deploy: 3 replaced, version=1 to version=2] +g3",
		},
		"a canary with tags of its own": {"+d0 later ~d2 -a1 -b1 +e2", "[deploy: 2 replaced, version=1 to version=0 version=2] ~d2"},
		"instances that fail":           {"!a1 !b1 soon soon soon -a1 -b1 +c1 +d1 later", "!a1 !b1 -a1 -b1 +c1 +d1"},
		"far apart":                     {"-a1 later +b2", "-a1 +b2"},
	} {
		t.Run(name, func(t *testing.T) {
			var lines []string
			for _, item := range Fold(changesOf(c.steps)) {
				if item.Series != nil {
					lines = append(lines, "["+item.Series.What()+": "+item.Series.Summary()+"]")
				} else {
					lines = append(lines, item.Change.Why)
				}
			}
			testenv.Same(t, strings.Join(lines, " "), c.want)
		})
	}
}

func TestFoldLosesNothingAndKeepsTheCount(t *testing.T) {
	step := rapid.OneOf(rapid.StringMatching(`[-+x!=][a-d][12]`), rapid.StringMatching(`[-+][a-d][12]`), rapid.Just("later"))
	testenv.Property(t, func(t *rapid.T) {
		changes := changesOf(strings.Join(rapid.SliceOfN(step, 0, 30).Draw(t, "steps"), " "))
		seen := map[*catalog.Change]int{}
		for _, item := range Fold(changes) {
			types := map[catalog.ChangeType]int{}
			for _, c := range item.Changes() {
				seen[c]++
				types[c.Type]++
			}
			if item.Series != nil {
				testenv.Same(t, item.Series.Label == Failure, false)
				testenv.Same(t, types[catalog.Registered], types[catalog.Deregistered])
				testenv.Contains(t, item.Series.Summary(), fmt.Sprint(types[catalog.Registered], " replaced"))
			}
		}
		for at := range changes {
			testenv.Same(t, seen[&changes[at]], 1)
		}
	})
}
