package churn

import (
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/history"
)

// longestTermination is more than pods are usually given to end. consul-k8s marks them critical meanwhile.
const longestTermination = 2 * time.Minute

// wasFailing reports whether an instance was critical when it was removed, other than in a graceful shutdown.
func wasFailing(in *audit.Input, t *history.Timeline, removal *catalog.Change) bool {
	if removal == nil || removal.Health != catalog.Critical {
		return false
	}
	arrival := lastBefore(t, removal, func(c *catalog.Change) bool { return c != removal && cameOrWent(c) })
	fall := lastBefore(in.History().Health[t.Key], removal, func(c *catalog.Change) bool { return c.Health == catalog.Critical })
	neverPassed := fall == nil || arrival != nil && fall.Time.Before(arrival.Time)
	if removal.Writer == catalog.WriterK8sInject {
		if neverPassed {
			fall = arrival
		}
		return fall != nil && removal.Time.Sub(fall.Time) > longestTermination
	}
	if neverPassed {
		return true
	}
	// A program that drains its clients fails its check for a moment, at the end of its life.
	critical := removal.Time.Sub(fall.Time)
	return critical > longestTermination || arrival != nil && 4*critical > removal.Time.Sub(arrival.Time)
}

// lastBefore gives the last change of a timeline, which may be nil, that passes a test and is no later than another.
func lastBefore(t *history.Timeline, limit *catalog.Change, test func(*catalog.Change) bool) *catalog.Change {
	if t == nil {
		return nil
	}
	end, _ := slices.BinarySearchFunc(t.Changes, limit.Time.Add(1), func(c *catalog.Change, at time.Time) int { return c.Time.Compare(at) })
	for _, c := range slices.Backward(t.Changes[:end]) {
		if test(c) {
			return c
		}
	}
	return nil
}
