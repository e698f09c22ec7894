package churn

import (
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
)

// tally sums up repeated events, of one subject or several.
type tally struct {
	count int
	first time.Time
	// watched and scanned hold the times between one subject's events: as they happened, and as scans found them.
	watched, scanned []time.Duration
}

func (t *tally) add(events []*catalog.Change) {
	t.count += len(events)
	for n, c := range events {
		if t.first.IsZero() || history.Earliest(c).Before(t.first) {
			t.first = history.Earliest(c)
		}
		switch {
		case n == 0:
		case history.SeenLive(c) && history.SeenLive(events[n-1]):
			t.watched = append(t.watched, c.Time.Sub(events[n-1].Time))
		default:
			t.scanned = append(t.scanned, c.Time.Sub(events[n-1].Time))
		}
	}
}

// say gives count and period: "at least 4 times in the last 2m, about every 30s".
func (t *tally) say(now time.Time) string {
	text := fmt.Sprintf("at least %s in the last %s", phrase.Count(t.count, "time"), phrase.Duration(now.Sub(t.first)))
	switch {
	case len(t.watched) > 0:
		return text + ", about every " + phrase.Duration(medianDuration(t.watched))
	case len(t.scanned) > 0:
		return text + ", every " + phrase.Duration(medianDuration(t.scanned)) + " or more often"
	}
	return text
}

func medianDuration(durations []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(durations))[len(durations)/2]
}
