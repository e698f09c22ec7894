package audit

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
)

// roughly writes a duration as a person would say it.
func roughly(d time.Duration) string {
	switch {
	case d < time.Second:
		return max(d.Round(10*time.Millisecond), 10*time.Millisecond).String()
	case d < 2*time.Minute:
		return fmt.Sprintf("%.0fs", d.Seconds())
	case d < 2*time.Hour && d != time.Hour:
		return fmt.Sprintf("%.0fm", d.Minutes())
	}
	return fmt.Sprintf("%.0fh", d.Hours())
}

// firstNames quotes the first few of some names, sorted and each once, and counts the rest.
func firstNames(names []string) string {
	const shown = 3
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	var quoted []string
	for _, name := range names[:min(len(names), shown)] {
		quoted = append(quoted, strconv.Quote(name))
	}
	if len(names) > shown {
		quoted = append(quoted, fmt.Sprintf("%d more", len(names)-shown))
	}
	last := len(quoted) - 1
	if last < 1 {
		return strings.Join(quoted, "")
	}
	return strings.Join(quoted[:last], ", ") + " and " + quoted[last]
}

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
		if t.first.IsZero() || earliestTime(c).Before(t.first) {
			t.first = earliestTime(c)
		}
		switch {
		case n == 0:
		case seenLive(c) && seenLive(events[n-1]):
			t.watched = append(t.watched, c.Time.Sub(events[n-1].Time))
		default:
			t.scanned = append(t.scanned, c.Time.Sub(events[n-1].Time))
		}
	}
}

// say gives count and period: "at least 4 times in the last 2m, about every 30s".
func (t *tally) say(now time.Time) string {
	text := fmt.Sprintf("at least %s in the last %s", counted(t.count, "time"), roughly(now.Sub(t.first)))
	switch {
	case len(t.watched) > 0:
		return text + ", about every " + roughly(medianDuration(t.watched))
	case len(t.scanned) > 0:
		return text + ", every " + roughly(medianDuration(t.scanned)) + " or more often"
	}
	return text
}

func medianDuration(durations []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(durations))[len(durations)/2]
}
