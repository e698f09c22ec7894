package lifecycle

import (
	"fmt"
	"testing"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/testenv"
)

func TestWhatIsNoLongerListedIsStillCounted(t *testing.T) {
	var recent Recent
	var u Update
	step := func(now time.Time, open int) []int {
		outcome := &finding.Outcome{Verdicts: map[string]finding.Verdict{}, Report: finding.Result{Time: now}}
		for n := range open {
			outcome.Found = append(outcome.Found, finding.Found{Finding: finding.Finding{ID: fmt.Sprint(n)}})
		}
		for id := range u.Open {
			outcome.Verdicts[id] = finding.Verdict{Decision: finding.FoundRight}
		}
		u = Step(u.State, Input{Outcome: outcome, Now: now})
		recent.Add(&u)
		report := recent.Report(&u)
		recent.Mark()
		return []int{len(report.Resolved), report.UnlistedResolved}
	}
	start := time.Unix(1e9, 0)
	step(start, 600)
	testenv.Same(t, step(start, 0), []int{600, 0})
	testenv.Same(t, step(start.Add(time.Hour), 0), []int{500, 100})
	testenv.Same(t, step(start.Add(time.Hour), 600), []int{0, 0})
	step(start.Add(time.Hour), 0)
	testenv.Same(t, step(start.Add(26*time.Hour), 0), []int{0, 0})
}
